"""Merging along the edges of a graph, as scikit-learn defines it. Memory is linear in the edges.

Ward uses true means among adjacent clusters. Average and complete see only edge lengths: when
two clusters merge, a neighbour of both gets the weighted mean or the maximum of its two edges.
"""

import numpy as np

from scalable_hc.core.neighbours import choice, kdtree
from scalable_hc.core.neighbours.products import measure_pairs
from scalable_hc.core.tree import distances, edges
from scalable_hc.core.tree.contraction import contract
from scalable_hc.core.tree.measuring import condensed_distances
from scalable_hc.core.tree.merges import Merges, spanning
from scalable_hc.core.tree.method import Method
from scalable_hc.core.tree.pairwise import row_offsets
from scalable_hc.core.tree.rules import SMALLEST, WARD
from scalable_hc.native.threads import on_threads

_EDGES_PER_TASK = 1 << 16


def merge_on_graph(
    points: np.ndarray,
    weights: np.ndarray,
    method: Method,
    graph: np.ndarray | None,
    threads: int,
) -> Merges:
    """Return the merges in order, until no edge is left.

    Without a `graph`, each leaf has edges to its `method.neighbors` nearest.
    """
    n_leaves = len(weights)
    n_neighbours = min(method.neighbors or 0, n_leaves - 1)
    if method.metric not in distances.NORMS:
        condensed = condensed_distances(points, weights, method, threads)
        if graph is None:
            graph = edges.of_neighbours(edges.nearest_in(condensed, n_leaves, n_neighbours))
        lengths = condensed[row_offsets(n_leaves)[graph[:, 0]] + graph[:, 1]]
        return _merge_by_lengths(graph, lengths, weights, method.rule)

    norm = distances.NORMS[method.metric]
    if graph is None and norm == kdtree.SQUARED and not choice.tree_prunes(points):
        graph = edges.by_products(points, n_neighbours, threads)
    if graph is not None:
        return _merge_by_points(graph, points, weights, method, threads)

    index = kdtree.build(points, norm)
    graph = edges.of_neighbours(kdtree.neighbours(index, n_neighbours, threads))
    # In the index's order, neighbours lie close together in memory.
    leaves = index.point_of_slot
    pairs, heights = _merge_by_points(graph, points[leaves], weights[leaves], method, threads=1)
    return Merges(leaves[pairs], heights)


def _merge_by_points(
    graph: np.ndarray, points: np.ndarray, weights: np.ndarray, method: Method, threads: int
) -> Merges:
    n_leaves, rule = len(weights), method.rule
    points = np.require(points, requirements=["C", "W"])
    metric = "sqeuclidean" if rule == WARD else method.metric
    lengths = _lengths(points, graph, metric, threads)
    of_equals = Merges.blank(0)
    if not lengths.all():
        # Equal rows all choose the same few neighbours. Merged one by one, each would walk the
        # edges of all the others, so they are merged at once.
        is_zero = lengths == 0
        of_equals, roots = spanning(Merges(graph[is_zero], lengths[is_zero]), n_leaves)
        weights = np.bincount(roots, weights, n_leaves)
        graph = edges.undirected(roots[graph[:, 0]], roots[graph[:, 1]], n_leaves)
        lengths = _lengths(points, graph, metric, threads)
    if rule != WARD:
        return Merges.joined([of_equals, _merge_by_lengths(graph, lengths, weights, rule)])
    if points.dtype == np.float64:  # Points are float32 only where they keep their digits.
        points = distances.near_origin(points)
    pairs, costs = contract(graph, lengths, points, weights, rule)
    return Merges.joined([of_equals, Merges(pairs, np.sqrt(2 * costs))])


def _merge_by_lengths(
    graph: np.ndarray, lengths: np.ndarray, weights: np.ndarray, rule: int
) -> Merges:
    """Merge by a rule that needs no means. `lengths` is overwritten."""
    if rule == SMALLEST:
        return spanning(Merges(graph, lengths).by_height(), len(weights))[0]
    no_points = np.empty((len(weights), 0))
    return contract(graph, lengths, no_points, weights, rule)


def _lengths(points: np.ndarray, graph: np.ndarray, metric: str, threads: int) -> np.ndarray:
    if distances.NORMS[metric] != distances.SQUARED:
        return distances.along_edges(points, graph, metric)
    sq_lengths = np.empty(len(graph))

    def measure(start: int) -> None:
        part = slice(start, start + _EDGES_PER_TASK)
        measure_pairs(points, graph[part], sq_lengths[part])

    on_threads(measure, range(0, len(graph), _EDGES_PER_TASK), threads)
    return distances.from_norm(sq_lengths, metric)
