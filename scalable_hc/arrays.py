"""Moves values between Arrow and NumPy through their buffers.

pyarrow's own converters import pandas where it is installed, which costs a short run a third
of its time.
"""

from collections.abc import Iterable
from functools import cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

_arrow_type = cache(pa.from_numpy_dtype)
_INSTEAD_OF_VIEW = {pa.string_view(): pa.large_string(), pa.binary_view(): pa.large_binary()}


def to_arrow(values: np.ndarray) -> pa.Array:
    """Return a one-dimensional array of numbers or booleans as Arrow, without nulls."""
    data = np.packbits(values, bitorder="little") if values.dtype == bool else values
    buffer = pa.py_buffer(np.ascontiguousarray(data))
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), [None, buffer])


def null_where(values: pa.Array, absent: np.ndarray) -> pa.Array:
    """Return `values` with a null wherever `absent` is true."""
    return pc.if_else(to_arrow(absent), pa.nulls(len(values), values.type), values)


def texts(values: Iterable[str | None]) -> pa.Array:
    """Return Python strings as an Arrow array."""
    values = list(values)
    encoded = [(value or "").encode(errors="replace") for value in values]
    offsets = np.cumsum([0, *map(len, encoded)], dtype=np.int32)
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(b"".join(encoded))]
    array = pa.Array.from_buffers(pa.string(), len(values), buffers)
    return null_where(array, np.array([value is None for value in values], bool))


def to_strings(column: pa.Array | pa.ChunkedArray) -> list[str | None]:
    """Return large strings as Python's. Parquet readers let bytes through that are not UTF-8."""
    values = whole(column).view(pa.large_binary()).to_pylist()
    return [None if value is None else value.decode(errors="replace") for value in values]


def as_type(column: pa.Array | pa.ChunkedArray, kind: pa.DataType) -> pa.Array | pa.ChunkedArray:
    """Cast a column. Times that become text are in UTC, with no zone and no .000000."""
    if pa.types.is_timestamp(column.type) and kind == pa.string():
        in_utc = column.cast(pa.timestamp(column.type.unit))
        return pc.replace_substring_regex(in_utc.cast(kind), r"\.0+$", "")
    return column if column.type == kind else column.cast(kind)


def whole(column: pa.Array | pa.ChunkedArray) -> pa.Array:
    """Return a column as one array."""
    if not isinstance(column, pa.ChunkedArray):
        return column
    if column.num_chunks == 1:  # Combining would copy it.
        return column.chunk(0)
    return column.combine_chunks() if column.num_chunks else pa.nulls(0, column.type)


def undictionary(column: pa.Array | pa.ChunkedArray) -> pa.Array:
    """Return a column as one array of plain values."""
    if pa.types.is_dictionary(column.type):
        column = column.cast(column.type.value_type)
    return whole(column)


def without_views(schema: pa.Schema) -> pa.Schema:
    """Return the schema with plain types for views of text, which Arrow cannot take or filter."""
    fields = [field.with_type(_without_view(field.type)) for field in schema]
    return pa.schema(fields, schema.metadata)


def _without_view(kind: pa.DataType) -> pa.DataType:
    if pa.types.is_dictionary(kind):
        return pa.dictionary(kind.index_type, _without_view(kind.value_type), kind.ordered)
    if pa.types.is_struct(kind):
        return pa.struct([field.with_type(_without_view(field.type)) for field in kind])
    return _INSTEAD_OF_VIEW.get(kind, kind)


def to_numpy(column: pa.Array | pa.ChunkedArray, dtype: type, null: float = 0) -> np.ndarray:
    """Return a column as a read-only array of `dtype`, with `null` for its nulls.

    It is a view where no cast or filling is needed.
    """
    if dtype is bool:
        return to_numpy(column, np.uint8, null).view(bool)
    array, wanted = whole(column), _arrow_type(dtype)
    if array.type != wanted:
        array = undictionary(array).cast(wanted, safe=False)
    if array.null_count:
        array = pc.fill_null(array, to_arrow(np.array([null], dtype))[0])
    return np.from_dlpack(array) if len(array) else np.empty(0, dtype)
