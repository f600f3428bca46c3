import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.sparse.csgraph import minimum_spanning_tree
from scipy.spatial.distance import pdist, squareform
from sklearn.neighbors import kneighbors_graph

import scalable_hc as shc
from benchmarks.shapes import ari_on_shapes, shapes_in_noise
from scalable_hc.cluster.options import Method
from scalable_hc.cluster.tree.build import build_tree, build_trees
from tests import reference
from tests.helpers import canonical


def genie_by_definition(square, weights, threshold):
    """Return each merge's leaves and length, trying every pair. Infinity is no edge."""
    clusters, merges = [[leaf] for leaf in range(len(square))], []
    while True:
        sizes = np.array([weights[cluster].sum() for cluster in clusters])
        gaps = [
            (square[np.ix_(clusters[a], clusters[b])].min(), a, b)
            for a in range(len(clusters))
            for b in range(a)
        ]
        gaps = [gap for gap in gaps if gap[0] < np.inf]
        if not gaps:
            return merges
        gini = np.abs(sizes[:, None] - sizes).sum() / 2 / ((len(sizes) - 1) * sizes.sum())
        if gini > threshold:
            lightest = min(sizes[[a, b]].min() for _, a, b in gaps)
            gaps = [(length, a, b) for length, a, b in gaps if sizes[[a, b]].min() == lightest]
        length, a, b = min(gaps)
        clusters[b] += clusters.pop(a)
        merges.append((frozenset(clusters[b]), length))


def assert_is_genie(matrix, square, weights, threshold):
    expected = genie_by_definition(square, weights, threshold)
    found = reference.merges_of(matrix)[: len(expected)]
    assert [leaves for leaves, _ in found] == [leaves for leaves, _ in expected]
    lengths = [length for _, length in expected]
    lowered = [min(lengths[step:]) for step in range(len(lengths))]
    np.testing.assert_allclose([height for _, height in found], lowered)


@given(
    seed=st.integers(0, 999),
    n=st.integers(2, 30),
    threshold=st.sampled_from([0.0, 0.113, 0.317, 0.619, 1.0]),
    weighted=st.booleans(),
    metric=st.sampled_from(["euclidean", "cosine", "cityblock", "canberra"]),
)
def test_genie_follows_its_definition(seed, n, threshold, weighted, metric):
    rng = np.random.default_rng(seed)
    rows = rng.lognormal(size=(n, 3))
    weights = rng.lognormal(0, 2, n) if weighted else np.ones(n)
    square = squareform(pdist(rows, metric))
    for matrix in (
        shc.linkage(rows, "genie", metric, weights=weights, gini_threshold=threshold),
        shc.linkage(pdist(rows, metric), "genie", weights=weights, gini_threshold=threshold),
    ):
        assert_is_genie(matrix, square, weights, threshold)


@given(seed=st.integers(0, 999), n_neighbors=st.integers(1, 4))
def test_genie_along_a_graph(seed, n_neighbors):
    rng = np.random.default_rng(seed)
    rows, weights = rng.lognormal(size=(30, 2)), rng.lognormal(size=30)
    graph = kneighbors_graph(rows, n_neighbors)
    square = np.where((graph + graph.T).toarray(), squareform(pdist(rows)), np.inf)
    matrix = shc.linkage(rows, "genie", weights=weights, n_neighbors=n_neighbors)
    assert_is_genie(matrix, square, weights, 0.3)


@pytest.mark.parametrize("neighbors", [None, 2])
def test_trees_that_share_a_spanning_tree_are_those_built_alone(neighbors):
    rng = np.random.default_rng(0)
    rows, weights = rng.lognormal(size=(200, 2)), rng.lognormal(size=200)
    methods = [
        Method("genie", neighbors=neighbors, gini_threshold=threshold, smoothing=smoothing)
        for threshold, smoothing in [(0.3, 2), (0.1, 2), (0.3, 5), (0.3, 0)]
    ]
    methods.append(Method("single", neighbors=neighbors))
    for method, tree in zip(methods, build_trees(rows, weights, methods), strict=True):
        assert np.array_equal(tree.matrix, build_tree(rows, weights, method).matrix)


def test_a_stray_row_joins_before_two_groups_do():
    rows = np.array([[0], [1], [2.1], [6], [7.2], [8.5], [30]])

    def cut(threshold):
        estimator = shc.HierarchicalClustering(2, linkage="genie", gini_threshold=threshold)
        return canonical(estimator.fit_predict(rows))

    # The Gini index of the sizes 3, 3 and 1 is 2/7.
    assert cut(0.28) == [0, 0, 0, 1, 1, 1, 1]
    assert cut(0.29) == [0, 0, 0, 0, 0, 0, 1]


def test_smoothing_gives_the_tree_of_mutual_reachability():
    rows = np.random.default_rng(0).normal(size=(200, 2))
    square = squareform(pdist(rows))
    reach = np.sort(square, axis=1)[:, 5]
    expected = minimum_spanning_tree(np.maximum(square, np.maximum.outer(reach, reach))).data
    matrix = shc.linkage(rows, "genie", gini_threshold=1, smoothing=5)
    np.testing.assert_allclose(matrix[:, 2], np.sort(expected))


@pytest.mark.parametrize("options", [{}, {"n_neighbors": 10}, {"n_micro_clusters": 1024}], ids=str)
def test_thin_noise_does_not_join_shapes(options):
    rows, truth = shapes_in_noise(40_000, n_shapes=6)
    found = shc.HierarchicalClustering(6, linkage="genie", **options).fit_predict(rows)
    assert ari_on_shapes(truth, found) > 0.99


@pytest.mark.parametrize(
    "options",
    [{"gini_threshold": 1.5}, {"smoothing": -1}, {"smoothing": 3, "metric": "canberra"}],
)
def test_options_without_meaning(options):
    with pytest.raises(shc.ConfigError, match=next(iter(options))):
        shc.linkage([[1.0], [2], [4]], "genie", **options)
