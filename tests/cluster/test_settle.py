"""Settled segments, judged by scikit-learn's k-means and SciPy's Ward."""

from dataclasses import replace
from itertools import combinations

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.cluster import hierarchy
from sklearn.cluster import KMeans
from sklearn.metrics import adjusted_rand_score, pairwise_distances_argmin

from scalable_hc.cluster.clustering import follow
from scalable_hc.cluster.fit import fit
from scalable_hc.cluster.micro.sample import Sample
from scalable_hc.cluster.options import KRange, Method
from scalable_hc.cluster.recipe import Recipe
from scalable_hc.cluster.segmentation import Segmentation
from tests import reference
from tests.helpers import blobs

WARD = Method("ward", "euclidean")


def sample_of(rows, weights=None):
    return Sample(np.ascontiguousarray(rows.T), np.ones(len(rows)) if weights is None else weights)


def fitted(rows, k, weights=None, clusters=256, **options):
    k = (k,) if isinstance(k, int) else k
    return fit(sample_of(rows, weights), Recipe(WARD, clusters, k, **options))


def segments_of(model, rows, k=None):
    return model.segments_at(k)[model.leaves.of_block(np.ascontiguousarray(rows.T))]


def share_nearer_another_mean(rows, segments, weights=None):
    weights = np.ones(len(rows)) if weights is None else weights
    ids = np.unique(segments)
    means = [np.average(rows[segments == id_], 0, weights[segments == id_]) for id_ in ids]
    return np.mean(ids[pairwise_distances_argmin(rows, np.array(means))] != segments)


@pytest.fixture(scope="module")
def customers():
    """Skewed, overlapping groups: there is no gap for a border to follow."""
    return np.exp(blobs(8000, 6, 9, spread=9)[0] / 30)


def test_borders_are_straight_and_the_error_is_that_of_good_k_means(customers):
    segments = segments_of(fitted(customers, 8), customers)
    best = KMeans(8, n_init=10, random_state=0).fit(customers).labels_
    ward = hierarchy.fcluster(hierarchy.linkage(customers, "ward"), 8, "maxclust")
    error = reference.error_of_cut(customers, segments)
    assert share_nearer_another_mean(customers, segments) < 0.01
    assert error < 1.01 * reference.error_of_cut(customers, best)
    assert error < 0.95 * reference.error_of_cut(customers, ward)


def test_seeds_agree_far_better_than_on_a_plain_cut(customers):
    def agreement(refine):
        models = [fitted(customers, 6, seed=seed, refine=refine) for seed in range(3)]
        pairs = combinations([segments_of(model, customers) for model in models], 2)
        return np.mean([adjusted_rand_score(*pair) for pair in pairs])

    assert agreement("auto") > 0.9 > 0.75 > agreement(False)


def test_weights_move_the_borders(customers):
    weights = np.where(customers[:, 0] > np.median(customers[:, 0]), 20.0, 1.0)
    segments = segments_of(fitted(customers, 5, weights), customers)
    assert share_nearer_another_mean(customers, segments, weights) < 0.01
    assert share_nearer_another_mean(customers, segments) > 0.02


def test_small_true_groups_are_not_traded_for_halves_of_a_large_one():
    rng = np.random.default_rng(0)
    truth = np.repeat([0, 1, 2], [9000, 250, 250])
    centres = np.zeros((3, 12))
    centres[1:, 0], centres[2, 1] = 14, 6
    rows = centres[truth] + rng.normal(size=(len(truth), 12))
    by_error = KMeans(3, n_init=10, random_state=0).fit(rows).labels_
    assert adjusted_rand_score(truth, by_error) < 0.5
    assert adjusted_rand_score(truth, segments_of(fitted(rows, 3), rows)) > 0.99


@given(st.integers(0, 999), st.integers(1, 9), st.integers(1, 5), st.sampled_from([10, 40]))
@settings(max_examples=25)
def test_the_cut_at_k_gives_the_cells_and_every_other_k_is_a_cut(seed, k, n_features, clusters):
    rows = np.random.default_rng(seed).lognormal(size=(300, n_features))
    model = fitted(rows, k, clusters=clusters, seed=seed)
    cells = model.leaves.centres.cells
    assert hierarchy.is_valid_linkage(model.linkage_matrix)
    assert (np.diff(model.linkage_matrix[:, 2]) >= 0).all()
    nearest_cell = pairwise_distances_argmin(rows, cells.points)
    assert adjusted_rand_score(nearest_cell, segments_of(model, rows)) == 1
    assert model.levels[0].k == len(cells.points) == k


def test_an_update_makes_a_cell_of_each_finer_segment(customers):
    model = fitted(customers, 4)
    finer = Segmentation.of_cut(model.linkage_matrix, model.leaves.weights, 9)
    model = replace(model, levels=(finer,))
    before = segments_of(model, customers)
    followed, moved_share = follow(model, sample_of(customers), move=True, threads=1)
    after = segments_of(followed, customers)
    assert followed.n_cells == 9
    assert moved_share == pytest.approx(np.mean(before != after))
    assert 0 < moved_share < 0.25
    assert follow(followed, sample_of(customers), True, 1)[1] is None


def test_auto_takes_a_clear_jump_and_a_range_bounds_it():
    rows = blobs(3000, 8, 7)[0]
    assert fitted(rows, None).suggestion[:2] == (7, True)
    assert fitted(rows, KRange(5, 8)).levels[0].k == 7
    assert 2 <= fitted(rows, KRange(2, 4)).levels[0].k <= 4
    assert 20 <= fitted(rows, KRange(20, 22)).levels[0].k <= 22


@pytest.mark.parametrize(("k", "gap"), [(5, 1.6), (8, 2.1)])
def test_without_a_clear_jump_auto_finds_overlapping_groups_with_any_seed(k, gap):
    rng = np.random.default_rng(0)
    rows = gap * np.eye(8)[rng.integers(k, size=12_000)] + rng.normal(size=(12_000, 8))
    suggestions = [fitted(rows, None, seed=seed).suggestion for seed in range(3)]
    assert [(found.k, found.clear) for found in suggestions] == [(k, False)] * 3
