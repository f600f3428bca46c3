"""From points and a method to a tree.

Clusters merge freely or along a graph. Genie then takes those merges in another order. Last, the
parts of a graph that is not connected are joined.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from typing import NamedTuple

import numpy as np

from scalable_hc.cluster.groups import group_means, grouped
from scalable_hc.cluster.neighbours import approximates, is_quick_in_full
from scalable_hc.cluster.neighbours.approximate import Map, SearchWorkers
from scalable_hc.cluster.options import Method
from scalable_hc.cluster.tree import distances
from scalable_hc.cluster.tree.distances import as_measured, condensed_distances, rule_of
from scalable_hc.cluster.tree.divisive import split_down
from scalable_hc.cluster.tree.genie import merge_genie, smoothed
from scalable_hc.cluster.tree.graph import approximate_edges, merge_on_graph
from scalable_hc.cluster.tree.means import merge_closest, merge_ward
from scalable_hc.cluster.tree.merges import Merges, linkage_matrix, merges_of, spanning
from scalable_hc.cluster.tree.pairwise import merge_pairwise
from scalable_hc.cluster.tree.single import bridges, merge_single, merge_single_by_distances


class Tree(NamedTuple):
    """SciPy's linkage matrix (leaves - 1, 4), and the number of parts of the graph it followed."""

    matrix: np.ndarray
    parts: int = 1
    recall: float | None = None  # the share of true neighbours found, if the search was approximate
    graph: np.ndarray | None = None  # edges that `min_share` needs and could not find again


def build_tree(
    points: np.ndarray,
    weights: np.ndarray,
    method: Method,
    graph: np.ndarray | None = None,
    threads: int = 1,
    spread: Map | None = None,
) -> Tree:
    """Return the tree over `points` (leaves, features), each of positive weight.

    Under cosine, the points are unit rows or means of them. Under `precomputed`, `points` holds
    condensed distances, and is overwritten. `graph` holds the edges to follow, as in `graph.py`.

    An approximate search runs its tasks through `spread`, if given. It takes float32 points as
    they are, while every other way makes a float64 copy.
    """
    return build_trees(points, weights, [method], graph, threads, spread)[0]


def build_trees(
    points: np.ndarray,
    weights: np.ndarray,
    methods: Sequence[Method],
    graph: np.ndarray | None = None,
    threads: int = 1,
    spread: Map | None = None,
) -> list[Tree]:
    """Return `build_tree` for each method, in about the time of one.

    Several methods share one spanning tree. So each is Genie or single linkage, and all have the
    same neighbors, the same search and the same metric of `distances.NORMS`.
    """
    weights = np.array(weights, np.float64)
    if len(weights) == 1:
        return [Tree(np.empty((0, 4))) for _ in methods]
    workers = SearchWorkers(threads, spread)
    is_approximate = graph is None and _approximates(points, methods[0])
    if not is_approximate:
        points = points.astype(np.float64, copy=False)
    measured, shared = as_measured(points, methods[0])
    recall = None
    if is_approximate:
        graph, recall = approximate_edges(measured, shared.neighbors, workers)
    if graph is None and shared.neighbors is None:
        plain = _merge_freely(measured, weights, shared, threads)
    else:
        plain = merge_on_graph(measured, weights, shared, graph, threads)

    @cache
    def spanning_tree(smoothing: int | None) -> Merges:
        if not smoothing:
            return plain
        method = replace(shared, smoothing=smoothing)
        return smoothed(plain, graph, measured, weights, method, threads)

    def finished(method: Method) -> Tree:
        merges = plain
        if method.traits.evens_sizes:
            merges = merge_genie(spanning_tree(method.smoothing), weights, method.gini_threshold)
        n_parts = len(weights) - len(merges.heights)
        if n_parts > 1:
            between = _join_parts(points, weights, method, merges, workers, is_approximate)
            merges = Merges.joined([merges, between])
        return Tree(linkage_matrix(merges), n_parts, recall)

    return [finished(method) for method in methods]


def _approximates(points: np.ndarray, method: Method) -> bool:
    if not method.can_approximate or (method.neighbors is None and method.search == "auto"):
        return False
    return approximates(points, method.search)


def _merge_freely(points: np.ndarray, weights: np.ndarray, method: Method, threads: int) -> Merges:
    """Return all merges in order, where any two clusters may join.

    For Genie they are the spanning tree's edges, shortest first.
    """
    traits = method.traits
    if traits.builder == "all pairs" or method.metric not in distances.NORMS:
        condensed = condensed_distances(points, weights, method, threads)
        if traits.evens_sizes:
            return merge_single_by_distances(condensed, len(weights))
        return merge_pairwise(condensed, weights, rule_of(method), traits.ignores_weights)
    if traits.builder == "spanning tree":
        pairs, lengths = merge_single(points, distances.NORMS[method.metric], threads)
        return Merges(pairs, distances.from_norm(lengths, method.metric))
    points = distances.near_origin(points)
    if traits.builder == "chains":
        return merge_ward(points, weights, threads)
    if traits.builder == "closest means":
        return merge_closest(points, weights, traits.ignores_weights, threads)
    return split_down(points, weights)


def _join_parts(
    points: np.ndarray,
    weights: np.ndarray,
    method: Method,
    inside: Merges,
    workers: SearchWorkers,
    is_approximate: bool,
) -> Merges:
    """Join the finished parts of a graph by their centroids, no lower than any merge inside."""
    root_of_leaf = spanning(inside, len(weights))[1]
    highest_inside = inside.heights.max(initial=0)
    if is_approximate and method.traits.builder == "spanning tree":
        # Centroids can be closer than any two rows, and would then pass a threshold that none do.
        measured = as_measured(points, method)[0]
        pairs, sq_lengths = bridges(measured, root_of_leaf, workers)
        return Merges(pairs, distances.from_norm(sq_lengths, method.metric).clip(highest_inside))

    roots, part = np.unique(root_of_leaf, return_inverse=True)
    if method.metric in distances.NORMS:
        parts = group_means(points, weights, part).astype(np.float64)
    else:
        # Without a geometry there are no centroids: parts are as far apart as their leaves.
        condensed = condensed_distances(points, weights, method, workers.threads)
        parts = distances.between_parts(condensed, part, weights, rule_of(method))
        method = replace(method, metric="precomputed")
    # Very many parts are joined along a graph of their own, and any others freely.
    if not is_approximate or is_quick_in_full(*parts.shape):
        # So few parts say nothing about density, and get no smoothing.
        method = replace(method, neighbors=None, search="exact", smoothing=0)
    top = build_tree(parts, np.bincount(part, weights), method, None, workers.threads, workers.map)
    pairs, heights = merges_of(top.matrix)
    return Merges(roots[pairs], np.maximum(heights, highest_inside))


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
