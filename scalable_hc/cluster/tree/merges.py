"""Merges as the algorithms report them, and their conversion to and from a linkage matrix."""

from typing import NamedTuple, Self

import numpy as np

from scalable_hc.native.compiling import inner_kernel, kernel


class Merges(NamedTuple):
    """Each merge names its two clusters by any one leaf of each."""

    pairs: np.ndarray  # int64 (merges, 2)
    heights: np.ndarray

    @classmethod
    def blank(cls, count: int) -> Self:
        return cls(np.zeros((count, 2), np.int64), np.zeros(count))

    @classmethod
    def joined(cls, parts: list[Self]) -> Self:
        parts = [cls.blank(0), *parts]
        pairs = np.concatenate([part.pairs for part in parts])
        return cls(pairs, np.concatenate([part.heights for part in parts]))

    def take(self, which: np.ndarray | slice) -> Self:
        return type(self)(self.pairs[which], self.heights[which])

    def by_height(self) -> Self:
        return self.take(np.argsort(self.heights, kind="stable"))


def linkage_matrix(merges: Merges) -> np.ndarray:
    """Return SciPy's matrix for merges that join all leaves, in the order given."""
    n_leaves = len(merges.heights) + 1
    matrix = np.empty((n_leaves - 1, 4))
    matrix[:, 2] = merges.heights
    pairs = np.ascontiguousarray(merges.pairs, np.int64)
    n_nodes = 2 * n_leaves - 1
    _number_nodes(pairs, np.arange(n_nodes), np.ones(n_nodes), matrix)
    return matrix


def merges_of(matrix: np.ndarray) -> Merges:
    """Return the merges of a linkage matrix, by following left children with pointer doubling."""
    n_leaves, children = len(matrix) + 1, matrix[:, :2].astype(np.int64)
    leaf_below = np.append(np.arange(n_leaves), children[:, 0])
    while leaf_below.max() >= n_leaves:
        leaf_below = leaf_below[leaf_below]
    return Merges(leaf_below[children], matrix[:, 2])


def spanning(merges: Merges, n_leaves: int) -> tuple[Merges, np.ndarray]:
    """Return the merges that join two clusters when taken in order, and each leaf's root."""
    roots, useful = np.arange(n_leaves), np.zeros(len(merges.heights), bool)
    _join(np.ascontiguousarray(merges.pairs, np.int64), roots, useful)
    return merges.take(useful), roots


@inner_kernel
def root_of(parents: np.ndarray, node: int) -> int:
    while parents[node] != node:
        parents[node] = parents[parents[node]]
        node = parents[node]
    return node


@kernel
def _number_nodes(
    pairs: np.ndarray, parents: np.ndarray, sizes: np.ndarray, matrix: np.ndarray
) -> None:
    for step in range(len(pairs)):
        a, b = root_of(parents, pairs[step, 0]), root_of(parents, pairs[step, 1])
        node = len(pairs) + 1 + step
        parents[a] = parents[b] = node
        sizes[node] = sizes[a] + sizes[b]
        matrix[step, 0], matrix[step, 1], matrix[step, 3] = min(a, b), max(a, b), sizes[node]


@kernel
def _join(pairs: np.ndarray, parents: np.ndarray, useful: np.ndarray) -> None:
    for step in range(len(pairs)):
        a, b = root_of(parents, pairs[step, 0]), root_of(parents, pairs[step, 1])
        useful[step] = a != b
        parents[max(a, b)] = min(a, b)
    for leaf in range(len(parents)):
        parents[leaf] = root_of(parents, leaf)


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
