"""Opens shards, and notices when one is damaged or no longer what its footer promised."""

import json
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from scalable_hc.errors import InputError, TryAgain
from scalable_hc.sources import files
from scalable_hc.sources.parquet.discover import Found
from scalable_hc.sources.parquet.unsupported import conversion_advice

_BUFFER_BYTES = 1 << 16
_REMOTE_BUFFER_BYTES = 4 << 20
# On S3, row groups up to this size are fetched whole, in few requests.
_PREFETCH_BYTES = 128 << 20


class RangeIndex(NamedTuple):
    """A named pandas index of evenly spaced integers, which pandas stores only as metadata."""

    name: str
    start: int
    step: int


class Shard(NamedTuple):
    file: Found
    group_rows: tuple[int, ...]
    largest_group_bytes: int
    footer_digest: int
    range_index: RangeIndex | None


class Footer(NamedTuple):
    shard: Shard
    fields: tuple[tuple[str, pa.DataType], ...]
    index_columns: tuple[str, ...]


def read_footers(found: list[Found]) -> list[Footer]:
    """Return each shard's footer. Equal schemas share one object, to keep the results small."""
    footers: list[Footer] = []
    previous = None
    for file in found:
        with _watched(file), files.open_file(file.path) as source:
            parquet = pq.ParquetFile(source)
            schema, metadata = parquet.schema_arrow, parquet.metadata
            groups = [metadata.row_group(n) for n in range(metadata.num_row_groups)]
            if previous is None or not schema.equals(previous):
                fields, previous = tuple(zip(schema.names, schema.types, strict=True)), schema
            rows = tuple(group.num_rows for group in groups)
            names, range_index = _pandas_index(schema, sum(rows))
            largest = max((group.total_byte_size for group in groups), default=0)
            shard = Shard(file, rows, largest, _digest(metadata), range_index)
        footers.append(Footer(shard, fields, names))
    return footers


@contextmanager
def open_shard(shard: Shard, as_dictionary: frozenset[str] = frozenset()) -> Iterator[Any]:
    """Yield the shard's `ParquetFile`, set up to stream within bounded memory."""
    remote = files.is_remote(shard.file.path)
    with _watched(shard.file), files.open_file(shard.file.path) as source:
        metadata = pq.read_metadata(source)
        if _digest(metadata) != shard.footer_digest:
            raise _changed(shard.file)
        yield pq.ParquetFile(
            source,
            metadata=metadata,
            read_dictionary=_dictionary_columns(metadata, as_dictionary),
            pre_buffer=remote and shard.largest_group_bytes < _PREFETCH_BYTES,
            buffer_size=_REMOTE_BUFFER_BYTES if remote else _BUFFER_BYTES,
            page_checksum_verification=True,
        )
        _check_unchanged(shard.file)


def _dictionary_columns(metadata: Any, wanted: frozenset[str]) -> list[str]:
    """Return those of `wanted` that pyarrow can read as dictionaries: not the delta-encoded."""
    if not wanted:
        return []
    groups = [metadata.row_group(n) for n in range(metadata.num_row_groups)]
    return [
        column.path
        for at, column in enumerate(metadata.schema)
        if column.path in wanted
        and not any("DELTA" in name for group in groups for name in group.column(at).encodings)
    ]


@contextmanager
def _watched(file: Found) -> Iterator[None]:
    """Name the shard in any failure to read it, unless the cause is that it changed."""
    with files.explained(f"read {file.path}", InputError):
        try:
            yield
        except (OSError, pa.ArrowException, UnicodeError) as error:
            _check_unchanged(file)
            if (
                isinstance(error, MemoryError)
                or getattr(error, "errno", None)
                or "AWS" in str(error)
            ):
                raise
            with files.open_file(file.path) as source:
                began_well = source.read(4) in (b"PAR1", b"PARE", b"")
            if not began_well:
                advice = conversion_advice([file.path]).partition(" Found instead")[0]
                raise InputError(f"{file.path} is not a Parquet file.{advice}") from None
            raise InputError(
                f"{file.path} is truncated, damaged or uses a feature that pyarrow cannot read. "
                f"Write it again, or move it out of the input. pyarrow says: {str(error).strip()}"
            ) from None


def _check_unchanged(file: Found) -> None:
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


def _digest(metadata: Any) -> int:
    sink = pa.BufferOutputStream()
    metadata.write_metadata_file(sink)
    return zlib.crc32(sink.getvalue())


def _pandas_index(schema: pa.Schema, n_rows: int) -> tuple[tuple[str, ...], RangeIndex | None]:
    # Other tools copy this metadata without keeping it true, so doubt it.
    with suppress(KeyError, TypeError, ValueError):
        indexes = json.loads(schema.metadata[b"pandas"])["index_columns"]
        for index in indexes:
            if isinstance(index, dict) and isinstance(name := index["name"], str):
                span = range(index["start"], index["stop"], index["step"])
                if len(span) == n_rows and name not in schema.names:
                    return (name,), RangeIndex(name, span.start, span.step)
        return tuple(index for index in indexes if isinstance(index, str)), None
    return (), None
