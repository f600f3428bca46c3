"""Parquet's INTERVAL, as DuckDB writes the difference of two times. pyarrow reads it as bytes."""

from typing import Any

import numpy as np
import pyarrow as pa

from scalable_hc.arrays import null_where, to_arrow, to_numpy

DURATION = pa.duration("ms")

_DAY_MS = 86_400_000
# An interval is three unsigned integers: months, which count as 30 days, days and milliseconds.
_UNITS_MS = np.array([30 * _DAY_MS, _DAY_MS, 1])


def interval_columns(parquet: Any) -> list[str]:
    """Return the dotted names of a `ParquetFile`'s intervals."""
    intervals = [column for column in parquet.schema if column.converted_type == "INTERVAL"]
    return [column.path for column in intervals if not column.max_repetition_level]  # in no list


def as_duration(intervals: pa.Array) -> pa.Array:
    counts = np.frombuffer(intervals.buffers()[1], "<u4", 3 * len(intervals), 12 * intervals.offset)
    milliseconds = to_arrow(counts.reshape(-1, 3) @ _UNITS_MS)
    return null_where(milliseconds, to_numpy(intervals.is_null(), bool)).view(DURATION)
