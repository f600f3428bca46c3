"""The page in headless Chromium."""

import os
import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest
from playwright.sync_api import sync_playwright

import scalable_hc as shc
from tests.helpers import blobs, columns_of, customers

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


def cells(page, table):
    script = "rows => rows.slice(1).map(row => [...row.cells].map(cell => cell.innerText))"
    return page.eval_on_selector_all(f"{table} tr", script)


@pytest.mark.parametrize("clusters", [512, "rows"])
@pytest.mark.parametrize("k", [2, 7, 30])
def test_the_slider_shows_what_its_command_would_write(work, visit, clusters, k):
    plans = np.random.default_rng(0).choice(["a", "b"], 3000)
    work.write(customers(spread=5) | {"plan": plans})
    page = visit(work.run(5, micro_clusters=clusters, output_path=work.folder / "my store"))
    page.fill("#k", str(k))
    work.command(*shlex.split(page.inner_text("#command"))[1:], check=True)
    cut = shc.runs(work.folder / "my store")[-1]
    assert (cut["k"], cut["status"]) == (k, "staged")
    shown = [(row[0], row[1], row[5]) for row in cells(page, "#segments")]
    assert shown == [(str(s["id"]), f"{s['rows']:,}", s["description"]) for s in cut["segments"]]
    assert page.locator("#tree .segment").count() == k
    assert page.inner_text("#score-silhouette").endswith(f"{cut['quality']['silhouette']:.2f}")
    profiles = pq.read_table(Path(cut["report_path"]).parent / "profiles.parquet").to_pylist()
    for name, whole, *by_segment in cells(page, "#numbers"):
        rows = [row for row in profiles if row["column"] == name]
        found = [list(map(float, cell.split())) for cell in (whole, *by_segment)]
        expected = [
            (rows[0]["overall_mean"], rows[0]["overall_median"]),
            *((r["mean"], r["median"]) for r in rows),
        ]
        np.testing.assert_allclose(found, expected, rtol=5e-3)
    for value, _, *by_segment in cells(page, "#texts"):
        shares = [
            sum(e["share"] for e in r["shares"] if e["value"] == value)
            for r in profiles
            if r["kind"] == "text"
        ]
        np.testing.assert_allclose(
            [float(cell[:-1]) / 100 for cell in by_segment], shares, atol=0.0056
        )


def test_a_segment_has_one_colour_in_every_figure(work, visit):
    work.write(customers())
    page = visit(work.run(4))

    def colours(selector, style):
        label = "(e.parentNode.querySelector('text') ?? e.parentNode).textContent"
        script = f"all => all.map(e => [{label}, getComputedStyle(e).{style}])"
        return dict(page.eval_on_selector_all(selector, script))

    at_first = colours("#segments .chip i", "backgroundColor")
    page.fill("#k", "6")
    chips = colours("#segments .chip i", "backgroundColor")
    assert (
        chips == colours("#tree .segment rect", "fill") == colours("#map .segment circle", "stroke")
    )
    assert len(set(chips.values())) == 6 and at_first.items() <= chips.items()


NASTY = [
    "</script><script>alert(1)</script>",
    '"><img src=x onerror=alert(1)>',
    "$x^{$ {{7*7}} '",
    "顧客 größe",
    "<!--",
]


def test_users_text_stays_text(work, visit):
    numbers = dict(zip(NASTY, blobs(500, 5)[0].T, strict=True))
    work.write(numbers | {"id": np.arange(500), "<b>plan": NASTY * 100}, name := "<i>t.parquet")
    work.run(4, input_path=work.table / name)
    page = visit(work.run(4, input_path=work.table / name, output_distance=True))
    assert sorted(row[0] for row in cells(page, "#numbers")) == sorted(NASTY)
    assert sorted(row[0] for row in cells(page, "#texts")) == sorted(NASTY)
    assert all(text in page.inner_text(part) for text in NASTY for part in ("#done", "#changes"))
    assert page.inner_text("h1") == "Segments of <i>t"
    assert (page.locator("script").count(), page.locator("img").count()) == (2, 0)


@pytest.mark.parametrize(
    ("n_rows", "n_features", "k"),
    [(1, 1, 1), (2, 2, 2), (900, 1, 2), (900, 300, 40), (900, 1500, 100), (900, 3, 400)],
)
def test_any_shape_fits_a_phone_and_two_megabytes(work, visit, n_rows, n_features, k):
    run = work.cluster(blobs(n_rows, n_features)[0], k, cut_stability=False)
    page = visit(run, width=380)
    assert page.locator("#tree .segment").count() == (k if k <= 100 else 30)
    assert page.evaluate("document.documentElement.scrollWidth") <= 380
    assert not re.search("NaN|undefined|Infinity", page.inner_html("main"))
    assert os.path.getsize(run.report_path) < 2e6


def test_changes_are_shown_and_no_id_is(work, visit):
    ids = [f"secret-{n}" for n in range(3000)]
    work.write(customers() | {"id": ids})
    work.run(4, input_filter=["id", "!=", "secret-7"])
    work.write(columns_of(blobs(3000)[0][:1500]) | {"id": ids[:1500]})
    with pytest.raises(shc.HeldBack) as held:
        work.update(input_filter=["id", "!=", "secret-7"])
    page = visit(held.value.run)
    assert "secret-" not in page.content()
    assert "held back" in page.inner_text("header")
    assert ["row_change", "failed", "0.5", "0.2"] in [row[:4] for row in cells(page, "#changes")]
    assert [row[1 + n] for n, row in enumerate(cells(page, "#moves"))] == ["100.0%"] * 4
