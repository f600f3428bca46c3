"""Writes a frame to scratch Parquet files, in flat memory."""

from collections.abc import Iterable
from functools import partial
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from scalable_hc.arrays import without_views
from scalable_hc.engine import Engine
from scalable_hc.sources import files
from scalable_hc.sources.discover import Found
from scalable_hc.sources.frames.columns import PandasColumns
from scalable_hc.sources.frames.in_memory import NAME, InMemory
from scalable_hc.sources.gathering import gathered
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


def _as_shards(written: list[Written]) -> list[Found]:
    shards, first_row = [], 0
    for path, n_rows in written:
        shards.append(copy_of(NAME, path, {}, first_row))
        first_row += n_rows
    return shards
