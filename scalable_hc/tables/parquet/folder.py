"""Parquet files as a `Source`. Every footer is checked before any row.

Rows are read in batches, however large a row group is.
"""

import hashlib
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from scalable_hc.arrays import null_where, to_arrow, to_numpy
from scalable_hc.engine import Engine
from scalable_hc.errors import InputError, listing
from scalable_hc.tables.any_table import DAYS_IN_MONTH
from scalable_hc.tables.columns import Columns, Counter, blank_batch
from scalable_hc.tables.discover import Found
from scalable_hc.tables.parquet.shards import (
    INTERVAL_AS,
    Footer,
    Shard,
    interval_columns,
    open_shard,
    read_footers,
)
from scalable_hc.tables.schema import unify
from scalable_hc.tables.source import FILE, ROW, Piece, Request, Source, rows_in_a_piece

_FOOTERS_PER_TASK = 64
_DAY_MS = 86_400_000
# An interval is three unsigned integers: months, days and milliseconds.
_UNITS_MS = np.array([DAYS_IN_MONTH * _DAY_MS, _DAY_MS, 1])

type _ReadFooters = Callable[[Sequence[Any]], list[Footer]]


class ParquetFiles(Source):
    """Some shards, in the order given."""

    format = "parquet"

    def __init__(self, found: Sequence[Found], engine: Engine) -> None:
        self.shards = list(dict.fromkeys(file.name for file in found))
        self._footers = all_footers(read_footers, found, engine)
        self._filled = [footer for footer in self._footers if any(footer.group_rows)]
        if not self._filled:
            raise InputError(f"The table has no rows: {listing(self.shards, 3)} holds none.")
        self.schema = unify((footer.shard.file.name, footer.layout) for footer in self._filled)

    def pieces(self) -> list[Piece]:
        return pieces_of(self._filled)

    def fingerprint(self) -> str:
        """Return a digest that changes when a shard is added, removed or written again."""
        shards = [footer.shard for footer in self._footers]
        stamps = [(s.file.path, s.file.size, s.file.modified_ns, s.footer_digest) for s in shards]
        return hashlib.sha256(ascii(stamps).encode()).hexdigest()


class _OfOneTask(NamedTuple):
    """Dask would send a bare list item by item, and so a copy of the schema with each footer."""

    footers: list[Footer]


def all_footers(read: _ReadFooters, shards: Sequence[Any], engine: Engine) -> list[Footer]:
    """Have the workers read the footers, some in each task."""
    starts = range(0, len(shards), _FOOTERS_PER_TASK)
    tasks = [shards[start : start + _FOOTERS_PER_TASK] for start in starts]
    results = engine.map("footers", partial(_read_some, read), tasks)
    return [footer for result in results for footer in result.footers]


def _read_some(read: _ReadFooters, shards: Sequence[Any]) -> _OfOneTask:
    return _OfOneTask(read(shards))


def pieces_of(footers: list[Footer]) -> list[Piece]:
    """Group whole row groups into pieces. pyarrow cannot start reading inside one."""
    total = sum(sum(footer.group_rows) for footer in footers)
    wanted = rows_in_a_piece(total)
    pieces: list[Piece] = []
    parts, piece_rows = [], 0
    for footer in footers:
        first_group = first_row = 0
        for stop, group_rows in enumerate(footer.group_rows, 1):
            piece_rows += group_rows
            if piece_rows >= wanted or stop == len(footer.group_rows):
                sizes = footer.group_rows[first_group:stop]
                parts.append(RowGroups(footer.shard, first_group, first_row, sizes))
                first_group, first_row = stop, first_row + sum(sizes)
            if piece_rows >= wanted:
                pieces.append(Piece(len(pieces), tuple(parts), piece_rows))
                parts, piece_rows = [], 0
    if piece_rows:
        pieces.append(Piece(len(pieces), tuple(parts), piece_rows))
    return pieces


class RowGroups(NamedTuple):
    """Consecutive row groups of one shard: the `Part` of a Parquet folder."""

    stored_in: Shard
    first_group: int
    first_row: int
    group_rows: tuple[int, ...]

    @property
    def shard(self) -> str:
        return self.stored_in.file.name

    @property
    def keys(self) -> dict[str, str | None]:
        return self.stored_in.keys

    def batches(self, request: Request) -> Iterator[pa.RecordBatch]:
        groups = range(self.first_group, self.first_group + len(self.group_rows))
        with open_shard(self.stored_in, groups, request.few_values) as parquet:
            columns = Columns(request.names, parquet.schema_arrow, _implied(self.stored_in))
            intervals = [name for name in interval_columns(parquet) if name in columns.to_read]
            row = self.first_row
            for group, n_rows in zip(groups, self.group_rows, strict=True):
                end = row + n_rows
                if columns.to_read:
                    batches = parquet.iter_batches(
                        request.batch_rows, [group], columns.to_read, use_threads=False
                    )
                else:
                    batches = _blank_batches(n_rows, request.batch_rows)
                for batch in batches:
                    yield _with_durations(columns.complete(batch, row), intervals)
                    row += batch.num_rows
                if row != end:
                    raise OSError("a row group does not hold the rows that the footer states")


def _implied(shard: Shard) -> dict[str, str | Counter | None]:
    implied: dict[str, str | Counter | None] = {FILE: shard.file.name, **shard.keys}
    implied.setdefault(ROW, Counter(shard.file.first_row))
    index = shard.range_index
    if index:
        implied[index.name] = Counter(index.start, index.step)
    return implied


def _with_durations(batch: pa.RecordBatch, intervals: list[str]) -> pa.RecordBatch:
    for name in intervals:
        at = batch.schema.get_field_index(name)
        batch = batch.set_column(at, name, _as_duration(batch[name]))
    return batch


def _blank_batches(n_rows: int, batch_rows: int) -> Iterator[pa.RecordBatch]:
    for start in range(0, n_rows, batch_rows):
        yield blank_batch(min(batch_rows, n_rows - start))


def _as_duration(intervals: pa.Array) -> pa.Array:
    """Decode Parquet's INTERVAL, as DuckDB writes the difference of two times."""
    counts = np.frombuffer(intervals.buffers()[1], "<u4", 3 * len(intervals), 12 * intervals.offset)
    milliseconds = to_arrow(counts.reshape(-1, 3) @ _UNITS_MS)
    return null_where(milliseconds, to_numpy(intervals.is_null(), bool)).view(INTERVAL_AS)
