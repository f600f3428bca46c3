"""Merging along the edges of a graph, as scikit-learn defines it. Memory is linear in the edges.

Ward uses true means among adjacent clusters. Average and complete see only edge lengths: when
two clusters merge, a neighbour of both gets the weighted mean or the maximum of its two edges.

A Ward merge changes the cost of every edge of the new cluster, and measuring them all would take
most of the time. So an edge gets only a lower bound, and is measured once it may be the cheapest.
"""

import heapq
import math
from typing import NamedTuple

import numpy as np

from scalable_hc.core.neighbours.products import ROWS_AHEAD, fetch_ahead, measure_pairs, sq_distance
from scalable_hc.core.tree import distances
from scalable_hc.core.tree.edges import undirected
from scalable_hc.core.tree.merges import Merges, spanning
from scalable_hc.core.tree.rules import SMALLEST, WARD, combined, sq_distance_to_mean
from scalable_hc.native.compiling import allocating_kernel, inlined, inner_kernel, kernel
from scalable_hc.native.signals import stop_if_signalled
from scalable_hc.native.threads import on_threads

_NONE = -1
_EDGES_PER_TASK = 1 << 16
# Rounding must not lift a bound above the distance.
_ROUNDED_DOWN = 1 - 1e-6


class _Graph(NamedTuple):
    """Each cluster lists its edges in a stretch of `listed`; dead edges are dropped when met."""

    ends: np.ndarray  # per edge, the XOR of its two clusters; 0 once it is dead
    lengths: np.ndarray  # for Ward they are squared, and negative while only a lower bound
    listed: np.ndarray
    starts: np.ndarray
    counts: np.ndarray
    edge_to: np.ndarray  # while merging: the merged cluster's edge to each neighbour
    spare: np.ndarray
    weights: np.ndarray


class _Means(NamedTuple):
    """A leaf's mean is its point. Only merged clusters take room, so the points need no copy."""

    points: np.ndarray  # (leaves, features) for Ward; no features for the other rules
    merged: np.ndarray  # (leaves / 2, features), of the same type
    place: np.ndarray  # by cluster, its row in `merged`, if it has one
    free: np.ndarray  # the unused rows of `merged`, as a stack
    n_free: np.ndarray  # (1,)


def merge_by_points(
    edges: np.ndarray,
    points: np.ndarray,
    weights: np.ndarray,
    metric: str,
    rule: int,
    threads: int = 1,
) -> Merges:
    """Return the merges of `points` (leaves, features) in order, until no edge is left."""
    n_leaves, points = len(weights), np.require(points, requirements=["C", "W"])
    metric = "sqeuclidean" if rule == WARD else metric
    lengths = _lengths(points, edges, metric, threads)
    of_equals = Merges.blank(0)
    if not lengths.all():
        # Equal rows all choose the same few neighbours. Merged one by one, each would walk the
        # edges of all the others, so they are merged at once.
        is_zero = lengths == 0
        of_equals, roots = spanning(Merges(edges[is_zero], lengths[is_zero]), n_leaves)
        weights = np.bincount(roots, weights, n_leaves)
        edges = undirected(roots[edges[:, 0]], roots[edges[:, 1]], n_leaves)
        lengths = _lengths(points, edges, metric, threads)
    if rule != WARD:
        return Merges.joined([of_equals, merge_by_lengths(edges, lengths, weights, rule)])
    if points.dtype == np.float64:  # Points are float32 only where they keep their digits.
        points = distances.near_origin(points)
    pairs, costs = _contract(edges, lengths, points, weights, rule)
    return Merges.joined([of_equals, Merges(pairs, np.sqrt(2 * costs))])


def merge_by_lengths(
    edges: np.ndarray, lengths: np.ndarray, weights: np.ndarray, rule: int
) -> Merges:
    """Return the merges in order, by a rule that needs no means. `lengths` is overwritten."""
    if rule == SMALLEST:
        return spanning(Merges(edges, lengths).by_height(), len(weights))[0]
    return _contract(edges, lengths, np.empty((len(weights), 0)), weights, rule)


def _lengths(points: np.ndarray, edges: np.ndarray, metric: str, threads: int) -> np.ndarray:
    if distances.NORMS[metric] != distances.SQUARED:
        return distances.along_edges(points, edges, metric)
    sq_lengths = np.empty(len(edges))

    def measure(start: int) -> None:
        part = slice(start, start + _EDGES_PER_TASK)
        measure_pairs(points, edges[part], sq_lengths[part])

    on_threads(measure, range(0, len(edges), _EDGES_PER_TASK), threads)
    return distances.from_norm(sq_lengths, metric)


def _contract(
    edges: np.ndarray, lengths: np.ndarray, points: np.ndarray, weights: np.ndarray, rule: int
) -> Merges:
    n_leaves = len(weights)
    degrees = np.bincount(edges.ravel(), minlength=n_leaves)
    graph = _Graph(
        ends=edges[:, 0] ^ edges[:, 1],
        lengths=lengths,
        listed=np.empty(4 * len(edges) + n_leaves, np.int32),
        starts=np.cumsum(degrees) - degrees,
        counts=np.zeros(n_leaves, np.int64),
        edge_to=np.full(n_leaves, _NONE, np.int32),
        spare=np.empty(2 * len(edges), np.int32),
        weights=weights.copy(),
    )
    _list_edges(graph, edges)
    most_merged = n_leaves // 2
    means = _Means(
        points=points,
        merged=np.empty((most_merged, points.shape[1]), points.dtype),
        place=np.full(n_leaves, _NONE, np.int32),
        free=np.arange(most_merged, dtype=np.int32)[::-1].copy(),
        n_free=np.array([most_merged]),
    )
    merges = Merges.blank(n_leaves - 1)
    count = _merge_cheapest(graph, means, rule, merges)
    return merges.take(slice(count))


@kernel
def _list_edges(graph: _Graph, edges: np.ndarray) -> None:
    for edge in range(len(edges)):
        for side in range(2):
            leaf = edges[edge, side]
            graph.listed[graph.starts[leaf] + graph.counts[leaf]] = edge
            graph.counts[leaf] += 1


@allocating_kernel
def _merge_cheapest(graph: _Graph, means: _Means, rule: int, merges: Merges) -> int:
    """Contract the cheapest edge until none is left; return the number of merges.

    A cluster's key is its cheapest edge when it last looked. An edge changes only when one end
    merges, and that end then looks again, so the smallest key is at most the cheapest edge.
    """
    ends, listed, counts = graph.ends, graph.listed, graph.counts
    pairs, heights = merges
    used, step = 2 * len(ends), 0
    heap = [(_cheapest(graph, means, leaf, rule)[0], leaf) for leaf in range(len(counts))]
    heapq.heapify(heap)
    while heap:
        stop_if_signalled()
        key, kept = heapq.heappop(heap)
        cost, edge = _cheapest(graph, means, kept, rule)
        if edge == _NONE:
            continue
        if cost <= key:
            gone = ends[edge] ^ kept
            pairs[step, 0], pairs[step, 1], heights[step] = kept, gone, cost
            step += 1
            ends[edge] = 0
            if used + counts[kept] + counts[gone] > len(listed):
                used = _compact(graph)
            pull = graph.weights[gone] / (graph.weights[kept] + graph.weights[gone])
            used = _join_lists(graph, kept, gone, used, rule, graph.lengths[edge])
            graph.weights[kept] += graph.weights[gone]
            _join_means(means, kept, gone, pull)
            cost = _cheapest(graph, means, kept, rule)[0]
        heapq.heappush(heap, (cost, kept))
    return step


@inlined
def _join_lists(graph: _Graph, kept: int, gone: int, used: int, rule: int, between: float) -> int:
    """List one edge to each neighbour of either cluster, from `used` on; return the list's end.

    `between` is the length of the edge that joined the two.
    """
    ends, lengths, listed, edge_to = graph.ends, graph.lengths, graph.listed, graph.edge_to
    starts, counts = graph.starts, graph.counts
    pull = graph.weights[gone] / (graph.weights[kept] + graph.weights[gone])
    for at in range(starts[gone], starts[gone] + counts[gone]):
        edge = listed[at]
        if ends[edge]:
            edge_to[ends[edge] ^ gone] = edge

    first = used
    for at in range(starts[kept], starts[kept] + counts[kept]):
        edge = listed[at]
        if ends[edge] == 0:
            continue
        twin = edge_to[ends[edge] ^ kept]
        if twin != _NONE:
            edge_to[ends[edge] ^ kept], ends[twin] = _NONE, 0
            lengths[edge] = _from_both(rule, lengths[edge], lengths[twin], between, pull)
        elif rule == WARD:
            lengths[edge] = _after_move(lengths[edge], pull * math.sqrt(between))
        listed[used] = edge
        used += 1

    for at in range(starts[gone], starts[gone] + counts[gone]):
        edge = listed[at]
        if ends[edge] == 0:
            continue
        other = ends[edge] ^ gone
        edge_to[other], ends[edge] = _NONE, other ^ kept
        if rule == WARD:
            lengths[edge] = _after_move(lengths[edge], (1 - pull) * math.sqrt(between))
        listed[used] = edge
        used += 1
    starts[kept], counts[kept], counts[gone] = first, used - first, 0
    return used


@inlined
def _from_both(rule: int, to_kept: float, to_gone: float, between: float, pull: float) -> float:
    """Return the length of the edge to a neighbour of both clusters."""
    if rule != WARD:
        return combined(rule, to_kept, to_gone, pull)
    to_kept, to_gone = abs(to_kept) * _ROUNDED_DOWN, abs(to_gone) * _ROUNDED_DOWN
    return -sq_distance_to_mean(to_kept, to_gone, between, pull)


@inlined
def _after_move(sq_length: float, moved: float) -> float:
    """Return the bound on a Ward edge whose one end has moved so far."""
    shortest = max(0.0, math.sqrt(abs(sq_length)) * _ROUNDED_DOWN - moved)
    return -(shortest * shortest)


@inlined
def _sq_distance_between(means: _Means, a: int, b: int) -> float:
    points, merged, place = means.points, means.merged, means.place
    of_a = points[a] if place[a] == _NONE else merged[place[a]]
    of_b = points[b] if place[b] == _NONE else merged[place[b]]
    return sq_distance(of_a, of_b)


@inlined
def _fetch_mean(means: _Means, cluster: int) -> None:
    place = means.place[cluster]
    fetch_ahead(means.points[cluster] if place == _NONE else means.merged[place])


@inlined
def _join_means(means: _Means, kept: int, gone: int, pull: float) -> None:
    points, merged, place, free, n_free = means
    of_kept = points[kept] if place[kept] == _NONE else merged[place[kept]]
    of_gone = points[gone] if place[gone] == _NONE else merged[place[gone]]
    if place[gone] != _NONE:
        free[n_free[0]] = place[gone]
        n_free[0] += 1
    if place[kept] == _NONE:
        n_free[0] -= 1
        place[kept] = free[n_free[0]]
    joint = merged[place[kept]]
    for feature in range(len(joint)):
        joint[feature] = of_kept[feature] + pull * (of_gone[feature] - of_kept[feature])


@inner_kernel
def _cheapest(graph: _Graph, means: _Means, cluster: int, rule: int) -> tuple[float, int]:
    """Return a cluster's cheapest live edge, dropping the dead ones from its list."""
    ends, listed, starts, counts = graph.ends, graph.listed, graph.starts, graph.counts
    lowest, cheapest, live = np.inf, _NONE, starts[cluster]
    for at in range(live, live + counts[cluster]):
        edge = listed[at]
        if ends[edge]:
            listed[live] = edge
            live += 1
            cost = _ward_cost(graph, cluster, edge) if rule == WARD else graph.lengths[edge]
            if cost < lowest:
                lowest, cheapest = cost, edge
    counts[cluster] = live - starts[cluster]
    if rule == WARD and cheapest != _NONE and graph.lengths[cheapest] <= 0:
        return _cheapest_measured(graph, means, cluster, cheapest)
    return lowest, cheapest


@inlined
def _cheapest_measured(
    graph: _Graph, means: _Means, cluster: int, likeliest: int
) -> tuple[float, int]:
    """Measure the edge with the lowest bound, then all whose bounds it leaves in the running."""
    ends, lengths, hopeful = graph.ends, graph.lengths, graph.spare
    lengths[likeliest] = _sq_distance_between(means, cluster, ends[likeliest] ^ cluster)
    first_cost, n_hopeful = _ward_cost(graph, cluster, likeliest), 0
    for at in range(graph.starts[cluster], graph.starts[cluster] + graph.counts[cluster]):
        hopeful[n_hopeful] = graph.listed[at]
        n_hopeful += _ward_cost(graph, cluster, graph.listed[at]) <= first_cost

    lowest, cheapest = np.inf, _NONE
    for at in range(n_hopeful):
        coming = hopeful[min(at + ROWS_AHEAD, n_hopeful - 1)]
        if lengths[coming] <= 0 and _ward_cost(graph, cluster, coming) < lowest:
            _fetch_mean(means, ends[coming] ^ cluster)
        edge = hopeful[at]
        if lengths[edge] <= 0 and _ward_cost(graph, cluster, edge) < lowest:
            lengths[edge] = _sq_distance_between(means, cluster, ends[edge] ^ cluster)
        cost = _ward_cost(graph, cluster, edge)
        if cost < lowest:
            lowest, cheapest = cost, edge
    return lowest, cheapest


@inlined
def _ward_cost(graph: _Graph, cluster: int, edge: int) -> float:
    """Return the growth in squared error, or a lower bound on it if the edge is not measured."""
    other = graph.ends[edge] ^ cluster
    return abs(graph.lengths[edge]) / (1 / graph.weights[cluster] + 1 / graph.weights[other])


@inner_kernel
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
