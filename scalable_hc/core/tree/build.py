"""Chooses the algorithm for a linkage, a metric and a graph, and returns the tree."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from scalable_hc import limits
from scalable_hc.config.methods import LINKAGE_TABLE, USUAL_GINI_THRESHOLD, Linkage
from scalable_hc.core.micro import kdtree
from scalable_hc.core.micro.sums import group_means
from scalable_hc.core.neighbours import choice
from scalable_hc.core.neighbours.approximate import Map, Workers
from scalable_hc.core.neighbours.nearest import nearest_others
from scalable_hc.core.tree import distances, edges, wide_single
from scalable_hc.core.tree.divisive import split_down
from scalable_hc.core.tree.genie import merge_genie
from scalable_hc.core.tree.graph import merge_by_lengths, merge_by_points
from scalable_hc.core.tree.means import merge_closest, merge_ward
from scalable_hc.core.tree.merges import Merges, linkage_matrix, merges_of, spanning
from scalable_hc.core.tree.pairwise import merge_pairwise, row_offsets
from scalable_hc.core.tree.rules import RULES
from scalable_hc.core.tree.single import merge_single, merge_single_by_distances
from scalable_hc.core.tree.smoothing import smoothed
from scalable_hc.errors import ConfigError, InputError
from scalable_hc.features.unit_rows import normalise


@dataclass(frozen=True)
class Method:
    """How a tree is built. With `neighbors`, it follows the graph of that many nearest leaves.

    `search` says whether that graph, or else a spanning tree, may be found approximately. "auto"
    allows it for a large graph. `gini_threshold` and `smoothing` are Genie's. With a smoothing of
    None, `core.fit` gives micro-clusters some, and rows get none.
    """

    linkage: str = "ward"
    metric: str = "euclidean"
    neighbors: int | None = None
    search: str = "auto"
    gini_threshold: float = USUAL_GINI_THRESHOLD
    smoothing: int | None = None

    @property
    def traits(self) -> Linkage:
        return LINKAGE_TABLE[self.linkage]

    @property
    def can_approximate(self) -> bool:
        searches = self.neighbors is not None or self.traits.builder == "spanning tree"
        return searches and distances.NORMS.get(self.metric) == kdtree.SQUARED


class Tree(NamedTuple):
    """SciPy's linkage matrix (leaves - 1, 4), and the number of parts of the graph it followed."""

    matrix: np.ndarray
    parts: int = 1
    recall: float | None = None  # the share of true neighbours found, if the search was approximate


def build_tree(
    points: np.ndarray,
    weights: np.ndarray,
    method: Method,
    graph: np.ndarray | None = None,
    threads: int = 1,
    spread: Map | None = None,
) -> Tree:
    """Return the tree over `points` (leaves, features), each of positive weight.

    `graph` holds edges to follow. Under cosine, points are unit rows or means of them. Under
    `precomputed`, `points` holds condensed distances, and is overwritten. An approximate search
    runs its tasks through `spread`, if given, and is the only one that leaves float32 as it is.
    """
    weights = np.array(weights, np.float64)
    if len(weights) == 1:
        return Tree(np.empty((0, 4)))
    workers, recall = Workers(threads, spread), None
    if graph is None and _approximates(points, method):
        measured = _as_measured(points, method)[0]
        graph, recall = edges.approximate(measured, method.neighbors, workers)
    else:
        points = points.astype(np.float64, copy=False)
    if graph is None and method.neighbors is None:
        return Tree(linkage_matrix(_merge_freely(points, weights, method, threads)))
    merges = _merge_on_graph(points, weights, method, graph, threads)
    if method.traits.evens_sizes:
        merges = _evened(merges, graph, _as_measured(points, method)[0], weights, method, threads)
    n_parts = len(weights) - len(merges.heights)
    if n_parts > 1:
        between = _join_parts(points, weights, method, merges, workers, recall is not None)
        merges = Merges.joined([merges, between])
    return Tree(linkage_matrix(merges), n_parts, recall)


def check_tree_fits(method: Method, n_leaves: int) -> None:
    """Refuse a tree that needs every pair's distance, where those do not fit in memory."""
    is_free = method.neighbors is None
    if method.metric not in distances.NORMS or (is_free and method.traits.builder == "all pairs"):
        check_pairs_fit(n_leaves, f"{method.linkage} linkage with the {method.metric} metric")


def check_pairs_fit(n_leaves: int, purpose: str) -> None:
    needed, budget = 4 * n_leaves * (n_leaves - 1), limits.memory_budget_bytes()
    if needed > budget:
        raise ConfigError(
            f"{purpose} on {n_leaves:,} leaves needs every pair's distance: "
            f"{needed / 2**30:,.1f} GiB, and {budget / 2**30:,.1f} GiB can be used "
            f"({limits.memory_limit()}). Use "
            "micro-clusters (micro.clusters: 512, or n_micro_clusters=512) and a number of "
            "clusters in place of any height; or else a graph of neighbors, or Euclidean ward or "
            "single linkage, which need linear memory."
        )


def _approximates(points: np.ndarray, method: Method) -> bool:
    if not method.can_approximate or (method.neighbors is None and method.search == "auto"):
        return False
    return choice.approximates(points, method.search)


def _merge_freely(points: np.ndarray, weights: np.ndarray, method: Method, threads: int) -> Merges:
    points, method = _as_measured(points, method)
    builder = method.traits.builder if method.metric in distances.NORMS else "all pairs"
    merges = _BUILDERS[builder](points, weights, method, threads)
    if method.traits.evens_sizes:
        return _evened(merges, None, points, weights, method, threads)
    return merges


def _evened(
    tree: Merges,
    graph: np.ndarray | None,
    points: np.ndarray,
    weights: np.ndarray,
    method: Method,
    threads: int,
) -> Merges:
    """Turn the merges of single linkage, free or along a graph, into Genie's."""
    if method.smoothing:
        if graph is None and method.neighbors is not None:
            count = min(method.neighbors, len(weights) - 1)
            near = nearest_others(points, count, threads, distances.NORMS[method.metric])
            graph = edges.of_neighbors(near)
        tree = smoothed(tree, graph, points, weights, method.metric, method.smoothing, threads)
    return merge_genie(tree, weights, method.gini_threshold)


def _by_all_pairs(points: np.ndarray, weights: np.ndarray, method: Method, threads: int) -> Merges:
    condensed = _condensed(points, weights, method, threads)
    if method.traits.evens_sizes:
        return merge_single_by_distances(condensed, len(weights))
    return merge_pairwise(condensed, weights, _rule(method), method.traits.ignores_weights)


def _by_spanning_tree(
    points: np.ndarray, weights: np.ndarray, method: Method, threads: int
) -> Merges:
    pairs, lengths = merge_single(points, distances.NORMS[method.metric], threads)
    return Merges(pairs, distances.from_norm(lengths, method.metric))


def _by_chains(points: np.ndarray, weights: np.ndarray, method: Method, threads: int) -> Merges:
    return merge_ward(distances.near_origin(points), weights, threads)


def _by_closest_means(
    points: np.ndarray, weights: np.ndarray, method: Method, threads: int
) -> Merges:
    ignore_weights = method.traits.ignores_weights
    return merge_closest(distances.near_origin(points), weights, ignore_weights, threads)


def _by_splits(points: np.ndarray, weights: np.ndarray, method: Method, _: int) -> Merges:
    return split_down(distances.near_origin(points), weights)


# Each takes the points, their weights, the method and a number of threads.
_BUILDERS = {
    "all pairs": _by_all_pairs,
    "spanning tree": _by_spanning_tree,
    "chains": _by_chains,
    "closest means": _by_closest_means,
    "splits": _by_splits,
}


def _merge_on_graph(
    points: np.ndarray,
    weights: np.ndarray,
    method: Method,
    graph: np.ndarray | None,
    threads: int,
) -> Merges:
    points, method = _as_measured(points, method)
    n_leaves, metric, rule = len(weights), method.metric, _rule(method)
    n_neighbors = min(method.neighbors or 0, n_leaves - 1)
    if metric not in distances.NORMS:
        condensed = _condensed(points, weights, method, threads)
        if graph is None:
            graph = edges.of_neighbors(edges.nearest_in(condensed, n_leaves, n_neighbors))
        lengths = condensed[row_offsets(n_leaves)[graph[:, 0]] + graph[:, 1]]
        return merge_by_lengths(graph, lengths, weights, rule)
    if (
        graph is None
        and distances.NORMS[metric] == kdtree.SQUARED
        and not choice.tree_prunes(points)
    ):
        graph = edges.by_products(points, n_neighbors, threads)
    if graph is not None:
        return merge_by_points(graph, points, weights, metric, rule, threads)
    index = kdtree.build(points, distances.NORMS[metric])
    graph = edges.of_neighbors(kdtree.neighbors(index, n_neighbors, threads))
    # In the index's order, neighbours lie close together in memory.
    leaves = index.point_of_slot
    pairs, heights = merge_by_points(graph, points[leaves], weights[leaves], metric, rule)
    return Merges(leaves[pairs], heights)


def _join_parts(
    points: np.ndarray,
    weights: np.ndarray,
    method: Method,
    inside: Merges,
    workers: Workers,
    is_approximate: bool,
) -> Merges:
    """Join the finished parts of a graph by their centroids, no lower than any merge inside."""
    root_of_leaf, threads = spanning(inside, len(weights))[1], workers.threads
    highest_inside = inside.heights.max(initial=0)
    if is_approximate and method.traits.builder == "spanning tree":
        # Centroids can be closer than any two rows, and would then pass a threshold that none do.
        pairs, sq_lengths = wide_single.bridges(points, root_of_leaf, workers)
        return Merges(pairs, distances.from_norm(sq_lengths, method.metric).clip(highest_inside))
    roots, part = np.unique(root_of_leaf, return_inverse=True)
    part_weights = np.bincount(part, weights)
    if method.metric in distances.NORMS:
        parts = group_means(points, weights, part).astype(np.float64)
    else:
        # Without a geometry there are no centroids: parts are as far apart as their leaves.
        condensed = _condensed(points, weights, method, threads)
        parts = distances.between_parts(condensed, part, weights, _rule(method))
        method = replace(method, metric="precomputed")
    if is_approximate and not choice.is_quick_in_full(*parts.shape):
        top = build_tree(parts, part_weights, method, threads=threads, spread=workers.map)
        pairs, heights = merges_of(top.matrix)
    else:
        unsmoothed = replace(method, smoothing=0)  # So few parts say nothing about density.
        pairs, heights = _merge_freely(parts, part_weights, unsmoothed, threads)
    return Merges(roots[pairs], np.maximum(heights, highest_inside))


def _as_measured(points: np.ndarray, method: Method) -> tuple[np.ndarray, Method]:
    """Return the points and the metric that the linkage really works on."""
    if method.metric != "cosine":
        return points, method
    if method.traits.on_means:
        return points, replace(method, metric="euclidean")
    if points.dtype == np.float32:  # These are unit rows already, and too many to copy.
        return points, method
    block = np.array(points.T, order="C")
    zero_leaves = normalise(block)
    if len(zero_leaves):
        raise InputError(
            f"The rows of leaf {zero_leaves[0]} point in opposite directions, so their mean is "
            "zero and has no cosine distance. Use more micro-clusters or neighbors, or ward "
            "linkage."
        )
    return np.ascontiguousarray(block.T), method


def _condensed(points: np.ndarray, weights: np.ndarray, method: Method, threads: int) -> np.ndarray:
    if method.metric == "precomputed":
        return points
    check_tree_fits(replace(method, neighbors=None), len(weights))
    return distances.all_pairs(points, weights, method.metric, threads)


def _rule(method: Method) -> int:
    assert method.traits.rule is not None  # check_method has refused the linkages without one.
    return RULES[method.traits.rule]
