"""Ward, centroid and median linkage, which replace two clusters by a mean. Memory is linear.

There are three ways to find a cluster's nearest:

- The k-d tree is the usual one.
- Points in too many dimensions for it go on to `wide_means.py`.
- Ward on few points measures from one cluster to all the others. A default run builds no other
  tree. On its few hundred micro-clusters an index gains nothing, and the k-d tree would add over
  two seconds to the compiling on a machine's first run.
"""

import heapq
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from scalable_hc.cluster.neighbours import kdtree, tree_prunes
from scalable_hc.cluster.neighbours.kdtree import KDTree, Search, absorb, search_from
from scalable_hc.cluster.neighbours.products import sq_distance
from scalable_hc.cluster.tree import wide_means
from scalable_hc.cluster.tree.merges import Merges, spanning
from scalable_hc.native.compiling import allocating_kernel, kernel
from scalable_hc.native.threads import stop_if_signalled

# Merging leaves empty slots and loose boxes, so the index is rebuilt after this share is gone.
_SHARE_PER_ROUND = 0.25
_FEWEST_PER_ROUND = 128

# Up to so many points, Ward needs no index.
FEW_POINTS = 2_048
_NONE = -1


def merge_ward(points: np.ndarray, weights: np.ndarray, threads: int = 1) -> Merges:
    """Return Ward's merges of `points` (leaves, features) of positive weight, in order."""
    if len(points) <= FEW_POINTS:
        pairs, costs = _ward_on_few(points, weights)
    elif tree_prunes(points):
        pairs, costs = _in_rounds(points, weights, _ward_round, weighted_costs=True)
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
        one_round = partial(_closest_round, ignore_weights=ignore_weights)
        pairs, sq_distances = _in_rounds(points, weights, one_round, weighted_costs=False)
    else:
        pairs, sq_distances = wide_means.merge_closest(points, weights, ignore_weights, threads)
    return Merges.joined([of_equals, Merges(leaves[pairs], np.sqrt(sq_distances))])


def _without_equals(
    points: np.ndarray, weights: np.ndarray
) -> tuple[Merges, np.ndarray, np.ndarray]:
    """Return the merges of equal points, the points that are left, and their weights.

    Equal points all choose the same neighbour, and would each search again when it has gone.
    """
    of_equals, roots = spanning(_equal_pairs(points), len(points))
    leaves, leaf_of_point = np.unique(roots, return_inverse=True)
    return of_equals, leaves, np.bincount(leaf_of_point, weights)


def _equal_pairs(points: np.ndarray) -> Merges:
    """Return pairs of equal points, which lie side by side when sorted along a skew direction.

    That order is the order of the tree's first merges, so `equal_rows.py` would give other trees.
    """
    direction = np.random.default_rng(0).normal(size=points.shape[1])
    positions = np.einsum("ij,j->i", points, direction)
    order = np.argsort(positions, kind="stable")
    tied = np.flatnonzero(np.diff(positions[order]) == 0)
    pairs = np.column_stack([order[tied], order[tied + 1]])
    is_equal = (points[pairs[:, 0]] == points[pairs[:, 1]]).all(axis=1)
    return Merges(pairs[is_equal], np.zeros(is_equal.sum()))


def _in_rounds(
    points: np.ndarray,
    weights: np.ndarray,
    one_round: Callable[[KDTree, np.ndarray, Merges], None],
    weighted_costs: bool,
) -> Merges:
    """Return all merges, with the index's costs as heights.

    `one_round` fills the merges that it is given with slots, and updates the weights by slot.
    """
    leaves, rounds = np.arange(len(points)), []
    while len(leaves) > 1:
        index = kdtree.build(points, weights=weights if weighted_costs else None)
        leaves = leaves[index.point_of_slot]
        empty_slots = len(index.groups) - len(leaves)
        weights = np.pad(weights[index.point_of_slot], (0, empty_slots))
        count = max(_FEWEST_PER_ROUND, int(_SHARE_PER_ROUND * len(leaves)))
        merges = Merges.blank(min(count, len(leaves) - 1))
        one_round(index, weights, merges)
        rounds.append(Merges(leaves[merges.pairs], merges.heights))
        left = np.flatnonzero(weights)
        points = kdtree.points_by_slot(index)[left, : points.shape[1]]
        leaves, weights = leaves[left], weights[left]
    return Merges.joined(rounds)


def _ward_round(index: KDTree, weights: np.ndarray, merges: Merges) -> None:
    chain = np.empty(len(weights), np.int64)
    chained = np.zeros(len(weights), bool)
    _follow_chains(index, kdtree.new_search(index), weights, merges, chain, chained)


def _closest_round(
    index: KDTree, weights: np.ndarray, merges: Merges, ignore_weights: bool
) -> None:
    _merge_closest(index, kdtree.new_search(index), weights, merges, ignore_weights)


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
            search_from(index, search, tip, cost_of_link if length > 1 else np.inf)
            # A slot already in the chain can only seem nearer through rounding.
            if search.slots[0] < 0 or chained[search.slots[0]]:
                break
            chain[length], chained[search.slots[0]] = search.slots[0], True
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
        search_from(index, search, slot, np.inf)
        key = search.costs[0]
        if (key, slot) <= heap[0]:
            pairs[step, 0], pairs[step, 1], costs[step] = slot, search.slots[0], key
            absorb(index, weights, slot, search.slots[0])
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
            previous = chain[length - 2] if length > 1 else _NONE
            partner, lowest = _NONE, np.inf
            for at in range(n_alive):
                other = np.uint64(alive[at])  # Unsigned, so numba does not test for wrapping round.
                cost = sq_distance(means[tip], means[other]) / (lightness[tip] + lightness[other])
                if cost > lowest:
                    continue
                # On a tie the previous link wins, or the chain could loop. An earlier link can
                # only seem cheaper through rounding.
                is_best = cost < lowest or partner == _NONE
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
