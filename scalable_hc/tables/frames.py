"""The table that a program passes as `data`, as a `Source`.

One that lies in this process's memory is read there, a batch at a time. Any other is written to
scratch Parquet files, in flat memory.
"""

import json
import uuid
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from scalable_hc import files
from scalable_hc.arrays import without_views
from scalable_hc.engine import Engine
from scalable_hc.errors import InputError
from scalable_hc.files.owner import Scratch
from scalable_hc.tables.any_table import (
    FrameColumns,
    PandasColumns,
    batches_of,
    columns_in_memory,
    readable,
)
from scalable_hc.tables.parquet import (
    SCRATCH_OPTIONS,
    PandasNotes,
    copy_of,
    open_parquet,
    pandas_notes,
)
from scalable_hc.tables.schema import names_and_types, unify
from scalable_hc.tables.source import (
    COUNTING,
    FILE,
    ROW,
    Implied,
    Piece,
    Request,
    Source,
    WantedColumns,
    blank_batch,
    gathered,
    rows_in_a_piece,
)

_NAME = "data"  # what messages and the column `FILE` call a frame
_BATCH_VALUES = 1 << 20
_FILE_BYTES = 64 << 20
_GROUP_ROWS = 125_000

# A file, and how many rows it holds.
type _Written = tuple[str, int]


def open_frame(data: Any, scratch: Scratch, engine: Engine) -> Source:
    """A digest of the rows would cost as much as labelling them, so every frame counts as new."""
    fingerprint, columns = uuid.uuid4().hex, columns_in_memory(data)
    if columns is not None and not columns.n_rows:
        raise InputError("data has no rows.")
    if columns is not None and engine.shares_memory:
        rows = _Rows.of(columns)
        layout = rows.notes.layout(names_and_types(without_views(rows.schema)))  # as it is read
        return Source("frame", unify([(_NAME, layout)]), [_NAME], rows.pieces(), fingerprint)
    copies, first_row = [], 0
    for path, n_rows in _copied(data, columns, scratch.shared, engine):
        copies.append(copy_of(_NAME, path, {}, first_row))
        first_row += n_rows
    if not copies:
        raise InputError("data has no rows. A stream can be read only once.")
    return replace(open_parquet(copies, engine), format="frame", fingerprint=fingerprint)


class _Rows(NamedTuple):
    """Consecutive rows of a frame: its `Part`. Only threads read it, so it is never pickled."""

    frame: FrameColumns
    schema: pa.Schema  # the frame's, once it is `readable`
    notes: PandasNotes
    span: range
    shard: str = _NAME
    keys: Mapping[str, str | None] = {}

    @classmethod
    def of(cls, frame: FrameColumns) -> _Rows:
        empty = [pa.nulls(0, field.type) for field in frame.schema]
        schema = readable(pa.RecordBatch.from_arrays(empty, schema=frame.schema)).schema
        return cls(frame, schema, pandas_notes(frame.schema, frame.n_rows), range(frame.n_rows))

    def pieces(self) -> list[Piece]:
        size = rows_in_a_piece(len(self.span))
        spans = [self.span[start : start + size] for start in self.span[::size]]
        return [Piece(n, (self._replace(span=span),), len(span)) for n, span in enumerate(spans)]

    def batches(self, request: Request) -> Iterator[pa.RecordBatch]:
        implied: Implied = {FILE: _NAME, ROW: COUNTING, **self.notes.unstored_index}
        columns = WantedColumns(request.names, self.schema, implied)
        names = columns.whole_columns
        has_odd_types = self.schema != self.frame.schema
        for start in self.span[:: request.batch_rows]:
            stop = min(start + request.batch_rows, self.span.stop)
            arrays = [self.frame.read(name, start, stop) for name in names]
            read = pa.RecordBatch.from_arrays(arrays, names) if names else blank_batch(stop - start)
            yield columns.complete(readable(read) if has_odd_types else read, start)

    def with_all_columns(self) -> Iterator[pa.RecordBatch]:
        """Yield the rows with pandas' notes on them, and its index as a column."""
        index, metadata = list(self.notes.unstored_index), self.frame.schema.metadata
        if index:
            notes = json.loads(metadata[b"pandas"]) | {"index_columns": index}
            metadata = metadata | {b"pandas": json.dumps(notes).encode()}
        names = [*self.schema.names, *index]
        for batch in self.batches(Request(names, _BATCH_VALUES // len(names), frozenset())):
            yield batch.replace_schema_metadata(metadata)


def _copied(data: Any, columns: FrameColumns | None, folder: str, engine: Engine) -> list[_Written]:
    """Write the table to scratch, so that every pass and worker sees the same rows."""
    offers = type(data)  # A frame itself would answer with any column of that name.
    if hasattr(offers, "to_delayed") and hasattr(offers, "iterrows"):  # Dask
        written = engine.map_partitions("convert", partial(_write_partition, folder), data)
        return [file for of_partition in written for file in of_partition]
    batches = _Rows.of(columns).with_all_columns() if columns else map(readable, batches_of(data))
    with engine.timing("convert"):
        return _write(batches, f"{folder}/stream")


def _write_partition(folder: str, numbered: tuple[int, Any]) -> list[_Written]:
    """This runs on the worker that has computed the partition."""
    number, partition = numbered
    if not len(partition):
        return []
    return _write(_Rows.of(PandasColumns(partition)).with_all_columns(), f"{folder}/{number}")


def _write(batches: Iterable[pa.RecordBatch], stem: str) -> list[_Written]:
    written = []
    plain = (batch.cast(without_views(batch.schema)) for batch in batches if batch.num_rows)
    for number, of_file in enumerate(gathered(plain, lambda batch: batch.nbytes, _FILE_BYTES)):
        rows = pa.Table.from_batches(of_file)
        path = f"{stem}-{number}.parquet"
        # Only its dictionary keeps a category's order.
        ordered = [field.name for field in rows.schema if getattr(field.type, "ordered", False)]
        options = SCRATCH_OPTIONS | {"use_dictionary": ordered}
        with files.writing(path, durable=False) as sink:
            pq.write_table(rows, sink, row_group_size=_GROUP_ROWS, **options)
        written.append((path, rows.num_rows))
    return written
