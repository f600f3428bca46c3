"""Merging along the edges of a graph, as scikit-learn defines it. Memory is linear in the edges.

Ward uses true means among adjacent clusters. Average and complete see only edge lengths: when
two clusters merge, a neighbour of both gets the weighted mean or the maximum of its two edges.
"""

import heapq
from typing import NamedTuple

import numpy as np

from scalable_hc.core.tree import distances
from scalable_hc.core.tree.edges import undirected
from scalable_hc.core.tree.merges import Merges, spanning
from scalable_hc.core.tree.rules import SMALLEST, WARD, combined
from scalable_hc.native.compiling import allocating_kernel, inlined, kernel
from scalable_hc.native.signals import stop_if_signalled

_NONE = -1


class _Graph(NamedTuple):
    """Each cluster lists its edges in a stretch of `listed`; dead edges are dropped when met."""

    ends: np.ndarray  # per edge, the XOR of its two clusters; 0 once it is dead
    costs: np.ndarray
    listed: np.ndarray
    starts: np.ndarray
    counts: np.ndarray
    edge_to: np.ndarray  # while merging: the merged cluster's edge to each neighbour
    spare: np.ndarray
    means: np.ndarray  # (clusters, features) for Ward; no features for the other rules
    weights: np.ndarray


def merge_by_points(
    edges: np.ndarray, points: np.ndarray, weights: np.ndarray, metric: str, rule: int
) -> Merges:
    """Return the merges of `points` (leaves, features) in order, until no edge is left."""
    n_leaves = len(weights)
    metric = "sqeuclidean" if rule == WARD else metric
    lengths = distances.along_edges(points, edges, metric)
    of_equals = Merges.blank(0)
    if not lengths.all():
        # Equal rows all choose the same few neighbours. Merged one by one, each would walk the
        # edges of all the others, so they are merged at once.
        is_zero = lengths == 0
        of_equals, roots = spanning(Merges(edges[is_zero], lengths[is_zero]), n_leaves)
        weights = np.bincount(roots, weights, n_leaves)
        edges = undirected(roots[edges[:, 0]], roots[edges[:, 1]], n_leaves)
        lengths = distances.along_edges(points, edges, metric)
    if rule != WARD:
        return Merges.joined([of_equals, merge_by_lengths(edges, lengths, weights, rule)])
    lengths /= 1 / weights[edges[:, 0]] + 1 / weights[edges[:, 1]]
    pairs, costs = _contract(edges, lengths, distances.near_origin(points), weights, rule)
    return Merges.joined([of_equals, Merges(pairs, np.sqrt(2 * costs))])


def merge_by_lengths(
    edges: np.ndarray, lengths: np.ndarray, weights: np.ndarray, rule: int
) -> Merges:
    """Return the merges in order, by a rule that needs no means. `lengths` is overwritten."""
    if rule == SMALLEST:
        return spanning(Merges(edges, lengths).by_height(), len(weights))[0]
    return _contract(edges, lengths, np.empty((len(weights), 0)), weights, rule)


def _contract(
    edges: np.ndarray, costs: np.ndarray, means: np.ndarray, weights: np.ndarray, rule: int
) -> Merges:
    n_leaves = len(weights)
    degrees = np.bincount(edges.ravel(), minlength=n_leaves)
    graph = _Graph(
        ends=edges[:, 0] ^ edges[:, 1],
        costs=costs,
        listed=np.empty(4 * len(edges) + n_leaves, np.int32),
        starts=np.cumsum(degrees) - degrees,
        counts=np.zeros(n_leaves, np.int64),
        edge_to=np.full(n_leaves, _NONE, np.int32),
        spare=np.empty(2 * len(edges), np.int32),
        means=np.ascontiguousarray(means),
        weights=weights.copy(),
    )
    _list_edges(graph, edges)
    merges = Merges.blank(n_leaves - 1)
    count = _merge_cheapest(graph, rule, merges)
    return merges.take(slice(count))


@kernel
def _list_edges(graph: _Graph, edges: np.ndarray) -> None:
    for edge in range(len(edges)):
        for side in range(2):
            leaf = edges[edge, side]
            graph.listed[graph.starts[leaf] + graph.counts[leaf]] = edge
            graph.counts[leaf] += 1


@allocating_kernel
def _merge_cheapest(graph: _Graph, rule: int, merges: Merges) -> int:
    """Contract the cheapest edge until none is left; return the number of merges.

    A cluster's key is its cheapest edge when it last looked. An edge changes only when one end
    merges, and that end then looks again, so the smallest key is at most the cheapest edge.
    """
    ends, listed, counts = graph.ends, graph.listed, graph.counts
    pairs, heights = merges
    used, step = 2 * len(ends), 0
    heap = [(_cheapest(graph, leaf)[0], leaf) for leaf in range(len(counts))]
    heapq.heapify(heap)
    while heap:
        stop_if_signalled()
        key, kept = heapq.heappop(heap)
        cost, edge = _cheapest(graph, kept)
        if edge == _NONE:
            continue
        if cost <= key:
            gone = ends[edge] ^ kept
            pairs[step, 0], pairs[step, 1], heights[step] = kept, gone, cost
            step += 1
            ends[edge] = 0
            if used + counts[kept] + counts[gone] > len(listed):
                used = _compact(graph)
            used = _join_lists(graph, kept, gone, used, rule)
            cost = _finish_merge(graph, kept, gone, rule)
        heapq.heappush(heap, (cost, kept))
    return step


@inlined
def _join_lists(graph: _Graph, kept: int, gone: int, used: int, rule: int) -> int:
    """List one edge to each neighbour of either cluster, from `used` on; return the list's end."""
    ends, costs, listed, edge_to = graph.ends, graph.costs, graph.listed, graph.edge_to
    starts, counts = graph.starts, graph.counts
    pull = graph.weights[gone] / (graph.weights[kept] + graph.weights[gone])
    first = used
    for side in range(2):
        cluster = gone if side else kept
        for at in range(starts[cluster], starts[cluster] + counts[cluster]):
            edge = listed[at]
            if ends[edge] == 0:
                continue
            other = ends[edge] ^ cluster
            twin = edge_to[other]
            if twin == _NONE:
                edge_to[other], listed[used], ends[edge] = edge, edge, other ^ kept
                used += 1
            else:
                ends[edge] = 0
                costs[twin] = combined(rule, costs[twin], costs[edge], pull)
    starts[kept], counts[kept], counts[gone] = first, used - first, 0
    return used


@inlined
def _finish_merge(graph: _Graph, kept: int, gone: int, rule: int) -> float:
    """Give `kept` the joint weight and mean, and Ward's new costs; return its lowest cost."""
    means, weights, costs = graph.means, graph.weights, graph.costs
    pull = weights[gone] / (weights[kept] + weights[gone])
    weights[kept] += weights[gone]
    for feature in range(means.shape[1]):
        means[kept, feature] += pull * (means[gone, feature] - means[kept, feature])
    lowest = np.inf
    for at in range(graph.starts[kept], graph.starts[kept] + graph.counts[kept]):
        edge = graph.listed[at]
        other = graph.ends[edge] ^ kept
        graph.edge_to[other] = _NONE
        if rule == WARD:
            sq_distance = 0.0
            for feature in range(means.shape[1]):
                gap = means[kept, feature] - means[other, feature]
                sq_distance += gap * gap
            costs[edge] = sq_distance / (1 / weights[kept] + 1 / weights[other])
        lowest = min(lowest, costs[edge])
    return lowest


@kernel
def _cheapest(graph: _Graph, cluster: int) -> tuple[float, int]:
    """Return a cluster's cheapest live edge, dropping the dead ones from its list."""
    ends, costs, listed = graph.ends, graph.costs, graph.listed
    starts, counts = graph.starts, graph.counts
    cost, cheapest, live = np.inf, _NONE, starts[cluster]
    for at in range(live, live + counts[cluster]):
        edge = listed[at]
        if ends[edge]:
            listed[live] = edge
            live += 1
            if costs[edge] < cost:
                cost, cheapest = costs[edge], edge
    counts[cluster] = live - starts[cluster]
    return cost, cheapest


@kernel
def _compact(graph: _Graph) -> int:
    """Move all lists to the front of `listed`; return the length that they take."""
    listed, starts, counts, spare = graph.listed, graph.starts, graph.counts, graph.spare
    used = 0
    for cluster in range(len(starts)):
        for at in range(counts[cluster]):
            spare[used + at] = listed[starts[cluster] + at]
        starts[cluster] = used
        used += counts[cluster]
    for at in range(used):
        listed[at] = spare[at]
    return used
