"""Learns from a sample how a column is scaled: a number, a text's flags, or a pair of degrees."""

from dataclasses import replace

import numpy as np

from scalable_hc.columns.encoder import Encoding
from scalable_hc.columns.missing import UsableValues, ascending_with_weights, usable_values
from scalable_hc.native.scaler import Scaling

COORDINATE = "coordinate, true to distance"

_CAP = 10.0
_SKEWED = 2.0
_FEWEST_VALUES_OF_TAIL = 11
# Two values of a text then lie 3 apart, as a rare value of a number does under `auto`.
_LARGEST_FLAG = 3 / 2**0.5


def fit_scaling(column: UsableValues, scale: str) -> tuple[Scaling, str]:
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
    base = unscaled._replace(origin=middle, cap=_CAP if scale == "auto" else unscaled.cap)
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
        if abs(skew) > _SKEWED and n_distinct >= _FEWEST_VALUES_OF_TAIL:
            sizes = ascending_with_weights(np.abs(values[moved] - middle), moved_weights)
            knee, unit, name = max(median(*sizes), 1e-50), 1.0, "asinh, then z-score"
            deviations = np.arcsinh((values - middle) / knee)
            mean, spread, _ = _moments(deviations, weights)
        # Or a column that is mostly one value would throw its few others far out.
        spread = max(spread, np.average(deviations[moved] ** 2, weights=moved_weights) ** 0.5 / 3)
    spread = spread or 1.0
    return base._replace(knee=knee, factor=1 / (spread * unit), shift=mean / spread), name


def median(ascending: np.ndarray, weights: np.ndarray | None) -> float:
    """Return the median of the values as if each were repeated by its weight."""
    if weights is None:
        return float(ascending[(len(ascending) - 1) // 2] + ascending[len(ascending) // 2]) / 2
    reached = np.cumsum(weights)
    middle = [reached.searchsorted(reached[-1] / 2, side) for side in ("left", "right")]
    return float(ascending[middle].mean())


def _moments(values: np.ndarray, weights: np.ndarray | None) -> tuple[float, float, float]:
    """Return the mean, the standard deviation and the skew."""
    mean = float(np.average(values, weights=weights))
    centred = values - mean
    squares = centred * centred
    spread = float(np.average(squares, weights=weights)) ** 0.5
    return mean, spread, float(np.average(squares * centred, weights=weights)) / (spread**3 or 1)


def flag_size(codes: np.ndarray, weights: np.ndarray | None, scale: str) -> float:
    """Return the size of flag at which a text column varies as much as one z-score."""
    # The first count is of the missing values, which have no flag.
    counts = np.bincount(codes + 1, weights)
    shares = counts[1:] / counts.sum()
    variance = float(np.sum(shares * (1 - shares)))
    if scale == "none" or variance == 0:
        return 1.0
    size = variance**-0.5
    return min(size, _LARGEST_FLAG) if scale == "auto" else size


def are_degrees(latitudes: UsableValues, longitudes: UsableValues) -> bool:
    """Return whether the values fit their names, a few faulty ones aside."""

    def within(column: UsableValues, low: float, high: float) -> bool:
        inside = (column.values >= low) & (column.values <= high)
        return column.n_distinct > 1 and bool(inside.mean() >= 0.99)

    return within(latitudes, -90, 90) and within(longitudes, -180, 360)


def share_scale(
    latitude: Encoding, longitude: Encoding, north: UsableValues, east: UsableValues
) -> tuple[Encoding, Encoding]:
    """Return both on a flat map that is true at the mean latitude. They weigh two z-scores."""
    # Around the date line, 179 and -179 are neighbours only when counted from 0 to 360.
    eastward = usable_values(east.values % 360, east.weights)
    wraps = np.ptp(eastward.values) < np.ptp(east.values) / 2
    if wraps:
        east = eastward

    mean_north, north_variance = _mean_and_variance(north)
    mean_east, east_variance = _mean_and_variance(east)
    shrink = abs(np.cos(np.radians(mean_north)))
    spread = np.sqrt((north_variance + shrink**2 * east_variance) / 2)

    def scaled(encoding: Encoding, column: UsableValues, mean: float, factor: float) -> Encoding:
        middle = median(column.values, column.weights)
        scaling = Scaling(column.low, column.high, middle, mean, factor=float(factor), cap=_CAP)
        return replace(encoding, transform=COORDINATE, scalings=(scaling,))

    return (
        scaled(latitude, north, mean_north, 1 / spread),
        scaled(replace(longitude, eastward=bool(wraps)), east, mean_east, shrink / spread),
    )


def _mean_and_variance(column: UsableValues) -> tuple[float, float]:
    mean = float(np.average(column.values, weights=column.weights))
    return mean, float(np.average((column.values - mean) ** 2, weights=column.weights))
