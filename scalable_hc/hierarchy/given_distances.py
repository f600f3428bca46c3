"""Distances that the caller gives in place of rows: square, condensed, or by a function."""

import inspect
import math
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from scalable_hc.core.tree.method import check_pairs_fit
from scalable_hc.errors import InputError
from scalable_hc.hierarchy.checks import check_finite

# Distances worked out in float32 miss zero by this much: absolutely, as in one minus a
# similarity, or as a share of a typical distance, as in the root of a difference of squares.
_ROUNDING = 1e-5
_ROUNDING_SHARE = 1e-3


def condensed_copy(given: np.ndarray) -> tuple[np.ndarray, int]:
    """Return square or condensed distances as a new condensed array, and the number of rows."""
    check_finite(given)
    if given.ndim == 1:
        n_rows = (1 + math.isqrt(1 + 8 * len(given))) // 2
        if n_rows * (n_rows - 1) != 2 * len(given):
            raise InputError(
                f"A one-dimensional X holds condensed distances, but no number of rows has "
                f"{len(given):,} pairs. For one feature, pass X.reshape(-1, 1)."
            )
        rounding = _rounding(given[:n_rows])
        condensed = np.array(given, np.float64)
    else:
        n_rows = len(given)
        if given.shape != (n_rows, n_rows) or not n_rows:
            raise InputError(f"Precomputed distances must be square, not of shape {given.shape}.")
        rounding = _rounding(given[0])
        uneven_row = _first_uneven_row(given, rounding)
        if uneven_row is not None:
            raise InputError(
                "Precomputed distances must be symmetric with a zero diagonal, and row "
                f"{uneven_row} is not. For similarities, pass one minus them."
            )
        above_diagonal = [row[number + 1 :] for number, row in enumerate(given)]
        condensed = np.concatenate(above_diagonal, dtype=np.float64)
    lowest = condensed.min(initial=0)
    if lowest < -rounding:
        raise InputError(
            f"Negative values in data: a distance is {lowest:.3g}, and the least is 0."
        )
    if lowest < 0:
        np.maximum(condensed, 0, out=condensed)
    return condensed, n_rows


def distances_by_function(rows: np.ndarray, metric: Callable[..., float]) -> np.ndarray:
    """Return the distances that a function gives, condensed or square.

    SciPy's functions take two rows, and scikit-learn's take all rows at once.
    """
    from scipy.spatial.distance import pdist

    check_pairs_fit(len(rows), "A function as the metric")
    found = np.asarray(metric(rows)) if _takes_all_rows(metric) else pdist(rows, metric)
    if not np.isfinite(found).all():
        raise InputError("The metric function returned NaN or infinity for some pairs of rows.")
    return found


def warn_if_distances(rows: np.ndarray) -> None:
    """Give SciPy's warning where the rows are square, symmetric and zero on the diagonal."""
    if rows.shape[0] != rows.shape[1] or len(rows) < 2:
        return
    rounding = _rounding(rows[0])
    if rows.min() >= -rounding and _first_uneven_row(rows, rounding) is None:
        from scipy.cluster.hierarchy import ClusterWarning

        warnings.warn(
            "The input looks like an uncondensed distance matrix, but its rows are taken as "
            'coordinates. If they are distances, pass metric="precomputed".',
            ClusterWarning,
            stacklevel=4,
        )


def _takes_all_rows(metric: Callable[..., Any]) -> bool:
    try:
        inspect.signature(metric).bind("rows")
    except TypeError, ValueError:  # It needs two, or is built in and does not say.
        return False
    parameters = inspect.signature(metric).parameters.values()
    return all(parameter.kind != parameter.VAR_POSITIONAL for parameter in parameters)


def _rounding(some_distances: np.ndarray) -> float:
    """Return how far such distances may be off through rounding alone."""
    sizes = np.abs(some_distances.astype(np.float64))
    typical = np.median(sizes) if len(sizes) else 0.0
    return max(_ROUNDING, _ROUNDING_SHARE * typical)


def _first_uneven_row(square: np.ndarray, rounding: float) -> int | None:
    """Return the first row that differs from its column or has no zero on the diagonal."""
    for number, row in enumerate(square):
        later = row[number:].astype(np.float64)
        gaps = np.abs(later - square[number:, number])
        if not (abs(later[0]) <= rounding and (gaps <= rounding + _ROUNDING * np.abs(later)).all()):
            return number
    return None
