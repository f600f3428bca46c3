"""A run on a frame needs no store, and what users get back shows itself briefly."""

import gc
import pickle
import tempfile
from html.parser import HTMLParser
from pathlib import Path

import pandas as pd
import pytest

import scalable_hc as shc
from tests.helpers import customers, labels

QUICK = {"cut.k": 4, "cut.stability": False}


@pytest.fixture
def frame():
    return pd.DataFrame(customers(300))


@pytest.fixture
def temporary(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    return tmp_path


def test_a_run_has_its_labels_and_segments_as_tables(frame):
    frame = frame.sample(frac=1, random_state=0)
    run = shc.run(QUICK, data=frame)
    assert run.labels.equals(labels(run))
    assert run.labels["id"].to_pylist() == list(frame["id"])
    sizes = run.labels.to_pandas()["segment"].value_counts().to_dict()
    assert {one["segment"]: one["rows"] for one in run.segments.to_pylist()} == sizes


def test_a_temporary_store_lasts_as_long_as_any_of_its_runs(frame, temporary):
    coarse = shc.cut(shc.run(QUICK, data=frame), k=2)
    gc.collect()
    assert coarse.labels.num_rows == 300 and len(shc.runs(coarse)) == 2
    model = pickle.loads(pickle.dumps(coarse)).model
    del coarse
    gc.collect()
    assert list(temporary.iterdir()) == []
    assert len(set(model.predict(frame))) == 2


def test_a_run_that_fails_leaves_no_store(frame, temporary):
    with pytest.raises(shc.ConfigError):
        shc.run(QUICK | {"features.columns": ["absent"]}, data=frame)
    gc.collect()
    assert list(temporary.iterdir()) == []


def test_a_run_stands_for_itself_and_not_for_the_published_one(frame):
    four = shc.run(QUICK, data=frame)
    shc.cut(four, k=1)
    assert shc.explain(four, data=frame, id=0).runner_up >= 0
    assert len(shc.profile(four, data=frame, columns=["x0"])) == 4
    assert shc.edit(four, merge=[[0, 1]]).summary["k"] == 3
    assert shc.update({"output.path": four}, data=frame).summary["k"] == 3


def test_the_report_is_shown_whole_in_an_isolated_frame(frame):
    run = shc.run(QUICK, data=frame.rename(columns={"x0": '"></iframe><b>é'}))
    tags, parser = [], HTMLParser()
    parser.handle_starttag = lambda tag, attributes: tags.append((tag, dict(attributes)))
    parser.feed(run._repr_html_())
    ((tag, attributes),) = tags
    assert (tag, attributes["sandbox"]) == ("iframe", "allow-scripts")
    assert attributes["srcdoc"] == Path(run.report_path).read_text("utf-8")


def test_results_show_themselves_in_a_line(frame, tmp_path):
    run = shc.run(QUICK, data=frame)
    shc.cut(run, k=2)
    results = [
        *(run, run.model, run.model.explain(frame[:1]), shc.moves(run, tmp_path / "moves")),
        shc.predict(run, data=frame, output=tmp_path / "labels"),
    ]
    for result in results:
        shown = repr(result).replace(str(tmp_path), "")
        assert shown.startswith(f"<{type(result).__name__}") and len(shown) < 120
