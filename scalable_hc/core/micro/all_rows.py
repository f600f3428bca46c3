"""All of a wide table's scaled rows in one array, as float32 where that costs no digits of note."""

from collections.abc import Iterable

import numpy as np

# Sums of float32 squares stay finite below the first size, and keep their digits in the range.
_LARGEST_FLOAT32 = 1e16
_SPREADS = (1e-8, 1e8)
_MOST_SPREADS_FROM_ORIGIN = 64
# Rounding may move a row by this share of the finest distance that matters.
_NEGLIGIBLE = 1e-3


def point_type(block: np.ndarray, finest: float | None) -> type:
    """Return the type to keep rows in, judging by a block of some of them.

    `finest` is the distance at which rows must be told apart, if one is known.
    """
    size = np.abs(block).max()
    spread = np.median(np.abs(block - np.median(block, axis=1, keepdims=True)).max(axis=0))
    if not _SPREADS[0] < spread < _SPREADS[1] or size > _MOST_SPREADS_FROM_ORIGIN * spread:
        return np.float64
    rounding = np.linalg.norm(block - block.astype(np.float32), axis=0).max()
    return np.float32 if finest is None or rounding <= _NEGLIGIBLE * finest else np.float64


def as_points(rows: np.ndarray, dtype: type | np.dtype) -> np.ndarray:
    """Return `rows` (rows, features) side by side in that type."""
    with np.errstate(over="ignore"):
        points = np.array(rows, dtype, order="C")
    if points.dtype == np.float32:
        points.clip(-_LARGEST_FLOAT32, _LARGEST_FLOAT32, out=points)
    return points


def concatenated(parts: Iterable[np.ndarray], shape: tuple[int, int], dtype: type) -> np.ndarray:
    """Return the parts one after another, holding only one of them besides."""
    points: np.ndarray = np.empty(shape, dtype)
    filled = 0
    for part in parts:
        points[filled : filled + len(part)] = part
        filled += len(part)
    return points[:filled]
