"""The leaves and the weight below each node of a tree."""

import numpy as np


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
