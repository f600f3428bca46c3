"""The examples in the README, the docs and configs/ run as they are written."""

import os
import re
import shutil
import subprocess
import sys

import duckdb
import pytest

import scalable_hc as shc
from scalable_hc.commands.demo import write_customers
from scalable_hc.config import yaml_text
from scalable_hc.config.load import load_config
from tests import transcripts
from tests.helpers import ROOT, labels

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
TUTORIALS = [ROOT / "docs/tutorial.md", ROOT / "docs/embeddings.md"]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text("utf-8"), re.S | re.M)


def reference_pages_with(language):
    return [page for page in PAGES if page not in TUTORIALS and blocks(page, language)]


@pytest.fixture
def here(tmp_path, monkeypatch):
    """A working folder with the example configs, and the table that they and the docs name."""
    write_customers(tmp_path / "data/customers")
    (tmp_path / "data/customers/_SUCCESS").touch()
    shutil.copytree(ROOT / "configs", tmp_path / "configs")
    (tmp_path / "configs/data").symlink_to(tmp_path / "data")
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("name", sorted(path.name for path in (ROOT / "configs").glob("*.yaml")))
def test_example_configs(here, name):
    run = shc.run(f"configs/{name}")
    assert len(set(labels(run)["segment"].to_pylist())) == run.summary["k"] > 1
    assert shc.update(f"configs/{name}").status == "unchanged"


@pytest.mark.parametrize("page", reference_pages_with("python"), ids=lambda page: page.name)
def test_python_examples(here, page):
    exec("\n".join(blocks(page, "python")), {})


@pytest.mark.parametrize("page", reference_pages_with("sh"), ids=lambda page: page.name)
def test_shell_examples(here, page):
    lines = [
        line for line in "".join(blocks(page, "sh")).splitlines() if line.startswith("scalable-hc")
    ]
    path = {"PATH": os.path.dirname(sys.executable) + os.pathsep + os.environ["PATH"]}
    subprocess.run(["sh", "-e", "-c", "\n".join(lines)], env=os.environ | path, check=True)
    assert shc.load("store").summary["rows"] == 200_000


@pytest.mark.parametrize("page", TUTORIALS, ids=lambda page: page.name)
def test_a_tutorial_shows_what_its_commands_print(tmp_path, page):
    text = page.read_text("utf-8")
    steps = list(transcripts.follow(text, tmp_path))
    assert len(steps) == text.count("\n$ ") > 0
    for step in steps:
        report = "\n".join([f"$ {step.command}", *step.printed])
        assert step.exit_code == 0, report
        for shown in step.shown:
            assert any(transcripts.says_the_same(shown, line) for line in step.printed), report


@pytest.mark.parametrize(
    ("printed", "same"),
    [
        ("3  1,930  19.4%  Lapsed  2025-03-03  20250303T060001.120Z-5c1e", True),
        ("4  1,926  19.3%  Lapsed  2025-03-03  20270104T123544.534Z-e4ef", False),
        ("3  2,026  19.3%  Lapsed  2025-03-03  20270104T123544.534Z-e4ef", False),
        ("3  1,926  19.3%  Regular 2025-03-03  20270104T123544.534Z-e4ef", False),
        ("3  1,926  19.3%  Lapsed  2025-03-04  20270104T123544.534Z-e4ef", False),
    ],
)
def test_shown_output_may_differ_only_in_run_ids_and_last_digits(printed, same):
    shown = "3 1,926 19.3% Lapsed 2025-03-03 20270104T123544.534Z-e4ef"
    assert transcripts.says_the_same(shown, printed) == same


def test_sql_examples(here):
    run = shc.run("configs/customers.yaml", {"output.path": "store"})
    shc.run("configs/customers.yaml", {"output.path": "by-position", "input.id": []})
    expected = [(segment["id"], segment["rows"]) for segment in run.summary["segments"]]
    queries = blocks(ROOT / "docs/labels.md", "sql")
    assert len(queries) == 3
    for query in queries:
        found = duckdb.connect().execute(query).df()
        assert list(zip(found["segment"], found["customers"], strict=True)) == expected


def test_the_config_page_shows_every_key_with_its_default():
    shown = yaml_text.parse(blocks(ROOT / "docs/commands.md", "yaml")[0], "").value
    defaults = load_config({key: {"path": shown[key]["path"]} for key in ("input", "output")})
    expected = defaults.model_dump(mode="json")
    for key in ("input", "output"):
        expected[key]["path"] = shown[key]["path"]
    assert shown == expected


def test_the_readme_lists_every_page():
    listed = re.findall(r"^\|.*?\(docs/(\w+\.md)\)", PAGES[0].read_text("utf-8"), re.M)
    assert sorted(listed) == [page.name for page in PAGES[1:]]


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        linked = page.parent / target if target else page
        assert linked.exists()
        if anchor:
            titles = re.findall("^#+ (.*)", linked.read_text("utf-8"), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", t).lower().replace(" ", "-") for t in titles]
