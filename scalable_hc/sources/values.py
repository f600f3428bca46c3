"""Brings a column of any writer's type to the one type of its kind."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from scalable_hc.arrays import to_numpy, undictionary, whole
from scalable_hc.errors import InputError
from scalable_hc.sources.schema import Kind, kind_of

_TYPES = {"number": pa.float64(), "text": pa.large_string(), "vector": pa.large_list(pa.float64())}


def standardised(column: pa.Array | pa.ChunkedArray, name: str, kind: Kind) -> pa.Array:
    """Return numbers as float64, text as large strings and vectors as lists of float64."""
    found = kind_of(column.type)
    if found == "empty" or column.null_count == len(column):
        return pa.nulls(len(column), _TYPES[kind])
    if found != kind and (kind, found) not in (("text", "time"), ("text", "number")):
        raise InputError(f"Column {name!r} must hold {kind} values, but its type is {column.type}.")
    values = undictionary(column)
    if isinstance(values, pa.ExtensionArray):
        values = values.storage
    if pa.types.is_struct(values.type):
        values = _spark_values(values, name)
    return values if values.type == _TYPES[kind] else values.cast(_TYPES[kind], safe=False)


def _spark_values(vectors: pa.StructArray, name: str) -> pa.Array:
    kind, _, _, values = vectors.flatten()
    if (to_numpy(kind, np.int8, null=1) != 1).any():
        raise InputError(
            f"Column {name!r} holds sparse Spark vectors. Make them dense first, with "
            "pyspark.ml.functions.vector_to_array."
        )
    return values


def vector_size(vectors: pa.Array | pa.ChunkedArray) -> int:
    return pc.max(pc.list_value_length(vectors)).as_py() or 0


def vector_block(vectors: pa.Array, name: str, size: int) -> np.ndarray:
    """Return standardised vectors as a block (size, rows). A null or empty one is all NaN."""
    lengths = to_numpy(pc.list_value_length(vectors), np.int64)
    if len(odd := lengths[(lengths != size) & (lengths != 0)]):
        raise InputError(
            f"Column {name!r} holds vectors of {size:,} and of {odd[0]:,} numbers. "
            "All must be of one length."
        )
    values = to_numpy(pc.list_flatten(vectors), np.float64, np.nan).reshape(-1, size)
    if lengths.all():
        return np.array(values.T, order="C")
    block = np.full((size, len(lengths)), np.nan)
    block[:, lengths > 0] = values.T
    return block


def text_codes(column: pa.Array | pa.ChunkedArray, name: str, categories: pa.Array) -> np.ndarray:
    """Return each value's place in `categories`: their count for any other, -1 for null."""
    column = whole(column)
    if isinstance(column, pa.DictionaryArray):
        codes = np.append(text_codes(column.dictionary, name, categories), -1)
        return codes[to_numpy(column.indices, np.int64, -1)]
    values = standardised(column, name, "text")
    codes = to_numpy(pc.index_in(values, categories), np.int32, len(categories))
    return np.where(to_numpy(values.is_null(), bool), -1, codes)
