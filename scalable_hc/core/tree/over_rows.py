"""A tree over leaves, written out over the rows that lie in them."""

import numpy as np

from scalable_hc.core.tree.merges import Merges, linkage_matrix


def over_rows(matrix: np.ndarray, leaf_of_row: np.ndarray) -> np.ndarray:
    """Return the linkage matrix (rows - 1, 4) in which the rows of a leaf first join at height 0.

    Every leaf holds a row.
    """
    rows_by_leaf = np.argsort(leaf_of_row, kind="stable")
    sizes = np.bincount(leaf_of_row)
    starts = np.cumsum(sizes) - sizes
    inside = rows_by_leaf[_balanced_pairs(starts, sizes)]
    first_row_below = rows_by_leaf[starts][_a_leaf_below(matrix)]
    between = first_row_below[matrix[:, :2].astype(np.int64)]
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


def _a_leaf_below(matrix: np.ndarray) -> np.ndarray:
    """Return one leaf below each node, by following left children with pointer doubling."""
    n_leaves = len(matrix) + 1
    below = np.append(np.arange(n_leaves), matrix[:, 0].astype(np.int64))
    while below.max() >= n_leaves:
        below = below[below]
    return below
