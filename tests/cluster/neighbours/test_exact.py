import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist

from scalable_hc.cluster.neighbours import approximates, tree_prunes
from scalable_hc.cluster.neighbours.exact import ExactIndex
from tests.cluster.neighbours.vectors import sq_distances_to_others


@given(
    seed=st.integers(0, 999),
    n_points=st.integers(2, 150),
    n_features=st.integers(1, 70),
    scale=st.sampled_from([1e-60, 1e-5, 1.0, 1e7, 1e80]),
    offset=st.sampled_from([0, 1e9]),
    gap=st.sampled_from([0, 1e3, 1e9]),
)
def test_rounding_in_the_products_changes_no_neighbour(
    seed, n_points, n_features, scale, offset, gap
):
    rng = np.random.default_rng(seed)
    clumps = gap * rng.normal(size=(3, n_features))[rng.integers(3, size=n_points)]
    points = (rng.normal(size=clumps.shape) + clumps + offset) * scale
    count = min(5, n_points - 1)
    found = ExactIndex.of(points).neighbours(np.arange(n_points), count)
    square = sq_distances_to_others(points)
    np.testing.assert_allclose(found.costs, np.sort(square)[:, :count], rtol=1e-12)
    np.testing.assert_allclose(np.take_along_axis(square, found.points, 1), found.costs, rtol=1e-12)


def test_queries_far_outside_find_their_nearest():
    rng = np.random.default_rng(0)
    points = np.vstack([rng.normal(size=(300, 20)), np.full(20, 1e40)])
    queries = rng.normal(size=(40, 20)) * np.logspace(-3, 45, 40)[:, None]
    costs = ExactIndex.of(points).nearest(queries).costs[:, 0]
    np.testing.assert_allclose(costs, cdist(queries, points, "sqeuclidean").min(axis=1), rtol=1e-12)


def test_a_search_passes_over_its_own_group_in_every_block_and_thread():
    rng = np.random.default_rng(0)
    points, groups = rng.normal(size=(900, 400)), rng.integers(3, size=900)
    found = ExactIndex.of(points).regrouped(groups).neighbours(np.arange(900), 4, threads=3)
    square = np.where(groups == groups[:, None], np.inf, sq_distances_to_others(points))
    assert (found.points == np.argsort(square)[:, :4]).all()


@pytest.mark.parametrize(("true_features", "prunes"), [(2, True), (32, False)])
def test_the_tree_is_kept_for_points_that_lie_in_few_dimensions(true_features, prunes):
    rng = np.random.default_rng(0)
    points = rng.normal(size=(100_000, true_features)) @ rng.normal(size=(true_features, 32))
    assert tree_prunes(points) == prunes
    assert approximates(points, "auto") != prunes
    assert not approximates(points[:5_000], "auto")
    assert not approximates(points, "exact")
