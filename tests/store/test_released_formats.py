"""Stores that versions 0.1.0 (format 1), and 0.2.0 and 0.3.0 (format 2) wrote open whole."""

import json
import shutil
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest

import scalable_hc as shc
from tests.helpers import labels, segments

FORMAT_1, FORMAT_2 = (Path(__file__).parent / name for name in ("format_1", "format_2"))
KINDS = ["nested", "refined", "graph", "exact", "cosine", "text", "weights", "settled"]


@pytest.fixture(params=KINDS)
def old(work, request):
    if request.param == "nested":
        shutil.copytree(FORMAT_1 / "store", work.store)
        shutil.copytree(FORMAT_1 / "table", work.table)
    else:
        kinds = FORMAT_2 if request.param == "settled" else FORMAT_1 / "kinds"
        shutil.copytree(kinds / request.param, work.store)
        work.write(pq.read_table(FORMAT_1 / "kinds/customers.parquet"))
    run = shc.load(work.store)
    manifest = json.loads(Path(run.path, "model/model.json").read_text())
    assert manifest["format_version"] == (2 if request.param == "settled" else 1)
    return run


def test_predict_repeats_its_labels(work, old):
    before = work.snapshot()
    prediction = shc.predict(work.store, work.table, work.folder / "out")
    assert labels(prediction).equals(labels(old))
    descriptions = [segment["description"] for segment in prediction.summary["segments"]]
    assert descriptions == [segment["description"] for segment in old.summary["segments"]]
    table = pq.read_table(work.table)
    labelled = np.isin(table[old.saved.ids[0]], labels(old)[old.saved.ids[0]])
    assert (old.model.predict(table)[labelled] == segments(old)).all()
    assert work.snapshot() == before


def test_it_gives_scores_and_no_outlier(work, old):
    scored = labels(
        shc.predict(work.store, work.table, work.folder / "out", {"output.scores": True})
    )
    assert scored["segment"].equals(labels(old)["segment"])
    assert np.median(scored["oddness"]) == pytest.approx(1, abs=0.15)
    assert (scored["runner_up"].to_numpy() != scored["segment"].to_numpy()).all()


def test_the_same_cut_has_the_same_profiles(work, old):
    again = shc.cut(work.store, [level["k"] for level in old.summary["levels"]])
    assert labels(again).equals(labels(old))
    assert again.summary["input"].items() >= old.summary["input"].items()
    for key in ("rows", "features", "columns", "left_out"):
        assert again.summary[key] == old.summary[key]
    profiles = pq.read_table(f"{old.path}/profiles.parquet")
    assert (
        pq.read_table(f"{again.path}/profiles.parquet", columns=profiles.column_names) == profiles
    )
    assert labels(shc.publish(work.store, old.run_id)).equals(labels(old))


def test_update_keeps_its_ids_and_its_method(work, old):
    run = work.update()
    assert run.status == "published"
    assert [s["id"] for s in run.summary["segments"]] == [s["id"] for s in old.summary["segments"]]
    assert np.mean(segments(run) == segments(old)) == run.summary["changes"]["kept"] > 0.98
    assert max(run.summary["changes"]["drift"].values()) == 0
    assert run.summary["tree"]["cells"] == old.summary["tree"].get("cells")
    assert labels(shc.predict(work.store, work.table, work.folder / "out")).equals(labels(run))


def test_a_store_from_a_csv_file_reads_it_as_it_did(work):
    shutil.copytree(FORMAT_2 / "from_csv", work.store)
    old, path = shc.load(work.store), FORMAT_2 / "customers.csv"
    assert labels(shc.predict(work.store, path, work.folder / "out")).equals(labels(old))
    run = work.update(input_path=path)
    assert run.status == "published" and labels(run).equals(labels(old))
    assert run.summary["changes"]["ids_compared"] == old.summary["rows"]
    assert max(run.summary["changes"]["drift"].values()) == 0
