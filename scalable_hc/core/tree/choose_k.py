"""`k: auto`: the largest jump in merge height, measured as a ratio."""

from typing import NamedTuple

import numpy as np

CLEAR_RATIO = 2.0
_LARGEST_K = 100
_USUAL_K = range(4, 11)


class Suggestion(NamedTuple):
    k: int
    clear: bool
    runners_up: tuple[int, ...]
    reason: str


def height_ratios(matrix: np.ndarray, largest_k: int) -> dict[int, float]:
    """Return by k the height of the first merge undone over that of the last one made."""
    heights = np.maximum.accumulate(matrix[matrix[:, 2] > 0, 2])
    ks = range(2, min(largest_k, len(heights)) + 1)
    return {k: float(heights[1 - k] / heights[-k]) for k in ks}


def suggest_k(matrix: np.ndarray) -> Suggestion:
    # Among the lowest merges large ratios are chance, hence the bound of half the leaves.
    ratios = height_ratios(matrix, min(_LARGEST_K, len(matrix) // 2))
    ranked = sorted(ratios, key=lambda k: -ratios[k])
    if not ranked:
        return Suggestion(
            min(2, len(matrix) + 1), False, (), "There is no clear k: too few leaves."
        )
    if clear := ratios[ranked[0]] >= CLEAR_RATIO:
        k = ranked[0]
        reason = (
            f"Going below {k} segments takes a merge {ratios[k]:.1f} times as high as the last one."
        )
    else:
        k = next((k for k in ranked if k in _USUAL_K), ranked[0])
        among = f"Of {_USUAL_K[0]} to {_USUAL_K[-1]} segments" if k in _USUAL_K else "Still"
        reason = (
            "There is no clear k: no merge is twice as high as the one before. "
            f"{among}, {k} has the largest jump ({ratios[k]:.2f} times)."
        )
    return Suggestion(k, clear, tuple(other for other in ranked if other != k)[:4], reason)
