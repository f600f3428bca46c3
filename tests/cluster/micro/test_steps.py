import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.distance import cdist

from scalable_hc.cluster.micro.sample import Sample
from scalable_hc.cluster.micro.steps import Steps


@settings(max_examples=25, deadline=None, derandomize=True)
@given(
    n_rows=st.integers(40, 300),
    n_features=st.integers(1, 20),
    k=st.integers(1, 7),
    origin=st.sampled_from([0, 1e9]),
    unit=st.sampled_from([1, 1e-30, 1e60]),
)
def test_each_step_is_one_of_weighted_k_means(n_rows, n_features, k, origin, unit):
    rng = np.random.default_rng(n_rows)
    rows = unit * (origin + rng.normal(size=(n_rows, n_features)))
    weights, points = rng.uniform(0.1, 5, n_rows), rows[:k]
    steps, before = Steps(Sample(rows.T, weights), k), np.full(n_rows, -1)
    for _ in range(4):
        sq_distances = cdist(rows, points, "sqeuclidean")
        nearest = sq_distances.argmin(axis=1)
        points = steps.means(points)
        means = [np.average(rows[nearest == at], 0, weights[nearest == at]) for at in range(k)]
        assert np.abs(points - means).max() < 1e-4 * unit
        assert steps.weights == pytest.approx(np.bincount(nearest, weights))
        assert steps.moved_weight == pytest.approx(weights[nearest != before].sum())
        assert steps.sq_errors().sum() / (weights @ sq_distances.min(axis=1)) == pytest.approx(
            1, 1e-4
        )
        before = nearest


def test_a_point_that_loses_its_rows_moves_to_the_worst_served_one():
    steps = Steps(Sample(np.array([[0.0, 1, 2, 9]]), np.ones(4)), 2)
    assert steps.means(np.array([[0.0], [9]])).ravel().tolist() == [1, 9]
    assert steps.means(np.array([[1.0], [100]])).ravel().tolist() == [3, 9]


def test_the_threads_change_no_digit():
    rows = np.random.default_rng(0).normal(size=(20_000, 16))
    sample = Sample(rows.T, np.ones(len(rows)))
    one, three = (Steps(sample, 256, threads).means(rows[:256]) for threads in (1, 3))
    assert np.array_equal(one, three)
