"""Brings a column of any writer's type to the one type of its kind."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from scalable_hc import limits
from scalable_hc.arrays import null_where, to_arrow, to_numpy, to_strings, undictionary, whole
from scalable_hc.errors import InputError
from scalable_hc.tables.schema import Kind, kind_of
from scalable_hc.tables.text_format import parse_numbers

_TYPES = {"number": pa.float64(), "text": pa.large_string(), "vector": pa.large_list(pa.float32())}
_WIDE_VECTOR = pa.large_list(pa.float64())
ANSWERS = {"yes": 1, "y": 1, "true": 1, "t": 1, "1": 1, "no": 0, "n": 0, "false": 0, "f": 0, "0": 0}
UNITS_IN_DAY = {"s": 86_400, "ms": 86_400e3, "us": 86_400e6, "ns": 86_400e9}


def standardised(column: pa.Array | pa.ChunkedArray, name: str, kind: Kind) -> pa.Array:
    """Return numbers as float64, text as large strings, and vectors as lists of floats.

    Vectors are float32 where that holds their values exactly, and else float64.
    """
    found = kind_of(column.type)
    if found == "empty" or column.null_count == len(column):
        return pa.nulls(len(column), _TYPES[kind])
    if (found, kind) == ("text", "number"):
        return parse_numbers(standardised(column, name, "text"))
    if found != kind and (found, kind) not in (("time", "text"), ("number", "text")):
        raise wrong_type_error(column, name, kind)
    values = undictionary(column)
    if isinstance(values, pa.ExtensionArray):
        values = values.storage
    if pa.types.is_struct(values.type):
        values = _spark_values(values, name)
    if kind == "number" and pa.types.is_duration(values.type):
        return in_days(values)
    wanted = _TYPES[kind]
    if kind == "vector" and not _fits_float32(values.type.value_type):
        wanted = _WIDE_VECTOR
    return values if values.type == wanted else values.cast(wanted, safe=False)


def _fits_float32(kind: pa.DataType) -> bool:
    return kind == pa.float32() or (pa.types.is_primitive(kind) and kind.bit_width <= 16)


def wrong_type_error(column: pa.Array | pa.ChunkedArray, name: str, kind: Kind) -> InputError:
    return InputError(f"Column {name!r} must hold {kind} values, but its type is {column.type}.")


def in_days(durations: pa.Array) -> pa.Array:
    units = durations.view(pa.int64()).cast(pa.float64(), safe=False)
    return pc.divide(units, to_arrow(np.array([UNITS_IN_DAY[durations.type.unit]], float))[0])


def _spark_values(vectors: pa.StructArray, name: str) -> pa.Array:
    """Return Spark ML vectors as lists. Spark stores each row dense or sparse, as is smaller."""
    forms, sizes, indices, values = vectors.flatten()
    sparse = to_numpy(forms, np.int8, null=1) == 0
    if not sparse.any():
        return values
    n_stored = to_numpy(pc.list_value_length(values), np.int64)
    lengths = np.where(sparse, to_numpy(sizes, np.int64), n_stored)
    if lengths.max() > limits.FEATURES:
        raise InputError(
            f"Column {name!r} holds vectors of {lengths.max():,} numbers, over the limit of "
            f"{limits.FEATURES:,} features. Reduce them first."
        )

    # For each stored value: its row, and its place in that row's vector.
    rows = np.repeat(np.arange(len(vectors)), n_stored)
    places = np.arange(len(rows)) - (np.cumsum(n_stored) - n_stored)[rows]
    indices = indices.filter(to_arrow(sparse))
    damaged = InputError(f"Column {name!r} holds a sparse vector whose indices do not fit it.")
    if (to_numpy(pc.list_value_length(indices), np.int64) != n_stored[sparse]).any():
        raise damaged
    places[sparse[rows]] = to_numpy(pc.list_flatten(indices), np.int64, null=-1)
    if (lengths < 0).any() or ((places < 0) | (places >= lengths[rows])).any():
        raise damaged

    starts = np.append(0, np.cumsum(lengths))
    dense = np.zeros(starts[-1])
    dense[starts[rows] + places] = to_numpy(pc.list_flatten(values), np.float64, np.nan)
    lists = pa.LargeListArray.from_arrays(to_arrow(starts), to_arrow(dense))
    return null_where(lists, to_numpy(vectors.is_null(), bool))


def vector_size(vectors: pa.Array | pa.ChunkedArray) -> int:
    return pc.max(pc.list_value_length(vectors)).as_py() or 0


def vector_block(vectors: pa.Array, name: str, size: int) -> np.ndarray:
    """Return standardised vectors as a block (size, rows). A null or empty one is all NaN.

    The values stay in their type and row by row, in Arrow's own memory unless some are null.
    """
    lengths = to_numpy(pc.list_value_length(vectors), np.int64)
    odd = lengths[(lengths != size) & (lengths != 0)]
    if len(odd):
        raise InputError(
            f"Column {name!r} holds vectors of {size:,} and of {odd[0]:,} numbers. "
            "All must be of one length."
        )
    dtype = np.float32 if vectors.type.value_type == pa.float32() else np.float64
    values = to_numpy(pc.list_flatten(vectors), dtype, np.nan).reshape(-1, size)
    if lengths.all():
        return values.T
    with_gaps = np.full((len(lengths), size), np.nan, dtype)
    with_gaps[lengths > 0] = values
    return with_gaps.T


def text_codes(
    column: pa.Array | pa.ChunkedArray, name: str, categories: pa.Array, missing: pa.Array
) -> np.ndarray:
    """Return each value's place in `categories`: their count for any other, -1 for a missing one.

    `missing` holds the values that count as null.
    """
    column = whole(column)
    if isinstance(column, pa.DictionaryArray):
        codes = np.append(text_codes(column.dictionary, name, categories, missing), -1)
        return codes[to_numpy(column.indices, np.int64, -1)]
    values = standardised(column, name, "text")
    codes = to_numpy(pc.index_in(values, categories), np.int32, len(categories))
    absent = to_numpy(values.is_null(), bool)
    if len(missing):
        absent = absent | to_numpy(pc.is_in(values, missing), bool)
    return np.where(absent, -1, codes)


def as_answers(column: pa.Array | pa.ChunkedArray, name: str, *no_and_yes: str) -> np.ndarray:
    """Return 0 for no and 1 for yes, in `ANSWERS` or these two words, and NaN for all else."""
    coded = whole(column)
    if not isinstance(coded, pa.DictionaryArray):
        coded = standardised(coded, name, "text").dictionary_encode()
    meanings = ANSWERS | {word.strip().lower(): n for n, word in enumerate(no_and_yes)}
    words = [*to_strings(standardised(coded.dictionary, name, "text")), None]
    answers = [meanings.get((word or "").strip().lower(), np.nan) for word in words]
    return np.array(answers, np.float64)[to_numpy(coded.indices, np.int64, -1)]
