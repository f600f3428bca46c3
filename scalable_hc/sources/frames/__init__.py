"""The table that a program passes as `data`.

Each kind is known by what it can do, so that none of their libraries is imported here.
"""

import uuid
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

import pyarrow as pa

from scalable_hc.engine import Engine
from scalable_hc.errors import ConfigError, InputError
from scalable_hc.sources.discover import Found
from scalable_hc.sources.frames.columns import (
    ArrowColumns,
    FrameColumns,
    PandasColumns,
    PolarsColumns,
)
from scalable_hc.sources.frames.copied import copy_partitions, copy_stream
from scalable_hc.sources.frames.in_memory import InMemory
from scalable_hc.sources.parquet.folder import ParquetFiles
from scalable_hc.sources.scratch import Scratch
from scalable_hc.sources.source import Source


class CopiedFrame(ParquetFiles):
    """A frame that was written to scratch, so that every pass and worker sees the same rows."""

    format = "frame"

    def __init__(self, copies: list[Found], engine: Engine) -> None:
        if not copies:
            raise InputError("data has no rows. A stream can be read only once.")
        super().__init__(copies, engine)
        self._fingerprint = uuid.uuid4().hex

    def fingerprint(self) -> str:
        return self._fingerprint


def open_frame(data: Any, scratch: Scratch, engine: Engine) -> Source:
    offers = type(data)  # A frame itself would answer with any column of that name.
    if hasattr(offers, "to_delayed") and hasattr(offers, "iterrows"):  # Dask
        return CopiedFrame(copy_partitions(data, scratch.shared, engine), engine)
    columns = _columns_in_memory(data)
    if columns is not None and engine.shares_memory:
        return InMemory(columns)
    batches = _stream(data) if columns is None else InMemory(columns).all_batches()
    with engine.timing("convert"):
        copies = copy_stream(batches, scratch.shared)
    return CopiedFrame(copies, engine)


def _columns_in_memory(data: Any) -> FrameColumns | None:
    """Return the columns of a table that lies in memory, without copying them."""
    offers = type(data)
    if hasattr(offers, "iterrows"):  # pandas
        return PandasColumns(data)
    if hasattr(offers, "iter_slices"):  # Polars
        return PolarsColumns(data)
    if isinstance(data, pa.Table | pa.RecordBatch):
        return ArrowColumns(pa.RecordBatchReader.from_stream(data).read_all())
    return None


def _stream(data: Any) -> Iterable[pa.RecordBatch]:
    offers = type(data)
    if hasattr(offers, "collect_batches"):  # a Polars LazyFrame
        return (batch for frame in data.collect_batches() for batch in _stream(frame))
    if hasattr(offers, "to_batches"):  # an Arrow dataset or scanner
        return data.to_batches()
    if hasattr(offers, "__arrow_c_stream__"):
        with suppress(pa.ArrowInvalid):  # One column is a stream too, but not of rows.
            return pa.RecordBatchReader.from_stream(data)
    raise ConfigError(
        f"data must be a pandas, Polars, Arrow, DuckDB or Dask table, not {offers.__name__}. "
        "Name files with input.path, and give an array to HierarchicalClustering."
    )
