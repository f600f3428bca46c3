"""`k: auto`, and the best k of a range.

A clear jump in the merge heights decides, if there is one. Real tables seldom have one, and which
small jump is the largest depends on the seed. For settled segments the squared error decides
then: it falls as a power of k, and the best k lies furthest below that trend.
"""

from typing import NamedTuple

import numpy as np

from scalable_hc.config.k_range import KRange
from scalable_hc.core.leaves import Leaves
from scalable_hc.core.micro.sample import Sample
from scalable_hc.core.recipe import Recipe
from scalable_hc.core.settle import converged
from scalable_hc.core.swaps import SwapSearch
from scalable_hc.native.threads import on_threads

CLEAR_RATIO = 2.0
_ANY_K = KRange(2, 100)
_USUAL_K = KRange(4, 10)
_RUNNERS_UP = 4
_NO_JUMP = "There is no clear k: no merge is twice as high as the one before."
# Errors within this share of each other could swap places with the seed; the smaller k then wins.
_NEAR_TIE = 0.005
# Each k gets a shorter settling than the chosen one will.
_SWAPS, _STEPS = 80, 6
_FEWEST_ROWS, _MOST_VALUES = 4_096, 1 << 19


class Suggestion(NamedTuple):
    k: int
    clear: bool
    runners_up: tuple[int, ...]
    reason: str
    among: KRange | None = None  # the range that was asked for


def height_ratios(matrix: np.ndarray, largest_k: int) -> dict[int, float]:
    """Return by k the height of the first merge undone over that of the last one made."""
    heights = np.maximum.accumulate(matrix[matrix[:, 2] > 0, 2])
    ks = range(2, min(largest_k, len(heights)) + 1)
    return {k: float(heights[1 - k] / heights[-k]) for k in ks}


def suggest_by_heights(matrix: np.ndarray, among: KRange | None = None) -> Suggestion:
    """Return the k with the largest jump. The tree has at least `among.low` leaves."""
    # Among the lowest merges large ratios are chance, hence the bound of half the leaves.
    ratios = height_ratios(matrix, among.high if among else min(_ANY_K.high, len(matrix) // 2))
    lowest = (among or _ANY_K).low
    ranked = sorted((k for k in ratios if k >= lowest), key=lambda k: -ratios[k])
    if not ranked:
        k = min(lowest, len(matrix) + 1)
        return Suggestion(k, False, (), "There is no clear k: too few leaves.", among)
    k, usual = ranked[0], among or _USUAL_K
    clear = ratios[k] >= CLEAR_RATIO
    reason = (
        f"Going below {k} segments would take a merge {ratios[k]:.1f} times as high "
        "as the last one."
    )
    if not clear:
        usual_ks = [k for k in ranked if usual.low <= k <= usual.high]
        k = (usual_ks or ranked)[0]
        lead = f"Of {usual.low} to {usual.high} segments" if usual_ks else "Still"
        reason = f"{_NO_JUMP} {lead}, {k} has the largest jump ({ratios[k]:.2f} times)."
    runners_up = tuple(other for other in ranked if other != k)[:_RUNNERS_UP]
    return Suggestion(k, clear, runners_up, reason, among)


def suggest_by_errors(
    sample: Sample, leaves: Leaves, matrix: np.ndarray, by_heights: Suggestion, recipe: Recipe
) -> Suggestion:
    """Return the k whose settled segments lie furthest below the trend of the squared error.

    `matrix` is the plain tree of the leaves. With too few of them, `by_heights` stands.
    """
    among, seed = recipe.k_range, recipe.seed
    usual = among or _USUAL_K
    # One more k on each side holds the trend in place, so that an end of the range can win too.
    ks = np.arange(usual.low - 1, usual.high + 2)
    if ks[-1] >= len(leaves):
        return by_heights
    search = SwapSearch(leaves, matrix)
    n_rows = max(_FEWEST_ROWS, _MOST_VALUES // len(sample.block))
    some_rows = sample.at_most(n_rows, np.random.default_rng(seed))

    def sq_error(k: int) -> float:
        cell_of_leaf = search.best(k, entropy_factor=0.0, n_swaps=_SWAPS, seed=seed)[0]
        return converged(some_rows, leaves.means(cell_of_leaf), _STEPS).sq_error

    log_errors = np.log(np.clip(on_threads(sq_error, ks.tolist(), recipe.threads), 1e-300, None))
    trend = np.polyval(np.polyfit(np.log(ks), log_errors, 1), np.log(ks))
    candidates, gains = ks[1:-1], (trend - log_errors)[1:-1]
    k = int(candidates[gains >= gains.max() - _NEAR_TIE][0])
    others = [int(other) for other in candidates[np.argsort(-gains)] if other != k]
    reason = (
        f"{_NO_JUMP} Of {usual.low} to {usual.high} segments, {k} leave the least squared error "
        "for their number."
    )
    return Suggestion(k, False, tuple(others[:_RUNNERS_UP]), reason, among)
