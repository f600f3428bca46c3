"""Learns from a sample how a column is scaled: a number, a text's flags, or a pair of degrees."""

from dataclasses import replace

import numpy as np

from scalable_hc.columns.encoder import COORDINATE, Encoding, Place, Rows
from scalable_hc.columns.missing import UsableValues, ascending_with_weights
from scalable_hc.limits import MAGNITUDE
from scalable_hc.native.scaler import Scaling

CAP = 10.0
_SKEWED, _EVEN = 2.0, 0.5
_ENDS = 0.02  # of the values, on each side
_FEWEST_VALUES_OF_TAIL = 11
# Two values of a text then lie 3 apart, as a rare value of a number does under `auto`.
_LARGEST_FLAG = 3 / 2**0.5
_LEAD_OF_SCALE = 2


def fit_scaling(
    column: UsableValues, scale: str, seeks_outliers: bool = False
) -> tuple[Scaling, str]:
    """Return the scaling for a value of features.scale, and its name in words.

    A job that `seeks_outliers` gives a few far values no long tail's scale, which hides them.
    """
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
        has_tail = abs(skew) > _SKEWED and n_distinct >= _FEWEST_VALUES_OF_TAIL
        if has_tail and not (seeks_outliers and _is_even_inside(deviations, weights)):
            sizes = ascending_with_weights(np.abs(values[moved] - middle), moved_weights)
            knee, unit, name = max(median(*sizes), 1e-50), 1.0, "asinh, then z-score"
            deviations = np.arcsinh((values - middle) / knee)
            mean, spread, _ = _moments(deviations, weights)
        # Or a column that is mostly one value would throw its few others far out.
        spread = max(spread, np.average(deviations[moved] ** 2, weights=moved_weights) ** 0.5 / 3)
    spread = spread or 1.0
    return base._replace(knee=knee, factor=1 / (spread * unit), shift=mean / spread), name


def _is_even_inside(ascending: np.ndarray, weights: np.ndarray | None) -> bool:
    """Return whether the values vary, and have hardly any skew, once their ends are left out."""
    n_left_out = int(_ENDS * len(ascending))
    inside = slice(n_left_out, len(ascending) - n_left_out)
    _, spread, skew = _moments(ascending[inside], None if weights is None else weights[inside])
    return spread > 0 and abs(skew) < _EVEN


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


def shared_order(codes: np.ndarray, n_values: int, shares: np.ndarray) -> np.ndarray | None:
    """Return the order of the answers that some questions share, if the rows show one.

    `codes` is (questions, rows). People who say "agree" answer the other questions much as those
    who say "strongly agree" do, in any language. This is correspondence analysis: the answers form
    a scale if its first axis explains far more than the second, and than chance.
    """
    is_value = codes[:, None] == np.arange(n_values)[:, None]  # (questions, values, rows)
    value_shares = is_value @ shares
    centred = is_value - value_shares[..., None]
    links = np.einsum("qan,rbn->aqrb", centred * shares, centred, optimize=True)
    links /= np.sqrt(value_shares.clip(1e-12))
    questions = np.arange(len(codes))
    links[:, questions, questions] = 0
    sizes = np.sqrt(value_shares.sum(axis=0).clip(1e-12))
    by_value = links.reshape(n_values, -1) / sizes[:, None]
    axes, strengths, _ = np.linalg.svd(by_value, full_matrices=False)
    by_chance = 3 * len(codes) * n_values * (shares @ shares)
    if strengths[0] ** 2 < max(_LEAD_OF_SCALE * strengths[1] ** 2, by_chance):
        return None
    order = np.argsort(axes[:, 0] / sizes, kind="stable")
    return order if order[0] < order[-1] else order[::-1]  # An axis has no sign of its own.


def with_missing_flag(encoding: Encoding, size: float) -> Encoding:
    # Its raw value is 0 or else missing, which becomes the "median".
    scalings = (*encoding.scalings, Scaling(low=0, high=0, median=1, factor=size))
    transform = f"{encoding.transform}, and a flag for missing"
    return replace(encoding, transform=transform, scalings=scalings, missing_flag=True)


def with_wild_values_capped(column: Encoding) -> Encoding:
    """Return a number whose wild values are far out, and not missing. Profiles still skip them."""
    if column.kind != "number" or column.profile or column.scalings[0].cap != CAP:
        return column
    bounded, *flag = column.scalings
    unbounded = bounded._replace(low=-MAGNITUDE, high=MAGNITUDE)
    return replace(column, profile=bounded, scalings=(unbounded, *flag))


def on_the_sphere(
    latitude: Encoding, longitude: Encoding, sample: Rows, weights: np.ndarray
) -> dict[str, Encoding]:
    """Return both as one `Place` that weighs two z-scores; nothing if they are no degrees."""
    north, east = _in_degrees(latitude, -90, 90, sample), _in_degrees(longitude, -180, 360, sample)
    if north is None or east is None:
        return {}
    degrees = np.array([north.raw(sample)[0], east.raw(sample)[0]])
    is_known = north.is_usable(degrees[0]) & east.is_usable(degrees[1])
    if not is_known.any() or not np.ptp(degrees[:, is_known], axis=1).all():
        return {}
    degrees, weights = degrees[:, is_known], weights[is_known]
    latitudes, longitudes = np.radians(degrees)
    centre = np.median(latitudes), np.arctan2(np.sin(longitudes).sum(), np.cos(longitudes).sum())
    place = Place(north, east, centre)
    axes = {c.name: place.axes_of(c.name, sample)[:, is_known] for c in (north, east)}
    variance = sum(_moments(axis, weights)[1] ** 2 for axis in np.vstack(list(axes.values())))
    per_km = float(np.sqrt(2 / variance))

    def scaling(axis: np.ndarray) -> Scaling:
        middle, mean = median(*ascending_with_weights(axis, weights)), _moments(axis, weights)[0]
        return Scaling(-MAGNITUDE, MAGNITUDE, middle, mean, factor=per_km, cap=CAP)

    # For profiles: around the date line, 179 and -179 have a mean only if counted from 0 to 360.
    if np.ptp(degrees[1] % 360) < np.ptp(degrees[1]) / 2:
        profile = Scaling(0, 360, float(np.median(degrees[1] % 360)))
        east = replace(east, eastward=True, scalings=(profile,))
    return {
        column.name: replace(
            column,
            transform=COORDINATE,
            scalings=tuple(map(scaling, axes[column.name])),
            profile=column.scalings[0],
            place=place,
        )
        for column in (north, east)
    }


def _in_degrees(column: Encoding, low: float, high: float, sample: Rows) -> Encoding | None:
    """Return the column within these bounds, if its values are too, a few faulty ones aside."""
    values = column.raw(sample)[0]
    values = values[column.is_usable(values)]
    if not len(values) or np.mean((values >= low) & (values <= high)) < 0.99:
        return None
    return replace(column, scalings=(Scaling(low, high, column.scalings[0].median),))


def in_kilometres(coordinate: Encoding) -> Encoding:
    """Return a coordinate in the unit of its `Place`, with no cap. Its flag keeps its weight."""
    per_km = coordinate.scalings[0].factor
    scalings = [s._replace(factor=s.factor / per_km, cap=MAGNITUDE) for s in coordinate.scalings]
    transform = coordinate.transform.replace(COORDINATE, f"{COORDINATE} in km")
    return replace(coordinate, transform=transform, scalings=tuple(scalings))
