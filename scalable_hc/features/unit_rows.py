"""Rows scaled to length 1, on which the cosine metric is measured."""

import numpy as np

from scalable_hc.errors import InputError, counted
from scalable_hc.native.compiling import kernel


def normalise(block: np.ndarray) -> np.ndarray:
    """Scale each row of a block to length 1 in place; return the rows that are all zero."""
    n_rows = block.shape[1]
    is_zero = np.zeros(n_rows, bool)
    normalise_stretch(block, 0, n_rows, np.empty((2, n_rows)), is_zero)
    return np.flatnonzero(is_zero)


@kernel
def normalise_stretch(
    block: np.ndarray, at: int, count: int, room: np.ndarray, is_zero: np.ndarray
) -> None:
    """Scale `block[:, at : at + count]` to unit rows, and mark those that are all zero."""
    # Dividing by the largest value first keeps the squares from overflowing or vanishing.
    largest, lengths = room[0], room[1]
    for row in range(count):
        largest[row] = lengths[row] = 0.0
    for feature in range(len(block)):
        values = block[feature, at:]
        for row in range(count):
            largest[row] = max(largest[row], abs(values[row]))
    for row in range(count):
        is_zero[row] = largest[row] == 0
        largest[row] += is_zero[row]
    for feature in range(len(block)):
        values = block[feature, at:]
        for row in range(count):
            values[row] /= largest[row]
            lengths[row] += values[row] * values[row]
    for row in range(count):
        lengths[row] = np.sqrt(lengths[row] + is_zero[row])
    for feature in range(len(block)):
        values = block[feature, at:]
        for row in range(count):
            values[row] /= lengths[row]


def zero_rows_error(count: int, first: str) -> InputError:
    return InputError(
        f"The cosine metric needs a direction, and {counted(count, 'row')} with every feature at "
        f"zero {'has' if count == 1 else 'have'} none; the first is {first}. Filter such rows "
        "out, or use the euclidean metric."
    )
