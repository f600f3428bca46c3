"""Ward, centroid and median linkage, which replace two clusters by a mean. Memory is linear.

There are three ways to find a cluster's nearest:

- The k-d tree is the usual one.
- Points in too many dimensions for it go on to `wide_means.py`.
- Ward on few points measures from one cluster to all the others. A default run builds no other
  tree. On its few hundred micro-clusters an index gains nothing, and the k-d tree would add over
  two seconds to the compiling on a machine's first run.
"""

import heapq
from typing import NamedTuple

import numpy as np

from scalable_hc.cluster.equal_rows import RowFinder
from scalable_hc.cluster.neighbours import kdtree, tree_prunes
from scalable_hc.cluster.neighbours.kdtree import KDTree, Search, absorb, search_from
from scalable_hc.cluster.neighbours.products import NOBODY, sq_distance
from scalable_hc.cluster.tree import wide_means
from scalable_hc.cluster.tree.merges import Merges
from scalable_hc.native.compiling import allocating_kernel, kernel
from scalable_hc.native.threads import stop_if_signalled

# Merging leaves empty slots and loose boxes, so the index is rebuilt after this share is gone.
_SHARE_PER_ROUND = 0.25
_FEWEST_PER_ROUND = 128

# Up to so many points, Ward needs no index.
FEW_POINTS = 2_048


def merge_ward(points: np.ndarray, weights: np.ndarray, threads: int = 1) -> Merges:
    """Return Ward's merges of `points` (leaves, features) of positive weight, in order."""
    if len(points) <= FEW_POINTS:
        pairs, costs = _ward_on_few(points, weights)
    elif tree_prunes(points):
        pairs, costs = _in_rounds(points, weights, is_ward=True)
    else:
        of_equals, leaves, weights = _without_equals(points, weights)
        pairs, costs = wide_means.merge_ward(points[leaves], weights, threads)
        pairs, costs = Merges.joined([of_equals, Merges(leaves[pairs], costs)])
    return Merges(pairs, np.sqrt(2 * costs)).by_height()


def merge_closest(
    points: np.ndarray, weights: np.ndarray, ignore_weights: bool, threads: int = 1
) -> Merges:
    """Return centroid linkage's merges in order or, with `ignore_weights`, median linkage's."""
    of_equals, leaves, weights = _without_equals(points, weights)
    points = points[leaves]
    if ignore_weights:
        weights = np.ones(len(leaves))
    if tree_prunes(points):
        pairs, sq_distances = _in_rounds(points, weights, ignore_weights=ignore_weights)
    else:
        pairs, sq_distances = wide_means.merge_closest(points, weights, ignore_weights, threads)
    return Merges.joined([of_equals, Merges(leaves[pairs], np.sqrt(sq_distances))])


def _without_equals(
    points: np.ndarray, weights: np.ndarray
) -> tuple[Merges, np.ndarray, np.ndarray]:
    """Return the merges of equal points, the points that are left, and their weights.

    Equal points all choose the same neighbour, and would each search again when it has gone.
    """
    originals = RowFinder.of(points).originals()
    copies = np.flatnonzero(originals != np.arange(len(points)))
    of_equals = Merges(np.column_stack([originals[copies], copies]), np.zeros(len(copies)))
    leaves, leaf_of_point = np.unique(originals, return_inverse=True)
    return of_equals, leaves, np.bincount(leaf_of_point, weights)


def _in_rounds(
    points: np.ndarray, weights: np.ndarray, is_ward: bool = False, ignore_weights: bool = False
) -> Merges:
    """Return all merges on the k-d tree, with its costs as heights."""
    leaves, rounds = np.arange(len(points)), []
    while len(leaves) > 1:
        index = kdtree.build(points, weights=weights if is_ward else None)
        leaves = leaves[index.point_of_slot]
        empty_slots = len(index.groups) - len(leaves)
        weights = np.pad(weights[index.point_of_slot], (0, empty_slots))
        count = max(_FEWEST_PER_ROUND, int(_SHARE_PER_ROUND * len(leaves)))
        merges = Merges.blank(min(count, len(leaves) - 1))
        search = kdtree.new_search(index)
        if is_ward:
            chain, chained = np.empty(len(weights), np.int64), np.zeros(len(weights), bool)
            _follow_chains(index, search, weights, merges, chain, chained)
        else:
            _merge_closest(index, search, weights, merges, ignore_weights)
        rounds.append(Merges(leaves[merges.pairs], merges.heights))
        left = np.flatnonzero(weights)
        points = kdtree.points_by_slot(index)[left, : points.shape[1]]
        leaves, weights = leaves[left], weights[left]
    return Merges.joined(rounds)


@kernel
def _follow_chains(
    index: KDTree,
    search: Search,
    weights: np.ndarray,
    merges: Merges,
    chain: np.ndarray,
    chained: np.ndarray,
) -> None:
    """Fill `merges` with reciprocal nearest neighbours, found by following nearest neighbours.

    A Ward merge never brings a cluster nearer to a third, so their order does not matter.
    """
    pairs, costs = merges
    length = start = 0
    for step in range(len(costs)):
        while True:
            if length == 0:
                # Starting further along each time spreads the merges over the whole index.
                start = (start + 3) % len(weights)
                while weights[start] == 0:
                    start = (start + 1) % len(weights)
                chain[0], chained[start], length = start, True, 1
            tip = chain[length - 1]
            cost = kdtree.cost_between(index, tip, chain[length - 2]) if length > 1 else np.inf
            partner = search_from(index, search, tip, cost)[0]
            # A slot already in the chain can only seem nearer through rounding.
            if partner == NOBODY or chained[partner]:
                break
            chain[length], chained[partner] = partner, True
            length += 1
        kept, gone = chain[length - 2], tip
        length -= 2
        chained[kept] = chained[gone] = False
        if weights[gone] > weights[kept]:
            kept, gone = gone, kept
        pairs[step, 0], pairs[step, 1], costs[step] = kept, gone, cost
        absorb(index, weights, kept, gone)
        index.lightness[kept] = 1 / weights[kept]


@allocating_kernel
def _merge_closest(
    index: KDTree, search: Search, weights: np.ndarray, merges: Merges, ignore_weights: bool
) -> None:
    """Fill `merges` with the closest two clusters, again and again.

    A cluster's key is its distance to the nearest one that existed when it last looked. Of any
    two, the later to look saw the other, so the smallest key is at most the smallest distance.
    """
    pairs, costs = merges
    heap = [(0.0, slot) for slot in range(len(index.point_of_slot))]
    step = 0
    while step < len(costs):
        slot = heapq.heappop(heap)[1]
        if weights[slot] == 0:
            continue
        partner, key = search_from(index, search, slot, np.inf)
        if (key, slot) <= heap[0]:
            pairs[step, 0], pairs[step, 1], costs[step] = slot, partner, key
            absorb(index, weights, slot, partner)
            if ignore_weights:
                weights[slot] = 1.0
            step, key = step + 1, 0.0
        heapq.heappush(heap, (key, slot))


class _FewClusters(NamedTuple):
    """A cluster goes by one of its leaves, whose row of each array it takes."""

    means: np.ndarray
    weights: np.ndarray
    lightness: np.ndarray  # 1 / weight
    alive: np.ndarray  # starts with the clusters that are left, ascending
    is_chained: np.ndarray


def _ward_on_few(points: np.ndarray, weights: np.ndarray) -> Merges:
    """Return Ward's merges, unsorted, with the growth in squared error as their heights."""
    n_points = len(points)
    clusters = _FewClusters(
        means=np.array(points, order="C"),
        weights=weights.copy(),
        lightness=1 / weights,
        alive=np.arange(n_points),
        is_chained=np.zeros(n_points, bool),
    )
    merges = Merges.blank(n_points - 1)
    _follow_chains_of_few(clusters, merges, np.empty(n_points, np.int64))
    return merges


@kernel
def _follow_chains_of_few(clusters: _FewClusters, merges: Merges, chain: np.ndarray) -> None:
    """Go from each cluster to its cheapest partner, until two choose each other and merge."""
    means, weights, lightness, alive, is_chained = clusters
    pairs, costs = merges
    length = 0
    for step in range(len(costs)):
        stop_if_signalled()
        n_alive = len(alive) - step
        if length == 0:
            chain[0], is_chained[alive[0]], length = alive[0], True, 1
        while True:
            tip = chain[length - 1]
            previous = chain[length - 2] if length > 1 else NOBODY
            partner, lowest = NOBODY, np.inf
            for at in range(n_alive):
                other = np.uint64(alive[at])  # Unsigned, so numba does not test for wrapping round.
                cost = sq_distance(means[tip], means[other]) / (lightness[tip] + lightness[other])
                if cost > lowest:
                    continue
                # On a tie the previous link wins, or the chain could loop. An earlier link can
                # only seem cheaper through rounding.
                is_best = cost < lowest or partner == NOBODY
                if alive[at] == previous or (is_best and not is_chained[other]):
                    partner, lowest = alive[at], cost
            if partner == previous:
                break
            chain[length], is_chained[partner] = partner, True
            length += 1

        length -= 2
        is_chained[previous] = is_chained[tip] = False
        kept, gone = (tip, previous) if weights[tip] > weights[previous] else (previous, tip)
        pairs[step, 0], pairs[step, 1], costs[step] = kept, gone, lowest
        pull = weights[gone] / (weights[kept] + weights[gone])
        for feature in range(means.shape[1]):
            means[kept, feature] += pull * (means[gone, feature] - means[kept, feature])
        weights[kept] += weights[gone]
        lightness[kept] = 1 / weights[kept]
        for at in range(n_alive - 1):
            if alive[at] >= gone:
                alive[at] = alive[at + 1]
