"""A table in this process's memory as a `Source`. It is read where it lies, a batch at a time."""

import uuid
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import pyarrow as pa

from scalable_hc.arrays import without_views
from scalable_hc.errors import InputError
from scalable_hc.sources.columns import Columns, Counter, blank_batch
from scalable_hc.sources.frames.columns import FrameColumns
from scalable_hc.sources.parquet.shards import read_notes, with_stored_index
from scalable_hc.sources.schema import Layout, unify
from scalable_hc.sources.source import FILE, ROW, Piece, Request, Source, rows_in_a_piece
from scalable_hc.sources.structs import names_and_types

NAME = "data"  # what messages and the column `FILE` call a frame
_BATCH_VALUES = 1 << 20


class _Rows(NamedTuple):
    """Consecutive rows of a frame: its `Part`. Only threads read it, so it is never pickled."""

    frame: FrameColumns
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
        columns = Columns(request.names, self.frame.schema, self.implied)
        names = columns.whole_columns
        for start in range(self.start, self.stop, request.batch_rows):
            stop = min(start + request.batch_rows, self.stop)
            arrays = [self.frame.read(name, start, stop) for name in names]
            read = pa.RecordBatch.from_arrays(arrays, names) if names else blank_batch(stop - start)
            yield columns.complete(read, start)


class InMemory(Source):
    """A frame that nothing changes while the job runs."""

    format = "frame"

    def __init__(self, frame: FrameColumns) -> None:
        if not frame.n_rows:
            raise InputError("data has no rows.")
        self._frame = frame
        self._implied: dict[str, str | Counter] = {FILE: NAME, ROW: Counter(0)}
        self._fingerprint = uuid.uuid4().hex
        schema = without_views(frame.schema)  # as the reader passes the columns on
        fields = names_and_types(schema)
        notes = read_notes(frame.schema, frame.n_rows)
        self._index = notes.range_index
        if self._index:
            fields = (*fields, (self._index.name, pa.int64()))
            self._implied[self._index.name] = Counter(self._index.start, self._index.step)
        self.shards = [NAME]
        layout = Layout(fields, index_columns=notes.index_columns, categories=notes.categories)
        self.schema = unify([(NAME, layout)])

    def pieces(self) -> list[Piece]:
        n_rows = self._frame.n_rows
        size = rows_in_a_piece(n_rows)
        pieces = []
        for number, start in enumerate(range(0, n_rows, size)):
            part = _Rows(self._frame, self._implied, start, min(start + size, n_rows))
            pieces.append(Piece(number, (part,), part.stop - start))
        return pieces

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
        everything = _Rows(self._frame, self._implied, 0, self._frame.n_rows)
        for batch in everything.batches(Request(names, _BATCH_VALUES // len(names), frozenset())):
            yield batch.replace_schema_metadata(metadata)
