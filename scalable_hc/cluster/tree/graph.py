"""Graphs on the leaves, and merging along their edges as scikit-learn defines it.

A graph is its edges: int32 (edges, 2), each once, lower end first, sorted. Memory is linear.

Ward uses true means among adjacent clusters. Average and complete see only edge lengths: when
two clusters merge, a neighbour of both gets the weighted mean or the maximum of its two edges.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from scalable_hc.cluster.neighbours import kdtree, nearest_others, tree_prunes
from scalable_hc.cluster.neighbours.approximate import ApproximateIndex, SearchWorkers
from scalable_hc.cluster.neighbours.products import NOBODY, measure_pairs, slices
from scalable_hc.cluster.options import Method
from scalable_hc.cluster.tree import distances
from scalable_hc.cluster.tree.contraction import contract
from scalable_hc.cluster.tree.distances import NORMS, SMALLEST, WARD, rule_of
from scalable_hc.cluster.tree.merges import Merges, spanning
from scalable_hc.cluster.tree.single import approximate_spanning_tree
from scalable_hc.errors import InputError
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
    if method.metric not in NORMS:
        condensed = distances.condensed_distances(points, weights, method, threads)
        if graph is None:
            graph = nearest_edges(
                condensed, weights, replace(method, metric="precomputed"), threads
            )
        lengths = condensed[distances.row_offsets(len(weights))[graph[:, 0]] + graph[:, 1]]
        return _merge_by_lengths(graph, lengths, weights, rule_of(method))

    if graph is None and NORMS[method.metric] == kdtree.SQUARED and not tree_prunes(points):
        graph = nearest_edges(points, weights, method, threads)
    if graph is not None:
        return _merge_by_points(graph, points, weights, method, threads)

    index = kdtree.build(points, NORMS[method.metric])
    count = min(method.neighbors or 0, len(points) - 1)
    graph = edges_to(kdtree.neighbours(index, count, threads).points)
    # In the index's order, neighbours lie close together in memory.
    leaves = index.point_of_slot
    pairs, heights = _merge_by_points(graph, points[leaves], weights[leaves], method, threads=1)
    return Merges(leaves[pairs], heights)


def _merge_by_points(
    graph: np.ndarray, points: np.ndarray, weights: np.ndarray, method: Method, threads: int
) -> Merges:
    n_leaves, rule = len(weights), rule_of(method)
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
        graph = _undirected(roots[graph[:, 0]], roots[graph[:, 1]], n_leaves)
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
    if NORMS[metric] != kdtree.SQUARED:
        return distances.along_edges(points, graph, metric)
    sq_lengths = np.empty(len(graph))

    def measure(part: slice) -> None:
        measure_pairs(points, graph[part], sq_lengths[part])

    on_threads(measure, slices(len(graph), _EDGES_PER_TASK), threads)
    return distances.from_norm(sq_lengths, metric)


def nearest_edges(
    points: np.ndarray, weights: np.ndarray, method: Method, threads: int
) -> np.ndarray:
    """Return the edges from each leaf to its `method.neighbors` nearest."""
    count = min(method.neighbors or 0, len(weights) - 1)
    if method.metric in NORMS:
        return edges_to(nearest_others(points, count, threads, NORMS[method.metric]))
    condensed = distances.condensed_distances(points, weights, method, threads)
    offsets, nearest = distances.row_offsets(len(weights)), np.empty((len(weights), count), int)
    for leaf in range(len(weights)):
        nearest[leaf] = distances.row_of(condensed, offsets, leaf).argsort(kind="stable")[:count]
    return edges_to(nearest)


def edges_to(neighbors: np.ndarray) -> np.ndarray:
    """Return the edges from each leaf to its row of `neighbors` (leaves, count)."""
    leaves = np.arange(len(neighbors), dtype=np.int32)[:, None]
    return _undirected(leaves, np.where(neighbors == NOBODY, leaves, neighbors), len(neighbors))


def approximate_edges(
    points: np.ndarray, count: int | None, workers: SearchWorkers
) -> tuple[np.ndarray, float]:
    """Return the edges from each point to `count` near ones, and the recall of their search.

    Without a `count`, the edges are those of a short spanning tree.
    """
    if count is None:
        (pairs, _), recall = approximate_spanning_tree(points, workers)
        return _undirected(pairs[:, 0], pairs[:, 1], len(points)), recall
    count = min(count, len(points) - 1)
    index = ApproximateIndex.of(points, count, workers.threads, close_first=False)
    found = index.neighbours(np.arange(len(points)), count, workers)
    recall = index.recall(found, workers.threads)
    del index  # It is several times the size of the graph.
    return edges_to(found.points), recall


def edges_of_connectivity(connectivity: Any, n_leaves: int) -> np.ndarray:
    """Return the edges of a square matrix. Every stored entry is one, a stored zero too.

    A graph of distances stores a zero between equal rows.
    """
    from scipy import sparse

    matrix = sparse.coo_array(connectivity)
    if matrix.shape != (n_leaves, n_leaves):
        raise InputError(
            f"connectivity has shape {matrix.shape}, but needs a row and a column for each of "
            f"the {n_leaves:,} rows."
        )
    if getattr(connectivity, "format", "") == "bsr":  # Its blocks hold zeros that nobody stored.
        stored = matrix.data != 0
        return _undirected(matrix.row[stored], matrix.col[stored], n_leaves)
    return _undirected(matrix.row, matrix.col, n_leaves)


def _undirected(starts: np.ndarray, ends: np.ndarray, n_leaves: int) -> np.ndarray:
    """Return the edges between `starts` and `ends`, without loops and repeats."""
    keys = np.minimum(starts, ends, dtype=np.int64)
    keys *= n_leaves
    keys += np.maximum(starts, ends)
    keys = keys[starts != ends]
    keys.sort()
    first = np.ones(len(keys), bool)
    first[1:] = keys[1:] != keys[:-1]
    edges = np.empty((first.sum(), 2), np.int32)
    np.divmod(keys[first], n_leaves, out=(edges[:, 0], edges[:, 1]), casting="unsafe")
    return edges
