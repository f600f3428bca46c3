"""Genie linkage (Gagolewski, Bartoszuk and Cena, 2016): single linkage that keeps sizes even.

It merges along the edges of a spanning tree, the shortest first. But while the Gini index of the
clusters' weights is above a limit, it takes the shortest edge that leaves a lightest cluster.
Time is n log n for any weights.

The spanning tree can first be `smoothed`, so that noise is no bridge between dense shapes. A leaf's
*reach* is how far it must look to find the weight of `smoothing` average leaves besides one of its
own. An edge is then as long as the reach of either end, if that is more than its own length. With
equal weights this is the mutual reachability distance of Campello, Moulavi and Sander (2013).
"""

from typing import NamedTuple, Self

import numpy as np

from scalable_hc.cluster.neighbours import nearest_others
from scalable_hc.cluster.options import Method
from scalable_hc.cluster.tree import distances
from scalable_hc.cluster.tree.graph import edges_to, nearest_edges
from scalable_hc.cluster.tree.merges import Merges, root_of, spanning
from scalable_hc.native.compiling import inner_kernel, kernel

# Light leaves have light neighbours, so more of those are needed.
_SEARCHED_PER_NEEDED = 3
_ROUNDED_DOWN = 1 - 1e-9

_NONE = -1
# Weights that agree in their first 13 bits share a bin, and count as equal in the Gini index.
_DROPPED_BITS = 40


class _Forest(NamedTuple):
    """The clusters so far, each kept at its root leaf.

    Edge e has the two *ends* 2e and 2e + 1. A cluster holds its ends in a skew heap, so that its
    shortest edge is on top.
    """

    parents: np.ndarray
    weights: np.ndarray
    top_end: np.ndarray  # by cluster; _NONE once it is merged away or has no edge left
    below_end: np.ndarray  # (ends, 2): an end's children in its heap
    is_used: np.ndarray  # by edge
    winners: np.ndarray  # a tournament of the clusters; winners[1] is the lightest with an edge


class _Census(NamedTuple):
    """How many clusters there are of each weight, as a Fenwick tree over bins of weights."""

    sums: np.ndarray  # (bins + 1, 2): a count and a total weight
    first_bin: int

    @classmethod
    def empty(cls, weights: np.ndarray) -> Self:
        """Return a census with a bin for any cluster that these leaves can form."""
        extremes = np.array([weights.min() / 2, 2 * weights.sum()], np.float64)
        first_bin, last_bin = (extremes.view(np.int64) >> _DROPPED_BITS).tolist()
        return cls(np.zeros((last_bin - first_bin + 2, 2)), first_bin)


def merge_genie(edges: Merges, weights: np.ndarray, gini_limit: float) -> Merges:
    """Return the edges of a spanning tree or forest, given shortest first, in Genie's order.

    A merge that was taken early is lowered to the height of later ones, so heights never fall.
    """
    n_leaves, n_edges = len(weights), len(edges.heights)
    clusters = _Forest(
        parents=np.arange(n_leaves),
        weights=np.array(weights, np.float64),
        top_end=np.full(n_leaves, _NONE),
        below_end=np.full((2 * n_edges, 2), _NONE),
        is_used=np.zeros(n_edges, bool),
        winners=np.tile(np.arange(n_leaves), 2),
    )
    order = np.empty(n_edges, np.int64)
    pairs = np.ascontiguousarray(edges.pairs, np.int64)
    _order_edges(pairs, clusters, _Census.empty(weights), float(gini_limit), order)
    heights = np.minimum.accumulate(edges.heights[order][::-1])[::-1]
    return Merges(pairs[order], heights)


def smoothed(
    tree: Merges,
    graph: np.ndarray | None,
    points: np.ndarray,
    weights: np.ndarray,
    method: Method,
    threads: int,
) -> Merges:
    """Return the shortest spanning tree under the longer edges, shortest edge first.

    It chooses among the edges of `graph`, or of the graph of `method.neighbors`. With neither,
    it chooses among the edges of `tree`, the plain spanning tree, and those between near leaves.
    """
    assert method.smoothing
    n_leaves, metric, smoothing = len(weights), method.metric, method.smoothing
    count = min(_SEARCHED_PER_NEEDED * smoothing, n_leaves - 1)
    near = nearest_others(points, count, threads, distances.NORMS[metric])
    held = weights[:, None] + np.cumsum(weights[near], axis=1)
    needed = (smoothing + 1) * weights.mean() * _ROUNDED_DOWN
    furthest_rank = np.count_nonzero(held < needed, axis=1).clip(max=count - 1)
    leaves = np.arange(n_leaves)
    to_furthest = np.column_stack([leaves, near[leaves, furthest_rank]])
    reach = distances.along_edges(points, to_furthest, metric)

    if graph is None and method.neighbors is not None:
        graph = nearest_edges(points, weights, method, threads)
    elif graph is None:
        graph = np.concatenate([tree.pairs, edges_to(near)])
    lengths = distances.along_edges(points, graph, metric)
    heights = np.maximum(lengths, reach[graph].max(axis=1))
    # All edges within a leaf's reach tie, and the truly shortest of them comes first.
    order = np.lexsort([lengths, heights])
    return spanning(Merges(graph[order], heights[order]), n_leaves)[0]


@kernel
def _order_edges(
    pairs: np.ndarray, clusters: _Forest, census: _Census, gini_limit: float, order: np.ndarray
) -> None:
    weights, n_leaves = clusters.weights, len(clusters.weights)
    for end in range(2 * len(pairs) - 1, -1, -1):
        leaf = pairs[end // 2, end % 2]
        clusters.top_end[leaf] = _melded(clusters.below_end, clusters.top_end[leaf], end)
    for match in range(n_leaves - 1, 0, -1):
        _play(clusters, match)
    total, differences = 0.0, 0.0  # The second sums the gaps in weight over all pairs of clusters.
    for leaf in range(n_leaves):
        total += weights[leaf]
        differences += _count(census, weights[leaf], 1.0)

    shortest = 0
    for step in range(len(pairs)):
        while clusters.is_used[shortest]:
            shortest += 1
        gini = differences / ((n_leaves - step - 1) * total)
        edge = clusters.top_end[clusters.winners[1]] // 2 if gini > gini_limit else shortest
        order[step] = edge
        kept = root_of(clusters.parents, pairs[edge, 0])
        gone = root_of(clusters.parents, pairs[edge, 1])
        differences += _count(census, weights[kept], -1.0)
        differences += _count(census, weights[gone], -1.0)
        _merge(clusters, kept, gone, edge)
        differences += _count(census, weights[kept], 1.0)


@inner_kernel
def _merge(clusters: _Forest, kept: int, gone: int, edge: int) -> None:
    clusters.is_used[edge] = True
    clusters.parents[gone] = kept
    clusters.weights[kept] += clusters.weights[gone]
    below = clusters.below_end
    top = _melded(below, clusters.top_end[kept], clusters.top_end[gone])
    while top != _NONE and clusters.is_used[top // 2]:
        top = _melded(below, below[top, 0], below[top, 1])
    clusters.top_end[kept], clusters.top_end[gone] = top, _NONE
    for cluster in (kept, gone):
        match = (len(clusters.weights) + cluster) // 2
        while match:
            _play(clusters, match)
            match //= 2


@inner_kernel
def _melded(below: np.ndarray, one: int, other: int) -> int:
    """Join two skew heaps of ends, and return the top."""
    if one == _NONE or other == _NONE:
        return max(one, other)
    top, other = min(one, other), max(one, other)
    node = top
    while other != _NONE:
        right = below[node, 1]
        below[node, 1] = below[node, 0]
        if right == _NONE or other < right:
            right, other = other, right
        below[node, 0] = right
        node = right
    return top


@inner_kernel
def _play(clusters: _Forest, match: int) -> None:
    """The lighter cluster wins, or else that with the shorter edge. One without an edge loses."""
    one, other = clusters.winners[2 * match], clusters.winners[2 * match + 1]
    one_end, other_end = clusters.top_end[one], clusters.top_end[other]
    if one_end == _NONE or other_end == _NONE:
        one_wins = other_end == _NONE
    else:
        one_wins = (clusters.weights[one], one_end) < (clusters.weights[other], other_end)
    clusters.winners[match] = one if one_wins else other


@inner_kernel
def _count(census: _Census, weight: float, change: float) -> float:
    """Add (1) or remove (-1) a cluster, and return the change in the sum of all pairs' gaps."""
    own_bin = (int(np.float64(weight).view(np.int64)) >> _DROPPED_BITS) - census.first_bin + 1
    at = own_bin
    while at < len(census.sums):
        census.sums[at, 0] += change
        census.sums[at, 1] += change * weight
        at += at & -at
    to_lighter = _excess(census.sums, own_bin - 1, weight)
    over_all = _excess(census.sums, len(census.sums) - 1, weight)
    to_heavier = _excess(census.sums, own_bin, weight) - over_all
    return change * (to_lighter + to_heavier)


@inner_kernel
def _excess(sums: np.ndarray, last_bin: int, weight: float) -> float:
    """Return the sum of `weight` minus a cluster's weight, over the clusters up to a bin."""
    count, total = 0.0, 0.0
    while last_bin:
        count += sums[last_bin, 0]
        total += sums[last_bin, 1]
        last_bin -= last_bin & -last_bin
    return count * weight - total
