"""One Parquet file: what its footer says, and how it is opened.

A shard that is damaged, or no longer what its footer promised, is noticed here.
"""

import json
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from scalable_hc import files
from scalable_hc.errors import InputError, TryAgain
from scalable_hc.tables.discover import Found
from scalable_hc.tables.schema import Layout
from scalable_hc.tables.structs import names_and_types
from scalable_hc.tables.unsupported import conversion_advice

_BUFFER_BYTES = 1 << 12
_REMOTE_BUFFER_BYTES = 4 << 20
# In an object store, row groups up to this size are fetched whole, in few requests.
_PREFETCH_BYTES = 128 << 20
# One read of this much holds the whole footer of most files.
_TAIL_BYTES = 1 << 16
# A file ends with the length of its footer in four bytes, and then PAR1.
_TRAILER_BYTES = 8

INTERVAL_AS = pa.duration("ms")  # what a column of Parquet's INTERVAL is read as

type Fields = tuple[tuple[str, pa.DataType], ...]


class RangeIndex(NamedTuple):
    """A named index of evenly spaced integers, which pandas stores only as a note."""

    name: str
    start: int
    step: int


class PandasNotes(NamedTuple):
    """The columns of the index, how to make it if it is not stored, and the categorical columns."""

    index_columns: tuple[str, ...] = ()
    range_index: RangeIndex | None = None
    categories: tuple[str, ...] = ()


class Shard(NamedTuple):
    """One file as it was when the table was opened."""

    file: Found
    keys: dict[str, str | None]  # its folder keys, but for those that it stores as columns
    largest_group_bytes: int
    footer_digest: int  # of the bytes, so that any version of pyarrow gets the same
    range_index: RangeIndex | None


class Footer(NamedTuple):
    """What planning needs to know of a shard. Only `shard` goes on to the tasks."""

    shard: Shard
    group_rows: tuple[int, ...]
    layout: Layout
    schema: pa.Schema  # one object for neighbours that are alike


def copy_of(name: str, path: str, keys: dict[str, str | None], first_row: int = 0) -> Found:
    """Return a scratch file as a shard that goes by `name`."""
    with files.explained(f"read {path}"):
        entry = files.info(path)
    return Found(path, entry.size, entry.mtime_ns, keys, copy_of=name, first_row=first_row)


def read_footers(found: Sequence[Found]) -> list[Footer]:
    """Return each shard's footer. Equal schemas share their fields, to keep the results small."""
    footers = []
    previous_schema = None
    for file in found:
        with _watched(file), files.open_file(file.path) as source:
            metadata, digest = _read_metadata(source)
            parquet = _parquet_file(source, metadata)
            schema = parquet.schema_arrow
            bare = schema.remove_metadata()  # Its fields keep theirs, which holds their ids.
            if previous_schema is None or not bare.equals(previous_schema, check_metadata=True):
                fields, previous_schema = _fields(parquet), bare
                stored = {name for name, _ in fields}
            groups = [metadata.row_group(n) for n in range(metadata.num_row_groups)]
            group_rows = tuple(group.num_rows for group in groups)
            notes = read_notes(schema, sum(group_rows))
        keys = {key: value for key, value in file.keys.items() if key not in stored}
        largest = max((group.total_byte_size for group in groups), default=0)
        shard = Shard(file, keys, largest, digest, notes.range_index)
        footers.append(Footer(shard, group_rows, _layout(fields, file, notes), previous_schema))
    return footers


def _fields(parquet: Any) -> Fields:
    fields, intervals = names_and_types(parquet.schema_arrow), interval_columns(parquet)
    return tuple((name, INTERVAL_AS if name in intervals else kind) for name, kind in fields)


def interval_columns(parquet: Any) -> list[str]:
    """Return the dotted names of a `ParquetFile`'s intervals, which pyarrow reads as bytes."""
    intervals = [column for column in parquet.schema if column.converted_type == "INTERVAL"]
    return [column.path for column in intervals if not column.max_repetition_level]  # in no list


def _layout(fields: Fields, file: Found, notes: PandasNotes) -> Layout:
    if notes.range_index:
        fields = (*fields, (notes.range_index.name, pa.int64()))
    return Layout(fields, tuple(file.keys), notes.index_columns, notes.categories)


def read_notes(schema: pa.Schema, n_rows: int) -> PandasNotes:
    # Other tools copy the notes without keeping them true, so doubt them.
    try:
        notes = json.loads(schema.metadata[b"pandas"])
        categorical = [c for c in notes["columns"] if c["pandas_type"] == "categorical"]
        categories = tuple(str(c.get("field_name", c["name"])) for c in categorical)
        for index in notes["index_columns"]:
            if isinstance(index, dict) and isinstance(index["name"], str):
                name, span = index["name"], range(index["start"], index["stop"], index["step"])
                if len(span) == n_rows and name not in schema.names:
                    return PandasNotes((name,), RangeIndex(name, span.start, span.step), categories)
        stored = tuple(index for index in notes["index_columns"] if isinstance(index, str))
        return PandasNotes(stored, None, categories)
    except KeyError, TypeError, ValueError:
        return PandasNotes()


def with_stored_index(metadata: dict[bytes, bytes], name: str) -> dict[bytes, bytes]:
    """Return a schema's metadata, changed to say that the column `name` holds the index."""
    notes = json.loads(metadata[b"pandas"]) | {"index_columns": [name]}
    return metadata | {b"pandas": json.dumps(notes).encode()}


def _read_metadata(source: pa.NativeFile) -> tuple[Any, int]:
    """Return an open file's parsed footer, and its digest."""
    footer = _footer_bytes(source, _last_bytes(source, _TAIL_BYTES))
    return _parsed(footer), zlib.crc32(footer)


def _parquet_file(source: pa.NativeFile, metadata: Any, **options: Any) -> Any:
    # In nanoseconds, Spark's times overflow after the year 2262, and 9999-12-31 is common.
    return pq.ParquetFile(source, metadata=metadata, coerce_int96_timestamp_unit="us", **options)


@contextmanager
def open_shard(shard: Shard, groups: range, as_dictionary: frozenset[str]) -> Iterator[Any]:
    """Yield the shard's `ParquetFile`, set up to stream these row groups in bounded memory."""
    remote = files.is_remote(shard.file.path)
    with _watched(shard.file), files.open_file(shard.file.path) as source:
        metadata = _same_metadata(shard, source)
        yield _parquet_file(
            source,
            metadata,
            read_dictionary=_dictionary_columns(metadata, groups, as_dictionary),
            pre_buffer=remote and shard.largest_group_bytes < _PREFETCH_BYTES,
            buffer_size=_REMOTE_BUFFER_BYTES if remote else _BUFFER_BYTES,
            page_checksum_verification=True,
        )
        check_unchanged(shard.file)


def _same_metadata(shard: Shard, source: pa.NativeFile) -> Any:
    """Return the parsed footer, if it is still the one that the table was opened with."""
    tail = _last_bytes(source, _TAIL_BYTES)
    if _footer_length(tail) <= len(tail):
        footer = _footer_bytes(source, tail)
        metadata, digest = _parsed(footer), zlib.crc32(footer)
    else:
        file = shard.file
        metadata, digest = _long_footer(file.path, file.modified_ns, shard.footer_digest, tail)
    if digest != shard.footer_digest:
        raise _changed(shard.file)
    return metadata


@lru_cache(maxsize=2)
def _long_footer(path: str, *version: object) -> tuple[Any, int]:
    """Parse a footer once for each version of a file, and not once for each of its pieces."""
    with files.open_file(path) as source:
        return _read_metadata(source)


def _last_bytes(source: pa.NativeFile, count: int) -> bytes:
    count = min(count, source.size())
    return source.read_at(count, source.size() - count)


def _footer_length(tail: bytes) -> int:
    """Return the length of the footer with its trailer; 0 if this is no Parquet file's end."""
    if not tail.endswith(b"PAR1"):
        return 0
    return int.from_bytes(tail[-_TRAILER_BYTES:-4], "little") + _TRAILER_BYTES


def _footer_bytes(source: pa.NativeFile, tail: bytes) -> bytes:
    length = _footer_length(tail)
    if not 0 < length <= source.size():
        return tail  # pyarrow will say what is wrong with it.
    return tail[-length:] if length <= len(tail) else _last_bytes(source, length)


def _parsed(footer: bytes) -> Any:
    return pq.read_metadata(pa.BufferReader(footer))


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
