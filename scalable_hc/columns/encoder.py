"""The encoder: Arrow columns in, a float64 block of features out."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from scalable_hc.arrays import texts, to_numpy, whole
from scalable_hc.errors import InputError, listing, nearest_name
from scalable_hc.native.raw_columns import READABLE_TYPES, RawColumns
from scalable_hc.native.scaler import MISSING, WILD, Encoded, RawRows, Scaling, Tally, scaling_table
from scalable_hc.tables.schema import Kind, kind_of
from scalable_hc.tables.text_format import TextFormat
from scalable_hc.tables.values import (
    as_answers,
    standardised,
    text_codes,
    vector_block,
    vector_size,
    wrong_type_error,
)

type Rows = pa.RecordBatch | pa.Table

COORDINATE = "coordinate, true to distance"
EARTH_RADIUS_KM = 6371.0088
_SHORTEST = 1e-15  # of the lengths that float32 gives well

# By id, which is quicker to look up than a type.
_READ_AS_THEY_LIE = {pa.from_numpy_dtype(dtype).id for dtype in READABLE_TYPES}


@dataclass(frozen=True)
class Encoding:
    """How one column is used.

    As a feature, a number gives one scaled value, a text one per category and a vector one per
    component. An `ordered` text gives its rank, and a coordinate its axes of the `place`. A
    `missing_flag` comes last. In profiles, a number stands for itself and a vector for its length.
    """

    name: str
    kind: Kind
    transform: str = ""
    scalings: tuple[Scaling, ...] = ()  # none for a column that is only profiled
    categories: tuple[str, ...] = ()
    profile: Scaling | None = None  # for the profiled number, where it is not a feature itself
    placeholders: tuple[float | str, ...] = ()  # values that count as missing
    from_text: bool = False  # whether a database would hold its values as text
    eastward: bool = False  # whether it is a longitude that counts from 0 to 360
    text_format: TextFormat | None = None  # how it was read from text, and so may be again
    ordered: bool = False  # whether the categories go from low to high
    place: Place | None = None  # none in the models of 0.3 and before, whose map is flat
    missing_flag: bool = False
    answers: tuple[str, ...] = ()  # of an outcome in words: the two that stand for 0 and 1

    @property
    def is_coordinate(self) -> bool:
        return self.transform.startswith(COORDINATE)

    @property
    def is_plain(self) -> bool:
        """Whether its raw values are its numbers, as they are."""
        changes = self.place, self.answers, self.placeholders, self.eastward, self.missing_flag
        return self.kind == "number" and not any(changes)

    @property
    def sources(self) -> tuple[Encoding, ...]:
        """The columns that `raw` reads."""
        return (self.place.latitude, self.place.longitude) if self.place else (self,)

    @cached_property
    def _categories(self) -> pa.Array:
        return texts(self.categories).cast(pa.large_string())

    @cached_property
    def _bounds(self) -> np.ndarray:
        return np.array([[s.low for s in self.scalings], [s.high for s in self.scalings]])

    @cached_property
    def _missing_texts(self) -> pa.Array:
        return texts(map(str, self.placeholders)).cast(pa.large_string())

    @cached_property
    def missing_numbers(self) -> list[np.float64]:
        # A float32 column holds a placeholder such as -999.9 only roughly.
        exact = np.array(self.placeholders, np.float64)
        with np.errstate(over="ignore"):
            return list(np.union1d(exact, exact[exact != np.round(exact)].astype(np.float32)))

    def can_read(self, sample: pa.Table) -> bool:
        """Return whether a standardised sample has this column, of the same kind and size."""
        if self.place:
            return all(column.can_read(sample) for column in self.sources)
        if self.name not in sample.column_names or kind_of(sample[self.name].type) != self.kind:
            return False
        return self.kind != "vector" or vector_size(sample[self.name]) in (0, len(self.scalings))

    def codes(self, rows: Rows) -> np.ndarray:
        return text_codes(rows[self.name], self.name, self._categories, self._missing_texts)

    def raw(self, rows: Rows) -> np.ndarray:
        """Return the unscaled values (one for each of `scalings`, rows). Null is NaN.

        They can be of any of `READABLE_TYPES`. A standardised sample's numbers are float64.
        """
        if self.kind == "vector":
            vectors = standardised(self._read(rows[self.name]), self.name, "vector")
            return vector_block(vectors, self.name, len(self.scalings))
        if self.kind == "text":
            codes = self.codes(rows)
            if not self.ordered:
                flags = codes == np.arange(len(self.scalings))[:, None]
                return flags + np.where(codes < 0, np.float32("nan"), np.float32(0))
            values = np.where((codes >= 0) & (codes < len(self.categories)), codes, np.nan)[None]
        elif self.place:
            values = self.place.axes_of(self.name, rows)
        else:
            values = self.cleaned(self._numbers(rows[self.name]))[None]
        return np.vstack([values, self.flag_of(values[0])]) if self.missing_flag else values

    def flag_of(self, values: Any) -> np.ndarray:
        """Return 0, or NaN where the first raw value is missing or wild. Scaling makes that 1."""
        return np.where(self.is_usable(values), 0.0, np.nan)

    def is_usable(self, values: Any) -> Any:
        """Return whether first raw values are neither missing nor wild."""
        scaling = self.scalings[0]
        return (values >= np.float64(scaling.low)) & (values <= np.float64(scaling.high))

    def cleaned(self, values: Any) -> Any:
        """Return a number, or an array of them, with NaN for placeholders and longitudes turned."""
        for placeholder in self.missing_numbers:
            values = np.where(values == placeholder, np.nan, values)
        if self.eastward:
            values = np.where((values < 0) & (values >= -180), values + 360.0, values)
        return values

    def profiled(self, rows: Rows, raw: np.ndarray | None = None) -> np.ndarray:
        """Return the number that stands for each row in profiles, from its `raw` if at hand."""
        if self.place:
            return self.cleaned(self._numbers(rows[self.name]))
        raw = self.raw(rows) if raw is None else raw
        return _vector_lengths(raw, self._bounds) if self.kind == "vector" else raw[0]

    def _numbers(self, values: pa.Array | pa.ChunkedArray) -> np.ndarray:
        if self.answers:
            return as_answers(values, self.name, *self.answers)
        if values.type.id in _READ_AS_THEY_LIE and not values.null_count and len(values):
            return np.from_dlpack(whole(values))
        if values.type != pa.float64():
            values = standardised(self._read(values), self.name, "number")
        return to_numpy(values, np.float64, np.nan)

    def _read(self, values: pa.Array | pa.ChunkedArray) -> pa.Array | pa.ChunkedArray:
        """Return text as what it spells, and any other values as they are."""
        if kind_of(values.type) != "text" or values.null_count == len(values):
            return values
        if self.text_format is None and not self.from_text:  # Its notation was never checked.
            raise wrong_type_error(values, self.name, self.kind)
        format_ = (self.text_format or TextFormat("number")).widened
        return format_.read(standardised(values, self.name, "text"))


@dataclass(frozen=True)
class Place:
    """A latitude and its longitude as a point in space: kilometres east, north and up of `centre`.

    The longitude's feature is east, and the latitude has the other two. Distances are chords,
    which up to 3,000 km are within 1% of the way over the ground.
    """

    latitude: Encoding  # these two read the degrees, and their scalings only bound them
    longitude: Encoding
    centre: tuple[float, float]  # a latitude and a longitude, in radians

    def axes_of(self, name: str, rows: Rows) -> np.ndarray:
        """Return one column's axes (axes, rows). All are NaN if either coordinate is missing."""
        latitudes = _radians(self.latitude, rows)
        longitudes = _radians(self.longitude, rows) - self.centre[1]
        if name == self.longitude.name:
            return EARTH_RADIUS_KM * (np.cos(latitudes) * np.sin(longitudes))[None]
        to_pole, to_equator = np.sin(latitudes), np.cos(latitudes) * np.cos(longitudes)
        sin, cos = np.sin(self.centre[0]), np.cos(self.centre[0])
        north, up = to_pole * cos - to_equator * sin, to_pole * sin + to_equator * cos - 1
        return EARTH_RADIUS_KM * np.array([north, up])

    def degrees_at(self, east: float, north: float, up: float) -> dict[str, float]:
        """Undo `axes_of`: return by column the place on the ground above a point."""
        sin, cos, up = np.sin(self.centre[0]), np.cos(self.centre[0]), up + EARTH_RADIUS_KM
        to_pole, to_equator = north * cos + up * sin, up * cos - north * sin
        latitude = np.degrees(np.arctan2(to_pole, np.hypot(east, to_equator)))
        longitude = (np.degrees(self.centre[1] + np.arctan2(east, to_equator)) + 180) % 360 - 180
        degrees = np.round([latitude, longitude], 9).tolist()
        return dict(zip((self.latitude.name, self.longitude.name), degrees, strict=True))


def _radians(coordinate: Encoding, rows: Rows) -> np.ndarray:
    degrees = coordinate.raw(rows)[0]
    return np.radians(np.where(coordinate.is_usable(degrees), degrees, np.nan), dtype=np.float64)


def _vector_lengths(block: np.ndarray, bounds: np.ndarray) -> np.ndarray:
    """Return each row's length, from a block (components, rows); NaN if one is missing or wild."""
    vectors = np.ascontiguousarray(block.T)
    with np.errstate(over="ignore", invalid="ignore"):
        lengths = np.sqrt(np.vecdot(vectors, vectors), dtype=np.float64)
    # No component is longer than its vector, so short vectors need no look.
    low, high = bounds
    safe_length = min(-low.max(), high.min()) / 1.001
    if lengths.min(initial=np.inf) > _SHORTEST and lengths.max(initial=0) < safe_length:
        return lengths
    # Squares that overflow or vanish in float32 are summed again.
    unsure = ~((lengths > _SHORTEST) & (lengths < np.inf))
    lengths[unsure] = np.linalg.norm(vectors[unsure].astype(np.float64).clip(-1e150, 1e150), axis=1)
    suspects = np.flatnonzero(~(lengths < safe_length))
    is_usable = (vectors[suspects] >= low) & (vectors[suspects] <= high)
    lengths[suspects[~is_usable.all(axis=1)]] = np.nan
    return lengths


class _Selection:
    """Some columns, each of which gives kernels so many of its own."""

    def __init__(self, columns: list[Encoding], widths: list[int]) -> None:
        self._columns, self._names = columns, [column.name for column in columns]
        self._is_plain = np.array([column.is_plain for column in columns], bool)
        self._widths = np.array(widths, np.int64)

    def read(self, rows: Rows, values_of: Callable[[Encoding], np.ndarray]) -> RawColumns:
        """`values_of` is asked for the columns that kernels cannot read where they lie."""
        if isinstance(rows, pa.Table) or not self._is_plain.any():
            return RawColumns(map(values_of, self._columns), rows.num_rows)
        batch, columns = rows.select(self._names), self._columns
        return RawColumns.of_arrow(
            batch, self._is_plain, self._widths, lambda at: values_of(columns[at])
        )


class Unscaled(NamedTuple):
    """Some rows, read out of Arrow but not yet scaled."""

    features: RawRows
    by_column: dict[str, np.ndarray]  # the raw values that had to be worked out


@dataclass(frozen=True)
class Encoder:
    """Turns a table's columns into features: cleaned, scaled and, under cosine, of length 1.

    `columns` holds the features and the columns that are only profiled, in the table's order.
    With `missing="error"`, a missing value is refused instead of being taken as the median.
    """

    columns: tuple[Encoding, ...]
    unit_rows: bool = False
    missing: str = "median"
    outcomes: tuple[str, ...] = ()  # the names of some profiled numbers
    is_steered: bool = False  # whether the first has weighted the features, on this very table

    @cached_property
    def features(self) -> list[Encoding]:
        return [column for column in self.columns if column.scalings]

    @cached_property
    def spans(self) -> dict[str, slice]:
        """Return where each feature column's values lie in a block."""
        ends = np.cumsum([0, *(len(column.scalings) for column in self.features)]).tolist()
        return {column.name: slice(*ends[n : n + 2]) for n, column in enumerate(self.features)}

    @cached_property
    def width(self) -> int:
        return sum(len(column.scalings) for column in self.columns)

    @cached_property
    def numbers(self) -> list[Encoding]:
        """Return the columns that are profiled as a number."""
        return [column for column in self.columns if column.kind != "text"]

    @cached_property
    def place_of_number(self) -> dict[str, int]:
        return {column.name: at for at, column in enumerate(self.numbers)}

    @cached_property
    def scalings(self) -> np.ndarray:
        return scaling_table(scaling for column in self.columns for scaling in column.scalings)

    @cached_property
    def number_scalings(self) -> np.ndarray:
        scalings = [column.profile or column.scalings[0] for column in self.numbers]
        return np.array(scalings).reshape(-1, len(Scaling._fields))

    def check_present(self, names: Any, where: str) -> None:
        missing = [column.name for column in self.features if column.name not in names]
        if not missing:
            return
        first, *others = missing
        message = f"The model needs the column {first!r}, which {where} lacks."
        if others:
            message += f" It also lacks {listing(map(repr, others))}."
        # Another feature cannot be the missing one under a new name.
        needed = {column.name for column in self.features}
        spare = [str(name) for name in names if name not in needed]
        likely = nearest_name(first, spare)
        if likely is not None:
            message += f" Did you mean {likely!r}? Then rename it."
        raise InputError(message)

    @cached_property
    def _as_features(self) -> _Selection:
        return _Selection(self.features, [len(column.scalings) for column in self.features])

    @cached_property
    def _as_numbers(self) -> _Selection:
        return _Selection(self.numbers, [1] * len(self.numbers))

    def unscaled(self, rows: Rows) -> Unscaled:
        by_column: dict[str, np.ndarray] = {}
        columns = self._as_features.read(rows, lambda c: by_column.setdefault(c.name, c.raw(rows)))
        return Unscaled(RawRows(columns, self.scalings, self.unit_rows), by_column)

    def encode(self, rows: Rows, where: str = "the input") -> Encoded:
        encoded = self.unscaled(rows).features.encoded()
        self.check_missing(encoded.tally, where)
        return encoded

    def check_missing(self, tally: Tally, where: str) -> None:
        """Refuse the missing values that scaling met, if they are errors."""
        if self.missing != "error" or not tally.counts.any():
            return
        for column in self.features:
            missing = "null, NaN or infinite values"
            if column.placeholders:
                shown = listing(map(repr, column.placeholders))
                missing += f", or placeholders ({shown}; see features.missing_values),"
            for count, what in ((MISSING, missing), (WILD, "wild values")):
                if tally.counts[self.spans[column.name], count].any():
                    raise InputError(
                        f"Column {column.name!r} has {what} in {where}, and features.missing is "
                        "error. Mend them, filter them out, or set features.missing: auto."
                    )

    def summed(
        self, rows: Rows, unscaled: Unscaled, lengths: np.ndarray | None = None
    ) -> RawColumns:
        """Return the values of `numbers`, for rows whose features have been read.

        The scaled rows' `lengths`, where no value was missing or wild, can spare measuring again.
        """
        if self._numbers_are_the_features:
            return unscaled.features.columns

        def values_of(column: Encoding) -> np.ndarray:
            if lengths is not None and column is self._lone_unscaled_vector:
                return lengths
            return column.profiled(rows, unscaled.by_column.get(column.name))

        return self._as_numbers.read(rows, values_of)

    @cached_property
    def _lone_unscaled_vector(self) -> Encoding | None:
        first, *others = self.features
        is_unscaled = all(one == Scaling(one.low, one.high, one.median) for one in first.scalings)
        return first if first.kind == "vector" and is_unscaled and not others else None

    @cached_property
    def _numbers_are_the_features(self) -> bool:
        is_plain = all(column.kind == "number" and not column.place for column in self.numbers)
        return is_plain and self.numbers == self.features and self.width == len(self.numbers)

    def profiled(self, rows: Rows) -> list[np.ndarray]:
        """Return the values of `numbers`."""
        return [column.profiled(rows) for column in self.numbers]
