"""Ward's tree is the same by a plain scan, as for few points, and on the k-d tree."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.cluster.hierarchy import linkage

import scalable_hc as shc
from scalable_hc.cluster.neighbours import kdtree
from scalable_hc.cluster.tree import means
from tests import reference
from tests.helpers import blobs


def on_kd_tree(rows, weights=None):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(means, "FEW_POINTS", 0)
        return shc.linkage(rows, "ward", weights=weights)


@pytest.mark.parametrize("shape", [(2, 1), (1500, 1), (1500, 4), (900, 9), (600, 70)])
def test_the_kd_tree_equals_scipy(shape):
    rows = blobs(*shape, spread=4)[0]
    np.testing.assert_allclose(on_kd_tree(rows), linkage(rows, "ward"), 1e-7)


@given(seed=st.integers(0, 999), n=st.integers(2, 300), n_features=st.integers(1, 40))
def test_both_ways_give_one_weighted_tree(seed, n, n_features):
    rng = np.random.default_rng(seed)
    rows, weights = rng.normal(size=(n, n_features)), rng.lognormal(0, 3, n)
    by_scan = shc.linkage(rows, "ward", weights=weights)
    np.testing.assert_allclose(by_scan, on_kd_tree(rows, weights), 1e-9)


@given(seed=st.integers(0, 999), n=st.integers(2, 400))
def test_ties_on_the_kd_tree_keep_the_squared_error(seed, n):
    rows = np.random.default_rng(seed).integers(0, 4, (n, 2)) * 0.1
    heights = on_kd_tree(rows)[:, 2]
    assert (heights**2).sum() / 2 == pytest.approx(reference.squared_error(rows, np.ones(n)))


def test_a_default_fit_has_no_kd_tree_to_compile(monkeypatch):
    monkeypatch.delattr(kdtree, "build")
    model = shc.HierarchicalClustering(n_clusters=5).fit(blobs(5_000)[0])
    assert model.n_clusters_ == 5
