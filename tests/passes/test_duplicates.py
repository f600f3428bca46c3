"""`duplicate_of`, against a reference that compares every pair of rows."""

import numpy as np
import pyarrow as pa
import pytest
from scipy.spatial.distance import cdist, pdist, squareform

import scalable_hc as shc
from scalable_hc.cluster import neighbours
from tests.helpers import columns_of, labels

SINGLE = {"tree_linkage": "single", "features_scale": "none", "cut_stability": False}


def scattered(n_rows=700):
    """Return a crowd in which chains are long, rows far apart, and copies of some of both."""
    rng = np.random.default_rng(0)
    rows = np.concatenate([rng.random((n_rows, 2)), rng.uniform(2, 4, (n_rows // 4, 2))])
    return rng.permutation(np.concatenate([rows, rows[::7]]))


def check(run, distances, height):
    kept = []
    for row in range(len(distances)):
        if not (distances[row, kept] < height).any():
            kept.append(row)
    duplicate_of = labels(run)["duplicate_of"].to_pylist()
    assert [row for row, other in enumerate(duplicate_of) if other is None] == kept
    for row, other in enumerate(duplicate_of):
        assert other is None or (other in kept and distances[row, other] < height)


@pytest.mark.parametrize(
    ("metric", "height"), [("euclidean", 0.06), ("cityblock", 0.08), ("seuclidean", 0.06)]
)
def test_a_row_is_dropped_only_for_a_kept_one_within_the_height(work, metric, height):
    rows = scattered()
    work.shard(columns_of(rows), 3)
    run = work.run(**SINGLE, tree_metric=metric, micro_clusters="rows", cut_height=height)
    assert run.summary["segments"][0]["rows"] > 500
    check(run, squareform(pdist(rows, metric)), height)


def test_a_long_chain_of_embeddings_under_an_approximate_search(work, monkeypatch):
    monkeypatch.setattr(neighbours, "_QUICK_TERMS", 1 << 22)
    rng = np.random.default_rng(0)
    rows = [rng.normal(size=80)]
    for step in rng.normal(0, 0.12, (2_100, 80)):
        rows.append(0.99 * rows[-1] + step)
    rows = rng.permutation(rows).astype(np.float32)
    vectors = pa.FixedSizeListArray.from_arrays(rows.ravel(), 80)
    work.shard({"id": np.arange(len(rows)), "vector": vectors}, 2)
    run = work.run(**SINGLE, tree_metric="cosine", cut_height=0.05)
    assert run.summary["tree"]["search"] == "approximate"
    check(run, cdist(rows, rows, "cosine"), 0.05)


def test_the_column_is_right_or_absent_after_other_commands(work, caplog):
    rows = scattered(200)
    distances = cdist(rows, rows)
    work.shard(columns_of(rows), 2)
    work.run(**SINGLE, cut_height=0.1)
    assert "duplicate_of" not in labels(shc.cut(work.store, k=3)).column_names
    check(shc.cut(work.store, height=0.05), distances, 0.05)
    check(shc.edit(work.store, names={0: "Largest"}), distances, 0.05)

    work.shard(columns_of(rows + 0.001), 2)
    for command in (
        lambda: shc.predict(work.store, work.table, work.folder / "predicted"),
        work.update,
        lambda: shc.cut(work.store, height=0.1),
    ):
        caplog.clear()
        assert "duplicate_of" not in labels(command()).column_names
        assert "no duplicate_of" in caplog.text


@pytest.mark.parametrize(
    ("ids", "expected"),
    [
        ({"id": [None, "b", "c", "d"]}, ["b", None, None, "c"]),
        ({"id": pa.array(list("abcd"), pa.string_view())}, [None, "a", None, "c"]),
        (
            {"a": [1, 1, 2, 2], "b": list("xyxy")},
            [None, {"a": 1, "b": "x"}, None, {"a": 2, "b": "x"}],
        ),
    ],
)
def test_any_id_can_be_pointed_to(work, ids, expected):
    work.shard(ids | {"x": [0.0, 0.1, 5.0, 5.0]}, 2)
    run = work.run(**SINGLE, input_id=list(ids), features_columns=["x"], cut_height=1)
    assert labels(run)["duplicate_of"].to_pylist() == expected


def test_without_an_id_it_gives_the_position(work):
    run = work.cluster([0.0, 0.1, 5.0], tree_linkage="single", cut_height=1)
    first, second, third = labels(run).to_pylist()
    assert second["duplicate_of"] == {name: first[name] for name in run.summary["input"]["id"]}
    assert first["duplicate_of"] is third["duplicate_of"] is None
