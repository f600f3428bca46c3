"""One scale for a latitude and its longitude, so that a kilometre counts alike in both."""

from dataclasses import replace

import numpy as np

from scalable_hc.features.encoder import Encoding
from scalable_hc.features.scaling import CAP, Tame, median, tame
from scalable_hc.native.scaler import Scaling

COORDINATE = "coordinate, true to distance"


def are_degrees(latitudes: Tame, longitudes: Tame) -> bool:
    """Return whether the values fit their names, a few faulty ones aside."""

    def within(column: Tame, low: float, high: float) -> bool:
        inside = (column.values >= low) & (column.values <= high)
        return column.n_distinct > 1 and inside.mean() >= 0.99

    return within(latitudes, -90, 90) and within(longitudes, -180, 360)


def share_scale(
    latitude: Encoding, longitude: Encoding, north: Tame, east: Tame
) -> tuple[Encoding, Encoding]:
    """Return both on a flat map that is true at the mean latitude. They weigh two z-scores."""
    # Around the date line, 179 and -179 are neighbours only when counted from 0 to 360.
    eastward = tame(east.values % 360, east.weights)
    wraps = np.ptp(eastward.values) < np.ptp(east.values) / 2
    if wraps:
        east = eastward

    (mean_north, north_variance), (mean_east, east_variance) = _moments(north), _moments(east)
    shrink = abs(np.cos(np.radians(mean_north)))
    spread = np.sqrt((north_variance + shrink**2 * east_variance) / 2)

    def scaled(encoding: Encoding, column: Tame, mean: float, factor: float) -> Encoding:
        middle = median(column.values, column.weights)
        scaling = Scaling(column.low, column.high, middle, mean, factor=float(factor), cap=CAP)
        return replace(encoding, transform=COORDINATE, scalings=(scaling,))

    return (
        scaled(latitude, north, mean_north, 1 / spread),
        scaled(replace(longitude, eastward=bool(wraps)), east, mean_east, shrink / spread),
    )


def _moments(column: Tame) -> tuple[float, float]:
    mean = float(np.average(column.values, weights=column.weights))
    return mean, float(np.average((column.values - mean) ** 2, weights=column.weights))
