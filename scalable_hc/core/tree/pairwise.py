"""Average, complete and single linkage on the distances between all pairs of leaves."""

import numpy as np

from scalable_hc.core.tree.merges import Merges
from scalable_hc.native.compiling import kernel

AVERAGE, COMPLETE, SINGLE = range(3)
RULES = {"average": AVERAGE, "complete": COMPLETE, "single": SINGLE}


def row_offsets(n_leaves: int) -> np.ndarray:
    """Return offsets such that pair (i, j), i < j, is at `offsets[i] + j` when condensed."""
    leaves = np.arange(n_leaves)
    return leaves * (2 * n_leaves - leaves - 3) // 2 - 1


def merge_pairwise(condensed: np.ndarray, weights: np.ndarray, linkage: str) -> Merges:
    """Return the merges in order. `condensed`, in SciPy's layout, is overwritten."""
    n_leaves = len(weights)
    merges = Merges.blank(n_leaves - 1)
    alive, chain = np.arange(n_leaves), np.empty(n_leaves, np.int64)
    offsets = row_offsets(n_leaves)
    _follow_chains(condensed, offsets, weights.copy(), RULES[linkage], alive, chain, *merges)
    return merges.by_height()


@kernel
def _follow_chains(
    condensed: np.ndarray,
    offsets: np.ndarray,
    weights: np.ndarray,
    rule: int,
    alive: np.ndarray,
    chain: np.ndarray,
    pairs: np.ndarray,
    heights: np.ndarray,
) -> None:
    """Merge reciprocal nearest neighbours (Muellner, 2011), visiting live clusters only."""
    length = 0
    for step in range(len(heights)):
        n_alive = len(alive) - step
        if length == 0:
            chain[0], length = alive[0], 1
        while True:
            tip = chain[length - 1]
            partner, height = -1, np.inf
            if length > 1:  # On a tie the previous link wins, or the chain could loop.
                partner = chain[length - 2]
                height = condensed[offsets[min(tip, partner)] + max(tip, partner)]
            for at in range(n_alive):
                other = alive[at]
                if other != tip:
                    distance = condensed[np.uint64(offsets[min(tip, other)] + max(tip, other))]
                    if distance < height:
                        partner, height = other, distance
            if length > 1 and partner == chain[length - 2]:
                break
            chain[length] = partner
            length += 1
        length -= 2
        # A low number has most of its distances in one row, where they are quick to read.
        kept, gone = min(tip, partner), max(tip, partner)
        pairs[step, 0], pairs[step, 1], heights[step] = kept, gone, height
        pull = weights[gone] / (weights[kept] + weights[gone])
        weights[kept] += weights[gone]
        for at in range(n_alive):
            other = alive[at]
            if other == gone:
                continue
            alive[at - (other > gone)] = other
            if other == kept:
                continue
            home = np.uint64(offsets[min(kept, other)] + max(kept, other))
            a, b = (
                condensed[home],
                condensed[np.uint64(offsets[min(gone, other)] + max(gone, other))],
            )
            if rule == AVERAGE:
                condensed[home] = max(a + pull * (b - a), min(a, b))
            else:
                condensed[home] = max(a, b) if rule == COMPLETE else min(a, b)
