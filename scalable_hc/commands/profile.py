"""`profile`: the columns of any other table, by segment. The two are joined on their ids.

Each id becomes one number, its *key*: itself if it is an integer, and otherwise a 64-bit hash.
"""

import logging
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from scalable_hc import limits
from scalable_hc.arrays import texts, to_arrow, to_numpy, to_strings
from scalable_hc.columns.ids import checked_ids
from scalable_hc.commands.ids import id_types
from scalable_hc.config.load import Overrides, check_overrides, load_config, with_data
from scalable_hc.describe.outcomes import estimates
from scalable_hc.engine import Engine, Progress
from scalable_hc.errors import ConfigError, InputError, StoreError, counted, listing
from scalable_hc.native.column_sums import MISSING_ROWS, SQUARES, TOTAL, ColumnSums
from scalable_hc.native.raw_columns import RawColumns
from scalable_hc.result import Path, named_run, store_at
from scalable_hc.store.label_join import Portion, Portioner
from scalable_hc.store.run_labels import RowGroup, RunLabels, has_own_id, segment_names
from scalable_hc.tables.ids import KeyIndex, keys_of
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
    summary = opened.summary(opened.resolve(named_run(store, run)))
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
        return id_types(table.schema, checked_ids(table.schema, tuple(names)))
    except ConfigError as error:
        raise ConfigError(
            f"The run's id is {listing(of_run.names)}. {error} If this table has another name for "
            "it, give that with --set input.id=NAME."
        ) from None


class _Column(NamedTuple):
    """A column to profile: numbers, yes and no as 1 and 0, or codes for its text `values`."""

    name: str
    values: tuple[str, ...] = ()
    is_yes_or_no: bool = False
    origin: float = 0.0  # Sums count from a usual value, which keeps their digits.

    def read(self, batch: pa.RecordBatch) -> pa.Array:
        column = batch[self.name]
        if self.is_yes_or_no:
            return to_arrow(as_answers(column, self.name))
        if not self.values:
            return standardised(column, self.name, "number")
        known = texts(self.values).cast(pa.large_string())
        return to_arrow(text_codes(column, self.name, known, known[:0]).astype(np.int16))

    def summed(self, read: pa.ChunkedArray, groups: np.ndarray, n_groups: int) -> np.ndarray:
        """Return by group the count of each value, or else the sums of `ColumnSums`."""
        if not self.values:
            return _sums(to_numpy(read, np.float64, np.nan), groups, n_groups, self.origin)
        width = len(self.values) + 2  # with the missing and the blank ones
        cells = groups * width + to_numpy(read, np.int32) + 1
        return np.bincount(cells, minlength=n_groups * width).reshape(-1, width)[:, 1:-1]


def _sums(numbers: np.ndarray, groups: np.ndarray, n_groups: int, origin: float = 0) -> np.ndarray:
    sums = ColumnSums(np.array([[-limits.MAGNITUDE, limits.MAGNITUDE, origin]]), n_groups)
    sums.add(RawColumns([numbers], len(groups)), groups, np.ones(len(groups)))
    return sums.by_group()[:, 0]


def _column(table: Table, name: str, engine: Engine) -> _Column:
    column = table.schema.named(name, "--columns")
    name = column.name
    if column.kind == "number" and not column.is_category:
        first = to_numpy(Head(table, [name], engine).values(name, "number"), np.float64, np.nan)
        usable = np.sort(first[np.abs(first) <= limits.MAGNITUDE])
        return _Column(name, origin=usable[len(usable) // 2] if len(usable) else 0.0)
    if column.kind not in ("text", "number", "empty"):
        raise ConfigError(f"{name!r} is {column.types_in_words()}. profile takes numbers and text.")
    most = min(limits.CATEGORIES, max(10, table.rows.sum() / 2))

    def values_in(piece: Piece) -> set[str]:
        batches = table.reader.batches(piece, [name], few_values=frozenset([name]))
        distinct = (standardised(batch[name].unique(), name, "text") for _, batch in batches)
        return union(set(filter(None, to_strings(values))) for values in distinct)

    def union(sets: Iterable[set[str]]) -> set[str]:
        found: set[str] = set()
        for values in sets:
            if len(found := found | values) > most:
                raise InputError(f"{name!r} has too many different texts to count. Group them.")
        return found

    values = sorted(filter(str.strip, engine.reduce("values", values_in, table.pieces, union)))
    words = {word.strip().lower() for word in without_blanks(texts(values)).to_pylist()}
    is_yes_or_no = bool(words) and words <= ANSWERS.keys()
    return _Column(name, () if is_yes_or_no else tuple(values), is_yes_or_no)


class _Span(NamedTuple):
    """A piece of the table, with the bounds of its keys if they are of use."""

    piece: Piece
    rows: int
    low: int | None = None
    high: int | None = None


class _Sums(NamedTuple):
    """By group: each of the listed segments, and then the others as one."""

    ids: np.ndarray
    matched: np.ndarray  # of the ids
    rows: np.ndarray  # of the table
    row_pairs: np.ndarray  # the sum over ids of the square of their rows
    columns: list[np.ndarray]

    def plus(self, other: _Sums) -> _Sums:
        counts = map(np.add, self[:-1], other[:-1], strict=True)
        return _Sums._make([*counts, list(map(np.add, self.columns, other.columns, strict=True))])


@dataclass(frozen=True)
class _Join:
    """Sums up the table's rows by segment. A row counts once in each segment that its id is in."""

    labels: RunLabels
    table: Table
    ids: pa.Schema  # the table's
    columns: list[_Column]
    segments: list[int]  # ascending

    def run(self, engine: Engine) -> _Sums:
        spans = list(map(_Span, self.table.pieces, self.table.rows.tolist(), strict=True))
        types = [*self.ids.types, *self.labels.ids.types]
        if len(self.ids) == 1 and all(map(pa.types.is_signed_integer, types)):
            spans = list(engine.map("bounds", self._with_bounds, spans))
        portions = Portioner(self._read, n_ids=1).portions([self.labels.groups, spans], engine)
        return reduce(_Sums.plus, engine.map("profile", self._sums_in, portions))

    def _with_bounds(self, span: _Span) -> _Span:
        [name] = self.ids.names
        batches = self.table.reader.batches(span.piece, [name])
        ends = [end.as_py() for _, batch in batches for end in pc.min_max(batch[name]).values()]
        ends = [end for end in ends if end is not None] or [0]
        return span._replace(low=min(ends), high=max(ends))

    def _read(self, part: RowGroup | _Span) -> Iterator[pa.Table]:
        """Yield the keys, and then the segments or the columns. Null ids are passed over."""
        if isinstance(part, RowGroup):
            *ids, segments = part.read([*self.labels.ids.names, "segment"]).columns
            yield _keyed(keys_of(ids, self.labels.ids, self.ids), [segments])
            return
        names = [*self.ids.names, *(column.name for column in self.columns)]
        few_values = frozenset(c.name for c in self.columns if c.values or c.is_yes_or_no)
        for _, batch in self.table.reader.batches(part.piece, names, few_values=few_values):
            keys = keys_of([batch[name] for name in self.ids.names], self.ids, self.labels.ids)
            yield _keyed(keys, [column.read(batch) for column in self.columns])

    def _groups_of(self, segments: np.ndarray) -> np.ndarray:
        groups = np.full(self.segments[-1] + 3, len(self.segments), np.int32)
        groups[np.array(self.segments) + 1] = range(len(self.segments))
        return groups.take(segments + 1, mode="clip")

    def _sums_in(self, portion: Portion) -> _Sums:
        read_labels, read_table = portion.readers
        no_labels = _keyed(pa.nulls(0, pa.int64()), [pa.nulls(0, pa.int32())])
        keys, segments = pa.concat_tables([no_labels, *read_labels()]).columns
        index = KeyIndex(to_numpy(keys, np.int64))
        n_groups = len(self.segments) + 2  # The very last takes the rows that match no id.
        layers = _layers(index.firsts, self._groups_of(to_numpy(segments, np.int32)), n_groups - 1)

        rows_of_id = np.zeros(len(keys) + 1)
        sums = [column.summed(keys[:0], layers[0][:0], n_groups) for column in self.columns]
        for some in gathered(read_table(), len, _ROWS_AT_ONCE):
            wanted, *columns = pa.concat_tables(some).columns
            found = index.find(to_numpy(wanted, np.int64))
            np.add.at(rows_of_id, found, 1.0)
            for groups in (layer[found] for layer in layers):
                for column, values, total in zip(self.columns, columns, sums, strict=True):
                    total += column.summed(values, groups, n_groups)
        rows_of_id[rows_of_id == 0] = np.nan
        of_ids = np.sum([_sums(rows_of_id, layer, n_groups) for layer in layers], axis=0)[:-1].T
        ids = np.sum([np.bincount(layer, minlength=n_groups) for layer in layers], axis=0)[:-1]
        matched = ids - of_ids[MISSING_ROWS]
        return _Sums(ids, matched, of_ids[TOTAL], of_ids[SQUARES], [total[:-1] for total in sums])

    def no_match_error(self) -> InputError:
        def shown(rows: pa.Table, ids: pa.Schema) -> str:
            first = rows.select(ids.names)[:3].to_pylist()
            return listing(" ".join(map(str, row.values())) for row in first)

        _, of_table = next(self.table.reader.batches(self.table.pieces[0], self.ids.names))
        of_run = self.labels.groups[0].read(self.labels.ids.names)
        return InputError(
            f"No id of this table is in the run. The table has {shown(of_table, self.ids)}, "
            f"and the run {shown(of_run, self.labels.ids)}."
        )


def _keyed(keys: pa.Array, columns: list[pa.Array]) -> pa.Table:
    rows = pa.Table.from_arrays([keys, *columns], list(map(str, range(1 + len(columns)))))
    return rows.filter(keys.is_valid()) if keys.null_count else rows


def _layers(ids: np.ndarray, groups: np.ndarray, no_group: int) -> list[np.ndarray]:
    """Return each id's group: in one array, unless some id is in several segments."""
    layers: list[np.ndarray] = []
    size = len(ids) + 1
    while len(ids) or not layers:
        layers.append(np.full(size, no_group, np.int32))
        layers[-1][ids] = groups
        is_left = layers[-1][ids] != groups
        ids, groups = ids[is_left], groups[is_left]
    return layers


def _records(join: _Join, sums: _Sums, names: dict[int, str]) -> Iterator[dict[str, Any]]:
    def with_total(by_group: np.ndarray) -> np.ndarray:
        return np.concatenate([by_group, by_group.sum(axis=0, keepdims=True)])

    # The rows of one id are no independent evidence, so together they count about as one.
    independence = with_total(sums.rows) / with_total(sums.row_pairs).clip(1)
    for column, summed in zip(join.columns, map(with_total, sums.columns), strict=True):
        if column.values:
            rows = summed.sum(axis=1)
            moments = [(value, summed.T[[n, n]]) for n, value in enumerate(column.values)]
        else:
            rows = with_total(sums.rows) - summed[:, MISSING_ROWS]
            moments = [("yes" if column.is_yes_or_no else "", summed.T[[TOTAL, SQUARES]])]
        for value, totals in moments:
            offsets, squares = totals / np.where(rows, rows, np.nan)
            means, variances = offsets + column.origin, squares - offsets**2
            found = estimates(rows, rows * independence, means, variances)
            for at in np.flatnonzero(sums.ids[:-1]):
                about = {"segment": join.segments[at], "segment_name": names.get(join.segments[at])}
                counts = {"ids": int(sums.ids[at]), "matched": int(sums.matched[at])}
                of_column = {"column": column.name, "value": value or None}
                yield about | of_column | found[at]._asdict() | counts
