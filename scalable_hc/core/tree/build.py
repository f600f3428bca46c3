"""Chooses the algorithm for a linkage, a metric and a graph, and returns the tree."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from scalable_hc.config.methods import CENTROID_LINKAGES
from scalable_hc.core.micro import kdtree
from scalable_hc.core.tree import distances, edges
from scalable_hc.core.tree.divisive import split_down
from scalable_hc.core.tree.graph import merge_along
from scalable_hc.core.tree.means import merge_means
from scalable_hc.core.tree.merges import Merges, linkage_matrix, spanning
from scalable_hc.core.tree.pairwise import merge_pairwise, row_offsets
from scalable_hc.core.tree.single import merge_single
from scalable_hc.errors import InputError
from scalable_hc.features.unit_rows import normalise


@dataclass(frozen=True)
class Method:
    linkage: str = "ward"
    metric: str = "euclidean"
    neighbors: int | None = None


class Tree(NamedTuple):
    matrix: np.ndarray
    parts: int = 1  # of the graph that it followed


def build_tree(
    points: np.ndarray,
    weights: np.ndarray,
    method: Method,
    graph: np.ndarray | None = None,
    threads: int = 1,
) -> Tree:
    """Return the tree over `points` (leaves, features), each of positive weight.

    `graph` holds edges to follow. Under cosine, points are unit rows or means of them. Under
    `precomputed`, `points` holds condensed distances, and is overwritten.
    """
    weights = np.array(weights, np.float64)
    if len(weights) == 1:
        return Tree(np.empty((0, 4)))
    if graph is None and method.neighbors is None:
        return Tree(linkage_matrix(_merge_freely(points, weights, method, threads)))
    merges = _merge_on_graph(points, weights, method, graph, threads)
    n_parts = len(weights) - len(merges.heights)
    if n_parts > 1:
        merges = Merges.joined([merges, _join_parts(points, weights, method, merges, threads)])
    return Tree(linkage_matrix(merges), n_parts)


def _measured(points: np.ndarray, method: Method) -> tuple[np.ndarray, str]:
    """Return the points and the metric that the linkage really works on."""
    if method.metric != "cosine":
        return points, method.metric
    if method.linkage in CENTROID_LINKAGES:
        return points, "euclidean"
    block = np.array(points.T, order="C")
    if len(zero := normalise(block)):
        raise InputError(
            f"The rows of leaf {zero[0]} point in opposite directions, so their mean is zero and "
            "has no cosine distance. Use more micro-clusters or neighbors, or ward linkage."
        )
    return np.ascontiguousarray(block.T), "cosine"


def _near_origin(points: np.ndarray) -> np.ndarray:
    """Means taken far from the origin lose digits, so a column that lies far out is moved.

    The others stay: shifting them would round their values, and could turn a tie the other way.
    """
    low, high = points.min(axis=0), points.max(axis=0)
    return points - np.where(np.abs(low) > 2 * (high - low), low, 0)


def _all_pairs(
    points: np.ndarray, weights: np.ndarray, linkage: str, metric: str, threads: int
) -> np.ndarray:
    if metric == "precomputed":
        return points
    distances.check_all_pairs_fit(len(weights), linkage, metric)
    return distances.all_pairs(points, weights, metric, threads)


def _merge_freely(points: np.ndarray, weights: np.ndarray, method: Method, threads: int) -> Merges:
    (points, metric), linkage = _measured(points, method), method.linkage
    if distances.needs_all_pairs(linkage, metric, graph=False):
        condensed = _all_pairs(points, weights, linkage, metric, threads)
        return merge_pairwise(condensed, weights, linkage)
    if linkage == "single":
        pairs, lengths = merge_single(points, distances.NORMS[metric])
        return Merges(pairs, distances.from_norm(lengths, metric))
    points = _near_origin(points)
    if linkage == "divisive":
        return split_down(points, weights)
    return merge_means(points, weights, linkage)


def _merge_on_graph(
    points: np.ndarray,
    weights: np.ndarray,
    method: Method,
    graph: np.ndarray | None,
    threads: int,
) -> Merges:
    (points, metric), linkage = _measured(points, method), method.linkage
    n_leaves = len(weights)
    count = min(method.neighbors or 0, n_leaves - 1)
    leaves, no_points = np.arange(n_leaves), np.empty((n_leaves, 0))
    if metric not in distances.NORMS:
        condensed = _all_pairs(points, weights, linkage, metric, threads)
        if graph is None:
            graph = edges.of_neighbors(edges.nearest_in(condensed, n_leaves, count))
        lengths = condensed[row_offsets(n_leaves)[graph[:, 0]] + graph[:, 1]]
        return merge_along(graph, lengths, no_points, weights, linkage)
    if graph is None:
        index = kdtree.build(points, distances.NORMS[metric])
        graph = edges.of_neighbors(kdtree.neighbors(index, count, threads))
        # In the index's order, neighbours lie close together in memory.
        leaves = index.point_of_slot
        points, weights = points[leaves], weights[leaves]
    is_ward = linkage == "ward"
    lengths = distances.along_edges(points, graph, "sqeuclidean" if is_ward else metric)
    means = _near_origin(points) if is_ward else no_points
    pairs, heights = merge_along(graph, lengths, means, weights, linkage)
    return Merges(leaves[pairs], heights)


def _join_parts(
    points: np.ndarray, weights: np.ndarray, method: Method, inside: Merges, threads: int
) -> Merges:
    """Join the finished parts of a graph by their centroids, no lower than any merge inside."""
    roots, part = np.unique(spanning(inside, len(weights))[1], return_inverse=True)
    part_weights = np.bincount(part, weights)
    if method.metric in distances.NORMS:
        parts = np.column_stack([np.bincount(part, weights * x) / part_weights for x in points.T])
    else:
        # Without a geometry there are no centroids: parts are as far apart as their leaves.
        condensed = _all_pairs(points, weights, method.linkage, method.metric, threads)
        parts = distances.between_parts(condensed, part, weights, method.linkage)
        method = replace(method, metric="precomputed")
    pairs, heights = _merge_freely(parts, part_weights, method, threads)
    return Merges(roots[pairs], np.maximum(heights, inside.heights.max(initial=0)))
