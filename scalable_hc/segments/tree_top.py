"""The top of the tree, on which every cut that a run or its report shows can be worked out."""

from functools import cached_property

import numpy as np

from scalable_hc.core.micro.sums import grouped
from scalable_hc.core.model import Model
from scalable_hc.core.segmentation import Segmentation
from scalable_hc.core.tree import cut

DRAWN_BRANCHES = 100
_SLIDER_K = 30


class TreeTop:
    """The last merges, as a small tree over *branches*. Cuts of it are cuts of the whole tree.

    A *node* is a branch or a merge, numbered as SciPy does: the branches first, and the root last.
    So in any array by node, such as `weights`, `rows` or `shares`, the last entry is the table's.
    """

    def __init__(self, model: Model) -> None:
        self.model = model
        wanted = max(DRAWN_BRANCHES, *(level.k for level in model.levels))
        self.n_branches = min(wanted, len(model.leaves))
        self.matrix = cut.top(model.tree.matrix, self.n_branches)
        self.branch_of_leaf = cut.segment_of_leaf(model.tree.matrix, self.n_branches)
        self.root = 2 * self.n_branches - 2
        self.weights = self.sums(model.leaves.weights)
        self.rows = self.sums(model.leaves.rows)
        self.shares = self.weights / self.weights[self.root]

    def sums(self, by_leaf: np.ndarray) -> np.ndarray:
        """Return the sum of `by_leaf` (leaves, ...) below each node."""
        return cut.over_nodes(self.matrix, grouped(by_leaf, self.branch_of_leaf))

    def nodes(self, k: int) -> np.ndarray:
        """Return the nodes that are the segments of the cut at `k`, ascending."""
        return cut.nodes_at(self.matrix, k)

    def nodes_of(self, level: Segmentation) -> np.ndarray:
        """Return the node of each of a level's segments, by position."""
        branches = self.branch_of_leaf[level.first_leaves]
        return self.nodes(level.k)[self.segment_of_branch(level.k)[branches]]

    def segment_of_branch(self, k: int) -> np.ndarray:
        return cut.segment_of_leaf(self.matrix, k)

    @cached_property
    def shown_k(self) -> list[int]:
        """The levels, and the cuts that the report's slider offers."""
        return sorted({*self.slider_k, *(level.k for level in self.model.levels)})

    @cached_property
    def slider_k(self) -> range:
        """From 2 to 30, or on to the run's levels and the suggested k, where those can be drawn."""
        ks = [level.k for level in self.model.levels]
        suggested = [self.model.suggestion.k] if self.model.suggestion else []
        last = max(k for k in (_SLIDER_K, *ks, *suggested) if k <= DRAWN_BRANCHES)
        return range(min(2, *ks), min(last, self.n_branches) + 1)

    @cached_property
    def centre(self) -> np.ndarray:
        """The centroid of the whole table."""
        return self.model.leaves.means(np.zeros_like(self.branch_of_leaf))[0].astype(np.float64)

    @cached_property
    def centroids(self) -> np.ndarray:
        """Each node's centroid, measured from that of the whole table."""
        centred = self.model.leaves.means(self.branch_of_leaf) - self.centre
        totals = cut.over_nodes(self.matrix, centred * self.weights[: self.n_branches, None])
        return totals / np.where(self.weights, self.weights, 1)[:, None]

    @cached_property
    def total_sq_error(self) -> float:
        return self.model.leaves.sq_error(np.zeros_like(self.branch_of_leaf))

    def sq_error(self, k: int) -> float:
        nodes = self.nodes(k)
        between = self.weights[nodes] @ (self.centroids[nodes] ** 2).sum(axis=1)
        return max(0.0, self.total_sq_error - float(between))
