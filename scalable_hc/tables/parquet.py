"""Parquet files as a `Source`. Every footer is checked before any row.

Rows are read in batches, however large a row group is. A shard that is damaged, or no longer what
its footer promised, is noticed here.
"""

import json
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from scalable_hc import files
from scalable_hc.arrays import null_where, to_arrow, to_numpy
from scalable_hc.engine import Engine
from scalable_hc.errors import InputError, TryAgain, listing
from scalable_hc.tables.any_table import DAYS_IN_MONTH
from scalable_hc.tables.discover import Found, conversion_advice
from scalable_hc.tables.schema import Fields, Layout, names_and_types, unify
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
    fingerprint_of,
    rows_in_a_piece,
)

_BUFFER_BYTES = 1 << 12
_REMOTE_BUFFER_BYTES = 4 << 20
# In an object store, row groups up to this size are fetched whole, in few requests.
_PREFETCH_BYTES = 128 << 20
# One read of this much holds the whole footer of most files.
_TAIL_BYTES = 1 << 16
# A file ends with the length of its footer in four bytes, and then PAR1.
_TRAILER_BYTES = 8

_INTERVAL_AS = pa.duration("ms")  # what a column of Parquet's INTERVAL is read as


_FOOTERS_PER_TASK = 64
_DAY_MS = 86_400_000
# An interval is three unsigned integers: months, days and milliseconds.
_UNITS_MS = np.array([DAYS_IN_MONTH * _DAY_MS, _DAY_MS, 1])
# For copies that are written once, read soon and then deleted.
SCRATCH_OPTIONS = {"compression": "none", "use_dictionary": False, "write_statistics": False}


type _ReadFooters = Callable[[Sequence[Any]], list[Footer]]


class PandasNotes(NamedTuple):
    """What pandas says of a table's columns."""

    index_columns: tuple[str, ...] = ()
    categories: tuple[str, ...] = ()
    ordered: tuple[str, ...] = ()
    unstored_index: Mapping[str, range] = {}  # Of evenly spaced integers, it keeps only a note.

    def layout(self, fields: Fields, folder_keys: tuple[str, ...] = ()) -> Layout:
        fields += tuple((name, pa.int64()) for name in self.unstored_index)
        return Layout(fields, folder_keys, self.index_columns, self.categories, self.ordered)


def pandas_notes(schema: pa.Schema, n_rows: int) -> PandasNotes:
    # Other tools copy the notes without keeping them true, so doubt them.
    try:
        notes = json.loads(schema.metadata[b"pandas"])
        categorical = [c for c in notes["columns"] if c["pandas_type"] == "categorical"]
        about = {str(c.get("field_name", c["name"])): c.get("metadata") or {} for c in categorical}
        categories, ordered = tuple(about), tuple(n for n in about if about[n].get("ordered"))
        for index in notes["index_columns"]:
            if isinstance(index, dict) and isinstance(index["name"], str):
                name, span = index["name"], range(index["start"], index["stop"], index["step"])
                if len(span) == n_rows and name not in schema.names:
                    return PandasNotes((name,), categories, ordered, {name: span})
        stored = tuple(index for index in notes["index_columns"] if isinstance(index, str))
        return PandasNotes(stored, categories, ordered)
    except AttributeError, KeyError, TypeError, ValueError:
        return PandasNotes()


class Shard(NamedTuple):
    """One file as it was when the table was opened."""

    file: Found
    keys: dict[str, str | None]  # its folder keys, but for those that it stores as columns
    largest_group_bytes: int
    footer_digest: int  # of the bytes, so that any version of pyarrow gets the same
    unstored_index: Mapping[str, range]


class Footer(NamedTuple):
    """What planning needs to know of a shard. Only `shard` goes on to the tasks."""

    shard: Shard
    group_rows: tuple[int, ...]
    layout: Layout
    schema: pa.Schema  # one object for neighbours that are alike


def open_parquet(found: Sequence[Found], engine: Engine) -> Source:
    """Open some shards, in the order given."""
    names = list(dict.fromkeys(file.name for file in found))
    footers = all_footers(read_footers, found, engine)
    filled = [footer for footer in footers if any(footer.group_rows)]
    if not filled:
        raise InputError(f"The table has no rows: {listing(names, 3)} holds none.")
    schema = unify((footer.shard.file.name, footer.layout) for footer in filled)
    shards = [footer.shard for footer in footers]
    stamps = [(s.file.path, s.file.size, s.file.modified_ns, s.footer_digest) for s in shards]
    return Source("parquet", schema, names, pieces_of(filled), fingerprint_of(stamps))


def copy_of(name: str, path: str, keys: dict[str, str | None], first_row: int = 0) -> Found:
    """Return a scratch file as a shard that goes by `name`."""
    with files.explained(f"read {path}"):
        entry = files.info(path)
    return Found(path, entry.size, entry.mtime_ns, keys, copy_of=name, first_row=first_row)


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


def read_footers(found: Sequence[Found]) -> list[Footer]:
    """Return each shard's footer. Equal schemas share their fields, to keep the results small."""
    footers = []
    previous_schema = None
    for file in found:
        with _watched(file), files.open_file(file.path) as source:
            metadata, digest = _metadata(source, file)
            parquet = _parquet_file(source, metadata)
            schema = parquet.schema_arrow
            bare = schema.remove_metadata()  # Its fields keep theirs, which holds their ids.
            if previous_schema is None or not bare.equals(previous_schema, check_metadata=True):
                intervals, previous_schema = _interval_columns(parquet), bare
                fields = tuple(
                    (name, _INTERVAL_AS if name in intervals else kind)
                    for name, kind in names_and_types(schema)
                )
                stored = dict(fields)
            groups = [metadata.row_group(n) for n in range(metadata.num_row_groups)]
            group_rows = tuple(group.num_rows for group in groups)
            notes = pandas_notes(schema, sum(group_rows))
        keys = {key: value for key, value in file.keys.items() if key not in stored}
        largest = max((group.total_byte_size for group in groups), default=0)
        shard = Shard(file, keys, largest, digest, notes.unstored_index)
        layout = notes.layout(fields, tuple(file.keys))
        footers.append(Footer(shard, group_rows, layout, previous_schema))
    return footers


def _interval_columns(parquet: Any) -> list[str]:
    """Return the dotted names of a `ParquetFile`'s intervals, which pyarrow reads as bytes."""
    intervals = [column for column in parquet.schema if column.converted_type == "INTERVAL"]
    return [column.path for column in intervals if not column.max_repetition_level]  # in no list


def _metadata(source: pa.NativeFile, file: Found) -> tuple[Any, int]:
    """Return an open file's parsed footer, and its digest."""
    size = source.size()
    tail = source.read_at(min(size, _TAIL_BYTES), max(0, size - _TAIL_BYTES))
    length = int.from_bytes(tail[-_TRAILER_BYTES:-4], "little") + _TRAILER_BYTES
    if tail.endswith(b"PAR1") and len(tail) < length <= size:
        return _long_footer(file.path, length, file.modified_ns, tail)
    return _parsed(tail[-length:])  # pyarrow says what is wrong if this is no footer.


@lru_cache(maxsize=2)
def _long_footer(path: str, length: int, *_version: object) -> tuple[Any, int]:
    """Parse a footer once for each version of a file, and not once for each of its pieces."""
    with files.open_file(path) as source:
        return _parsed(source.read_at(length, source.size() - length))


def _parsed(footer: bytes) -> tuple[Any, int]:
    return pq.read_metadata(pa.BufferReader(footer)), zlib.crc32(footer)


def _parquet_file(source: pa.NativeFile, metadata: Any, **options: Any) -> Any:
    # In nanoseconds, Spark's times overflow after the year 2262, and 9999-12-31 is common.
    return pq.ParquetFile(source, metadata=metadata, coerce_int96_timestamp_unit="us", **options)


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
        shard, size = self.stored_in, request.batch_rows
        implied: Implied = {
            FILE: shard.file.name,
            ROW: COUNTING[shard.file.first_row :],
            **shard.keys,
            **shard.unstored_index,
        }
        groups = range(self.first_group, self.first_group + len(self.group_rows))
        with _open_shard(shard, groups, request.few_values) as parquet:
            columns = WantedColumns(request.names, parquet.schema_arrow, implied)
            intervals = [name for name in _interval_columns(parquet) if name in columns.to_read]
            row = self.first_row
            for group, n_rows in zip(groups, self.group_rows, strict=True):
                end = row + n_rows
                if columns.to_read:
                    batches = parquet.iter_batches(
                        size, [group], columns.to_read, use_threads=False
                    )
                else:
                    batches = (blank_batch(min(size, n_rows - at)) for at in range(0, n_rows, size))
                for read in batches:
                    batch = columns.complete(read, row)
                    for name in intervals:
                        at = batch.schema.get_field_index(name)
                        batch = batch.set_column(at, name, _as_duration(batch[name]))
                    yield batch
                    row += batch.num_rows
                if row != end:
                    raise OSError("a row group does not hold the rows that the footer states")


def _as_duration(intervals: pa.Array) -> pa.Array:
    """Decode Parquet's INTERVAL, as DuckDB writes the difference of two times."""
    counts = np.frombuffer(intervals.buffers()[1], "<u4", 3 * len(intervals), 12 * intervals.offset)
    milliseconds = to_arrow(counts.reshape(-1, 3) @ _UNITS_MS)
    return null_where(milliseconds, to_numpy(intervals.is_null(), bool)).view(_INTERVAL_AS)


@contextmanager
def _open_shard(shard: Shard, groups: range, as_dictionary: frozenset[str]) -> Iterator[Any]:
    """Yield the shard's `ParquetFile`, set up to stream these row groups in bounded memory."""
    remote = files.is_remote(shard.file.path)
    with _watched(shard.file), files.open_file(shard.file.path) as source:
        metadata, digest = _metadata(source, shard.file)
        if digest != shard.footer_digest:
            raise _changed(shard.file)
        yield _parquet_file(
            source,
            metadata,
            read_dictionary=_dictionary_columns(metadata, groups, as_dictionary),
            pre_buffer=remote and shard.largest_group_bytes < _PREFETCH_BYTES,
            buffer_size=_REMOTE_BUFFER_BYTES if remote else _BUFFER_BYTES,
            page_checksum_verification=True,
        )
        check_unchanged(shard.file)


def _dictionary_columns(metadata: Any, groups: range, wanted: frozenset[str]) -> list[str]:
    """Return those of `wanted` that pyarrow can read as dictionaries: not the delta-encoded."""
    if not wanted:
        return []
    row_groups = [metadata.row_group(number) for number in groups]
    return [
        column.path
        for at, column in enumerate(metadata.schema)
        if column.path in wanted
        and not any("DELTA" in name for group in row_groups for name in group.column(at).encodings)
    ]


@contextmanager
def _watched(file: Found) -> Iterator[None]:
    """Name the shard in any failure to read it, unless the cause is that it changed."""
    with files.explained(f"read {file.path}", InputError):
        try:
            yield
        except (OSError, pa.ArrowException, UnicodeError) as error:
            check_unchanged(file)
            is_from_the_system = isinstance(error, MemoryError) or getattr(error, "errno", None)
            if is_from_the_system or files.is_from_a_server(error):
                raise  # The file's content is not to blame.
            with files.open_file(file.path) as source:
                began_well = source.read(4) in (b"PAR1", b"PARE", b"")
            if not began_well:
                advice = conversion_advice([file.path])
                raise InputError(f"{file.path} is not a Parquet file.{advice}") from None
            raise InputError(
                f"{file.path} is truncated, damaged or uses a feature that pyarrow cannot read. "
                f"Write it again, or move it out of the input. pyarrow says: {str(error).strip()}"
            ) from None


def check_unchanged(file: Found) -> None:
    now = files.info(file.path)
    # An S3 listing can give fractions of a second that a look at one object does not.
    tick = 10**9 if files.is_remote(file.path) else 1
    if not now.is_file or (now.size, now.mtime_ns // tick) != (file.size, file.modified_ns // tick):
        raise _changed(file)


def _changed(file: Found) -> TryAgain:
    return TryAgain(
        f"{file.path} changed or vanished while it was being read. Run again when its writer "
        "has finished; input.require can wait for a marker file."
    )
