import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy.cluster import hierarchy

import scalable_hc as shc
from scalable_hc.cluster.tree import cut
from tests.helpers import canonical


@given(n=st.integers(2, 80), method=st.sampled_from(["ward", "centroid", "single"]), data=st.data())
def test_cuts_follow_the_merge_order(n, method, data):
    matrix = hierarchy.linkage(np.random.default_rng(n).integers(0, 6, (n, 2)), method)
    k = data.draw(st.integers(1, n))
    by_order = matrix.copy()
    by_order[:, 2] = np.arange(1, n)
    found = cut.segment_of_leaf(matrix, k)
    assert canonical(found) == canonical(hierarchy.fcluster(by_order, n - k + 0.5, "distance"))
    n_branches = data.draw(st.integers(k, n))
    through_top = cut.segment_of_leaf(cut.top(matrix, n_branches), k)[
        cut.segment_of_leaf(matrix, n_branches)
    ]
    assert through_top.tolist() == found.tolist()


def test_a_merge_at_exactly_the_height_is_undone():
    matrix = shc.linkage([[0], [1], [3], [7]], "single")
    assert [cut.k_at_height(matrix, height) for height in (0, 2, 2.001, 4, 5)] == [4, 3, 2, 2, 1]
