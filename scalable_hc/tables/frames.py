"""The table that a program passes as `data`, as a `Source`.

One that lies in this process's memory is read there, a batch at a time. Any other is written to
scratch Parquet files, in flat memory.
"""

import json
import uuid
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from scalable_hc import files
from scalable_hc.arrays import whole, without_views
from scalable_hc.engine import Engine
from scalable_hc.errors import ConfigError, InputError
from scalable_hc.files.owner import Scratch
from scalable_hc.tables.any_table import readable, without_int128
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
_UNCONVERTIBLE = (ValueError, TypeError, OverflowError, pa.ArrowNotImplementedError)

# A file, and how many rows it holds.
type _Written = tuple[str, int]


def open_frame(data: Any, scratch: Scratch, engine: Engine) -> Source:
    """A digest of the rows would cost as much as labelling them, so every frame counts as new."""
    fingerprint, rows = uuid.uuid4().hex, _in_memory(data)
    if rows:
        if not rows.span:
            raise InputError("data has no rows.")
        layout = rows.notes.layout(names_and_types(without_views(rows.schema)))  # as it is read
        schema = unify([(_NAME, layout)])  # It refuses a repeated name, also before a copy.
        if engine.shares_memory:
            return Source("frame", schema, [_NAME], rows.pieces(), fingerprint)
    copies, first_row = [], 0
    for path, n_rows in _copied(data, rows, scratch.shared, engine):
        copies.append(copy_of(_NAME, path, {}, first_row))
        first_row += n_rows
    if not copies:
        raise InputError("data has no rows. A stream can be read only once.")
    return replace(open_parquet(copies, engine), format="frame", fingerprint=fingerprint)


class _Rows(NamedTuple):
    """Consecutive rows of a frame: its `Part`. Only threads read it, so it is never pickled.

    The columns stay as their library holds them. Converting all at once would copy text, Polars'
    chunks, and numbers that pandas holds row by row.
    """

    columns: Mapping[str, Any]
    stored: pa.Schema  # their types in Arrow
    schema: pa.Schema  # the same, once they are `readable`
    notes: PandasNotes
    span: range
    shard: str = _NAME
    keys: Mapping[str, str | None] = {}

    def pieces(self) -> list[Piece]:
        size = rows_in_a_piece(len(self.span))
        spans = [self.span[start : start + size] for start in self.span[::size]]
        return [Piece(n, (self._replace(span=span),), len(span)) for n, span in enumerate(spans)]

    def batches(self, request: Request) -> Iterator[pa.RecordBatch]:
        implied: Implied = {FILE: _NAME, ROW: COUNTING, **self.notes.unstored_index}
        columns = WantedColumns(request.names, self.schema, implied)
        names = columns.whole_columns
        has_odd_types = self.schema != self.stored
        for start in self.span[:: request.batch_rows]:
            stop = min(start + request.batch_rows, self.span.stop)
            arrays = [self._read(name, start, stop) for name in names]
            read = pa.RecordBatch.from_arrays(arrays, names) if names else blank_batch(stop - start)
            yield columns.complete(readable(read) if has_odd_types else read, start)

    def _read(self, name: str, start: int, stop: int) -> pa.Array:
        return _as_arrow(name, self.columns[name][start:stop], self.stored.field(name).type)

    def with_all_columns(self) -> Iterator[pa.RecordBatch]:
        """Yield the rows with pandas' notes on them, and its index as a column."""
        index, metadata = list(self.notes.unstored_index), self.stored.metadata
        if index:
            notes = json.loads(metadata[b"pandas"]) | {"index_columns": index}
            metadata = metadata | {b"pandas": json.dumps(notes).encode()}
        names = [*self.schema.names, *index]
        for batch in self.batches(Request(names, _BATCH_VALUES // len(names), frozenset())):
            yield batch.replace_schema_metadata(metadata)


def _in_memory(data: Any) -> _Rows | None:
    """Return the rows of a table that lies in memory, without copying them."""
    offers = type(data)  # A frame itself would answer with any column of that name.
    if hasattr(offers, "iterrows") and not hasattr(offers, "__dask_graph__"):  # pandas
        stored, columns = _pandas_columns(data)
    elif hasattr(offers, "iter_slices"):  # Polars
        columns = without_int128(data).to_dict()
        stored = pa.schema([(name, _as_arrow(name, columns[name][:0]).type) for name in columns])
    elif isinstance(data, pa.Table | pa.RecordBatch):
        stored, columns = data.schema, dict(zip(data.column_names, data.columns, strict=True))
    else:
        return None
    empty = pa.RecordBatch.from_arrays([pa.nulls(0, kind) for kind in stored.types], schema=stored)
    notes = pandas_notes(stored, len(data))
    return _Rows(columns, stored, readable(empty).schema, notes, range(len(data)))


def _pandas_columns(frame: Any) -> tuple[pa.Schema, dict[str, Any]]:
    """Return the types and the columns that `to_parquet` would write, the index among them."""
    frame = frame.copy(deep=False)
    frame.columns = [str(label) for label in frame.columns]  # They may be 0, 1, 2.
    repeated = frame.columns[frame.columns.duplicated()]
    if len(repeated):
        raise InputError(f"data has two columns named {repeated[0]!r}. Rename one.")
    try:
        schema = pa.Schema.from_pandas(frame)
    except _UNCONVERTIBLE as error:
        for name, column in frame.items():  # Arrow does not say which column it was.
            _as_arrow(name, column)
        raise InputError(f"The index of data has no type in Arrow: {error}.") from None
    columns = [column.array for _, column in frame.items()]
    columns += [frame.index.get_level_values(n).array for n in range(frame.index.nlevels)]
    # The schema ends with the index, unless that only counts the rows.
    return schema, dict(zip(schema.names, columns, strict=False))


def _as_arrow(name: str, values: Any, kind: pa.DataType | None = None) -> pa.Array:
    """Return values of any library. pandas needs the `kind`, which a few rows may not show."""
    if isinstance(values, pa.Array | pa.ChunkedArray):
        return whole(values)
    try:
        if hasattr(values, "isna"):  # pandas
            return whole(pa.array(values, kind, from_pandas=True))
        return values.to_arrow()
    except _UNCONVERTIBLE as error:
        raise InputError(
            f"The column {name!r} of data mixes types, or has none in Arrow: {error}. "
            "Drop it, or convert it to text."
        ) from None


def _batches_of(data: Any) -> Iterable[pa.RecordBatch]:
    """Return the rows of a lazy table or a stream."""
    offers = type(data)
    if hasattr(offers, "collect_batches"):  # a Polars LazyFrame
        frames = without_int128(data).collect_batches()
        return (batch for frame in frames for batch in _batches_of(frame))
    if hasattr(offers, "to_batches"):  # an Arrow dataset or scanner
        return data.to_batches()
    if hasattr(offers, "__arrow_c_stream__"):
        with suppress(pa.ArrowInvalid):  # One column is a stream too, but not of rows.
            return pa.RecordBatchReader.from_stream(data)
    raise ConfigError(
        f"data must be a pandas, Polars, Arrow, DuckDB or Dask table, not {offers.__name__}. "
        "Name files with input.path, and give an array to HierarchicalClustering."
    )


def _copied(data: Any, rows: _Rows | None, folder: str, engine: Engine) -> list[_Written]:
    """Write the table to scratch, so that every pass and worker sees the same rows."""
    if hasattr(type(data), "to_delayed") and hasattr(type(data), "iterrows"):  # Dask
        written = engine.map_partitions("convert", partial(_write_partition, folder), data)
        return [file for of_partition in written for file in of_partition]
    batches = rows.with_all_columns() if rows else map(readable, _batches_of(data))
    with engine.timing("convert"):
        return _write(batches, f"{folder}/stream")


def _write_partition(folder: str, numbered: tuple[int, Any]) -> list[_Written]:
    """This runs on the worker that has computed the partition."""
    number, partition = numbered
    rows = _in_memory(partition) if len(partition) else None
    return _write(rows.with_all_columns(), f"{folder}/{number}") if rows else []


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
