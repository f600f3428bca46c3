"""Trees in many dimensions, where searches go by matrix products."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.cluster.hierarchy import fcluster, is_valid_linkage, linkage
from scipy.sparse.csgraph import connected_components
from scipy.spatial.distance import pdist, squareform
from sklearn.cluster import ward_tree
from sklearn.metrics import adjusted_rand_score
from sklearn.neighbors import kneighbors_graph

from scalable_hc.cluster import neighbours
from scalable_hc.cluster.options import Method
from scalable_hc.cluster.tree import means, single
from scalable_hc.cluster.tree.build import build_tree
from scalable_hc.cluster.tree.cut import segment_of_leaf
from tests.cluster.neighbours.vectors import embeddings, sq_error, with_near_duplicates

LINKAGES = ["ward", "centroid", "median", "single"]


def by_products(points, weights, method):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(means, "FEW_POINTS", 0)
        for module in (means, single):
            patch.setattr(module, "tree_prunes", lambda _: False)
        return build_tree(points, weights, method).matrix


@pytest.mark.parametrize("name", LINKAGES)
def test_exact_trees_are_scipys(name):
    points = embeddings(2_100, 70).astype(float)
    assert not neighbours.tree_prunes(points)
    matrix = build_tree(points, np.ones(len(points)), Method(name), threads=2).matrix
    np.testing.assert_allclose(matrix, linkage(points, name), rtol=1e-9)


@given(
    name=st.sampled_from(["ward", "centroid", "single"]),
    seed=st.integers(0, 999),
    n_points=st.integers(2, 120),
    gap=st.sampled_from([0, 10, 1e5]),
)
def test_weights_and_equal_rows_act_as_in_scipy(name, seed, n_points, gap):
    rng = np.random.default_rng(seed)
    points = rng.normal(size=(n_points, 20)) + gap * rng.integers(3, size=(n_points, 1))
    points, weights = points[rng.integers(n_points, size=n_points)], rng.integers(1, 5, n_points)
    expected = linkage(points.repeat(weights, axis=0), name)[1 - n_points :, 2]
    heights = by_products(points, weights, Method(name))[:, 2]
    np.testing.assert_allclose(heights, expected, rtol=1e-6)


def test_ties_leave_the_sums_of_the_heights_right():
    flags = np.random.default_rng(0).integers(2, size=(600, 12)).astype(float)
    ward, chained = (by_products(flags, np.ones(600), Method(name)) for name in ("ward", "single"))
    assert (ward[:, 2] ** 2).sum() / 2 == pytest.approx(((flags - flags.mean(axis=0)) ** 2).sum())
    np.testing.assert_allclose(chained[:, 2], linkage(flags, "single")[:, 2])


def test_ward_on_the_exact_graph_is_scikit_learns():
    points = embeddings(2_100, 70, n_topics=1).astype(float)
    children, *_, heights = ward_tree(
        points, connectivity=kneighbors_graph(points, 6), return_distance=True
    )
    tree = build_tree(points, np.ones(len(points)), Method(neighbors=6))
    assert tree.recall is None
    assert (tree.matrix[:, :2] == np.sort(children)).all()
    np.testing.assert_allclose(tree.matrix[:, 2], heights, rtol=1e-9)


def test_the_approximate_graph_gives_clusters_as_tight():
    points, weights = embeddings(4_000, 100), np.ones(4_000)
    exact = build_tree(points, weights, Method(neighbors=10))
    rough = build_tree(points, weights, Method(neighbors=10, search="approximate"))
    assert rough.recall > 0.95
    errors = [sq_error(points, segment_of_leaf(tree.matrix, 12)) for tree in (exact, rough)]
    assert errors[1] == pytest.approx(errors[0], rel=0.02)


@pytest.mark.parametrize("neighbors", [None, 3])
@pytest.mark.parametrize("threshold", [0.005, 0.02, 0.3])
def test_an_approximate_threshold_joins_only_chains_of_close_pairs(neighbors, threshold):
    points = with_near_duplicates(embeddings(400, 100), 2_000)
    method = Method("single", "cosine", neighbors, "approximate")
    matrix = build_tree(points, np.ones(len(points)), method).matrix
    groups = fcluster(matrix, threshold, "distance")
    is_close = squareform(pdist(points, "cosine")) < threshold
    chains = connected_components(is_close)[1]
    assert len(set(zip(groups, chains, strict=True))) == len(set(groups))
    if neighbors is None:  # Groups of twenty are beyond a graph of three neighbours.
        np.fill_diagonal(is_close, False)
        assert (groups == groups[:, None])[is_close].mean() > 0.99


def test_parts_are_bridged_by_cosine_distance_whatever_the_lengths_of_their_means():
    rng = np.random.default_rng(0)
    directions = np.eye(80)[np.arange(60) % 2] + rng.normal(0, 0.001, (60, 80))
    points = directions * rng.uniform(0.2, 0.5, (60, 1))
    matrix = build_tree(points, np.ones(60), Method("single", "cosine", 5, "approximate")).matrix
    assert matrix[-1, 2] == pytest.approx(1, abs=0.01)


@pytest.mark.parametrize(("name", "neighbors"), [("ward", 2), ("single", None)])
def test_very_many_parts_are_joined_by_another_approximate_search(monkeypatch, name, neighbors):
    monkeypatch.setattr(neighbours, "_QUICK_TERMS", 20 * 20 * 80)
    rng = np.random.default_rng(0)
    truth = rng.permutation(3_000) % 60
    points = 50 * rng.normal(size=(60, 80))[truth] + rng.normal(size=(3_000, 80))
    method = Method(name, neighbors=neighbors, search="approximate")
    matrix = build_tree(points, np.ones(3_000), method).matrix
    assert is_valid_linkage(matrix)
    assert adjusted_rand_score(truth, segment_of_leaf(matrix, 60)) == 1
