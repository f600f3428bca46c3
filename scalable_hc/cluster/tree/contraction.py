"""The kernel of merging on a graph: the two ends of the cheapest edge become one, again and again.

A Ward merge changes the cost of every edge of the new cluster, and measuring them all would take
most of the time. So an edge gets only a lower bound, and is measured once it may be the cheapest.
"""

import heapq
import math
from typing import NamedTuple

import numpy as np

from scalable_hc.cluster.neighbours.products import ROWS_AHEAD, Lists, fetch_ahead, sq_distance
from scalable_hc.cluster.tree.distances import WARD, combined, sq_distance_to_mean
from scalable_hc.cluster.tree.merges import Merges
from scalable_hc.native.compiling import allocating_kernel, inlined, inner_kernel
from scalable_hc.native.threads import stop_if_signalled

_NONE = -1
# Rounding must not lift a bound above the distance.
_ROUNDED_DOWN = 1 - 1e-6


class _Graph(NamedTuple):
    """Each cluster lists its edges in a stretch of `listed`; dead edges are dropped when met.

    An edge keeps its two clusters as one number, so `ends[edge] ^ cluster` is its other end.
    """

    ends: np.ndarray  # by edge, the XOR of its two clusters; 0 once it is dead
    lengths: np.ndarray  # by edge; for Ward squared, and negative while only a lower bound
    listed: np.ndarray
    starts: np.ndarray  # by cluster, where its stretch begins
    counts: np.ndarray  # by cluster, the length of its stretch
    edge_to: np.ndarray  # during a merge: the edge from the cluster that goes to each neighbour
    spare: np.ndarray  # working space, as long as all stretches together
    weights: np.ndarray


class _ClusterMeans(NamedTuple):
    """A leaf's mean is its point, so only merged clusters take room: at most half of the leaves."""

    points: np.ndarray  # (leaves, features); never written to
    merged: np.ndarray  # (leaves / 2, features), of the same type
    place: np.ndarray  # by cluster, its row in `merged`, if it has one
    free: np.ndarray  # the unused rows of `merged`, as a stack
    n_free: np.ndarray  # (1,)


def contract(
    edges: np.ndarray, lengths: np.ndarray, points: np.ndarray, weights: np.ndarray, rule: int
) -> Merges:
    """Return the merges in order, until no edge is left. `lengths` is overwritten.

    For Ward, `lengths` are squared and a height is the growth in squared error. The other rules
    take `points` with no features.
    """
    n_leaves, most_merged = len(weights), len(weights) // 2
    by_leaf = Lists.by_key(edges, n_leaves)
    graph = _Graph(
        ends=edges[:, 0] ^ edges[:, 1],
        lengths=lengths,
        listed=np.pad(by_leaf.items, (0, edges.size + n_leaves)),
        starts=by_leaf.starts[:-1],
        counts=np.diff(by_leaf.starts),
        edge_to=np.full(n_leaves, _NONE, np.int32),
        spare=by_leaf.items,
        weights=weights.copy(),
    )
    means = _ClusterMeans(
        points=points,
        merged=np.empty((most_merged, points.shape[1]), points.dtype),
        place=np.full(n_leaves, _NONE, np.int32),
        free=np.arange(most_merged, dtype=np.int32)[::-1].copy(),
        n_free=np.array([most_merged]),
    )
    merges = Merges.blank(n_leaves - 1)
    count = _merge_cheapest(graph, means, rule, merges)
    return merges.take(slice(count))


@allocating_kernel
def _merge_cheapest(graph: _Graph, means: _ClusterMeans, rule: int, merges: Merges) -> int:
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


@inner_kernel
def _cheapest(graph: _Graph, means: _ClusterMeans, cluster: int, rule: int) -> tuple[float, int]:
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
    graph: _Graph, means: _ClusterMeans, cluster: int, likeliest: int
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


@inlined
def _sq_distance_between(means: _ClusterMeans, a: int, b: int) -> float:
    points, merged, place = means.points, means.merged, means.place
    of_a = points[a] if place[a] == _NONE else merged[place[a]]
    of_b = points[b] if place[b] == _NONE else merged[place[b]]
    return sq_distance(of_a, of_b)


@inlined
def _fetch_mean(means: _ClusterMeans, cluster: int) -> None:
    """Start to bring a mean from memory, which will be measured soon."""
    place = means.place[cluster]
    fetch_ahead(means.points[cluster] if place == _NONE else means.merged[place])


@inlined
def _join_means(means: _ClusterMeans, kept: int, gone: int, pull: float) -> None:
    """Move the mean of `kept` by `pull` of the way to that of `gone`, and free the room of that."""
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
