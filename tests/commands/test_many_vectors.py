"""Runs whose leaves are more vectors than an exact search handles quickly."""

import numpy as np
import pyarrow as pa
import pytest
from scipy.cluster.hierarchy import linkage

import scalable_hc as shc
from scalable_hc.cluster import neighbours, recipe
from tests.cluster.neighbours.vectors import embeddings, sq_error
from tests.helpers import segments

GRAPH = {"micro_clusters": "rows", "tree_neighbors": 10}


@pytest.fixture(autouse=True)
def small_tables_count_as_large(monkeypatch):
    monkeypatch.setattr(neighbours, "_QUICK_TERMS", 1 << 26)
    monkeypatch.setattr(recipe, "_SAMPLE_VALUES", 1)
    monkeypatch.setattr(recipe, "_FEWEST_DESCRIBED_ROWS", 500)


def table_of(rows):
    vectors = pa.FixedSizeListArray.from_arrays(rows.ravel(), rows.shape[1])
    return {"id": np.arange(len(rows)), "vector": vectors}


def test_the_run_reports_its_recall_and_predict_repeats_it(work):
    rows = embeddings(3_300, 80)
    work.shard(table_of(rows[:3_000]), 3)
    run, exact = work.run(12, **GRAPH), work.fresh(12, **GRAPH, tree_search="exact")
    assert (run.summary["tree"]["search"], exact.summary["tree"]["recall"]) == ("approximate", None)
    assert run.summary["tree"]["recall"] > 0.95
    assert sq_error(rows[:3_000], segments(run)) < 1.02 * sq_error(rows[:3_000], segments(exact))

    model = shc.load(work.store).model
    assert model.leaves.centroids is model.leaves.centres.points
    assert model.leaves.centroids.dtype == np.float32
    work.shard(table_of(rows), 2)
    predicted = segments(shc.predict(work.store, work.table, work.folder / "predicted"))
    assert (predicted[:3_000] == segments(run)).all()
    nearest = (rows[3_000:] @ rows[:3_000].T).argmax(axis=1)
    assert (predicted[3_000:] == predicted[nearest]).mean() > 0.98
    assert (segments(work.update()) == predicted).all()


def test_neither_shards_nor_order_nor_workers_change_the_segments(work):
    rows = embeddings(2_500, 80)
    work.shard(table_of(rows), 1)
    first = work.fresh(30, **GRAPH, engine_workers=1)
    work.shard(table_of(rows[::-1]), 4)
    second = work.fresh(30, **GRAPH, engine_workers=2, engine_scheduler="processes")
    assert "neighbours" in second.summary["timings"]
    assert (segments(first) == segments(second)[::-1]).all()


def test_weights_count_as_repeated_rows(work):
    rows, weights = embeddings(2_500, 80), np.random.default_rng(0).integers(4, size=2_500)
    work.shard(table_of(rows) | {"w": weights}, 2)
    weighted = work.fresh(12, **GRAPH, input_weight="w", tree_search="approximate")
    repeated = shc.HierarchicalClustering(
        12, n_micro_clusters=None, n_neighbors=10, search="approximate"
    ).fit(rows.repeat(weights, axis=0))
    assert repeated.recall_ == weighted.summary["tree"]["recall"]
    assert (segments(weighted).repeat(weights) == repeated.labels_).all()


def test_rows_that_float32_would_blur_stay_float64():
    rows = embeddings(2_500, 80).astype(float)
    options = {"n_micro_clusters": None, "n_neighbors": 10}
    near, far = (shc.HierarchicalClustering(12, **options).fit(rows + at) for at in (0, 1e7))
    assert sq_error(rows, far.labels_) < 1.02 * sq_error(rows, near.labels_)
    apart = shc.HierarchicalClustering(linkage="single", distance_threshold=1e-12)
    assert apart.fit(np.vstack([rows, rows + 1e-11])).n_clusters_ == 5_000


def test_without_a_threshold_single_linkage_stays_scipys():
    rows = embeddings(2_500, 80)
    fitted = shc.HierarchicalClustering(linkage="single", n_micro_clusters=None).fit(rows)
    assert fitted.recall_ is None
    np.testing.assert_allclose(fitted.distances_, linkage(rows, "single")[:, 2], rtol=1e-12)


def test_genie_says_that_it_smoothed_nothing(work):
    work.write(table_of(embeddings(3_000, 80)))
    run = work.run(4, **GRAPH, tree_linkage="genie", cut_stability=False)
    assert (run.summary["tree"]["search"], run.summary["tree"]["smoothing"]) == ("approximate", 0)
