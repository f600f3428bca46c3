import os
import shutil
from pathlib import Path

import pytest
from playwright.sync_api import sync_playwright

QUIET = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-quic",
]


@pytest.fixture(scope="module")
def browser():
    path = shutil.which("chromium") or shutil.which("chromium-browser")
    if path is None and not os.environ.get("CI"):
        pytest.skip("the report's browser tests need chromium on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=QUIET)


@pytest.fixture
def visit(browser):
    """Open a run's report. Any console message, dialog or request fails the test."""
    page, trouble = browser.new_page(), []
    for event in ("console", "pageerror", "dialog"):
        page.on(event, lambda what: trouble.append(str(what)))
    page.on("request", lambda r: r.url.endswith("/report.html") or trouble.append(r.url))

    def visit(run, width=1200):
        page.set_viewport_size({"width": width, "height": 800})
        page.goto(Path(run.report_path).as_uri())
        return page

    yield visit
    page.close()
    assert trouble == []
