"""Ward, centroid and median linkage in many dimensions, on lists of each cluster's nearest others.

Matrix products are quick only for many queries at once. So each cluster is searched for a short
list of neighbours, which answers for it through many merges. Memory is linear.
"""

import heapq
import math
from typing import NamedTuple

import numpy as np

from scalable_hc.cluster.neighbours.exact import ExactIndex
from scalable_hc.cluster.neighbours.products import NOBODY, Neighbours, offer, sq_distance
from scalable_hc.cluster.tree.merges import Merges, root_of
from scalable_hc.native.compiling import allocating_kernel, inlined, kernel
from scalable_hc.native.threads import stop_if_signalled

_LISTED = 12
# Rounding must not lift a bound above the distance.
_ROUNDED_DOWN = 1 - 1e-10


class _Means(NamedTuple):
    """A cluster goes by one of its leaves, whose row of each array it takes."""

    means: np.ndarray
    weights: np.ndarray  # 0 once merged into another
    parents: np.ndarray  # the cluster that it was merged into, or itself
    changed_at: np.ndarray  # the time of its last merge
    looked_at: np.ndarray  # the time when its list was last true
    lists: Neighbours


class _LastLook(NamedTuple):
    """Where the last single search stood, and a lower bound on each cluster's distance from there.

    In many dimensions one large cluster takes in the others one by one, and hardly moves.
    """

    position: np.ndarray
    at_least: np.ndarray


def _unmerged(index: ExactIndex, weights: np.ndarray, threads: int) -> _Means:
    """Return each point as a cluster, with its list. The means are the index's own points."""
    everyone = np.arange(len(index))
    return _Means(
        means=index.screened.points,
        weights=weights.copy(),
        parents=everyone.copy(),
        changed_at=np.zeros(len(index), np.int64),
        looked_at=np.zeros(len(index), np.int64),
        lists=index.neighbours(everyone, _LISTED, threads),
    )


def merge_ward(points: np.ndarray, weights: np.ndarray, threads: int) -> Merges:
    """Return Ward's merges of distinct `points`, which are overwritten, with costs as heights.

    Each round merges all pairs that are each other's cheapest. A Ward merge never brings a cluster
    nearer to a third, so the order does not matter, and whatever holds none of a cluster's listed
    neighbours still costs at least its `floor`, the cost of the last one listed.
    """
    index, mean_weight = ExactIndex.of(points), weights.mean()
    weights = weights / mean_weight
    index.screened.lightness[:] = 1 / weights
    alive = np.arange(len(points))
    clusters = _unmerged(index, weights, threads)
    floors = clusters.lists.costs[:, -1].copy()
    rounds: list[Merges] = []
    while len(alive) > 1:
        now = len(rounds) + 1
        merges = Merges.blank(len(alive) // 2)
        count = _merge_mutual(clusters, alive, now, merges)
        merges = merges.take(slice(count))
        rounds.append(merges)

        grown = merges.pairs[:, 0]
        moved = index.frame.screened(clusters.means[grown])
        index.screened.rough[grown] = moved.rough
        index.screened.sq_lengths[grown] = moved.sq_lengths
        index.screened.lightness[grown] = 1 / clusters.weights[grown]

        alive = alive[clusters.weights[alive] > 0]
        _update_lists(clusters, alive, now)
        has_grown = clusters.changed_at[alive] == now
        unsure = alive[has_grown | (clusters.lists.costs[alive, 0] > floors[alive])]
        found = index.neighbours(unsure, _LISTED, threads, among=alive)
        clusters.lists.points[unsure], clusters.lists.costs[unsure] = found
        floors[unsure], clusters.looked_at[unsure] = found.costs[:, -1], now
    pairs, costs = Merges.joined(rounds)
    return Merges(pairs, costs * mean_weight)


def merge_closest(
    points: np.ndarray, weights: np.ndarray, ignore_weights: bool, threads: int
) -> Merges:
    """Return the merges of the closest means, with squared heights. `points` are overwritten."""
    clusters = _unmerged(ExactIndex.of(points), weights, threads)
    merges = Merges.blank(len(points) - 1)
    last_look = _LastLook(clusters.means[0].copy(), np.zeros(len(points)))
    _merge_closest(clusters, last_look, ignore_weights, merges)
    return merges


@kernel
def _merge_mutual(clusters: _Means, alive: np.ndarray, now: int, merges: Merges) -> int:
    """Merge each cluster with its cheapest, unless that has a cheaper one; return how many."""
    nearest, costs = clusters.lists
    count = 0
    for kept in alive:
        gone = nearest[kept, 0]
        is_taken = clusters.changed_at[kept] == now or clusters.changed_at[gone] == now
        if not is_taken and costs[kept, 0] <= costs[gone, 0]:
            merges.pairs[count, 0], merges.pairs[count, 1] = kept, gone
            merges.heights[count] = costs[kept, 0]
            count += 1
            _absorb(clusters, kept, gone, now)
    return count


@kernel
def _update_lists(clusters: _Means, alive: np.ndarray, now: int) -> None:
    """Where a cluster's cheapest neighbour has merged, bring the cheapest now to the front."""
    means, weights, parents, changed_at, looked_at, (listed, costs) = clusters
    for cluster in alive:
        if changed_at[cluster] == now or changed_at[listed[cluster, 0]] < now:
            continue
        stop_if_signalled()
        others, to_others = listed[cluster], costs[cluster]
        for rank in range(len(others)):
            other = others[rank]
            if other == NOBODY:
                break
            other = root_of(parents, other)
            if changed_at[other] > looked_at[cluster]:
                lightness = 1 / weights[cluster] + 1 / weights[other]
                others[rank] = other
                to_others[rank] = sq_distance(means[cluster], means[other]) / lightness
            if to_others[rank] < to_others[0]:
                others[0], others[rank] = others[rank], others[0]
                to_others[0], to_others[rank] = to_others[rank], to_others[0]
        looked_at[cluster] = now


@allocating_kernel
def _merge_closest(
    clusters: _Means, last_look: _LastLook, ignore_weights: bool, merges: Merges
) -> None:
    """Fill `merges` with the closest two clusters, again and again.

    A cluster's key is its distance to the nearest that has not changed since it last looked. Of
    any two, the later to look saw the other, so the smallest key is at most the smallest distance.
    """
    listed, sq_distances = clusters.lists
    heap = [(sq_distances[cluster, 0], cluster) for cluster in range(len(listed))]
    heapq.heapify(heap)
    step = 0
    while step < len(merges.heights):
        stop_if_signalled()
        key, cluster = heapq.heappop(heap)
        if clusters.weights[cluster] == 0:
            continue
        rank = _first_unchanged(clusters, cluster)
        if rank == NOBODY and key < sq_distances[cluster, -1] < np.inf:
            heapq.heappush(heap, (sq_distances[cluster, -1], cluster))
            continue
        if rank != NOBODY and sq_distances[cluster, rank] > key:
            heapq.heappush(heap, (sq_distances[cluster, rank], cluster))
            continue
        if rank != NOBODY:
            gone = listed[cluster, rank]
            merges.pairs[step, 0], merges.pairs[step, 1] = cluster, gone
            merges.heights[step] = sq_distances[cluster, rank]
            step += 1
            _absorb(clusters, cluster, gone, step)
            if ignore_weights:
                clusters.weights[cluster] = 1.0
        _look(clusters, last_look, cluster, step)
        heapq.heappush(heap, (sq_distances[cluster, 0], cluster))


@inlined
def _first_unchanged(clusters: _Means, cluster: int) -> int:
    for rank, other in enumerate(clusters.lists.points[cluster]):
        if other != NOBODY and clusters.changed_at[other] <= clusters.looked_at[cluster]:
            return rank
    return NOBODY


@inlined
def _look(clusters: _Means, last_look: _LastLook, cluster: int, now: int) -> None:
    """List one cluster's nearest anew. For a single query, products would gain nothing."""
    means, lists = clusters.means, clusters.lists
    for rank in range(lists.points.shape[1]):
        lists.points[cluster, rank], lists.costs[cluster, rank] = NOBODY, np.inf
    position, at_least = last_look
    moved = math.sqrt(sq_distance(position, means[cluster])) / _ROUNDED_DOWN
    for other in range(len(means)):
        if clusters.weights[other] == 0 or other == cluster:
            continue
        at_least[other] = max(0.0, at_least[other] * _ROUNDED_DOWN - moved)
        if at_least[other] ** 2 < lists.costs[cluster, -1]:
            to_other = sq_distance(means[cluster], means[other])
            at_least[other] = math.sqrt(to_other)
            offer(lists, cluster, other, to_other)
    for feature in range(len(position)):
        position[feature] = means[cluster, feature]
    at_least[cluster] = 0.0
    clusters.looked_at[cluster] = now


@inlined
def _absorb(clusters: _Means, kept: int, gone: int, now: int) -> None:
    means, weights = clusters.means, clusters.weights
    pull = weights[gone] / (weights[kept] + weights[gone])
    for feature in range(means.shape[1]):
        means[kept, feature] += pull * (means[gone, feature] - means[kept, feature])
    weights[kept], weights[gone] = weights[kept] + weights[gone], 0.0
    clusters.parents[gone] = kept
    clusters.changed_at[kept] = clusters.changed_at[gone] = now
