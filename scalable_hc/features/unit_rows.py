"""Rows scaled to length 1, on which the cosine metric is measured."""

import numpy as np

from scalable_hc.errors import InputError, counted


def normalise(block: np.ndarray) -> np.ndarray:
    """Scale each row of a block to length 1 in place; return the rows that are all zero."""
    # Feature by feature, so that a row's result does not depend on the block's shape.
    largest, sq_length = np.zeros(block.shape[1]), np.zeros(block.shape[1])
    for values in block:
        np.maximum(largest, np.abs(values), out=largest)
    zero = largest == 0
    largest[zero] = 1
    for values in block:
        values /= largest
        sq_length += values * values
    block /= np.sqrt(sq_length + zero)
    return np.flatnonzero(zero)


def zero_rows_error(count: int, first: str) -> InputError:
    return InputError(
        f"The cosine metric needs a direction, and {counted(count, 'row')} with every feature at "
        f"zero {'has' if count == 1 else 'have'} none; the first is {first}. Filter such rows "
        "out, or use the euclidean metric."
    )
