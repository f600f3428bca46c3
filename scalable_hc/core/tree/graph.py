"""Merging along the edges of a graph, as scikit-learn defines it. Memory is linear in the edges.

Ward uses true means among adjacent clusters. Average and complete see only edge lengths: when
two clusters merge, a neighbour of both gets the weighted mean or the maximum of its two edges.
"""

import heapq
from typing import NamedTuple

import numpy as np

from scalable_hc.core.tree.merges import Merges, spanning
from scalable_hc.native.compiling import allocating_kernel, kernel

_WARD, _AVERAGE, _COMPLETE = range(3)
_RULES = {"ward": _WARD, "average": _AVERAGE, "complete": _COMPLETE}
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


def merge_along(
    edges: np.ndarray, lengths: np.ndarray, points: np.ndarray, weights: np.ndarray, linkage: str
) -> Merges:
    """Return the merges in order, until no edge is left. `lengths` is overwritten.

    Only Ward reads `points` (leaves, features), and its `lengths` are squared.
    """
    n_leaves = len(weights)
    if linkage == "single":
        return spanning(Merges(edges, lengths).by_height(), n_leaves)[0]
    if linkage == "ward":
        lightness = 1 / weights
        lengths /= lightness[edges[:, 0]] + lightness[edges[:, 1]]
    degrees = np.bincount(edges.ravel(), minlength=n_leaves)
    graph = _Graph(
        ends=edges[:, 0] ^ edges[:, 1],
        costs=lengths,
        listed=np.empty(4 * len(edges) + n_leaves, np.int32),
        starts=np.cumsum(degrees) - degrees,
        counts=np.zeros(n_leaves, np.int64),
        edge_to=np.full(n_leaves, _NONE, np.int32),
        spare=np.empty(2 * len(edges), np.int32),
    )
    merges = Merges.blank(n_leaves - 1)
    means = np.array(points, order="C")
    count = _merge(graph, edges, means, weights.copy(), _RULES[linkage], *merges)
    pairs, costs = merges.take(slice(count))
    return Merges(pairs, np.sqrt(2 * costs) if linkage == "ward" else costs)


@allocating_kernel
def _merge(
    graph: _Graph,
    edges: np.ndarray,
    means: np.ndarray,
    weights: np.ndarray,
    rule: int,
    pairs: np.ndarray,
    heights: np.ndarray,
) -> int:
    """Contract the cheapest edge until none is left; return the number of merges.

    A cluster's key is its cheapest edge when it last looked. An edge changes only when one end
    merges, and that end then looks again, so the smallest key is at most the cheapest edge.
    """
    ends, costs, listed, starts, counts, edge_to, _ = graph
    for edge in range(len(edges)):
        for side in range(2):
            leaf = edges[edge, side]
            listed[starts[leaf] + counts[leaf]] = edge
            counts[leaf] += 1
    used, step = 2 * len(edges), 0
    heap = [(_cheapest(graph, leaf)[0], leaf) for leaf in range(len(weights))]
    heapq.heapify(heap)
    while heap:
        key, kept = heapq.heappop(heap)
        cost, edge = _cheapest(graph, kept)
        if edge == _NONE:
            continue
        if cost <= key:
            gone = ends[edge] ^ kept
            pairs[step, 0], pairs[step, 1], heights[step] = kept, gone, cost
            step += 1
            ends[edge] = 0
            pull = weights[gone] / (weights[kept] + weights[gone])
            weights[kept] += weights[gone]
            for feature in range(means.shape[1]):
                means[kept, feature] += pull * (means[gone, feature] - means[kept, feature])
            if used + counts[kept] + counts[gone] > len(listed):
                used = _compact(graph)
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
                        continue
                    ends[edge] = 0
                    if rule == _AVERAGE:
                        costs[twin] += pull * (costs[edge] - costs[twin])
                    else:
                        costs[twin] = max(costs[twin], costs[edge])
            starts[kept], counts[kept], counts[gone] = first, used - first, 0
            cost = np.inf
            for at in range(first, used):
                edge = listed[at]
                other = ends[edge] ^ kept
                edge_to[other] = _NONE
                if rule == _WARD:
                    sq_distance = 0.0
                    for feature in range(means.shape[1]):
                        gap = means[kept, feature] - means[other, feature]
                        sq_distance += gap * gap
                    costs[edge] = sq_distance / (1 / weights[kept] + 1 / weights[other])
                cost = min(cost, costs[edge])
        heapq.heappush(heap, (cost, kept))
    return step


@kernel
def _cheapest(graph: _Graph, cluster: int) -> tuple[float, int]:
    """Return a cluster's cheapest live edge, dropping the dead ones from its list."""
    ends, costs, listed, starts, counts, _, _ = graph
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
    _, _, listed, starts, counts, _, spare = graph
    used = 0
    for cluster in range(len(starts)):
        for at in range(counts[cluster]):
            spare[used + at] = listed[starts[cluster] + at]
        starts[cluster] = used
        used += counts[cluster]
    for at in range(used):
        listed[at] = spare[at]
    return used
