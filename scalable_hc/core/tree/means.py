"""Ward and centroid linkage, which replace two clusters by their mean. Memory is linear."""

import heapq

import numpy as np

from scalable_hc.core.micro import kdtree
from scalable_hc.core.micro.kdtree import KDTree, Search, absorb, search_from
from scalable_hc.core.tree.merges import Merges
from scalable_hc.native.compiling import allocating_kernel, kernel

# Merging leaves empty slots and loose boxes, so the index is rebuilt after this share is gone.
_SHARE_PER_ROUND = 0.25
_FEWEST_PER_ROUND = 128


def merge_means(points: np.ndarray, weights: np.ndarray, linkage: str) -> Merges:
    """Return the merges of `points` (leaves, features) of positive weight, in order."""
    leaves, rounds = np.arange(len(points)), []
    while len(leaves) > 1:
        index = kdtree.build(points, weights=weights if linkage == "ward" else None)
        leaves = leaves[index.point_of_slot]
        weights = np.pad(weights[index.point_of_slot], (0, len(index.groups) - len(leaves)))
        count = max(_FEWEST_PER_ROUND, int(_SHARE_PER_ROUND * len(leaves)))
        pairs, costs = Merges.blank(min(count, len(leaves) - 1))
        search = kdtree.new_search(index)
        if linkage == "ward":
            chain, chained = np.empty(len(weights), np.int64), np.zeros(len(weights), bool)
            _follow_chains(index, search, weights, pairs, costs, chain, chained)
        else:
            _merge_closest(index, search, weights, pairs, costs)
        rounds.append(Merges(leaves[pairs], np.sqrt(2 * costs if linkage == "ward" else costs)))
        left = np.flatnonzero(weights)
        points = kdtree.points_by_slot(index)[left, : points.shape[1]]
        leaves, weights = leaves[left], weights[left]
    merges = Merges.joined(rounds)
    return merges.by_height() if linkage == "ward" else merges


@kernel
def _follow_chains(
    index: KDTree,
    s: Search,
    weights: np.ndarray,
    pairs: np.ndarray,
    costs: np.ndarray,
    chain: np.ndarray,
    chained: np.ndarray,
) -> None:
    """Fill `pairs` with reciprocal nearest neighbours, found by following nearest neighbours.

    A Ward merge never brings a cluster nearer to a third, so their order does not matter.
    """
    length, start, cost_of_link = 0, 0, np.inf
    for step in range(len(costs)):
        while True:
            if length == 0:
                # Starting further along each time spreads the merges over the whole index.
                start = (start + 3) % len(weights)
                while weights[start] == 0:
                    start = (start + 1) % len(weights)
                chain[0], chained[start], length = start, True, 1
            tip = chain[length - 1]
            if length > 1:
                cost_of_link = kdtree.cost_between(index, tip, chain[length - 2])
            search_from(index, s, tip, cost_of_link if length > 1 else np.inf)
            # A slot already in the chain can only seem nearer through rounding.
            if s.slots[0] < 0 or chained[s.slots[0]]:
                break
            chain[length], chained[s.slots[0]] = s.slots[0], True
            length += 1
        kept, gone = chain[length - 2], tip
        length -= 2
        chained[kept] = chained[gone] = False
        if weights[gone] > weights[kept]:
            kept, gone = gone, kept
        pairs[step, 0], pairs[step, 1], costs[step] = kept, gone, cost_of_link
        absorb(index, weights, kept, gone)
        index.lightness[kept] = 1 / weights[kept]


@allocating_kernel
def _merge_closest(
    index: KDTree, s: Search, weights: np.ndarray, pairs: np.ndarray, costs: np.ndarray
) -> None:
    """Fill `pairs` with the closest two clusters, again and again.

    A cluster's key is its distance to the nearest one that existed when it last looked. Of any
    two, the later to look saw the other, so the smallest key is at most the smallest distance.
    """
    heap = [(0.0, slot) for slot in range(len(index.point_of_slot))]
    step = 0
    while step < len(costs):
        slot = heapq.heappop(heap)[1]
        if weights[slot] == 0:
            continue
        search_from(index, s, slot, np.inf)
        key = s.costs[0]
        if key <= heap[0][0]:
            pairs[step, 0], pairs[step, 1], costs[step] = slot, s.slots[0], key
            absorb(index, weights, slot, s.slots[0])
            step, key = step + 1, 0.0
        heapq.heappush(heap, (key, slot))
