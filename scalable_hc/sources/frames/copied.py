"""Writes a frame to scratch Parquet files, in flat memory."""

from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from scalable_hc.arrays import without_views
from scalable_hc.engine import Engine
from scalable_hc.sources import files
from scalable_hc.sources.frames.in_memory import NAME, InMemory, PandasColumns
from scalable_hc.sources.parquet.discover import Found
from scalable_hc.sources.parquet.shards import copy_of

_FILE_BYTES = 64 << 20
_GROUP_ROWS = 125_000

# A file, and how many rows it holds.
Written = tuple[str, int]


def copy_stream(batches: Iterable[pa.RecordBatch], folder: str) -> list[Found]:
    return _as_shards(_write(batches, f"{folder}/stream"))


def copy_partitions(frame: Any, folder: str, engine: Engine) -> list[Found]:
    """Have each partition of a Dask frame written by the worker that computes it."""
    written = engine.map_partitions("convert", partial(_write_partition, folder), frame)
    return _as_shards([file for of_partition in written for file in of_partition])


def _write_partition(folder: str, numbered: tuple[int, Any]) -> list[Written]:
    number, partition = numbered
    if not len(partition):
        return []
    return _write(InMemory(PandasColumns(partition)).all_batches(), f"{folder}/{number}")


def _write(batches: Iterable[pa.RecordBatch], stem: str) -> list[Written]:
    written = []
    for number, rows in enumerate(_in_tables(batches)):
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


def _in_tables(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.Table]:
    waiting: list[pa.RecordBatch] = []
    n_bytes = 0
    for batch in filter(len, batches):
        waiting.append(batch.cast(without_views(batch.schema)))
        n_bytes += waiting[-1].nbytes
        if n_bytes >= _FILE_BYTES:
            yield pa.Table.from_batches(waiting)
            waiting, n_bytes = [], 0
    if waiting:
        yield pa.Table.from_batches(waiting)


def _as_shards(written: list[Written]) -> list[Found]:
    shards, first_row = [], 0
    for path, n_rows in written:
        shards.append(copy_of(NAME, path, {}, first_row))
        first_row += n_rows
    return shards
