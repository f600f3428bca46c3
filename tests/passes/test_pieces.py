"""The rules that always hold, on tables of several pieces, with and without a pilot."""

import pickle

import numpy as np
import pyarrow as pa
import pytest
from scipy.cluster import hierarchy

import scalable_hc as shc
from scalable_hc.passes import label
from tests.helpers import blobs, canonical, columns_of, labels

SETTINGS = {"micro_clusters": 64, "micro_sample": 8192, "input_filter": ["keep", "==", True]}


def table_of(n_rows):
    rng = np.random.default_rng(0)
    columns = columns_of(blobs(n_rows, spread=7)[0]) | {"id": rng.permutation(n_rows)}
    columns["x1"] = pa.array(columns["x1"], mask=rng.random(n_rows) < 0.05)
    return pa.table(columns | {"keep": rng.random(n_rows) < 0.9})


@pytest.mark.parametrize("refine", ["auto", False])
@pytest.mark.parametrize(
    ("n_rows", "n_shards", "centres_from"), [(140_000, 7, "all shards"), (600_000, 18, "pilot")]
)
def test_labels_are_whole_nested_and_repeatable(work, n_rows, n_shards, centres_from, refine):
    table, options = table_of(n_rows), SETTINGS | {"cut_refine": refine}
    work.shard(table, n_shards, row_group_size=9_000)
    run = work.run([7, 3], **options)
    found = labels(run)
    assert run.summary["input"]["pieces"] >= 4
    assert run.summary["input"]["centres_from"] == centres_from

    assert found["id"].equals(table.filter(table["keep"])["id"])
    by_order = run.model.linkage_matrix.copy()
    by_order[:, 2] = np.arange(len(by_order))
    for k in (7, 3):
        cut = hierarchy.fcluster(by_order, k, "maxclust")[found["micro_cluster"].to_numpy()]
        assert len(set(cut)) == k
        assert canonical(found[f"segment_k{k}"]) == canonical(cut)
    assert labels(shc.predict(work.store, work.table, work.folder / "out")).equals(found)
    for workers in (1, 3):
        assert labels(work.fresh([7, 3], engine_workers=workers, **options)).equals(found)


def test_without_a_pilot_the_sharding_changes_no_label(work):
    table, runs = table_of(140_000), []
    for n_shards, group_rows in [(1, 140_000), (1, 5_000), (3, 20_000), (60, 1_000)]:
        work.shard(table, n_shards, row_group_size=group_rows)
        runs.append(work.fresh(7, **SETTINGS))
    assert len({run.summary["input"]["pieces"] for run in runs}) >= 3
    assert all(labels(run).equals(labels(runs[0])) for run in runs)


def test_what_a_pass_returns_does_not_grow_with_the_pieces(work, monkeypatch):
    sizes, label_pieces = [], label.label_pieces

    def measuring(*arguments):
        totals = label_pieces(*arguments)
        sizes.append(len(pickle.dumps(totals)))
        return totals

    monkeypatch.setattr(label, "label_pieces", measuring)
    for n_pieces in (16, 40):
        work.shard(table_of(33_000 * n_pieces), n_pieces)
        summary = work.fresh(4, cut_outliers=0.1, **SETTINGS).summary
        assert summary["input"]["pieces"] == n_pieces
        assert summary["outliers"] == pytest.approx(0.1 * summary["rows"], rel=0.2)
    assert sizes[1] < 1.1 * sizes[0]
