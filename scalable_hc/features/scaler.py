"""Scales raw columns into blocks of features, a short stretch of rows at a time."""

from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from scalable_hc.features.raw import RawColumns, stretch
from scalable_hc.features.scaling import Scaling
from scalable_hc.features.unit_rows import normalise_stretch
from scalable_hc.limits import MAGNITUDE
from scalable_hc.native.compiling import inlined, inner_kernel, kernel

MISSING, WILD, CAPPED = range(3)
# So few rows stay in the processor's cache from scaling to search.
STRETCH_ROWS = 256
_AS_IT_IS = np.array([Scaling(-MAGNITUDE, MAGNITUDE, 0.0)])


@dataclass(frozen=True)
class Tally:
    """What scaling met in some rows."""

    counts: np.ndarray  # int64 (features, 3): the MISSING, WILD and CAPPED values
    blank_rows: int = 0  # rows with every feature missing
    zero_rows: int = 0  # under cosine, rows that have no direction

    @classmethod
    def total(cls, tallies: list[Self]) -> Self:
        return cls(
            np.sum([tally.counts for tally in tallies], axis=0),
            sum(tally.blank_rows for tally in tallies),
            sum(tally.zero_rows for tally in tallies),
        )


class Scaler(NamedTuple):
    """The input, findings and working space of `scale_stretch`."""

    layout: np.ndarray  # of the `RawColumns`
    scalings: np.ndarray  # a row for each column, laid out as `Scaling`
    unit_rows: bool
    exactly: bool  # as in `normalise_stretch`; a search in float32 has no use for it
    counts: np.ndarray  # as in `Tally`
    is_blank: np.ndarray  # (rows,)
    is_zero: np.ndarray  # (rows,)
    room: np.ndarray  # (STRETCH_ROWS,)

    def tally(self) -> Tally:
        blank, zero = np.count_nonzero(self.is_blank), np.count_nonzero(self.is_zero)
        return Tally(self.counts, int(blank), int(zero))


class Encoded(NamedTuple):
    block: np.ndarray  # float64 (features, rows)
    tally: Tally
    is_zero: np.ndarray  # by row, whether it has no direction under cosine


@dataclass(frozen=True)
class RawRows:
    """Rows as they lie in memory, with the way to scale them into features."""

    columns: RawColumns
    scalings: np.ndarray
    unit_rows: bool = False  # bring each scaled row to length 1

    @classmethod
    def as_they_are(cls, columns: RawColumns, unit_rows: bool = False) -> Self:
        """Return rows that need no scaling. A value that is not finite counts as missing."""
        return cls(columns, _AS_IT_IS.repeat(len(columns), axis=0), unit_rows)

    @classmethod
    def of_block(cls, block: np.ndarray) -> Self:
        return cls.as_they_are(RawColumns([block], block.shape[1]))

    def __len__(self) -> int:
        return self.columns.n_rows

    def scaler(self, exactly: bool = False) -> Scaler:
        return Scaler(
            layout=self.columns.layout,
            scalings=self.scalings,
            unit_rows=self.unit_rows,
            exactly=exactly,
            counts=np.zeros((len(self.columns), 3), np.int64),
            is_blank=np.ones(len(self), bool),
            is_zero=np.zeros(len(self), bool),
            room=np.empty(STRETCH_ROWS),
        )

    def encoded(self) -> Encoded:
        """Return all the rows as one block."""
        scaler, block = self.scaler(exactly=True), np.empty((len(self.columns), len(self)))
        _scale_all(scaler, block)
        return Encoded(block, scaler.tally(), scaler.is_zero)


@kernel
def _scale_all(scaler: Scaler, block: np.ndarray) -> None:
    n_rows = block.shape[1]
    for start in range(0, n_rows, STRETCH_ROWS):
        scale_stretch(scaler, start, min(STRETCH_ROWS, n_rows - start), block, start)


@inner_kernel
def scale_stretch(scaler: Scaler, start: int, count: int, block: np.ndarray, at: int) -> None:
    """Scale `count` rows from `start` on into `block[:, at : at + count]`."""
    is_blank, has_whole_column = scaler.is_blank[start:], False
    for column in range(len(block)):
        values = stretch(scaler.layout, column, start, count, scaler.room)
        scaling, counts, out = scaler.scalings[column], scaler.counts[column], block[column, at:]
        # Most columns never need the careful loop, which takes twice as long.
        seems_clean = counts[MISSING] + counts[WILD] + counts[CAPPED] == 0
        if seems_clean and _scale_if_clean(values, count, scaling, out):
            has_whole_column = True
        elif _scale_with_care(values, count, scaling, out, counts):
            _count_absent(values, count, scaling, counts, is_blank)
        else:
            has_whole_column = True
    if has_whole_column:
        for row in range(count):
            is_blank[row] = False
    if scaler.unit_rows:
        normalise_stretch(block, at, count, scaler.room, scaler.is_zero[start:], scaler.exactly)


@inlined
def _scale_if_clean(values: Any, count: int, scaling: np.ndarray, out: np.ndarray) -> bool:
    """Scale a column, unless it has a knee or a value that is missing, wild or to be capped."""
    low, high, _, origin, knee, factor, shift, cap, importance = scaling
    if knee:
        return False
    # A little inside the cap, so that rounding cannot matter.
    low = max(low, origin + (shift - 0.999 * cap) / factor)
    high = min(high, origin + (shift + 0.999 * cap) / factor)
    n_clean = 0
    for row in range(count):
        n_clean += (values[row] >= low) & (values[row] <= high)
        out[row] = ((values[row] - origin) * factor - shift) * importance
    return n_clean == count


@inlined
def _scale_with_care(
    values: Any, count: int, scaling: np.ndarray, out: np.ndarray, counts: np.ndarray
) -> bool:
    """Scale any column, and count its capped values. Return whether one is missing or wild."""
    low, high, median, origin, knee, factor, shift, cap, importance = scaling
    absent = capped = 0
    if knee:
        per_knee = 1 / knee
        for row in range(count):
            out[row] = _asinh((values[row] - origin) * per_knee)
    for row in range(count):
        present = (values[row] >= low) & (values[row] <= high)
        absent += not present
        # With a knee the origin is the median, so a missing value is 0 there too.
        y = out[row] if knee else values[row] - origin
        scaled = (y if present else median - origin) * factor - shift
        capped += abs(scaled) > cap
        out[row] = importance * min(max(scaled, -cap), cap)
    counts[CAPPED] += capped
    return absent > 0


@inlined
def _count_absent(
    values: Any, count: int, scaling: np.ndarray, counts: np.ndarray, is_blank: np.ndarray
) -> None:
    """Count a column's missing and wild values, and clear `is_blank` where a row has a value."""
    low, high = scaling[0], scaling[1]
    absent = wild = 0
    for row in range(count):
        is_absent = not ((values[row] >= low) & (values[row] <= high))
        absent += is_absent
        wild += is_absent & (abs(values[row]) < np.inf)
        is_blank[row] &= is_absent
    counts[MISSING] += absent - wild
    counts[WILD] += wild


@inner_kernel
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
