"""The loops over raw values: scaling them into a block, and summing them per centre.

They read Arrow's buffers where they lie. Columns arrive as a table of addresses, because a tuple
of arrays would be compiled anew for each number of columns, and a call per column would fight
for the GIL.
"""

from typing import Any

import numpy as np
from numba import carray, types
from numba.extending import intrinsic

from scalable_hc.kernels import kernel

MISSING, WILD, CAPPED = range(3)
TOTAL, SQUARES, MISSING_WEIGHT, MISSING_ROWS = range(4)


class RawColumns:
    """Contiguous float64 arrays of one length, kept alive beside their addresses."""

    def __init__(self, arrays: list[np.ndarray]) -> None:
        self.arrays, self.n_rows = arrays, len(arrays[0])
        for array in arrays:
            if array.shape != (self.n_rows,) or array.dtype != float or not array.flags.contiguous:
                raise ValueError("Raw columns must be contiguous float64 arrays of one length.")
        self.addresses = np.array([array.ctypes.data for array in arrays], np.uint64)


@intrinsic
def _float_pointer(typing: Any, address: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.inttoptr(arguments[0], context.get_value_type(signature.return_type))

    return types.CPointer(types.float64)(types.uint64), generate


@kernel
def _asinh(x: float) -> float:
    """Agrees with libm to 1e-15, and unlike it can be vectorised. |x| is below 1e150."""
    argument = abs(x) + np.sqrt(x * x + 1)
    # Split into 2**exponent * m with m in [0.707, 1.414); log(m) is then a short series.
    bits = np.float64(argument).view(np.int64)
    exponent = (bits - 0x3FE6A09E667F3BCD) >> 52
    m = np.int64(bits - (exponent << 52)).view(np.float64)
    s = (m - 1) / (m + 1)
    z = s * s
    series = 1 / 9 + z * (1 / 11 + z * (1 / 13 + z * (1 / 15 + z * (1 / 17 + z * (1 / 19)))))
    series = 1 + z * (1 / 3 + z * (1 / 5 + z * (1 / 7 + z * series)))
    return np.copysign(np.int32(exponent) * 0.6931471805599453 + 2 * s * series, x)


@kernel
def scale_columns(
    addresses: np.ndarray,
    scalings: np.ndarray,
    block: np.ndarray,
    counts: np.ndarray,
    blank: np.ndarray,
) -> None:
    """Fill `block` from the first columns, by rows of `scalings` laid out as `Scaling`.

    Adds to `counts` (columns, 3), and clears `blank` for each row that has some value.
    """
    n_rows, some_blank = block.shape[1], True
    for column in range(len(block)):
        values, out = carray(_float_pointer(addresses[column]), n_rows), block[column]
        low, high, median, origin, knee, factor, shift, cap, importance = scalings[column]
        absent = capped = 0
        per_knee = 1 / knee
        for row in range(n_rows):
            present = (values[row] >= low) & (values[row] <= high)
            y = (values[row] if present else median) - origin
            z = (_asinh(y * per_knee) if knee else y) * factor - shift
            absent += not present
            capped += abs(z) > cap
            out[row] = importance * min(max(z, -cap), cap)
        wild = 0
        if absent:
            for row in range(n_rows):
                outside = (values[row] < low) | (values[row] > high)
                wild += outside & (abs(values[row]) < np.inf)
                blank[row] &= outside | (values[row] != values[row])
        elif some_blank:
            blank[:], some_blank = False, False
        counts[column, MISSING] += absent - wild
        counts[column, WILD] += wild
        counts[column, CAPPED] += capped


@kernel
def sum_columns(
    addresses: np.ndarray,
    scalings: np.ndarray,
    centres: np.ndarray,
    weights: np.ndarray,
    sums: np.ndarray,
) -> None:
    """Add to `sums` (columns, centres, 4). Values count from the median, which keeps digits."""
    for column in range(len(sums)):
        values, of_column = carray(_float_pointer(addresses[column]), len(centres)), sums[column]
        low, high, median = scalings[column, 0], scalings[column, 1], scalings[column, 2]
        for row in range(len(centres)):
            centre = np.uint32(centres[row])
            if low <= values[row] <= high:
                deviation = values[row] - median
                weighted = weights[row] * deviation
                of_column[centre, TOTAL] += weighted
                of_column[centre, SQUARES] += weighted * deviation
            else:
                of_column[centre, MISSING_WEIGHT] += weights[row]
                of_column[centre, MISSING_ROWS] += 1
