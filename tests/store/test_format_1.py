"""Stores that the first release wrote open whole."""

import json
import shutil
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest

import scalable_hc as shc
from tests.helpers import labels, segments

KEPT = Path(__file__).parent / "format_1"
KINDS = ["nested", "refined", "graph", "exact", "cosine", "text", "weights"]


@pytest.fixture(params=KINDS)
def old(work, request):
    if request.param == "nested":
        shutil.copytree(KEPT / "store", work.store)
        shutil.copytree(KEPT / "table", work.table)
    else:
        shutil.copytree(KEPT / "kinds" / request.param, work.store)
        work.write(pq.read_table(KEPT / "kinds/customers.parquet"))
    run = shc.load(work.store)
    assert json.loads(Path(run.path, "model/model.json").read_text())["format_version"] == 1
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
    assert run.summary["tree"]["cells"] is None
    assert labels(shc.predict(work.store, work.table, work.folder / "out")).equals(labels(run))
