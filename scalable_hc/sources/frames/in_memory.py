"""A table in this process's memory as a `Source`. It is read where it lies, a batch at a time."""

import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple

import pyarrow as pa

from scalable_hc.arrays import without_views
from scalable_hc.errors import InputError
from scalable_hc.sources.columns import Columns, Counter, blank_batch
from scalable_hc.sources.parquet.pandas_notes import read_notes, with_stored_index
from scalable_hc.sources.schema import Layout, unify
from scalable_hc.sources.source import FILE, ROW, Piece, Request, Source, rows_in_a_piece
from scalable_hc.sources.structs import nested_fields

NAME = "data"  # what messages and the column `FILE` call a frame
_BATCH_VALUES = 1 << 20
_UNCONVERTIBLE = (ValueError, TypeError, OverflowError, pa.ArrowNotImplementedError)


class ArrowColumns:
    """The columns of an Arrow table."""

    def __init__(self, table: pa.Table) -> None:
        self.schema, self.n_rows = table.schema, table.num_rows
        self._columns = dict(zip(table.column_names, table.columns, strict=True))

    def read(self, name: str, start: int, stop: int) -> pa.Array:
        return _one_array(self._columns[name].slice(start, stop - start))


class PolarsColumns:
    """The columns of a Polars frame. Its Arrow stream would first join each column's chunks."""

    def __init__(self, frame: Any) -> None:
        self._columns = frame.to_dict()
        self.n_rows = len(frame)
        self.schema = pa.schema([(name, self.read(name, 0, 0).type) for name in self._columns])

    def read(self, name: str, start: int, stop: int) -> pa.Array:
        with _naming_the_column(name):
            return self._columns[name].slice(start, stop - start).to_arrow()


class PandasColumns:
    """The columns of a pandas frame, with the types and the index that `to_parquet` would write.

    Converting all of it at once would copy text, and numbers that pandas holds row by row.
    """

    def __init__(self, frame: Any) -> None:
        frame = _with_text_labels(frame)
        self.schema = _schema_of(frame)
        self.n_rows = len(frame)
        columns = [column.array for _, column in frame.items()]
        columns += [frame.index.get_level_values(n).array for n in range(frame.index.nlevels)]
        # The schema ends with the index, unless that only counts the rows.
        self._columns = dict(zip(self.schema.names, columns, strict=False))

    def read(self, name: str, start: int, stop: int) -> pa.Array:
        kind = self.schema.field(name).type
        with _naming_the_column(name):
            return _one_array(pa.array(self._columns[name][start:stop], kind, from_pandas=True))


Held = ArrowColumns | PolarsColumns | PandasColumns


def _schema_of(frame: Any) -> pa.Schema:
    repeated = frame.columns[frame.columns.duplicated()]
    if len(repeated):
        raise InputError(f"data has two columns named {repeated[0]!r}. Rename one.")
    try:
        return pa.Schema.from_pandas(frame)
    except _UNCONVERTIBLE as error:
        for name, column in frame.items():  # Arrow does not say which column it was.
            with _naming_the_column(name):
                pa.array(column, from_pandas=True)
        raise InputError(f"The index of data has no type in Arrow: {error}.") from None


def _with_text_labels(frame: Any) -> Any:
    """Return a pandas frame whose columns are named by text, and not by 0, 1, 2."""
    relabelled = frame.copy(deep=False)
    relabelled.columns = [str(label) for label in frame.columns]
    return relabelled


@contextmanager
def _naming_the_column(name: str) -> Iterator[None]:
    try:
        yield
    except _UNCONVERTIBLE as error:
        raise InputError(
            f"The column {name!r} of data mixes types, or has none in Arrow: {error}. "
            "Drop it, or convert it to text."
        ) from None


def _one_array(column: pa.Array | pa.ChunkedArray) -> pa.Array:
    if not isinstance(column, pa.ChunkedArray):
        return column
    return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()


class _Rows(NamedTuple):
    """Consecutive rows of a frame: its `Part`. Only threads read it, so it is never pickled."""

    held: Held
    implied: Mapping[str, str | Counter]
    start: int
    stop: int

    @property
    def shard(self) -> str:
        return NAME

    @property
    def keys(self) -> dict[str, str | None]:
        return {}

    def batches(self, request: Request) -> Iterator[pa.RecordBatch]:
        columns = Columns(request.names, self.held.schema, self.implied)
        names = columns.whole_columns
        for start in range(self.start, self.stop, request.batch_rows):
            stop = min(start + request.batch_rows, self.stop)
            arrays = [self.held.read(name, start, stop) for name in names]
            read = pa.RecordBatch.from_arrays(arrays, names) if names else blank_batch(stop - start)
            yield columns.complete(read, start)


class InMemory(Source):
    """A frame that nothing changes while the job runs."""

    format = "frame"

    def __init__(self, held: Held) -> None:
        if not held.n_rows:
            raise InputError("data has no rows.")
        self._held = held
        self._implied: dict[str, str | Counter] = {FILE: NAME, ROW: Counter(0)}
        self._fingerprint = uuid.uuid4().hex
        schema = without_views(held.schema)  # as the reader passes the columns on
        fields = [(field.name, field.type) for field in schema]
        fields += [(name, nested.type) for name, nested in nested_fields(schema).items()]
        notes = read_notes(held.schema, held.n_rows)
        self._index = notes.range_index
        if self._index:
            fields.append((self._index.name, pa.int64()))
            self._implied[self._index.name] = Counter(self._index.start, self._index.step)
        self.shards = [NAME]
        layout = Layout(tuple(fields), (), notes.index_columns, notes.categories)
        self.schema = unify([(NAME, layout)])

    def pieces(self) -> list[Piece]:
        n_rows = self._held.n_rows
        size = rows_in_a_piece(n_rows)
        pieces = []
        for number, start in enumerate(range(0, n_rows, size)):
            part = _Rows(self._held, self._implied, start, min(start + size, n_rows))
            pieces.append(Piece(number, (part,), part.stop - start))
        return pieces

    def fingerprint(self) -> str:
        """A digest of the rows would cost as much as labelling them, so every frame is new."""
        return self._fingerprint

    def all_batches(self) -> Iterator[pa.RecordBatch]:
        """Yield the whole table, with pandas' notes on it and its index as a column."""
        schema = self._held.schema
        names = [*schema.names, self._index.name] if self._index else schema.names
        metadata = schema.metadata
        if self._index:
            metadata = with_stored_index(metadata, self._index.name)
        everything = _Rows(self._held, self._implied, 0, self._held.n_rows)
        for batch in everything.batches(Request(names, _BATCH_VALUES // len(names), frozenset())):
            yield batch.replace_schema_metadata(metadata)
