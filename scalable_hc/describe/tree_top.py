"""The top of the tree, on which every cut that a run or its report shows can be worked out."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from scalable_hc import limits
from scalable_hc.cluster.clustering import Clustering
from scalable_hc.cluster.groups import grouped
from scalable_hc.cluster.segmentation import Segmentation
from scalable_hc.cluster.tree import cut
from scalable_hc.cluster.tree.merges import Merges, linkage_matrix
from scalable_hc.model import Model

DRAWN_BRANCHES = 100
_SLIDER_K = 30
_DESCRIBED_OF_MANY = 100
_HEIGHT_NOISE = 0.005


class Outliers(NamedTuple):
    """The rows in segment -1, which no leaf holds."""

    rows: int
    weight: float
    share: float


class SegmentSizes(NamedTuple):
    """The first level's segments, by position. Shares are of the table, with any outliers."""

    ids: np.ndarray
    rows: np.ndarray
    shares: np.ndarray

    @classmethod
    def of(cls, model: Model, outlier_weight: float = 0.0) -> SegmentSizes:
        level, leaves = model.levels[0], model.leaves
        rows = np.bincount(level.position_of_leaf, leaves.rows).astype(np.int64)
        weights = np.bincount(level.position_of_leaf, leaves.weights)
        return cls(level.ids, rows, weights / (leaves.weights.sum() + outlier_weight))

    def listed(self) -> np.ndarray:
        """Return the positions that are described: all by id, or of too many the largest first."""
        if len(self.ids) > limits.SEGMENTS:
            return np.lexsort((self.ids, -self.shares))[:_DESCRIBED_OF_MANY]
        return np.argsort(self.ids)


def has_many_segments(model: Model) -> bool:
    return model.finest.k > limits.SEGMENTS


def top_with_costs(model: Clustering, n_branches: int) -> np.ndarray:
    """Return the top of the tree, in which each height is what that merge costs today.

    Settling and edits lift heights to keep the merges in order, and updates bring other rows. Only
    a linkage that measures the squared error can be measured again from the leaves' means.
    """
    leaves, matrix = model.leaves, cut.top(model.tree.matrix, n_branches)
    if not model.method.traits.measures_error:
        return matrix
    branch_of_leaf = cut.segment_of_leaf(model.tree.matrix, n_branches)
    weights = cut.over_nodes(matrix, grouped(leaves.weights, branch_of_leaf)).clip(1e-100)
    totals = cut.over_nodes(matrix, leaves.means(branch_of_leaf) * weights[:n_branches, None])
    means, (a, b) = totals / weights[:, None], matrix[:, :2].astype(int).T
    distances = np.linalg.norm(means[a] - means[b], axis=1)
    costs = np.sqrt(2 * weights[a] * weights[b] / (weights[a] + weights[b])) * distances
    # A height that is as good as true stays the one that `cut.height` goes by.
    matrix[:, 2] = np.where(np.isclose(matrix[:, 2], costs, _HEIGHT_NOISE, 0), matrix[:, 2], costs)
    return matrix


class TreeTop:
    """The last merges, as a small tree over *branches*. Cuts of it are cuts of the whole tree.

    A *node* is a branch or a merge, numbered as SciPy does: the branches first, and the root last.
    So in any array by node, such as `weights`, `rows` or `shares`, the last entry is the table's.

    A threshold can give nearly as many segments as rows. Then only the largest are described:
    `largest` has their positions, each is a branch, and one more branch holds all the rest. The
    merges then serve only to add up the table, and the run's own cut is the only one.
    """

    def __init__(self, model: Model, outlier_weight: float = 0.0) -> None:
        self.model, level = model, model.levels[0]
        self.largest = SegmentSizes.of(model).listed() if has_many_segments(model) else None
        if self.largest is None:
            wanted = max(DRAWN_BRANCHES, model.finest.k)
            self.n_branches = min(wanted, len(model.leaves))
            self.matrix = top_with_costs(model, self.n_branches)
            self.branch_of_leaf = cut.segment_of_leaf(model.tree.matrix, self.n_branches)
        else:
            rest = len(self.largest)
            self.n_branches = rest + 1
            one_by_one = np.column_stack([np.zeros(rest, int), 1 + np.arange(rest)])
            self.matrix = linkage_matrix(Merges(one_by_one, np.ones(rest)))
            branch_of_segment = np.full(level.k, rest, np.int32)
            branch_of_segment[self.largest] = np.arange(rest)
            self.branch_of_leaf = branch_of_segment[level.position_of_leaf]
        self.root = 2 * self.n_branches - 2
        self.weights = self.sums(model.leaves.weights)
        self.rows = self.sums(model.leaves.rows)
        self.shares = self.weights / (self.weights[self.root] + outlier_weight)

    def sums(self, by_leaf: np.ndarray) -> np.ndarray:
        """Return the sum of `by_leaf` (leaves, ...) below each node."""
        return cut.over_nodes(self.matrix, grouped(by_leaf, self.branch_of_leaf))

    def nodes(self, k: int) -> np.ndarray:
        """Return the nodes that are the segments of the cut at `k`, ascending."""
        return cut.nodes_at(self.matrix, min(k, self.n_branches))

    def nodes_of(self, level: Segmentation) -> np.ndarray:
        """Return the node of each of a level's segments, by position."""
        branches = self.branch_of_leaf[level.first_leaves]
        return self.nodes(level.k)[self.segment_of_branch(level.k)[branches]]

    def segment_of_branch(self, k: int) -> np.ndarray:
        return cut.segment_of_leaf(self.matrix, min(k, self.n_branches))

    @cached_property
    def shown_k(self) -> list[int]:
        """The levels, and the cuts that the report's slider offers."""
        return sorted({*self.slider_k, *(level.k for level in self.model.levels)})

    @cached_property
    def slider_k(self) -> range:
        """From 2 to 30, or on to the run's levels and the suggested k, where those can be drawn."""
        if self.largest is not None:
            return range(0)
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
        return self.model.leaves.total_sq_error()

    def sq_error(self, k: int) -> float:
        if self.largest is not None:
            return self.model.leaves.sq_error(self.model.levels[0].position_of_leaf)
        nodes = self.nodes(k)
        between = self.weights[nodes] @ (self.centroids[nodes] ** 2).sum(axis=1)
        return max(0.0, self.total_sq_error - float(between))
