"""Oddness against its definition, and the estimator's outliers against known noise."""

import pickle

import numpy as np
import pytest
from scipy.spatial.distance import cdist
from sklearn.cluster import HDBSCAN
from sklearn.datasets import make_blobs, make_moons
from sklearn.metrics import adjusted_rand_score

from scalable_hc import ConfigError, HierarchicalClustering


def in_noise(rows, truth, share, seed=0):
    low, high = rows.min(axis=0) - 1, rows.max(axis=0) + 1
    n_noise = round(len(rows) * share / (1 - share))
    noise = np.random.default_rng(seed).uniform(low, high, (n_noise, rows.shape[1]))
    return np.vstack([rows, noise]), np.append(truth, np.full(n_noise, -1))


def test_oddness_is_about_the_distance_to_the_nearest_tenth_of_the_rows():
    rows = np.random.default_rng(0).standard_t(4, (1500, 5))
    to_tenth = np.sqrt(np.sort(cdist(rows, rows, "sqeuclidean"))[:, :150].mean(axis=1))
    found = HierarchicalClustering(5).fit(rows).oddness_
    np.testing.assert_allclose(found, to_tenth / np.median(to_tenth), rtol=0.2)
    assert np.corrcoef(found, to_tenth)[0, 1] > 0.99


@pytest.mark.parametrize("change", [lambda x: x * 1e-30, lambda x: x * 1e30, lambda x: x + 1e9])
def test_oddness_has_no_unit_and_no_origin(change):
    rows = np.random.default_rng(0).normal(size=(300, 3))
    one, other = (HierarchicalClustering(3).fit(x).oddness_ for x in (rows, change(rows)))
    np.testing.assert_allclose(one, other, rtol=1e-3)


@pytest.mark.filterwarnings("error")
def test_a_few_rows_form_one_crowd():
    rows = np.random.default_rng(0).normal(size=(6, 2))
    distances = np.sqrt(cdist(rows, rows, "sqeuclidean").mean(axis=1))
    found = HierarchicalClustering(2).fit(rows).oddness_
    np.testing.assert_allclose(found, distances / np.sort(distances)[2], rtol=1e-4)


@pytest.mark.parametrize("linkage", ["ward", "genie"])
def test_equal_rows_are_not_odd_and_leave_the_others_a_scale(linkage):
    others = np.random.default_rng(0).normal(5, 1, (300, 2))
    rows = np.vstack([np.zeros((700, 2)), others])
    fitted = HierarchicalClustering(2, linkage=linkage, outliers="auto").fit(rows)
    assert (fitted.oddness_[:700] == 0).all()
    assert np.median(fitted.oddness_[700:]) == pytest.approx(1, abs=0.02)
    assert (fitted.labels_ == -1).mean() < 0.02
    alone = HierarchicalClustering(1, linkage=linkage, outliers=0.5).fit(np.ones((5, 2)))
    assert not alone.labels_.any()


@pytest.mark.parametrize("options", [{}, {"n_micro_clusters": None}, {"linkage": "average"}])
def test_outliers_are_the_oddest_share_of_the_weight_and_move_no_centre(options):
    rng = np.random.default_rng(0)
    rows, weights = rng.standard_t(3, (1000, 3)), rng.integers(1, 4, 1000)
    fitted = HierarchicalClustering(4, outliers=0.05, **options).fit(rows, sample_weight=weights)
    labels, is_outlier = fitted.labels_, fitted.labels_ == -1
    assert np.average(is_outlier, weights=weights) == pytest.approx(0.05, abs=0.002)
    assert fitted.oddness_[is_outlier].min() > fitted.oddness_[~is_outlier].max()
    assert set(labels) == {-1, 0, 1, 2, 3}
    means = [np.average(rows[labels == c], 0, weights[labels == c]) for c in range(4)]
    np.testing.assert_allclose(fitted.cluster_centers_, means, atol=1e-9)
    assert np.array_equal(pickle.loads(pickle.dumps(fitted)).predict(rows), labels)
    assert np.array_equal(fitted.cut(7) == -1, is_outlier)


def test_new_wide_rows_are_no_odder_than_those_of_an_exact_tree():
    rows = make_blobs(2400, 200, centers=4, random_state=0)[0]
    fitted = HierarchicalClustering(4, n_micro_clusters=None, outliers=0.02).fit(rows[:1200])
    assert 0.005 < (fitted.predict(rows[1200:]) == -1).mean() < 0.06


@pytest.mark.parametrize("share", [0.05, 0.2])
def test_auto_finds_the_noise_between_shapes_as_well_as_hdbscan(share):
    rows, truth = in_noise(*make_moons(1500, noise=0.05, random_state=0), share)
    found = HierarchicalClustering(2, linkage="auto", outliers="auto").fit_predict(rows)
    rivals = [HDBSCAN(size, copy=True).fit_predict(rows) for size in (10, 30, 90)]
    best = max(adjusted_rand_score(truth, rival) for rival in rivals)
    assert adjusted_rand_score(truth, found) > best - 0.005  # That is a few rows.


@pytest.mark.parametrize("linkage", ["ward", "genie"])
def test_auto_finds_no_noise_where_there_is_none(linkage):
    moons = make_moons(1000, noise=0.05, random_state=0)[0]
    even = np.random.default_rng(0).random((1000, 2))
    for rows in (moons, even, even ** [0.5, 1]):  # The last thins out to one side.
        found = HierarchicalClustering(2, linkage=linkage, outliers="auto").fit_predict(rows)
        assert (found == -1).mean() < 0.01


def test_thick_noise_hides_no_small_shape_from_the_linkage_auto():
    moons, of_moons = make_moons(4000, noise=0.05, random_state=1)
    places, spreads = [[3, 2], [-2, 1], [2.5, -1.5]], [0.2, 0.1, 0.05]
    blobs, of_blobs = make_blobs(
        [800, 300, 80], centers=places, cluster_std=spreads, random_state=1
    )
    rows, truth = in_noise(np.vstack([moons, blobs]), np.append(of_moons, of_blobs + 2), 0.18)
    found = HierarchicalClustering(5, linkage="auto").fit_predict(rows)
    assert found.min() == 0
    assert adjusted_rand_score(truth[truth >= 0], found[truth >= 0]) > 0.98


@pytest.mark.parametrize(
    "options",
    [{"outliers": 5}, {"outliers": "some"}, {"outliers": 0.1, "metric": "precomputed"}],
)
def test_outliers_that_have_no_meaning_are_refused(options):
    with pytest.raises(ConfigError, match="outliers"):
        HierarchicalClustering(2, linkage="average", **options).fit(1 - np.eye(4))
