"""Reads a finished tree: its cuts, its top, and the leaves below each node.

Cuts go by merge order, so that ties and inversions cannot change the number of segments.
"""

import numpy as np


def k_at_height(matrix: np.ndarray, height: float) -> int:
    """Undo as many final merges as there are heights of at least `height`, as scikit-learn does."""
    return 1 + int(np.count_nonzero(matrix[:, 2] >= height))


def nodes_at(matrix: np.ndarray, k: int) -> np.ndarray:
    """Return the `k` nodes left by undoing the last k - 1 merges, ascending."""
    n_leaves = len(matrix) + 1
    children = np.append(matrix[n_leaves - k :, :2], 2 * n_leaves - 2).astype(np.int64)
    return np.sort(children[children < 2 * n_leaves - k])


def segment_of_leaf(matrix: np.ndarray, k: int) -> np.ndarray:
    """Return, for each leaf, the position in `nodes_at(matrix, k)` of the node above it."""
    n_leaves = len(matrix) + 1
    above = np.arange(2 * n_leaves - k)
    above[matrix[: n_leaves - k, :2].astype(np.int64)] = above[n_leaves:, None]
    # Pointer doubling: no recursion, and few steps even for a chain.
    further = above[above]
    while not np.array_equal(further, above):
        above, further = further, further[further]
    position = np.zeros(len(above), np.int32)
    position[nodes_at(matrix, k)] = np.arange(k)
    return position[above[:n_leaves]]


def top(matrix: np.ndarray, k: int) -> np.ndarray:
    """Return the last k - 1 merges as a tree whose leaves are `nodes_at(matrix, k)`."""
    n_leaves = len(matrix) + 1
    nodes = np.append(nodes_at(matrix, k), np.arange(2 * n_leaves - k, 2 * n_leaves - 1))
    tree_top = matrix[n_leaves - k :].copy()
    tree_top[:, :2] = np.searchsorted(nodes, tree_top[:, :2])
    tree_top[:, 3] = over_nodes(tree_top, np.ones(k))[k:]
    return tree_top


def over_nodes(matrix: np.ndarray, by_leaf: np.ndarray) -> np.ndarray:
    """Return `by_leaf` (leaves, ...) followed by its sum below each merge. For small trees."""
    totals = np.concatenate([by_leaf, by_leaf[1:]])
    for node, (left, right) in enumerate(matrix[:, :2].astype(int).tolist(), len(by_leaf)):
        totals[node] = totals[left] + totals[right]
    return totals


def largest_first(weights: np.ndarray) -> np.ndarray:
    """Return numbers from 0 for segments of these weights, the heaviest first."""
    return np.argsort(np.argsort(-weights, kind="stable")).astype(np.int32)


def is_tied(matrix: np.ndarray, k: int) -> bool:
    """Return whether the last merge made and the first one undone have the same height."""
    if not 1 < k <= len(matrix):
        return False
    return bool(np.isclose(matrix[-k, 2], matrix[1 - k, 2], rtol=1e-9, atol=0))


def count_inversions(matrix: np.ndarray) -> int:
    """Return how many merges lie lower than a merge inside them."""
    heights = np.append(np.zeros(len(matrix) + 1), matrix[:, 2])
    inside = heights[matrix[:, :2].astype(np.int64)].max(axis=1, initial=0)
    return int(np.count_nonzero(matrix[:, 2] < inside * (1 - 1e-9)))


class Subtrees:
    """Nodes are numbered as in SciPy: first the leaves, then one for each merge."""

    def __init__(self, matrix: np.ndarray, leaf_weights: np.ndarray) -> None:
        self.n_leaves = n_leaves = len(leaf_weights)
        self.root = 2 * n_leaves - 2
        self.children: list[list[int]] = matrix[:, :2].astype(np.int64).tolist()  # by merge
        self.weights: list[float] = leaf_weights.tolist()
        # The leaf that is reached by always taking the heavier child.
        self.main_leaf = list(range(n_leaves))
        self._sizes = [1] * n_leaves
        for left, right in self.children:
            heavier = left if self.weights[left] >= self.weights[right] else right
            self.weights.append(self.weights[left] + self.weights[right])
            self.main_leaf.append(self.main_leaf[heavier])
            self._sizes.append(self._sizes[left] + self._sizes[right])

        # In the order of a dendrogram, the leaves of a node lie side by side.
        self._starts = [0] * (self.root + 1)
        for node in range(self.root, n_leaves - 1, -1):
            left, right = self.children[node - n_leaves]
            self._starts[left] = self._starts[node]
            self._starts[right] = self._starts[node] + self._sizes[left]
        self._in_order = np.argsort(self._starts[:n_leaves])

    def leaves(self, node: int) -> np.ndarray:
        start = self._starts[node]
        return self._in_order[start : start + self._sizes[node]]
