import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from scipy.spatial import distance
from sklearn.cluster import AgglomerativeClustering
from sklearn.neighbors import kneighbors_graph

import scalable_hc as shc
from tests import reference

SCIKIT_LINKAGES = ["ward", "average", "complete", "single"]


@pytest.mark.parametrize(
    ("method", "metric"),
    [("ward", "euclidean")]
    + [
        (method, metric)
        for method in SCIKIT_LINKAGES[1:]
        for metric in ("euclidean", "cityblock", "chebyshev", "cosine", "canberra")
    ],
)
def test_equals_scikit_learn_on_a_connected_graph(method, metric):
    rows = np.random.default_rng(0).normal(size=(600, 4))
    graph = kneighbors_graph(rows, 7, metric=metric)
    # On a graph, scikit-learn knows these two only as functions.
    measure = getattr(distance, metric) if metric in ("chebyshev", "canberra") else metric
    peer = AgglomerativeClustering(
        1, linkage=method, metric=measure, connectivity=graph, compute_distances=True
    ).fit(rows)
    for found in (
        shc.linkage(rows, method, metric, connectivity=graph),
        shc.linkage(rows, method, metric, n_neighbors=7),
    ):
        assert found[:, :2].tolist() == np.sort(peer.children_).tolist()
        np.testing.assert_allclose(found[:, 2], peer.distances_, 1e-7)


@given(seed=st.integers(0, 9999), n=st.integers(2, 12))
def test_weighted_ward_equals_the_slow_reference(seed, n):
    rng = np.random.default_rng(seed)
    rows, weights = rng.normal(size=(n, 2)), rng.lognormal(0, 2, n)
    adjacent = (rng.random((n, n)) < 0.1) | np.eye(n, k=1, dtype=bool)
    found = reference.merges_of(shc.linkage(rows, weights=weights, connectivity=adjacent))
    expected = reference.agglomerate(rows, weights, "ward", adjacent=adjacent | adjacent.T)
    reference.assert_same_merges(found, expected)


@pytest.mark.parametrize("method", SCIKIT_LINKAGES)
def test_a_complete_graph_gives_the_free_tree(method):
    rng = np.random.default_rng(0)
    rows, weights = rng.normal(size=(120, 3)), rng.lognormal(size=120)
    on_graph = shc.linkage(rows, method, weights=weights, n_neighbors=500)
    np.testing.assert_allclose(on_graph, shc.linkage(rows, method, weights=weights))


@pytest.mark.parametrize("method", SCIKIT_LINKAGES)
def test_parts_are_finished_first_and_joined_no_lower(method):
    rows = np.array([[0.0], [100], [49], [52], [1000]])
    graph = sparse.coo_array(([1, 1], ([0, 2], [1, 3])), shape=(5, 5))
    for values in [rows] if method == "ward" else [rows, distance.pdist(rows)]:
        with pytest.warns(UserWarning, match="connected components .* is 3 > 1"):
            matrix = shc.linkage(values, method, connectivity=graph)
        assert matrix[:, :2].tolist() == [[2, 3], [0, 1], [5, 6], [4, 7]]
        assert matrix[:3, 2].tolist() == [3, 100, 100]


def test_a_stored_zero_between_equal_rows_is_an_edge():
    rows = np.array([[0.0], [0], [1], [5]])
    graph = sparse.csr_array(([0.0, 1, 4], ([0, 1, 2], [1, 2, 3])), shape=(4, 4))
    assert shc.linkage(rows, "single", connectivity=graph)[:, 2].tolist() == [0, 1, 4]


@pytest.mark.parametrize("method", SCIKIT_LINKAGES)
def test_repeated_rows_equal_scikit_learn_above_their_own_merges(method):
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(300, 3))[rng.integers(0, 300, 500)]
    rows[:150] = 0
    graph = kneighbors_graph(rows, 12) + sparse.eye_array(500, k=1)
    options = {"linkage": method, "connectivity": graph, "compute_distances": True}
    expected = AgglomerativeClustering(1, **options).fit(rows).distances_
    found = shc.linkage(rows, method, connectivity=graph)[:, 2]
    np.testing.assert_allclose(found, expected, atol=1e-9)


@pytest.mark.filterwarnings("ignore:the number of connected components")
def test_a_graph_with_no_edge_gives_the_free_tree():
    rows = np.random.default_rng(0).normal(size=(20, 2))
    np.testing.assert_allclose(shc.linkage(rows, connectivity=np.eye(20)), shc.linkage(rows))
