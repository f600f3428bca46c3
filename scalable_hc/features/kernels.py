"""The loops over raw values: scaling them into a block, and summing them per centre.

They read Arrow's buffers where they lie. Columns arrive as a table of addresses, because a tuple
of arrays would be compiled anew for each number of columns, and a call per column would fight
for the GIL.
"""

from typing import Any

import numpy as np
from numba import types
from numba.extending import intrinsic

from scalable_hc.native.compiling import kernel
from scalable_hc.native.simd import aligned_zeros, bits, filled, load, packed, store, where

BAND = 4
MISSING, WILD, CAPPED = range(3)
TOTAL, SQUARES, MISSING_WEIGHT, MISSING_ROWS = range(4)


class RawColumns:
    """Columns of float64 with NaN for null, kept alive beside their addresses."""

    def __init__(self, columns: list[np.ndarray], n_rows: int) -> None:
        self._columns = columns
        for column in columns:
            if column.shape != (n_rows,) or column.dtype != float or not column.flags.c_contiguous:
                raise ValueError("Raw columns must be contiguous float64 arrays of one length.")
        self.addresses = np.array([column.ctypes.data for column in columns], np.uint64)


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
        values, out = _float_pointer(addresses[column]), block[column]
        low, high, median, origin, knee, factor, shift, cap, importance = scalings[column]
        absent = capped = 0
        if knee:
            per_knee = 1 / knee
            for row in range(n_rows):
                out[row] = _asinh((values[row] - origin) * per_knee)
        for row in range(n_rows):
            present = (values[row] >= low) & (values[row] <= high)
            absent += not present
            # With a knee the origin is the median, so a missing value is 0 there too.
            y = out[row] if knee else values[row] - origin
            scaled = (y if present else median - origin) * factor - shift
            capped += abs(scaled) > cap
            out[row] = importance * min(max(scaled, -cap), cap)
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
    bounds: np.ndarray,
    centres: np.ndarray,
    weights: np.ndarray,
    sums: np.ndarray,
) -> None:
    """Add to `sums` (bands, 4, centres, BAND). Values count from the median, which keeps digits.

    `bounds` holds the low, high and median of each column, as (bands, 3, BAND).
    """
    last = len(addresses) - 1
    for band in range(len(sums)):
        first = BAND * band
        a, b = _float_pointer(addresses[first]), _float_pointer(addresses[min(first + 1, last)])
        c = _float_pointer(addresses[min(first + 2, last)])
        d = _float_pointer(addresses[min(first + 3, last)])
        low, high = load(bounds[band], 0, BAND), load(bounds[band], BAND, BAND)
        median, one = load(bounds[band], 2 * BAND, BAND), filled(1.0, BAND)
        totals, squares = sums[band, TOTAL], sums[band, SQUARES]
        missing_weights, missing_rows = sums[band, MISSING_WEIGHT], sums[band, MISSING_ROWS]
        for row in range(len(centres)):
            at, values = BAND * centres[row], packed((a[row], b[row], c[row], d[row]))
            present = (values >= low) & (values <= high)
            deviations = where(present, values - median, 0)
            weighted = deviations * weights[row]
            store(totals, at, load(totals, at, BAND) + weighted)
            store(squares, at, load(squares, at, BAND) + weighted * deviations)
            if bits(present) != (1 << BAND) - 1:
                absent = where(present, 0, one)
                store(missing_rows, at, load(missing_rows, at, BAND) + absent)
                store(missing_weights, at, load(missing_weights, at, BAND) + absent * weights[row])


class ColumnSums:
    """By centre, the sums behind each profiled column's mean, deviation and missing rows."""

    def __init__(self, scalings: np.ndarray, n_centres: int) -> None:
        self._n_columns, n_bands = len(scalings), -(-len(scalings) // BAND)
        padded = scalings[np.arange(n_bands * BAND).clip(max=len(scalings) - 1), :3]
        self._bounds = padded.reshape(n_bands, BAND, 3).transpose(0, 2, 1).copy()
        self.banded = aligned_zeros((n_bands, 4, n_centres, BAND), np.float64)

    def add(self, raw: RawColumns, centres: np.ndarray, weights: np.ndarray) -> None:
        sum_columns(raw.addresses, self._bounds, centres, weights, self.banded)

    def by_centre(self) -> np.ndarray:
        """Return (centres, columns, 4), indexed last by TOTAL, SQUARES and the two MISSING."""
        moved = self.banded.transpose(2, 0, 3, 1)
        return moved.reshape(len(moved), -1, 4)[:, : self._n_columns]
