import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy.cluster import hierarchy

import scalable_hc as shc
from scalable_hc.cluster.tree.merges import over_rows


@given(seed=st.integers(0, 999), n_leaves=st.integers(2, 30), n_repeats=st.integers(0, 60))
def test_equals_scipy_on_the_repeated_rows(seed, n_leaves, n_repeats):
    rng = np.random.default_rng(seed)
    points = rng.normal(size=(n_leaves, 2))
    leaf_of_row = rng.permutation(np.append(range(n_leaves), rng.choice(n_leaves, n_repeats)))
    found = over_rows(shc.linkage(points, weights=np.bincount(leaf_of_row)), leaf_of_row)
    expected = hierarchy.linkage(points[leaf_of_row], "ward")
    assert hierarchy.to_tree(found).count == len(leaf_of_row)
    np.testing.assert_allclose(hierarchy.cophenet(found), hierarchy.cophenet(expected))


def test_one_large_leaf_can_be_drawn():
    matrix = over_rows(np.empty((0, 4)), np.zeros(3000, np.int32))
    assert sorted(hierarchy.dendrogram(matrix, no_plot=True)["leaves"]) == list(range(3000))
