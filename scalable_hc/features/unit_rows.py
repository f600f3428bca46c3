"""Rows scaled to length 1, on which the cosine metric is measured."""

from typing import Any

import numpy as np

from scalable_hc.errors import InputError, counted
from scalable_hc.native.compiling import inlined, kernel
from scalable_hc.native.simd import TILE, all_within, bits, filled, load, root, store, where

# Outside this range, squares may have vanished or overflowed.
_SMALLEST_SAFE, _LARGEST_SAFE = 1e-200, 1e200
# A power of two changes no digit, and this one brings any row into that range.
_RESCUE = 2.0**600
# So few rows stay in the processor's cache.
_STRETCH_ROWS = 128


def normalise(block: np.ndarray) -> np.ndarray:
    """Scale each row of a block to length 1 in place; return the rows that are all zero.

    Multiples of one row become equal to the last digit.
    """
    lengths = np.zeros(block.shape[1])
    _normalise(block, np.zeros(block.shape[1]), lengths)
    return np.flatnonzero(lengths == 0)


@kernel
def _normalise(block: np.ndarray, largest: np.ndarray, lengths: np.ndarray) -> None:
    for start in range(0, len(lengths), _STRETCH_ROWS):
        rows = range(np.uint64(start), np.uint64(min(start + _STRETCH_ROWS, len(lengths))))
        for values in block:
            for row in rows:
                largest[row] = max(largest[row], abs(values[row]))
        for values in block:
            for row in rows:
                values[row] /= largest[row] + (largest[row] == 0)
                lengths[row] += values[row] * values[row]
        for row in rows:
            lengths[row] = np.sqrt(lengths[row])
        for values in block:
            for row in rows:
                values[row] /= lengths[row] + (lengths[row] == 0)


@inlined
def unit_factors(tile: np.ndarray, squares: Any, is_zero: np.ndarray) -> Any:
    """Return what brings each row of a tile to length 1, and mark the rows that are all zero.

    `squares` holds each row's sum of them. This is far quicker than `normalise`, and as good for a
    search in float32.
    """
    if not all_within(squares, _SMALLEST_SAFE, _LARGEST_SAFE):
        rescue = where(squares < _SMALLEST_SAFE, _RESCUE, filled(1.0, TILE))
        rescue = where(squares <= _LARGEST_SAFE, rescue, 1 / _RESCUE)
        squares = filled(0.0, TILE)
        for at in range(0, tile.size, TILE):
            values = load(tile, at, TILE) * rescue
            store(tile, at, values)
            squares = squares + values * values
        for lane in range(len(is_zero)):
            is_zero[lane] = bits(squares <= 0) >> lane & 1
    return filled(1.0, TILE) / root(where(squares <= 0, 1, squares))


def zero_rows_error(count: int, first: str) -> InputError:
    return InputError(
        f"The cosine metric needs a direction, and {counted(count, 'row')} with every feature at "
        f"zero {'has' if count == 1 else 'have'} none; the first is {first}. Filter such rows "
        "out, or use the euclidean metric."
    )
