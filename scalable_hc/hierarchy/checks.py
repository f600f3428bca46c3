"""Errors and warnings about the rows, weights and graph that a caller passes."""

import warnings
from typing import Any

import numpy as np

from scalable_hc import limits
from scalable_hc.errors import InputError
from scalable_hc.sources.any_table import collected


def check_unmasked(values: Any) -> None:
    """Turning a masked array into a plain one would uncover the values behind the mask."""
    if isinstance(values, np.ma.MaskedArray) and np.ma.is_masked(values):
        raise InputError("X has masked values. Fill them in or drop their rows first.")


def check_finite(values: np.ndarray) -> None:
    # As Python floats, since the limit overflows narrower types.
    lowest, highest = float(values.min(initial=0)), float(values.max(initial=0))
    if not -limits.MAGNITUDE <= lowest <= highest <= limits.MAGNITUDE:
        raise not_finite_error()


def not_finite_error() -> InputError:
    return InputError(
        f"X contains NaN, infinity or a value beyond {limits.MAGNITUDE:g}. Fill in or drop "
        "such values first."
    )


def checked_weights(weights: Any, n_rows: int) -> np.ndarray:
    weights = np.array(collected(weights), np.float64)
    if weights.shape != (n_rows,):
        raise InputError(f"Expected {n_rows:,} weights, one a row, not shape {weights.shape}.")
    if not 0 <= weights.min() <= weights.max() <= limits.MAGNITUDE:
        raise InputError("Weights must be finite and at least 0.")
    if not weights.any():
        raise InputError("Every weight is zero, so there is nothing to cluster.")
    return weights


def warn_of_parts(n_parts: int) -> None:
    if n_parts > 1:
        warnings.warn(
            f"the number of connected components of the connectivity matrix is {n_parts} > 1. "
            "Each is finished first, and they are joined last.",
            stacklevel=3,
        )
