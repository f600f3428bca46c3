"""A tree over leaves, written out over the rows that lie in them."""

import numpy as np

from scalable_hc.core.tree.merges import Merges, linkage_matrix, merges_of


def over_rows(matrix: np.ndarray, leaf_of_row: np.ndarray) -> np.ndarray:
    """Return the linkage matrix (rows - 1, 4) in which the rows of a leaf first join at height 0.

    Every leaf holds a row.
    """
    rows_by_leaf = np.argsort(leaf_of_row, kind="stable")
    sizes = np.bincount(leaf_of_row)
    starts = np.cumsum(sizes) - sizes
    inside = rows_by_leaf[_balanced_pairs(starts, sizes)]
    between = rows_by_leaf[starts][merges_of(matrix).pairs]
    merges = [Merges(inside, np.zeros(len(inside))), Merges(between, matrix[:, 2])]
    return linkage_matrix(Merges.joined(merges))


def _balanced_pairs(starts: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Return pairs of positions that join each stretch: neighbours, then pairs of them, and so on.

    A chain would be as deep as the stretch is long, and SciPy's `dendrogram` recurses.
    """
    offsets = np.arange(sizes.sum()) - np.repeat(starts, sizes)
    later = np.flatnonzero(offsets)
    reach = offsets[later] & -offsets[later]  # the lowest set bit
    nearest_first = np.argsort(reach, kind="stable")
    return np.column_stack([later - reach, later])[nearest_first]
