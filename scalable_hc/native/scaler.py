"""Scales raw columns into features, a tile of rows at a time.

`RawRows` are the columns with a `Scaling` for each. They can be `encoded` into a block, or be read
by another kernel through `scaled_lanes`, which leaves no scaled copy. For the cosine metric, each
scaled row is then brought to length 1.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from scalable_hc.errors import InputError, counted
from scalable_hc.limits import MAGNITUDE
from scalable_hc.native.compiling import inlined, inner_kernel, kernel
from scalable_hc.native.raw_columns import BAND, TILES_AHEAD, RawColumns, lanes_of
from scalable_hc.native.simd import (
    TILE,
    all_within,
    bits,
    count_bits,
    filled,
    larger,
    load,
    magnitude,
    root,
    split_exponent,
    store,
    trailing_zeros,
    unpacked,
    where,
)

MISSING, WILD, CAPPED = range(3)

# Outside this range, squares may have vanished or overflowed.
_SMALLEST_SAFE, _LARGEST_SAFE = 1e-200, 1e200
# A power of two changes no digit, and this one brings any row into that range.
_RESCUE = 2.0**600
# So few rows stay in the processor's cache.
_STRETCH_ROWS = 128


class Scaling(NamedTuple):
    """A value outside [low, high] is missing and becomes `median`. Then, with y = x - origin:

    importance * clip((asinh(y / knee) if knee else y) * factor - shift, -cap, cap)
    """

    low: float
    high: float
    median: float
    origin: float = 0.0
    knee: float = 0.0
    factor: float = 1.0
    shift: float = 0.0
    cap: float = 10 * MAGNITUDE
    importance: float = 1.0

    def clean_range(self) -> tuple[float, float]:
        """Return the range of values that need only a straight line: no knee, bound or cap."""
        if self.knee:
            return np.inf, -np.inf
        # A little inside the cap, so that rounding cannot matter.
        lowest, highest = ((self.shift + side * self.cap) / self.factor for side in (-0.999, 0.999))
        return max(self.low, self.origin + lowest), min(self.high, self.origin + highest)


def scaling_table(scalings: Iterable[Scaling]) -> np.ndarray:
    """Return scalings as kernels take them: a row for each, followed by its `clean_range`."""
    return np.array([(*scaling, *scaling.clean_range()) for scaling in scalings])


_AS_IT_IS = scaling_table([Scaling(-MAGNITUDE, MAGNITUDE, 0.0)])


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
    """The input, findings and working space of `scaled_lanes`."""

    layout: np.ndarray  # of the `RawColumns`
    scalings: np.ndarray  # from `scaling_table`
    counts: np.ndarray  # as in `Tally`
    n_absent: np.ndarray  # by row, how many of its features are missing or wild
    rooms: np.ndarray  # float64 (TILES_AHEAD, BAND, TILE)

    def tally(self, is_zero: np.ndarray) -> Tally:
        blank_rows = 0
        if np.count_nonzero(self.counts):
            blank_rows = int(np.count_nonzero(self.n_absent == len(self.layout)))
        return Tally(self.counts, blank_rows, int(np.count_nonzero(is_zero)))


class Encoded(NamedTuple):
    block: np.ndarray  # float64 (features, rows)
    tally: Tally
    is_zero: np.ndarray  # by row, whether it has no direction under cosine

    def block_to_fit_on(self) -> np.ndarray:
        """Return the block, in which rows with no direction have been given one.

        The labelling pass refuses such rows, and unlike a fit it can say where they all are.
        """
        self.block[0, self.is_zero] = 1
        return self.block


@dataclass(frozen=True)
class RawRows:
    """Rows as they lie in memory, with the way to scale them into features."""

    columns: RawColumns
    scalings: np.ndarray  # from `scaling_table`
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

    def scaler(self) -> Scaler:
        return Scaler(
            layout=self.columns.layout,
            scalings=self.scalings,
            counts=np.zeros((len(self.columns), 3), np.int64),
            n_absent=np.zeros(len(self), np.uint16),
            rooms=np.empty((TILES_AHEAD, BAND, TILE)),
        )

    def encoded(self) -> Encoded:
        """Return all the rows as one block."""
        scaler, block = self.scaler(), np.empty((len(self.columns), len(self)))
        _scale_all(scaler, block, np.empty(TILE))
        is_zero = np.zeros(len(self), bool)
        if self.unit_rows:
            is_zero[normalise(block)] = True
        return Encoded(block, scaler.tally(is_zero), is_zero)


@kernel
def _scale_all(scaler: Scaler, block: np.ndarray, last_tile: np.ndarray) -> None:
    n_features, n_rows = block.shape
    for start in range(0, n_rows, TILE):
        count = min(TILE, n_rows - start)
        for feature in range(n_features):
            values = scaled_lanes(scaler, feature, start, count)
            if count == TILE:
                store(block, feature * n_rows + start, values)
                continue
            store(last_tile, 0, values)
            for lane in range(count):
                block[feature, start + lane] = last_tile[lane]


@inlined
def scaled_lanes(scaler: Scaler, feature: int, start: int, count: int) -> Any:
    """Return a feature of `count` rows from `start` on, as `lanes_of` does, but scaled."""
    room = scaler.rooms[np.uint64(start) // np.uint64(TILE) % np.uint64(TILES_AHEAD)]
    values = lanes_of(scaler.layout, feature, start, count, room)
    scaling = scaler.scalings[feature]
    _, _, _, origin, _, factor, shift, _, importance, low, high = unpacked(load(scaling, 0, 11))
    if all_within(values, low, high):
        return ((values - origin) * factor - shift) * importance
    return _with_care(values, count, scaling, scaler.counts[feature], scaler.n_absent[start:])


@inner_kernel
def _with_care(
    values: Any, count: int, scaling: np.ndarray, counts: np.ndarray, n_absent: np.ndarray
) -> Any:
    """Return any values scaled by the whole formula of `Scaling`, and count what is met."""
    low, high, median, origin, knee, factor, shift, cap, importance = unpacked(load(scaling, 0, 9))
    y = values - origin
    if knee:
        y = _asinh(y * (1 / knee))
    is_present = (values >= low) & (values <= high)
    # With a knee the origin is the median, so a missing value is 0 there too.
    scaled = where(is_present, y, median - origin) * factor - shift

    in_use = (1 << count) - 1
    if not all_within(scaled, -cap, cap):
        counts[CAPPED] += count_bits(in_use & ~bits(magnitude(scaled) <= cap))
    absent = in_use & ~bits(is_present)
    if absent:
        wild = absent & bits(magnitude(values) < np.inf)
        counts[MISSING] += count_bits(absent & ~wild)
        counts[WILD] += count_bits(wild)
    while absent:
        n_absent[trailing_zeros(absent)] += 1
        absent &= absent - 1
    return larger(where(scaled < cap, scaled, cap), -cap) * importance


@inlined
def _asinh(x: Any) -> Any:
    """Agrees with libm to 1e-15, and unlike it works on lanes. |x| is below 1e150."""
    exponent, m = split_exponent(magnitude(x) + root(x * x + 1))
    # So near 1, the logarithm is a short series.
    s = (m - 1) / (m + 1)
    z = s * s
    series = ((((z * (1 / 19) + 1 / 17) * z + 1 / 15) * z + 1 / 13) * z + 1 / 11) * z + 1 / 9
    series = (((series * z + 1 / 7) * z + 1 / 5) * z + 1 / 3) * z + 1
    size = exponent * 0.6931471805599453 + s * 2 * series
    return where(x < 0, size * -1, size)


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
