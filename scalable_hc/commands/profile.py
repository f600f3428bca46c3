"""`profile`: the columns of any other table, by segment. The two are joined on their ids.

Each id becomes one number, its *key*: itself if it is an integer, and otherwise a 64-bit hash.
"""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from scalable_hc import limits
from scalable_hc.arrays import texts, to_arrow, to_numpy, to_strings, whole
from scalable_hc.columns.ids import checked_ids
from scalable_hc.config.load import Overrides, check_overrides, load_config, with_data
from scalable_hc.describe.outcomes import estimates
from scalable_hc.engine import Engine, Progress
from scalable_hc.errors import ConfigError, InputError, StoreError, counted, listing
from scalable_hc.native.column_sums import MISSING_ROWS, SQUARES, TOTAL, ColumnSums
from scalable_hc.native.raw_columns import RawColumns
from scalable_hc.result import Path, store_at
from scalable_hc.store.label_join import Portion, Portioner
from scalable_hc.store.run_labels import RowGroup, RunLabels, has_own_id, segment_names
from scalable_hc.tables.ids import KeyIndex, keys_of
from scalable_hc.tables.schema import plain
from scalable_hc.tables.source import Piece, gathered
from scalable_hc.tables.table import OPENING_KEYS, Head, Table, open_table
from scalable_hc.tables.text_format import without_blanks
from scalable_hc.tables.values import ANSWERS, as_answers, standardised, text_codes

_SETTABLE = (*OPENING_KEYS, "input.id", "input.filter", "engine.workers")
_ROWS_AT_ONCE = 250_000

log = logging.getLogger(__name__)


def profile(
    store: Path,
    input: Path | Sequence[Path] | None = None,
    columns: str | Sequence[str] = (),
    overrides: Overrides | None = None,
    *,
    data: Any = None,
    run: str | None = None,
    progress: Progress | None = None,
) -> list[dict[str, Any]]:
    """Return a record for each segment and column of `input` or `data`. The store is only read.

    A text column has a record for each `value`, whose `mean` is that value's share. `matched` says
    how many of the segment's `ids` the table has.
    """
    if not columns or (input is None) == (data is None):
        raise ConfigError("profile needs columns, and one of input and data.")
    check_overrides(overrides, _SETTABLE, "profile")
    opened = store_at(store)
    summary = opened.summary(opened.resolve(run))
    labels = RunLabels.of_run(summary)
    settings = {"input": {"path": input, "id": labels.ids.names}, "output": {"path": store}}
    config = load_config(settings, with_data(overrides, data))
    with Engine("threads", config.engine.workers, progress) as engine:
        table = open_table(config.input, engine, None, data)
        if not has_own_id(summary) and table.source.fingerprint != summary["input"]["fingerprint"]:
            raise StoreError("This run has no id, so only its own table can be joined to it.")
        if table.source.skipped:
            log.warning(f"Skipped: {listing(table.source.skipped, 3)}.")
        ids = _table_ids(table, config.input.id, labels.ids)
        names = dict.fromkeys([columns] if isinstance(columns, str) else columns)
        wanted = [_column(table, name, engine) for name in names]
        # Of very many segments, the summary lists the largest.
        segments = sorted({-1, *(segment["id"] for segment in summary["segments"])})
        join = _Join(labels, table, ids, wanted, segments)
        sums = join.run(engine)
        if not sums.matched.any():
            raise join.no_match_error()
    log.warning(
        f"Matched {sums.matched.sum():,.0f} of the run's {sums.ids.sum():,.0f} ids, in "
        f"{sums.rows.sum():,.0f} of the table's {counted(int(table.rows.sum()), 'row')}."
    )
    return list(_records(join, sums, segment_names(summary)))


def _table_ids(table: Table, wanted: str | tuple[str, ...], of_run: pa.Schema) -> pa.Schema:
    names = of_run.names if isinstance(wanted, str) else wanted
    try:
        if len(names) != len(of_run):
            raise ConfigError(f"input.id has {counted(len(names), 'column')}.")
        ids = checked_ids(table.schema, tuple(names))
    except ConfigError as error:
        raise ConfigError(
            f"The run's id is {listing(of_run.names)}. {error} If this table has another name for "
            "it, give that with --set input.id=NAME."
        ) from None
    types = [
        plain(table.schema[name].lossless_type) if name in table.schema else kind
        for name, kind in zip(ids, of_run.types, strict=True)
    ]
    return pa.schema(zip(ids, types, strict=True))


class _Column(NamedTuple):
    """A column to profile: numbers, yes and no as 1 and 0, or codes for its text `values`."""

    name: str
    values: tuple[str, ...] = ()
    yes: str | None = None
    origin: float = 0.0  # Sums count from a usual value, which keeps their digits.

    def read(self, batch: pa.RecordBatch) -> pa.Array:
        column = batch[self.name]
        if self.yes:
            return to_arrow(as_answers(column, self.name))
        if not self.values:
            return standardised(column, self.name, "number")
        known = texts(self.values).cast(pa.large_string())
        return to_arrow(text_codes(column, self.name, known, known[:0]).astype(np.int16))


def _column(table: Table, name: str, engine: Engine) -> _Column:
    column = table.schema.named(name, "--columns")
    name = column.name
    if column.kind == "number" and not column.is_category:
        first = to_numpy(Head(table, [name], engine).values(name, "number"), np.float64, np.nan)
        usable = np.sort(first[np.abs(first) <= limits.MAGNITUDE])
        return _Column(name, origin=usable[len(usable) // 2] if len(usable) else 0.0)
    if column.kind not in ("text", "number", "empty"):
        raise ConfigError(f"{name!r} is {column.types_in_words()}. profile takes numbers and text.")

    def values_in(piece: Piece) -> set[str]:
        found: set[str] = set()
        for _, batch in table.reader.batches(piece, [name], few_values=frozenset([name])):
            found.update(
                map(str, to_strings(standardised(pc.unique(batch[name]).drop_null(), name, "text")))
            )
            if len(found) > limits.CATEGORIES:
                break
        return found

    found: set[str] = set()
    for of_piece in engine.map("values", values_in, table.pieces):
        found |= of_piece
        if len(found) > min(limits.CATEGORIES, max(10, table.rows.sum() / 2)):
            raise InputError(f"{name!r} has too many different texts to count. Group them first.")
    values = sorted(value for value in found if value.strip())
    answers = [
        ANSWERS.get(word.strip().lower()) for word in without_blanks(texts(values)).to_pylist()
    ]
    if answers and None not in answers:
        return _Column(name, yes="yes")
    return _Column(name, tuple(values))


class _Span(NamedTuple):
    """A piece of the table, with the bounds of its keys if they are of use."""

    piece: Piece
    rows: int
    low: int | None
    high: int | None


class _Sums(NamedTuple):
    """By segment, and last for the segments that are not listed."""

    ids: np.ndarray
    matched: np.ndarray  # of the ids
    rows: np.ndarray  # of the table
    row_pairs: np.ndarray  # the sum over ids of the square of their rows
    columns: list[np.ndarray]  # for a number as `ColumnSums` gives them, or else counts by value

    def plus(self, other: _Sums) -> _Sums:
        columns = list(map(np.add, self.columns, other.columns, strict=True))
        return _Sums(*map(np.add, self[:-1], other[:-1], strict=True), columns)


@dataclass(frozen=True)
class _Join:
    """Sums up the table's rows by segment. A row counts once in each segment that its id is in."""

    labels: RunLabels
    table: Table
    ids: pa.Schema  # the table's
    columns: list[_Column]
    segments: list[int]  # ascending

    def run(self, engine: Engine) -> _Sums:
        groups, table = self.labels.groups, self.table
        spans = [
            _Span(p, int(n), None, None) for p, n in zip(table.pieces, table.rows, strict=True)
        ]
        types = [*self.ids.types, *self.labels.ids.types]
        if len(self.ids) == 1 and all(map(pa.types.is_signed_integer, types)):
            spans = list(engine.map("bounds", self._with_bounds, spans))
        portioner = Portioner(self._read, n_ids=1)
        portions = portioner.portions([groups, spans], engine)
        return reduce(_Sums.plus, engine.map("profile", self._sums_in, portions))

    def _with_bounds(self, span: _Span) -> _Span:
        batches = self.table.reader.batches(span.piece, self.ids.names)
        ends = [end.as_py() for _, batch in batches for end in pc.min_max(batch[0]).values()]
        ends = [end for end in ends if end is not None] or [0]
        return span._replace(low=min(ends), high=max(ends))

    def _read(self, group: RowGroup | _Span) -> Iterator[pa.Table]:
        """Yield the keys, and then the segments or the columns. Null ids are passed over."""
        if isinstance(group, RowGroup):
            rows = group.read([*self.labels.ids.names, "segment"])
            keys = keys_of(rows.columns[:-1], self.labels.ids, self.ids)
            yield _keyed(keys, [rows["segment"]])
            return
        names = [*self.ids.names, *(column.name for column in self.columns)]
        few_values = frozenset(
            column.name for column in self.columns if column.values or column.yes
        )
        for _, batch in self.table.reader.batches(group.piece, names, few_values=few_values):
            keys = keys_of([batch[name] for name in self.ids.names], self.ids, self.labels.ids)
            yield _keyed(keys, [column.read(batch) for column in self.columns])

    @cached_property
    def _places(self) -> np.ndarray:
        """By segment id plus one, the segment's place in the sums."""
        places = np.full(self.segments[-1] + 3, len(self.segments), np.int32)
        places[np.array(self.segments) + 1] = range(len(self.segments))
        return places

    def _sums_in(self, portion: Portion) -> _Sums:
        read_labels, read_table = portion.readers
        nowhere = len(self.segments) + 1
        labels = list(read_labels())
        keys, segments = (
            to_numpy(pa.chunked_array([whole(rows[n]) for rows in labels], kind), np.int64)
            for n, kind in enumerate([pa.int64(), pa.int32()])
        )
        index = KeyIndex(keys)
        rounds = _places_by_id(index.firsts, self._places.take(segments + 1, mode="clip"), nowhere)

        n_rows = np.zeros(len(keys) + 1)
        sums = [_summed(column, None, np.zeros(0, np.int32), nowhere) for column in self.columns]
        for some in gathered(read_table(), len, _ROWS_AT_ONCE):
            rows = pa.concat_tables(some)
            found = index.find(to_numpy(rows[0], np.int64))
            n_rows += np.bincount(found, minlength=len(n_rows))
            for places in (by_id[found] for by_id in rounds):
                for n, column in enumerate(self.columns):
                    sums[n] += _summed(column, rows[1 + n], places, nowhere)
        counts = [
            sum(np.bincount(by_id, weights, nowhere + 1)[:-1] for by_id in rounds)
            for weights in (None, n_rows > 0, n_rows, n_rows**2)
        ]
        return _Sums(*counts, sums)

    def no_match_error(self) -> InputError:
        of_run = self.labels.groups[0].read(self.labels.ids.names)
        _, of_table = next(self.table.reader.batches(self.table.pieces[0], self.ids.names))
        ours, theirs = (
            listing(
                " ".join(map(str, row.values())) for row in rows.select(ids.names)[:3].to_pylist()
            )
            for rows, ids in ((of_run, self.labels.ids), (of_table, self.ids))
        )
        return InputError(
            f"No id of this table is in the run. The table has {theirs}, and the run {ours}."
        )


def _keyed(keys: pa.Array, columns: list[pa.Array]) -> pa.Table:
    rows = pa.Table.from_arrays([keys, *columns], list(map(str, range(1 + len(columns)))))
    return rows.filter(keys.is_valid()) if keys.null_count else rows


def _places_by_id(ids: np.ndarray, places: np.ndarray, nowhere: int) -> list[np.ndarray]:
    """Return the place of each id's segment: in one array, unless ids are in several segments."""
    rounds, size = [], len(ids) + 1
    while len(ids) or not rounds:
        rounds.append(np.full(size, nowhere, np.int32))
        rounds[-1][ids] = places
        is_left = rounds[-1][ids] != places
        ids, places = ids[is_left], places[is_left]
    return rounds


def _summed(column: _Column, values: Any, places: np.ndarray, nowhere: int) -> np.ndarray:
    values = pa.nulls(0) if values is None else values
    if column.values:
        width = len(column.values) + 2  # with the missing and the blank ones
        cells = places * width + to_numpy(values, np.int32) + 1
        return np.bincount(cells, minlength=(nowhere + 1) * width).reshape(-1, width)[:-1, 1:-1]
    sums = ColumnSums(np.array([[-limits.MAGNITUDE, limits.MAGNITUDE, column.origin]]), nowhere + 1)
    numbers = RawColumns([to_numpy(values, np.float64, np.nan)], len(places))
    sums.add(numbers, places, np.ones(len(places)))
    return sums.by_group()[:-1, 0]


def _records(join: _Join, sums: _Sums, names: dict[int, str]) -> Iterator[dict[str, Any]]:
    def with_total(by_segment: np.ndarray) -> np.ndarray:
        return np.concatenate([by_segment, by_segment.sum(axis=0, keepdims=True)])

    # The rows of one id are no independent evidence, so together they count about as one.
    independence = with_total(sums.rows) / with_total(sums.row_pairs).clip(1)
    for column, summed in zip(join.columns, map(with_total, sums.columns), strict=True):
        if column.values:
            rows = summed.sum(axis=1)
            moments = {value: (summed[:, n], summed[:, n]) for n, value in enumerate(column.values)}
        else:
            rows = with_total(sums.rows) - summed[:, MISSING_ROWS]
            moments = {column.yes: (summed[:, TOTAL], summed[:, SQUARES])}
        for value, totals in moments.items():
            offsets, squares = np.array(totals) / np.where(rows, rows, np.nan)
            found = estimates(
                rows, rows * independence, offsets + column.origin, squares - offsets**2
            )
            for at, segment in enumerate(join.segments):
                if sums.ids[at]:
                    about = {"segment": segment, "segment_name": names.get(segment)}
                    about |= {"column": column.name, "value": value}
                    counts = {"ids": int(sums.ids[at]), "matched": int(sums.matched[at])}
                    yield about | found[at]._asdict() | counts
