"""Arrays as compact JSON."""

from typing import Any

import numpy as np


def json_numbers(values: Any) -> Any:
    """Return a number or a list of them at eight digits, with None for NaN."""
    values = np.asarray(values, np.float64)
    sizes = np.floor(np.log10(np.abs(np.nan_to_num(values)).clip(1e-290)))
    # Only whole powers of ten are exact, so one of these two is 1.
    up, down = 10 ** (7 - sizes).clip(0), 10 ** (sizes - 7).clip(0)
    rounded = np.array(np.round(values * up / down) / up * down, object)
    rounded[np.isnan(values)] = None
    return rounded.tolist()
