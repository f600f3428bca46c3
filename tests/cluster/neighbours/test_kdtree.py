import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist

from scalable_hc.cluster.neighbours import kdtree
from scalable_hc.cluster.tree.distances import NORMS


def test_flags_leave_few_buckets_overlapping():
    rng = np.random.default_rng(0)
    points = np.column_stack([rng.integers(0, 2, (20_000, 3)), rng.normal(0, 1e-3, 20_000)])
    boxes = kdtree.build(points).boxes
    low, high = boxes[len(boxes) // 2 :].transpose(1, 0, 2)
    sample = points[:500, None]
    holding = ((low <= sample) & (sample <= high)).all(axis=2)
    # Its own bucket, and at most the seven that straddle two of the eight mixes of flags.
    assert holding.sum(axis=1).max() <= 8
    assert holding.sum(axis=1).mean() < 4


@given(
    n_points=st.integers(2, 700),
    n_features=st.integers(1, 20),
    metric=st.sampled_from(["sqeuclidean", "cityblock", "chebyshev"]),
    values=st.sampled_from([2, 10**6]),
)
def test_neighbours_agree_with_brute_force(n_points, n_features, metric, values):
    points = np.random.default_rng(n_points).integers(values, size=(n_points, n_features)) * 1.0
    tree, count = kdtree.build(points, NORMS[metric]), min(5, n_points - 1)
    by_slot = points[tree.point_of_slot]
    distances = cdist(by_slot, by_slot, metric) + np.diag(np.full(n_points, np.inf))
    found = np.take_along_axis(distances, kdtree.neighbours(tree, count, 2).points, axis=1)
    np.testing.assert_array_equal(found, np.sort(distances)[:, :count])
    assert (points[kdtree.nearest(tree, points)[0]] == points).all()
