"""A threshold that gives more segments than can each be described."""

import json
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from scipy.sparse.csgraph import connected_components

import scalable_hc as shc
from scalable_hc import terminal
from scalable_hc.cluster import neighbours
from tests.cluster.neighbours.vectors import embeddings, with_near_duplicates
from tests.helpers import canonical, segments

ROWS = with_near_duplicates(embeddings(5_600, 80), 1_000)
SETTINGS = {"tree_linkage": "single", "tree_metric": "cosine", "cut_height": 0.015}


def table_of(numbers):
    vectors = pa.FixedSizeListArray.from_arrays(ROWS[numbers].ravel(), ROWS.shape[1])
    texts = [f"the text of <row> number {number} of this table" for number in numbers]
    return {"id": [f"id-{number}" for number in numbers], "text": texts, "vector": vectors}


def chains(threshold):
    return connected_components(1 - threshold < ROWS @ ROWS.T)[1]


def read(run, name):
    return pq.read_table(f"{run.path}/{name}.parquet")


@pytest.fixture
def run(work, monkeypatch):
    monkeypatch.setattr(neighbours, "_QUICK_TERMS", 1 << 26)
    work.shard(table_of(np.arange(len(ROWS))), 3)
    return work.run(**SETTINGS)


def test_every_group_has_its_size_and_the_largest_are_shown(run, capsys):
    found = segments(run)
    assert canonical(found) == canonical(chains(0.015))
    assert run.summary["tree"]["search"] == "approximate"
    sizes, table = np.bincount(found), read(run, "segments")
    assert run.summary["k"] == len(sizes) > 5_000
    assert table["segment"].to_pylist() == list(range(len(sizes)))
    assert table["rows"].to_pylist() == sizes.tolist()
    assert [one["rows"] for one in run.summary["segments"]] == sorted(sizes)[::-1][:100]
    assert set(read(run, "profiles")["segment"].to_pylist()) == set(range(100))

    examples = read(run, "examples").to_pylist()
    assert len(examples) == sizes[:100].clip(max=5).sum()
    for example in examples:
        number = int(example["id"].removeprefix("id-"))
        assert found[number] == example["segment"]
        assert f"number {number} of" in example["text"]

    page = Path(run.summary["report_path"]).read_text("utf-8")
    assert f"&lt;row&gt; number {np.argmax(found == 0)} of" in page
    assert f"{np.count_nonzero(sizes > 1):,} segments of two or more rows" in page
    n_duplicates = pq.read_table(run.labels_path)["duplicate_of"].drop_null().length()
    assert run.summary["duplicates"] == n_duplicates
    assert f"leave out {n_duplicates / len(ROWS):.1%} of the table" in page
    assert examples[0]["id"] not in page
    terminal.print_result(run, as_json=False)
    assert f"and {len(sizes) - 100:,} more" in capsys.readouterr().out


def test_groups_keep_their_ids_in_the_next_run_and_in_predict(work, run):
    before = segments(run)
    predicted = shc.predict(work.store, work.table, work.folder / "predicted")
    assert (segments(predicted) == before).all()
    assert len(predicted.summary["segments"]) == 100

    kept = np.flatnonzero(before % 50)[::-1]
    work.shard(table_of(kept), 2)
    again = work.run(**SETTINGS)
    assert (segments(again) == before[kept]).all()
    assert again.summary["changes"]["kept"] == 1
    assert len(json.dumps(again.summary)) < 200_000
    assert (segments(work.update(seed=1)) == before[kept]).all()


def test_the_tree_can_be_cut_at_other_thresholds(work, run):
    with pytest.raises(shc.ConfigError, match=f"would have {run.summary['k']:,}. Make fewer"):
        shc.edit(work.store, names={0: "Largest"})
    finer = shc.cut(work.store, height=0.004)
    assert canonical(segments(finer)) == canonical(chains(0.004))
    is_alone = np.bincount(segments(run))[segments(run)] == 1
    assert (segments(finer) == segments(run))[is_alone].all()
    assert shc.cut(work.store, k=5).summary["k"] == 5
    assert canonical(segments(shc.cut(work.store, height=0.015))) == canonical(segments(run))
