import pickle
import tracemalloc
from datetime import date

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from scipy.cluster import hierarchy
from scipy.spatial.distance import cdist
from sklearn.base import clone
from sklearn.cluster import AgglomerativeClustering
from sklearn.exceptions import NotFittedError
from sklearn.metrics import adjusted_rand_score
from sklearn.metrics.pairwise import manhattan_distances
from sklearn.neighbors import kneighbors_graph
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from scalable_hc import ConfigError, HierarchicalClustering, InputError
from scalable_hc.cluster.options import LINKAGES
from tests import reference
from tests.helpers import blobs, canonical

SCIKIT_LINKAGES = ["ward", "average", "complete", "single"]


@parametrize_with_checks(
    [
        HierarchicalClustering(),
        HierarchicalClustering(n_micro_clusters=12),
        HierarchicalClustering(n_micro_clusters=None, linkage="average", n_neighbors=10),
        HierarchicalClustering(refine=True),
        HierarchicalClustering(linkage="auto"),
    ],
    expected_failed_checks=lambda _: {
        f"check_sample_weight_equivalence_on_{kind}_data": "a sample is drawn by row, not by weight"
        for kind in ("dense", "sparse")
    },
)
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_scikit_learn_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("linkage", SCIKIT_LINKAGES)
@pytest.mark.parametrize("on_graph", [False, True])
@pytest.mark.parametrize(
    "cut", [{"n_clusters": 7}, {"n_clusters": None, "distance_threshold": 0.8}]
)
def test_the_exact_tree_equals_scikit_learn(linkage, on_graph, cut):
    rows = np.random.default_rng(0).normal(size=(700, 3))
    options = {
        "linkage": linkage,
        "connectivity": kneighbors_graph(rows, 6) if on_graph else None,
        **cut,
    }
    ours = HierarchicalClustering(n_micro_clusters=None, **options).fit(rows)
    peer = AgglomerativeClustering(compute_distances=True, compute_full_tree=True, **options).fit(
        rows
    )
    assert canonical(ours.labels_) == canonical(peer.labels_)
    assert ours.children_.tolist() == np.sort(peer.children_).tolist()
    np.testing.assert_allclose(ours.distances_, peer.distances_)


MODES = [
    *({"linkage": linkage} for linkage in LINKAGES),
    {"n_neighbors": 8},
    {"metric": "cosine"},
    {"metric": "cosine", "linkage": "average"},
    {"metric": "chebyshev", "linkage": "complete"},
    {"refine": True},
    {"n_clusters": "auto", "refine": True},
]


@pytest.mark.parametrize("mode", MODES, ids=str)
@pytest.mark.parametrize("leaves", [64, None])
def test_every_mode_finds_the_groups_predicts_and_cuts(mode, leaves):
    (rows, truth), (new_rows, new_truth) = blobs(2000, 6), blobs(300, 6, seed=1)
    fitted = HierarchicalClustering(**{"n_clusters": 4, "n_micro_clusters": leaves, **mode}).fit(
        rows
    )
    state = pickle.dumps(fitted)
    assert (fitted.predict(rows) == fitted.labels_).all()
    found = np.append(fitted.labels_, pickle.loads(state).predict(new_rows))
    assert adjusted_rand_score(found, np.append(truth, new_truth)) == 1
    assert hierarchy.is_valid_linkage(fitted.linkage_matrix_)
    assert len(set(zip(fitted.labels_, fitted.cut(2), strict=True))) == 4
    assert pickle.dumps(fitted) == state


def test_cut_equals_a_fresh_fit():
    rows = blobs(3000, spread=5)[0]
    fitted = HierarchicalClustering(3, refine=False).fit(rows)
    assert (fitted.cut(11) == clone(fitted).set_params(n_clusters=11).fit_predict(rows)).all()
    assert fitted.cut(distance_threshold=fitted.distances_[-4]).max() == 4
    with pytest.raises(ValueError, match="n_clusters"):
        fitted.cut(0)


def test_refine_lowers_the_squared_error():
    rows = np.random.default_rng(0).normal(size=(4000, 5))
    plain, refined = (
        HierarchicalClustering(refine=refine).fit_predict(rows) for refine in (False, True)
    )
    assert reference.error_of_cut(rows, refined) < 0.95 * reference.error_of_cut(rows, plain)


def test_equal_rows_stay_apart_on_a_given_graph():
    pixels = np.array([[0.0], [0], [9], [9], [0], [0]])
    found = HierarchicalClustering(3, connectivity=np.eye(6, k=1)).fit_predict(pixels)
    assert canonical(found) == [0, 0, 1, 1, 2, 2]


@pytest.mark.parametrize("mode", ["coordinates", "precomputed", "connectivity"])
def test_zero_weight_rows_are_labelled_but_shape_nothing(mode):
    rows, weights = np.array([[0.0], [1], [500], [10], [11], [2]]), [1, 2, 0, 1, 1, 0]
    options = {"precomputed": {"metric": mode}, "connectivity": {mode: np.ones((6, 6))}}.get(
        mode, {}
    )
    estimator = HierarchicalClustering(2, linkage="average", **options)
    estimator.fit(cdist(rows, rows) if mode == "precomputed" else rows, sample_weight=weights)
    assert estimator.labels_.tolist() == [0, 0, 1, 1, 1, 0]
    np.testing.assert_allclose(estimator.distances_, [0, 0, 1, 1, 10.5 - 2 / 3])
    assert hasattr(estimator, "predict") == (mode != "precomputed")


@pytest.mark.parametrize("kind", ["array", "float32", "memory map", "pandas", "polars"])
def test_large_inputs_are_not_copied(kind, tmp_path, monkeypatch):
    monkeypatch.setattr("scalable_hc.estimator.parameters.CPU_COUNT", 2)
    rows, truth = blobs(2_000_000, 16)
    np.save(tmp_path / "rows.npy", rows if kind == "memory map" else 0)
    X = {
        "array": lambda: rows,
        "float32": lambda: rows.astype(np.float32),
        "memory map": lambda: np.load(tmp_path / "rows.npy", mmap_mode="r"),
        "pandas": lambda: pd.DataFrame(rows).astype({3: "Float32"}),
        "polars": lambda: pl.DataFrame(rows),
    }[kind]()
    estimator = HierarchicalClustering(4, n_micro_clusters=32).fit(X[:5000])
    tracemalloc.start()
    estimator.fit(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < rows.nbytes / 3
    assert canonical(estimator.labels_[:5000]) == canonical(truth[:5000])


def test_in_a_pipeline_with_named_columns():
    rows, truth = blobs(1000)
    frame = pd.DataFrame(rows * [1, 1e3, 1e-3], columns=["a", "b", "c"])
    pipeline = make_pipeline(StandardScaler(), HierarchicalClustering(4)).set_output(
        transform="pandas"
    )
    assert adjusted_rand_score(pipeline.fit(frame).predict(frame), truth) == 1
    with pytest.raises(ValueError, match="feature names"):
        pipeline[-1].predict(frame[["b", "a", "c"]])


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame, pa.table])
@pytest.mark.parametrize(
    "column",
    [[1, None, 3], ["a", "b", "c"], [date(2020, 1, 1)] * 3, [[1.0, 2.0]] * 3, [{"a": 1}] * 3],
    ids=["null", "text", "date", "vector", "struct"],
)
def test_frames_with_more_than_numbers_are_refused(frame, column):
    with pytest.raises(InputError, match="NaN" if None in column else "column 'y'"):
        HierarchicalClustering(2).fit(frame({"x": [1.0, 2, 3], "y": column}))


@pytest.mark.parametrize(
    "options",
    [
        {"n_clusters": None},
        {"n_clusters": 9, "n_micro_clusters": 8},
        {"metric": "precomputed"},
        {"connectivity": np.ones((9, 9)), "n_micro_clusters": 8},
        {"connectivity": np.ones((9, 9)), "n_neighbors": 3},
        {"metric": "canberra", "linkage": "single", "n_micro_clusters": 8},
        {"n_clusters": 2.5},
        {"n_clusters": True},
        {"n_micro_clusters": 0},
        {"distance_threshold": -1},
        {"distance_threshold": float("nan")},
        {"refine": "yes"},
        {"n_jobs": 0},
    ],
)
def test_a_mix_without_meaning(options):
    with pytest.raises(ConfigError):
        HierarchicalClustering(**options).fit(np.eye(9))


@pytest.mark.parametrize(
    ("X", "way_out"),
    [(np.ma.masked_equal(np.eye(3), 0), "masked"), ("rows.parquet", "scalable_hc.run")],
)
def test_other_inputs_get_a_way_out(X, way_out):
    with pytest.raises(InputError, match=way_out):
        HierarchicalClustering(2).fit(X)


@pytest.mark.parametrize("leaves", [16, None])
def test_the_tree_is_over_the_rows(leaves):
    rows = blobs(300, spread=4)[0]
    rows[5] = rows[2]
    fitted = HierarchicalClustering(5, n_micro_clusters=leaves).fit(rows)
    assert fitted.children_.shape == (299, 2)
    assert fitted.n_leaves_ == 300
    assert len(fitted.micro_linkage_matrix_) + 1 == fitted.n_micro_clusters_ == (leaves or 299)
    by_order = np.column_stack([fitted.children_, np.arange(299), fitted.linkage_matrix_[:, 3]])
    for k, labels in [(5, fitted.labels_), (fitted.n_micro_clusters_, fitted.micro_labels_)]:
        assert canonical(hierarchy.fcluster(by_order, k, "maxclust")) == canonical(labels)
    assert len(fitted.fit(rows[:50]).distances_) == 49
    assert not hasattr(fitted, "leaf_labels_")


@pytest.mark.parametrize("n_rows", [500, 200_000])
@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_centres_are_the_means_of_all_rows_on_any_threads(n_rows, metric):
    rows, weights = blobs(n_rows, 8)[0], np.random.default_rng(1).integers(0, 4, n_rows)
    one, two = (
        HierarchicalClustering(4, metric=metric, n_micro_clusters=32, n_jobs=n_jobs).fit(
            rows, sample_weight=weights
        )
        for n_jobs in (1, 2)
    )
    assert np.array_equal(one.cluster_centers_, two.cluster_centers_)
    seen = rows / np.linalg.norm(rows, axis=1, keepdims=True) if metric == "cosine" else rows
    means = [np.average(seen, axis=0, weights=weights * (one.labels_ == c)) for c in range(4)]
    np.testing.assert_allclose(one.cluster_centers_, means, atol=1e-9)
    np.testing.assert_allclose(one.score_samples(rows), -cdist(seen, means).min(axis=1), atol=1e-9)


@pytest.mark.parametrize("metric", ["canberra", manhattan_distances])
def test_any_metric_of_scikit_learn_gets_the_exact_tree(metric):
    rows = np.random.default_rng(0).normal(size=(80, 3))
    options = {"linkage": "average", "metric": metric, "compute_distances": True}
    ours, peer = HierarchicalClustering(5, **options), AgglomerativeClustering(5, **options)
    assert canonical(ours.fit_predict(rows)) == canonical(peer.fit_predict(rows))


def test_a_metric_may_be_a_function_of_two_rows():
    rows = np.random.default_rng(0).normal(size=(80, 3))
    named, own = (
        HierarchicalClustering(5, linkage="average", metric=metric).fit(rows)
        for metric in ("l1", lambda a, b: np.abs(a - b).sum())
    )
    np.testing.assert_allclose(own.linkage_matrix_, named.linkage_matrix_)


def test_the_warnings_of_scikit_learn():
    rows = blobs(30)[0]
    with pytest.warns(hierarchy.ClusterWarning, match="precomputed"):
        HierarchicalClustering(2).fit(cdist(rows, rows))
    with pytest.warns(UserWarning, match="connected components .* is 29") as caught:
        HierarchicalClustering(2, connectivity=np.eye(30, k=29)).fit(rows)
    assert caught[0].filename == __file__


def test_a_fit_on_distances_keeps_no_centres_of_an_earlier_fit():
    rows = blobs(30)[0]
    fitted = HierarchicalClustering(2, linkage="average").fit(rows)
    fitted.set_params(metric="precomputed").fit(cdist(rows, rows))
    assert not hasattr(fitted, "cluster_centers_")


def test_a_failed_fit_leaves_no_mix_of_two_fits():
    rows = blobs(30)[0]
    fitted = HierarchicalClustering(2).fit(rows)
    with pytest.raises(InputError, match="NaN"):
        fitted.set_params(metric="cosine").fit(rows * np.nan)
    with pytest.raises(NotFittedError):
        fitted.predict(rows)


def test_the_order_of_the_rows_decides_no_tie():
    grid = np.indices((4, 4)).reshape(2, -1).T
    orders = [np.random.default_rng(seed).permutation(16) for seed in range(3)]
    cuts = [HierarchicalClustering(3).fit_predict(grid[at])[np.argsort(at)] for at in orders]
    assert canonical(cuts[0]) == canonical(cuts[1]) == canonical(cuts[2])
