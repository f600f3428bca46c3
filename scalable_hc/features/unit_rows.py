"""Rows scaled to length 1, on which the cosine metric is measured."""

import numpy as np

from scalable_hc.errors import InputError, counted
from scalable_hc.native.compiling import inner_kernel, kernel

# Outside this range, squares may have vanished or overflowed.
_SAFE_SQUARES = (1e-200, 1e200)


def normalise(block: np.ndarray) -> np.ndarray:
    """Scale each row of a block to length 1 in place; return the rows that are all zero."""
    n_rows = block.shape[1]
    is_zero = np.zeros(n_rows, bool)
    normalise_stretch(block, 0, n_rows, np.empty(n_rows), is_zero, True)
    return np.flatnonzero(is_zero)


@kernel
def normalise_stretch(
    block: np.ndarray, at: int, count: int, room: np.ndarray, is_zero: np.ndarray, exactly: bool
) -> None:
    """Scale `block[:, at : at + count]` to unit rows, and mark those that are all zero.

    `exactly` makes multiples of one row equal to the last digit, and takes three times as long.
    """
    if exactly:
        _divide_by_largest(block, at, count, room)
    _sum_squares(block, at, count, room)
    for row in range(count):
        if not _SAFE_SQUARES[0] < room[row] < _SAFE_SQUARES[1]:
            _divide_by_largest(block, at + row, 1, room[row:])
            _sum_squares(block, at + row, 1, room[row:])
        is_zero[row] = room[row] == 0
        length = np.sqrt(room[row] + is_zero[row])
        room[row] = length if exactly else 1 / length
    for feature in range(len(block)):
        values = block[feature, at:]
        for row in range(count):
            values[row] = values[row] / room[row] if exactly else values[row] * room[row]


@inner_kernel
def _divide_by_largest(block: np.ndarray, at: int, count: int, largest: np.ndarray) -> None:
    for row in range(count):
        largest[row] = 0.0
    for feature in range(len(block)):
        values = block[feature, at:]
        for row in range(count):
            largest[row] = max(largest[row], abs(values[row]))
    for feature in range(len(block)):
        values = block[feature, at:]
        for row in range(count):
            values[row] /= largest[row] + (largest[row] == 0)


@inner_kernel
def _sum_squares(block: np.ndarray, at: int, count: int, sums: np.ndarray) -> None:
    for row in range(count):
        sums[row] = 0.0
    for feature in range(len(block)):
        values = block[feature, at:]
        for row in range(count):
            sums[row] += values[row] * values[row]


def zero_rows_error(count: int, first: str) -> InputError:
    return InputError(
        f"The cosine metric needs a direction, and {counted(count, 'row')} with every feature at "
        f"zero {'has' if count == 1 else 'have'} none; the first is {first}. Filter such rows "
        "out, or use the euclidean metric."
    )
