"""Learns from a sample how one column of numbers is cleaned and scaled."""

from typing import NamedTuple

import numpy as np

from scalable_hc.limits import MAGNITUDE
from scalable_hc.native.scaler import Scaling

CAP = 10.0
_WILD_SPANS = 1000
_TAIL_SHARE = 0.001
# The least span of a column that is one value nearly throughout, whose rare others are real.
_SPAN_OF_CONSTANT = 1000.0
_SKEWED = 2.0
_FEW_VALUES = 10


class Tame(NamedTuple):
    """A column's sampled values without the missing and the wild ones, in ascending order."""

    values: np.ndarray
    weights: np.ndarray | None
    low: float
    high: float

    @property
    def n_distinct(self) -> int:
        return min(len(self.values), 1 + int(np.count_nonzero(self.values[1:] != self.values[:-1])))


def tame(values: np.ndarray, weights: np.ndarray | None) -> Tame:
    values, weights = _sorted(values, weights)
    values = values.astype(np.float64, copy=False)
    low, high = -MAGNITUDE, MAGNITUDE
    # Repeated until nothing more falls out, so that a wild value leaves no trace in the bounds.
    for attempt in range(10):
        kept = slice(values.searchsorted(low), values.searchsorted(high, "right"))
        if attempt and kept == slice(0, len(values)):
            break
        values, weights = values[kept], None if weights is None else weights[kept]
        low, high = _bounds(values)
    return Tame(values, weights, low, high)


def _bounds(ascending: np.ndarray) -> tuple[float, float]:
    if len(ascending) < 3:
        return -MAGNITUDE, MAGNITUDE
    # Even a small table has one value in each tail, or a wild one would set its own bound.
    tail = max(1, int(_TAIL_SHARE * len(ascending)))
    low, middle, high = ascending[[tail, len(ascending) // 2, -1 - tail]]
    span = (high - low) or max(abs(middle), _SPAN_OF_CONSTANT)
    # In a sparse column the range ends among the smallest amounts; the usual one says more.
    first, last = ascending.searchsorted(middle), ascending.searchsorted(middle, "right")
    others = len(ascending) - (last - first)
    if 2 <= others <= len(ascending) // 2:
        deviations = np.abs(np.append(ascending[:first], ascending[last:]) - middle)
        span = max(span, np.sort(deviations)[(others - 1) // 2])
    reach = _WILD_SPANS * span
    return float(max(low - reach, -MAGNITUDE)), float(min(high + reach, MAGNITUDE))


def median(ascending: np.ndarray, weights: np.ndarray | None) -> float:
    """Return the median of the values as if each were repeated by its weight."""
    if weights is None:
        return float(ascending[(len(ascending) - 1) // 2] + ascending[len(ascending) // 2]) / 2
    reached = np.cumsum(weights)
    middle = [reached.searchsorted(reached[-1] / 2, side) for side in ("left", "right")]
    return float(ascending[middle].mean())


def fit_scaling(column: Tame, scale: str) -> tuple[Scaling, str]:
    """Return the scaling for a value of features.scale, and its name in words."""
    values, weights, low, high = column
    middle = median(values, weights) if len(values) else 0.0
    unscaled = Scaling(low, high, middle)
    if scale == "none":
        return unscaled, "none"
    if scale == "centred":
        mean = float(np.average(values, weights=weights)) if len(values) else 0.0
        return unscaled._replace(origin=mean), "centred"
    n_distinct = column.n_distinct
    base = unscaled._replace(origin=middle, cap=CAP if scale == "auto" else unscaled.cap)
    if n_distinct < 2:
        return base, "constant"
    if scale == "auto" and n_distinct == 2:
        step = float(values[-1] - values[0])
        return base._replace(origin=float(values[0]), factor=1 / max(step, 1e-300)), "0/1"

    # In units of the range, so that no power overflows or vanishes.
    unit = max(float(values[-1] - values[0]), 1e-280)
    deviations = (values - middle) / unit
    mean, spread, skew = _moments(deviations, weights)
    knee, name = 0.0, "z-score"
    if scale == "auto":
        moved = deviations != 0
        moved_weights = None if weights is None else weights[moved]
        if abs(skew) > _SKEWED and n_distinct > _FEW_VALUES:
            sizes = _sorted(np.abs(values[moved] - middle), moved_weights)
            knee, unit, name = max(median(*sizes), 1e-50), 1.0, "asinh, then z-score"
            deviations = np.arcsinh((values - middle) / knee)
            mean, spread, _ = _moments(deviations, weights)
        # Or a column that is mostly one value would throw its few others far out.
        spread = max(spread, np.average(deviations[moved] ** 2, weights=moved_weights) ** 0.5 / 3)
    spread = spread or 1.0
    return base._replace(knee=knee, factor=1 / (spread * unit), shift=mean / spread), name


def _sorted(values: np.ndarray, weights: np.ndarray | None) -> tuple[np.ndarray, np.ndarray | None]:
    if weights is None:
        return np.sort(values), None
    order = np.argsort(values, kind="stable")
    return values[order], weights[order]


def _moments(values: np.ndarray, weights: np.ndarray | None) -> tuple[float, float, float]:
    """Return the mean, the standard deviation and the skew."""
    mean = float(np.average(values, weights=weights))
    centred = values - mean
    squares = centred * centred
    spread = float(np.average(squares, weights=weights)) ** 0.5
    return mean, spread, float(np.average(squares * centred, weights=weights)) / (spread**3 or 1)
