"""How segments differ in a column that they were not made from: means, intervals and lifts."""

from typing import NamedTuple

import numpy as np

_CONFIDENCE = 0.95


class Estimate(NamedTuple):
    """A column's mean in some rows. A figure is None where the rows cannot give it."""

    rows: int  # those with a value
    mean: float | None
    low: float | None
    high: float | None
    lift: float | None  # the mean, as a multiple of that of all rows
    is_rate: bool  # whether the values are all 0 or 1


def estimates(
    rows: np.ndarray, sizes: np.ndarray, means: np.ndarray, variances: np.ndarray
) -> list[Estimate]:
    """Return one for each group. In every array, the last entry is that of all rows.

    `sizes` is how many independent rows would be as precise. The interval is Student's, or for a
    rate Wilson's, which is right at 0% and 100% too.
    """
    from scipy.special import ndtri, stdtrit

    level = (1 + _CONFIDENCE) / 2
    # Values of 0 and 1 are their own squares.
    is_rate = bool(np.isclose(variances[-1], means[-1] * (1 - means[-1]), rtol=1e-7, atol=0))
    with np.errstate(divide="ignore", invalid="ignore"):
        if is_rate:
            means, pull = means.clip(0, 1), ndtri(level) ** 2 / sizes
            middles = (means + pull / 2) / (1 + pull)
            reach = np.sqrt(pull * means * (1 - means) + pull**2 / 4) / (1 + pull)
            lows, highs = (middles - reach).clip(0, means), (middles + reach).clip(means, 1)
        else:
            reach = stdtrit(sizes - 1, level) * np.sqrt(variances.clip(0) / (sizes - 1))
            lows, highs = means - reach, means + reach
    lifts = means / (means[-1] if means[-1] > 0 else np.nan)
    figures = np.column_stack([means, lows, highs, lifts])
    known = np.where(np.isfinite(figures), figures, np.array(None)).tolist()
    return [Estimate(int(n), *of_group, is_rate) for n, of_group in zip(rows, known, strict=True)]
