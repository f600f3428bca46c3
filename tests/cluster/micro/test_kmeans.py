import numpy as np
import pytest
from scipy.spatial.distance import cdist
from sklearn.cluster import MiniBatchKMeans

from scalable_hc.cluster.micro.kmeans import Luck, fit_centres, seed_centres
from scalable_hc.cluster.micro.sample import Sample
from tests.helpers import blobs


@pytest.mark.parametrize(("n_features", "spread"), [(8, 1), (8, 8), (100, 4)])
def test_fits_as_well_as_scikit_learn(n_features, spread):
    rows = blobs(30_000, n_features, 10, spread=spread)[0]
    ours = fit_centres(Sample(rows.T, np.ones(len(rows))), 128, seed=0)
    theirs = MiniBatchKMeans(128, reassignment_ratio=0, random_state=0).fit(rows).cluster_centers_
    errors = [cdist(rows, centres, "sqeuclidean").min(axis=1).mean() for centres in (ours, theirs)]
    assert errors[0] <= 1.02 * errors[1]


@pytest.mark.parametrize("seed", range(5))
def test_three_far_rows_keep_a_centre(seed):
    block = np.random.default_rng(seed).normal(size=(2, 3000))
    block[:, :3] += 50
    assert fit_centres(Sample(block, np.ones(3000)), 32, seed).max() > 45


@pytest.mark.parametrize("n_rows", [5, 32, 101])
def test_seeds_are_drawn_by_weight_and_squared_distance(n_rows):
    rng = np.random.default_rng(n_rows)
    rows, weights = rng.normal(size=(n_rows, 3)), rng.uniform(0.1, 5, n_rows)
    expected, odds = [], weights
    for draw in np.random.default_rng(1).random(5):
        expected.append(np.searchsorted(np.cumsum(odds), draw * odds.sum(), "right"))
        odds = weights * cdist(rows, rows[expected], "sqeuclidean").min(axis=1)
    seeds = seed_centres(
        Sample(rows.T, weights), Luck.drawn(5, rows.shape[1], np.random.default_rng(1))
    )
    assert (seeds == rows[expected]).all()


def test_few_distinct_rows_are_the_centres():
    block = np.tile([0.0, 5, 20], 5000)[None]
    assert sorted(fit_centres(Sample(block, np.ones(15_000)), 32, 0).ravel()) == [0, 5, 20]
