"""Sums raw columns by group: all that means, deviations and missing counts need."""

import numpy as np

from scalable_hc.native.compiling import kernel
from scalable_hc.native.raw_columns import RawColumns, stretch
from scalable_hc.native.simd import aligned_zeros, bits, filled, load, packed, store, where

TOTAL, SQUARES, MISSING_WEIGHT, MISSING_ROWS = range(4)
# Sums are kept in bands of four columns, which one vector instruction adds to.
_BAND = 4
_STRETCH_ROWS = 4096


class ColumnSums:
    """Weighted sums by group and column. Values count from an origin, which keeps their digits.

    `bounds` (columns, 3) holds each column's lowest and highest valid value, and that origin.
    """

    def __init__(self, bounds: np.ndarray, n_groups: int) -> None:
        self._n_columns = len(bounds)
        n_bands = -(-len(bounds) // _BAND)
        # The last column repeats, to fill the last band.
        self._padded = np.arange(n_bands * _BAND).clip(max=len(bounds) - 1)
        self._bounds = bounds[self._padded].reshape(n_bands, _BAND, 3).transpose(0, 2, 1).copy()
        self._banded = aligned_zeros((n_bands, 4, n_groups, _BAND), np.float64)
        self._room = np.empty((_BAND, _STRETCH_ROWS))

    def add(self, columns: RawColumns, groups: np.ndarray, weights: np.ndarray) -> None:
        layout = columns.layout[self._padded]
        _add(layout, self._bounds, groups, weights, self._room, self._banded)

    def by_group(self) -> np.ndarray:
        """Return (groups, columns, 4), indexed last by TOTAL, SQUARES and the two MISSING."""
        moved = self._banded.transpose(2, 0, 3, 1)
        return moved.reshape(len(moved), -1, 4)[:, : self._n_columns]


@kernel
def _add(
    layout: np.ndarray,
    bounds: np.ndarray,
    all_groups: np.ndarray,
    all_weights: np.ndarray,
    room: np.ndarray,
    sums: np.ndarray,
) -> None:
    one = filled(1.0, _BAND)
    for band in range(len(sums)):
        low = load(bounds[band], 0, _BAND)
        high = load(bounds[band], _BAND, _BAND)
        origin = load(bounds[band], 2 * _BAND, _BAND)
        totals, squares = sums[band, TOTAL], sums[band, SQUARES]
        missing_weights, missing_rows = sums[band, MISSING_WEIGHT], sums[band, MISSING_ROWS]
        for start in range(0, len(all_groups), _STRETCH_ROWS):
            count = min(_STRETCH_ROWS, len(all_groups) - start)
            groups, weights = all_groups[start:], all_weights[start:]
            a = stretch(layout, _BAND * band, start, count, room[0])
            b = stretch(layout, _BAND * band + 1, start, count, room[1])
            c = stretch(layout, _BAND * band + 2, start, count, room[2])
            d = stretch(layout, _BAND * band + 3, start, count, room[3])
            for row in range(count):
                at, weight = _BAND * groups[row], weights[row]
                values = packed((a[row], b[row], c[row], d[row]))
                present = (values >= low) & (values <= high)
                deviations = where(present, values - origin, 0)
                weighted = deviations * weight
                store(totals, at, load(totals, at, _BAND) + weighted)
                store(squares, at, load(squares, at, _BAND) + weighted * deviations)
                if bits(present) != (1 << _BAND) - 1:
                    absent = where(present, 0, one)
                    store(missing_rows, at, load(missing_rows, at, _BAND) + absent)
                    store(missing_weights, at, load(missing_weights, at, _BAND) + absent * weight)
