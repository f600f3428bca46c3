"""The estimator as a transformer, and sparse rows for it and for `linkage`."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.cluster import hierarchy
from sklearn.metrics import pairwise_distances
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler, normalize
from sklearn.utils import estimator_checks

import scalable_hc as shc
from scalable_hc import HierarchicalClustering, limits
from tests.helpers import blobs


def sparse_rows(n_rows=300, n_features=40, density=0.3):
    return sparse.random_array((n_rows, n_features), density=density, format="csr", rng=0)


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_transform_gives_the_distance_to_each_clusters_mean(metric):
    X = blobs(500)[0]
    fitted = HierarchicalClustering(4, metric=metric).fit(X)
    rows = normalize(X) if metric == "cosine" else X
    means = [rows[fitted.labels_ == cluster].mean(axis=0) for cluster in range(4)]
    np.testing.assert_allclose(fitted.transform(X), pairwise_distances(rows, means), atol=1e-6)


def test_a_pipeline_can_put_out_a_frame():
    frame = pd.DataFrame(blobs(100)[0], columns=["a", "b", "c"], index=range(100, 200))
    pipeline = make_pipeline(StandardScaler(), HierarchicalClustering(2))
    distances = pipeline.set_output(transform="pandas").fit_transform(frame)
    assert list(distances.columns) == ["hierarchicalclustering0", "hierarchicalclustering1"]
    assert distances.index.equals(frame.index)


@pytest.mark.parametrize(
    "check",
    [
        estimator_checks.check_get_feature_names_out_error,
        estimator_checks.check_set_output_transform_pandas,
        estimator_checks.check_set_output_transform_polars,
        estimator_checks.check_transformer_get_feature_names_out_pandas,
    ],
)
@pytest.mark.filterwarnings("ignore:X .* feature names")
def test_scikit_learns_checks_of_output(check):
    check("HierarchicalClustering", HierarchicalClustering(3))


def test_distances_give_nothing_to_transform_by():
    estimator = HierarchicalClustering(metric="precomputed", linkage="average")
    assert not hasattr(estimator, "transform") and not hasattr(estimator, "fit_transform")


@pytest.mark.parametrize(
    "options",
    [
        {"n_micro_clusters": 20},
        {"metric": "cosine", "outliers": 0.05},
        {"linkage": "average", "metric": "cityblock"},
        {"connectivity": sparse.eye_array(300, k=1)},
    ],
)
def test_sparse_rows_give_what_dense_ones_do(options):
    X = sparse_rows()
    dense = HierarchicalClustering(5, **options).fit(X.toarray())
    fitted = HierarchicalClustering(5, **options).fit(X.tocoo())
    assert (fitted.labels_ == dense.labels_).all()
    assert (fitted.predict(sparse.csc_matrix(X)) == dense.predict(X.toarray())).all()
    np.testing.assert_allclose(fitted.transform(X), dense.transform(X.toarray()))


def test_sparse_rows_are_never_all_dense_at_once():
    X = sparse_rows(200_000, 200, density=0.01)
    fitted = HierarchicalClustering(3, n_micro_clusters=8, n_jobs=2).fit(X[:500])
    fitted.predict(X[:10])
    tracemalloc.start()
    try:
        fitted.fit(X).predict(X)
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak_bytes < 8 * 200_000 * 200 / 2


@pytest.mark.parametrize(("method", "metric"), [("ward", "euclidean"), ("average", "cosine")])
def test_linkage_of_sparse_rows_is_scipys(method, metric):
    X = sparse_rows(80)
    expected = hierarchy.linkage(X.toarray(), method, metric)
    np.testing.assert_allclose(shc.linkage(X, method, metric), expected)


@pytest.mark.parametrize(
    "cluster",
    [
        lambda X, metric: shc.linkage(X, "average", metric),
        lambda X, metric: HierarchicalClustering(linkage="average", metric=metric).fit(X),
    ],
)
def test_sparse_input_that_cannot_be_clustered_is_refused(cluster):
    with pytest.raises(shc.InputError, match="left out would count as 0"):
        cluster(sparse_rows(40, 40), "precomputed")
    with pytest.raises(shc.InputError, match="5,001 features, over the limit"):
        cluster(sparse_rows(20, limits.FEATURES + 1), "euclidean")


def test_sparse_rows_too_many_for_an_exact_tree_are_refused_at_once():
    with pytest.raises(shc.ConfigError, match="as dense ones"):
        shc.linkage(sparse.coo_array((10**9, 1000)))
