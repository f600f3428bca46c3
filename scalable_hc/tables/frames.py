"""The table that a program passes as `data`, as a `Source`.

One that lies in this process's memory is read there, a batch at a time. Any other is written to
scratch Parquet files, in flat memory.
"""

import uuid
from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from scalable_hc import files
from scalable_hc.arrays import without_views
from scalable_hc.engine import Engine
from scalable_hc.errors import InputError
from scalable_hc.files.scratch import Scratch
from scalable_hc.tables.any_table import (
    FrameColumns,
    PandasColumns,
    batches_of,
    columns_in_memory,
    readable,
)
from scalable_hc.tables.columns import Columns, Counter, blank_batch
from scalable_hc.tables.discover import Found
from scalable_hc.tables.gathering import gathered
from scalable_hc.tables.parquet.folder import ParquetFiles
from scalable_hc.tables.parquet.shards import copy_of, read_notes, with_stored_index
from scalable_hc.tables.schema import Layout, unify
from scalable_hc.tables.source import FILE, ROW, Piece, Request, Source, rows_in_a_piece
from scalable_hc.tables.structs import names_and_types

_NAME = "data"  # what messages and the column `FILE` call a frame
_BATCH_VALUES = 1 << 20
_FILE_BYTES = 64 << 20
_GROUP_ROWS = 125_000

# A file, and how many rows it holds.
type _Written = tuple[str, int]


def open_frame(data: Any, scratch: Scratch, engine: Engine) -> Source:
    offers = type(data)  # A frame itself would answer with any column of that name.
    if hasattr(offers, "to_delayed") and hasattr(offers, "iterrows"):  # Dask
        return _CopiedFrame(_copy_partitions(data, scratch.shared, engine), engine)
    columns = columns_in_memory(data)
    if columns is not None and engine.shares_memory:
        return _InMemory(columns)
    batches: Iterable[pa.RecordBatch]
    if columns is None:
        batches = map(readable, batches_of(data))
    else:
        batches = _InMemory(columns).all_batches()
    with engine.timing("convert"):
        copies = _as_shards(_write(batches, f"{scratch.shared}/stream"))
    return _CopiedFrame(copies, engine)


class _Rows(NamedTuple):
    """Consecutive rows of a frame: its `Part`. Only threads read it, so it is never pickled."""

    frame: FrameColumns
    schema: pa.Schema  # the frame's, once it is `readable`
    implied: Mapping[str, str | Counter]
    start: int
    stop: int

    @property
    def shard(self) -> str:
        return _NAME

    @property
    def keys(self) -> dict[str, str | None]:
        return {}

    def batches(self, request: Request) -> Iterator[pa.RecordBatch]:
        columns = Columns(request.names, self.schema, self.implied)
        names = columns.whole_columns
        has_odd_types = self.schema != self.frame.schema
        for start in range(self.start, self.stop, request.batch_rows):
            stop = min(start + request.batch_rows, self.stop)
            arrays = [self.frame.read(name, start, stop) for name in names]
            read = pa.RecordBatch.from_arrays(arrays, names) if names else blank_batch(stop - start)
            yield columns.complete(readable(read) if has_odd_types else read, start)


class _InMemory(Source):
    """A frame that nothing changes while the job runs."""

    format = "frame"

    def __init__(self, frame: FrameColumns) -> None:
        if not frame.n_rows:
            raise InputError("data has no rows.")
        self._frame = frame
        self._implied: dict[str, str | Counter] = {FILE: _NAME, ROW: Counter(0)}
        self._fingerprint = uuid.uuid4().hex
        empty = [pa.nulls(0, field.type) for field in frame.schema]
        self._schema = readable(pa.RecordBatch.from_arrays(empty, schema=frame.schema)).schema
        fields = names_and_types(without_views(self._schema))  # as the reader passes them on
        notes = read_notes(frame.schema, frame.n_rows)
        self._index = notes.range_index
        if self._index:
            fields = (*fields, (self._index.name, pa.int64()))
            self._implied[self._index.name] = Counter(self._index.start, self._index.step)
        self.shards = [_NAME]
        layout = Layout(fields, index_columns=notes.index_columns, categories=notes.categories)
        self.schema = unify([(_NAME, layout)])

    def pieces(self) -> list[Piece]:
        n_rows = self._frame.n_rows
        size = rows_in_a_piece(n_rows)
        pieces = []
        for number, start in enumerate(range(0, n_rows, size)):
            part = self._rows(start, min(start + size, n_rows))
            pieces.append(Piece(number, (part,), part.stop - start))
        return pieces

    def _rows(self, start: int, stop: int) -> _Rows:
        return _Rows(self._frame, self._schema, self._implied, start, stop)

    def fingerprint(self) -> str:
        """A digest of the rows would cost as much as labelling them, so every frame is new."""
        return self._fingerprint

    def all_batches(self) -> Iterator[pa.RecordBatch]:
        """Yield the whole table, with pandas' notes on it and its index as a column."""
        schema = self._frame.schema
        names = [*schema.names, self._index.name] if self._index else schema.names
        metadata = schema.metadata
        if self._index:
            metadata = with_stored_index(metadata, self._index.name)
        everything = self._rows(0, self._frame.n_rows)
        for batch in everything.batches(Request(names, _BATCH_VALUES // len(names), frozenset())):
            yield batch.replace_schema_metadata(metadata)


class _CopiedFrame(ParquetFiles):
    """A frame that was written to scratch, so that every pass and worker sees the same rows."""

    format = "frame"

    def __init__(self, copies: list[Found], engine: Engine) -> None:
        if not copies:
            raise InputError("data has no rows. A stream can be read only once.")
        super().__init__(copies, engine)
        self._fingerprint = uuid.uuid4().hex

    def fingerprint(self) -> str:
        return self._fingerprint


def _copy_partitions(frame: Any, folder: str, engine: Engine) -> list[Found]:
    """Have each partition of a Dask frame written by the worker that computes it."""
    written = engine.map_partitions("convert", partial(_write_partition, folder), frame)
    return _as_shards([file for of_partition in written for file in of_partition])


def _write_partition(folder: str, numbered: tuple[int, Any]) -> list[_Written]:
    number, partition = numbered
    if not len(partition):
        return []
    return _write(_InMemory(PandasColumns(partition)).all_batches(), f"{folder}/{number}")


def _write(batches: Iterable[pa.RecordBatch], stem: str) -> list[_Written]:
    written = []
    plain = (batch.cast(without_views(batch.schema)) for batch in batches if batch.num_rows)
    for number, of_file in enumerate(gathered(plain, lambda batch: batch.nbytes, _FILE_BYTES)):
        rows = pa.Table.from_batches(of_file)
        path = f"{stem}-{number}.parquet"
        with files.writing(path, durable=False) as sink:
            pq.write_table(
                rows,
                sink,
                row_group_size=_GROUP_ROWS,
                compression="none",
                use_dictionary=False,
                write_statistics=False,
            )
        written.append((path, rows.num_rows))
    return written


def _as_shards(written: list[_Written]) -> list[Found]:
    shards, first_row = [], 0
    for path, n_rows in written:
        shards.append(copy_of(_NAME, path, {}, first_row))
        first_row += n_rows
    return shards
