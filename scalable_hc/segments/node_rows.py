"""Rows of the kept sample, ordered so that those below any node of the tree lie side by side."""

from typing import Self

import numpy as np

from scalable_hc.core.tree.cut import over_nodes
from scalable_hc.segments.row_stats import RowStats
from scalable_hc.segments.tree_top import TreeTop

_FEWEST_KEPT_OF_BRANCH = 16


class NodeRows:
    """`rows` are places in the kept sample, and `span(node)` is a node's part of them."""

    def __init__(
        self, tree_top: TreeTop, rows: np.ndarray, branches: np.ndarray, weights: np.ndarray
    ) -> None:
        n_branches = tree_top.n_branches
        self._counts = over_nodes(tree_top.matrix, np.bincount(branches, minlength=n_branches))
        self._starts = np.zeros_like(self._counts)
        for node in range(tree_top.root, n_branches - 1, -1):
            left, right = tree_top.matrix[node - n_branches, :2].astype(int)
            self._starts[left] = self._starts[node]
            self._starts[right] = self._starts[node] + self._counts[left]
        order = _stable_order(self._starts[branches])
        self.rows, self.weights = rows[order], weights[order]

    @classmethod
    def of(
        cls, tree_top: TreeTop, row_stats: RowStats, rows: np.ndarray, at_most: int | None = None
    ) -> Self:
        """Order `rows`, which ascend.

        To keep near `at_most`, the fullest branches are thinned, and their other rows weigh more.
        So a small segment keeps all the rows that it has.
        """
        branches = tree_top.branch_of_leaf[row_stats.sample_leaves[rows]]
        weights = row_stats.sample_weights[rows]
        if at_most is None or len(rows) <= at_most:
            return cls(tree_top, rows, branches, weights)
        kept = _first_of_each(branches, at_most)
        whole = np.bincount(branches, weights)[branches[kept]]
        thinned = np.bincount(branches[kept], weights[kept])[branches[kept]]
        return cls(tree_top, rows[kept], branches[kept], weights[kept] * whole / thinned)

    def span(self, node: int) -> slice:
        start = int(self._starts[node])
        return slice(start, start + int(self._counts[node]))


def _first_of_each(groups: np.ndarray, at_most: int) -> np.ndarray:
    """Return the places of each group's first items, as many of each as `at_most` allows."""
    order, sizes = _stable_order(groups), np.bincount(groups)
    rank_in_group = np.arange(len(groups)) - np.repeat(np.cumsum(sizes) - sizes, sizes)
    kept_by_quota = np.cumsum(np.bincount(rank_in_group))
    quota = max(_FEWEST_KEPT_OF_BRANCH, int(np.searchsorted(kept_by_quota, at_most, "right")))
    return order[rank_in_group < quota]


def _stable_order(keys: np.ndarray) -> np.ndarray:
    # NumPy sorts integers of up to 16 bits by radix, which is several times faster.
    return np.argsort(keys.astype(np.min_scalar_type(keys.max(initial=0))), kind="stable")
