"""Ward's linkage on few points, by measuring from one cluster to all the others.

A default run builds no other tree. On its few hundred micro-clusters an index gains nothing, and
the k-d tree would add over two seconds to the compiling on a machine's first run.
"""

from typing import NamedTuple

import numpy as np

from scalable_hc.core.neighbours.products import sq_distance
from scalable_hc.core.tree.merges import Merges
from scalable_hc.native.compiling import kernel
from scalable_hc.native.signals import stop_if_signalled

MOST_POINTS = 2_048
_NONE = -1


class _Clusters(NamedTuple):
    """A cluster goes by one of its leaves, whose row of each array it takes."""

    means: np.ndarray
    weights: np.ndarray
    lightness: np.ndarray  # 1 / weight
    alive: np.ndarray  # starts with the clusters that are left, ascending
    is_chained: np.ndarray


def merge_ward(points: np.ndarray, weights: np.ndarray) -> Merges:
    """Return Ward's merges, unsorted, with the growth in squared error as their heights."""
    n_points = len(points)
    clusters = _Clusters(
        means=np.array(points, order="C"),
        weights=weights.copy(),
        lightness=1 / weights,
        alive=np.arange(n_points),
        is_chained=np.zeros(n_points, bool),
    )
    merges = Merges.blank(n_points - 1)
    _follow_chains(clusters, merges, np.empty(n_points, np.int64))
    return merges


@kernel
def _follow_chains(clusters: _Clusters, merges: Merges, chain: np.ndarray) -> None:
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
