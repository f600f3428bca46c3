"""A tree that keeps groups of leaves together: each is finished before any two are joined."""

import numpy as np

from scalable_hc.core.micro.sums import group_means, grouped
from scalable_hc.core.tree.build import Tree, build_tree
from scalable_hc.core.tree.merges import Merges, linkage_matrix, merges_of
from scalable_hc.core.tree.method import Method


def build_nested_tree(
    points: np.ndarray, weights: np.ndarray, group: np.ndarray, method: Method, threads: int
) -> Tree:
    """Return a tree whose cut at the number of groups gives those groups.

    Groups join by their centroids, no lower than any merge inside one.
    """
    order = np.argsort(group, kind="stable")
    members = np.split(order, np.cumsum(np.bincount(group))[:-1])
    inside = [
        _merges_among(build_tree(points[leaves], weights[leaves], method, threads=threads), leaves)
        for leaves in members
    ]
    # Each group's own order must last, even where its heights fall.
    ranks = np.concatenate([np.maximum.accumulate(merges.heights) for merges in inside])
    lower = Merges.joined(inside).take(np.argsort(ranks, kind="stable"))

    centroids, group_weights = group_means(points, weights, group), grouped(weights, group)
    top = build_tree(centroids, group_weights, method, threads=threads)
    pairs, heights = _merges_among(top, np.array([leaves[0] for leaves in members]))
    upper = Merges(pairs, np.maximum(heights, lower.heights.max(initial=0)))
    return Tree(linkage_matrix(Merges.joined([lower, upper])))


def _merges_among(tree: Tree, leaves: np.ndarray) -> Merges:
    """Return the merges of a tree that was built on only these `leaves`, by their own numbers."""
    pairs, heights = merges_of(tree.matrix)
    return Merges(leaves[pairs], heights)
