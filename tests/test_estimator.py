import pickle
import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy.cluster import hierarchy
from scipy.spatial.distance import cdist
from sklearn.base import clone
from sklearn.cluster import AgglomerativeClustering, MiniBatchKMeans
from sklearn.metrics import adjusted_rand_score
from sklearn.neighbors import kneighbors_graph
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils._test_common.instance_generator import PER_ESTIMATOR_XFAIL_CHECKS
from sklearn.utils.estimator_checks import parametrize_with_checks

from scalable_hc import ConfigError, HierarchicalClustering
from scalable_hc.config.methods import GRAPH_LINKAGES, LINKAGES
from tests import reference
from tests.helpers import blobs, canonical


@parametrize_with_checks(
    [
        HierarchicalClustering(),
        HierarchicalClustering(n_micro_clusters=12),
        HierarchicalClustering(n_micro_clusters=None, linkage="average", n_neighbors=10),
        HierarchicalClustering(refine=True),
    ],
    expected_failed_checks=lambda _: PER_ESTIMATOR_XFAIL_CHECKS[MiniBatchKMeans],
)
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_scikit_learn_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("linkage", GRAPH_LINKAGES)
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
    np.testing.assert_allclose(estimator.distances_, [1, 1, 10.5 - 2 / 3])
    assert hasattr(estimator, "predict") == (mode != "precomputed")


@pytest.mark.parametrize("kind", ["array", "float32", "memory map", "pandas", "polars"])
def test_large_inputs_are_not_copied(kind, tmp_path, monkeypatch):
    monkeypatch.setattr("scalable_hc.engine.CPU_COUNT", 2)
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


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
@pytest.mark.parametrize("column", [[1, None, 3], ["a", "b", "c"]])
def test_frames_with_nulls_or_text_are_refused(frame, column):
    with pytest.raises(ValueError, match=r"NaN|convert"):
        HierarchicalClustering(2).fit(frame({"x": [1.0, 2, 3], "y": column}))


@pytest.mark.parametrize(
    "options",
    [
        {"n_clusters": None},
        {"n_clusters": 9, "n_micro_clusters": 8},
        {"metric": "precomputed"},
        {"connectivity": np.ones((9, 9)), "n_micro_clusters": 8},
        {"connectivity": np.ones((9, 9)), "n_neighbors": 3},
        {"metric": "canberra", "linkage": "single"},
    ],
)
def test_a_mix_without_meaning(options):
    with pytest.raises(ConfigError):
        HierarchicalClustering(**options).fit(np.eye(9))
