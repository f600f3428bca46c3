"""Every bottom-up linkage, on the distances between all pairs of leaves (Muellner, 2011)."""

from typing import NamedTuple

import numpy as np

from scalable_hc.cluster.neighbours.products import NOBODY
from scalable_hc.cluster.tree.distances import (
    CENTROID,
    WARD,
    combined,
    row_offsets,
    sq_distance_to_mean,
)
from scalable_hc.cluster.tree.merges import Merges
from scalable_hc.native.compiling import inlined, inner_kernel, kernel
from scalable_hc.native.threads import stop_if_signalled


class _PairwiseClusters(NamedTuple):
    """A cluster goes by its lowest leaf, which has most of its distances in one quick row."""

    condensed: np.ndarray  # squared for Ward and centroid
    offsets: np.ndarray
    weights: np.ndarray  # 0 once merged into another
    alive: np.ndarray  # starts with the clusters that are left, ascending
    rule: int
    ignore_weights: bool


def merge_pairwise(
    condensed: np.ndarray, weights: np.ndarray, rule: int, ignore_weights: bool
) -> Merges:
    """Return the merges in order. `condensed`, in SciPy's layout, is overwritten.

    Ward and centroid take the distances to be Euclidean.
    """
    n_leaves = len(weights)
    clusters = _PairwiseClusters(
        condensed=condensed,
        offsets=row_offsets(n_leaves),
        weights=np.ones(n_leaves) if ignore_weights else weights.copy(),
        alive=np.arange(n_leaves),
        rule=rule,
        ignore_weights=ignore_weights,
    )
    merges = Merges.blank(n_leaves - 1)
    is_squared = rule in (WARD, CENTROID)
    if is_squared:
        _square(clusters)
    if rule == CENTROID:
        _merge_closest(clusters, merges, np.full(n_leaves, NOBODY), np.zeros(n_leaves))
    else:
        _follow_chains(clusters, merges, np.empty(n_leaves, np.int64))
        merges = merges.by_height()
    return Merges(merges.pairs, np.sqrt(merges.heights)) if is_squared else merges


@inlined
def _place(offsets: np.ndarray, a: int, b: int) -> np.uint64:
    """Unsigned, so that numba does not test the index for wrapping round."""
    return np.uint64(offsets[min(a, b)] + max(a, b))


@kernel
def _square(clusters: _PairwiseClusters) -> None:
    """Square the distances, and for Ward turn them into squared heights."""
    condensed, offsets, weights = clusters.condensed, clusters.offsets, clusters.weights
    for a in range(len(weights)):
        stop_if_signalled()
        for b in range(a + 1, len(weights)):
            factor = 2 / (1 / weights[a] + 1 / weights[b]) if clusters.rule == WARD else 1.0
            condensed[offsets[a] + b] *= factor * condensed[offsets[a] + b]


@kernel
def _follow_chains(clusters: _PairwiseClusters, merges: Merges, chain: np.ndarray) -> None:
    """Merge reciprocal nearest neighbours, found by following nearest neighbours.

    Under these rules a merge never brings a cluster nearer to a third, so order does not matter.
    """
    condensed, offsets, alive = clusters.condensed, clusters.offsets, clusters.alive
    pairs, heights = merges
    length = 0
    for step in range(len(heights)):
        n_alive = len(alive) - step
        if length == 0:
            chain[0], length = alive[0], 1
        while True:
            stop_if_signalled()
            tip = chain[length - 1]
            partner, height = NOBODY, np.inf
            if length > 1:  # On a tie the previous link wins, or the chain could loop.
                partner = chain[length - 2]
                height = condensed[_place(offsets, tip, partner)]
            for at in range(n_alive):
                other = alive[at]
                if other != tip:
                    distance = condensed[_place(offsets, tip, other)]
                    if distance < height:
                        partner, height = other, distance
            if length > 1 and partner == chain[length - 2]:
                break
            chain[length] = partner
            length += 1
        length -= 2
        kept, gone = min(tip, partner), max(tip, partner)
        pairs[step, 0], pairs[step, 1], heights[step] = kept, gone, height
        _merge(clusters, n_alive, kept, gone)


@kernel
def _merge_closest(
    clusters: _PairwiseClusters, merges: Merges, partners: np.ndarray, floors: np.ndarray
) -> None:
    """Merge the closest two clusters, again and again.

    `floors` is a lower bound on each cluster's distance to the later ones. A cluster looks again
    only when its bound is the lowest and its partner is no longer at that distance.
    """
    condensed, offsets, alive = clusters.condensed, clusters.offsets, clusters.alive
    pairs, heights = merges
    step = 0
    while step < len(heights):
        stop_if_signalled()
        n_alive = len(alive) - step
        lowest, height = 0, np.inf
        for at in range(n_alive - 1):
            if floors[alive[at]] < height:
                lowest, height = at, floors[alive[at]]
        kept = alive[lowest]
        gone = partners[kept]
        has_partner = gone != NOBODY and clusters.weights[gone] > 0
        if not has_partner or condensed[offsets[kept] + gone] != height:
            floors[kept] = np.inf
            for other in alive[lowest + 1 : n_alive]:
                if condensed[offsets[kept] + other] < floors[kept]:
                    partners[kept], floors[kept] = other, condensed[offsets[kept] + other]
            continue
        pairs[step, 0], pairs[step, 1], heights[step] = kept, gone, height
        step += 1
        _merge(clusters, n_alive, kept, gone)
        floors[kept] = 0.0
        for other in alive[:lowest]:
            if condensed[offsets[other] + kept] < floors[other]:
                partners[other], floors[other] = kept, condensed[offsets[other] + kept]


@inner_kernel
def _merge(clusters: _PairwiseClusters, n_alive: int, kept: int, gone: int) -> None:
    """Give `kept` the distances and the weight of both clusters, and drop `gone`."""
    condensed, offsets, weights, alive, rule, ignore_weights = clusters
    between = condensed[_place(offsets, kept, gone)]
    pull = weights[gone] / (weights[kept] + weights[gone])
    for at in range(n_alive):
        other = alive[at]
        if other == gone:
            continue
        alive[at - (other > gone)] = other  # The later ones move up.
        if other == kept:
            continue
        home = _place(offsets, kept, other)
        to_kept, to_gone = condensed[home], condensed[_place(offsets, gone, other)]
        if rule == WARD:
            # The squared height to the merged cluster (Lance and Williams, 1967).
            third = weights[other]
            total = weights[kept] + weights[gone] + third
            of_kept, of_gone = (weights[kept] + third) / total, (weights[gone] + third) / total
            height = of_kept * to_kept + of_gone * to_gone - third / total * between
            condensed[home] = max(height, min(to_kept, to_gone))
        elif rule == CENTROID:
            condensed[home] = sq_distance_to_mean(to_kept, to_gone, between, pull)
        else:
            condensed[home] = combined(rule, to_kept, to_gone, pull)
    if not ignore_weights:
        weights[kept] += weights[gone]
    weights[gone] = 0.0
