"""Merges as the algorithms report them, and their conversion to a linkage matrix."""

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
