"""Opens shards, and notices when one is damaged or no longer what its footer promised."""

import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from scalable_hc.errors import InputError, TryAgain
from scalable_hc.sources import files
from scalable_hc.sources.discover import Found
from scalable_hc.sources.parquet.pandas_notes import RangeIndex
from scalable_hc.sources.unsupported import conversion_advice

_BUFFER_BYTES = 1 << 12
_REMOTE_BUFFER_BYTES = 4 << 20
# In an object store, row groups up to this size are fetched whole, in few requests.
_PREFETCH_BYTES = 128 << 20
# One read of this much holds the whole footer of most files.
_TAIL_BYTES = 1 << 16
# A file ends with the length of its footer in four bytes, and then PAR1.
_TRAILER_BYTES = 8


class Shard(NamedTuple):
    """One file as it was when the table was opened."""

    file: Found
    keys: dict[str, str | None]  # its folder keys, but for those that it stores as columns
    largest_group_bytes: int
    footer_digest: int  # of the bytes, so that any version of pyarrow gets the same
    range_index: RangeIndex | None


def copy_of(name: str, path: str, keys: dict[str, str | None], first_row: int = 0) -> Found:
    """Return a scratch file as a shard that goes by `name`."""
    with files.explained(f"read {path}"):
        entry = files.info(path)
    return Found(path, entry.size, entry.mtime_ns, keys, copy_of=name, first_row=first_row)


def read_metadata(source: pa.NativeFile) -> tuple[Any, int]:
    """Return an open file's parsed footer, and its digest."""
    footer = _footer_bytes(source, _last_bytes(source, _TAIL_BYTES))
    return _parsed(footer), zlib.crc32(footer)


def parquet_file(source: pa.NativeFile, metadata: Any, **options: Any) -> Any:
    # In nanoseconds, Spark's times overflow after the year 2262, and 9999-12-31 is common.
    return pq.ParquetFile(source, metadata=metadata, coerce_int96_timestamp_unit="us", **options)


@contextmanager
def open_shard(shard: Shard, groups: range, as_dictionary: frozenset[str]) -> Iterator[Any]:
    """Yield the shard's `ParquetFile`, set up to stream these row groups in bounded memory."""
    remote = files.is_remote(shard.file.path)
    with watched(shard.file), files.open_file(shard.file.path) as source:
        metadata = _same_metadata(shard, source)
        yield parquet_file(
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
        return read_metadata(source)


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
def watched(file: Found) -> Iterator[None]:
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
