"""64-bit hashes of ids. Stores keep them, so they must never change between versions."""

import numpy as np
import pyarrow as pa
from pyarrow import types

from scalable_hc.arrays import texts, to_numpy, undictionary
from scalable_hc.native.compiling import kernel

_NULL = np.uint64(0x6A09E667F3BCC908)


def hash_ids(columns: list[pa.Array]) -> np.ndarray:
    """Return a uint64 per row. The width of an integer or a string type makes no difference."""
    hashes = np.zeros(len(columns[0]), np.uint64)
    for column in map(undictionary, columns):
        if isinstance(column, pa.ExtensionArray):
            column = column.storage
        if types.is_integer(column.type):
            values = to_numpy(column, np.int64).view(np.uint64)
        else:
            values = _hash_bytes(_as_bytes(column))
        if column.null_count:  # Within a composite id, null is not 0 or the empty string.
            values = np.where(to_numpy(column.is_null(), bool), _NULL, values)
        values.flags.writeable = False  # One type of array to compile for.
        _mix(hashes, values)
    return hashes


def _as_bytes(column: pa.Array) -> pa.Array:
    kind = column.type
    if types.is_nested(kind):
        column = texts(map(ascii, column.to_pylist()))
    elif types.is_temporal(kind):
        column = column.view(pa.int64() if kind.bit_width == 64 else pa.int32()).cast(pa.string())
    elif types.is_floating(kind) or types.is_decimal(kind) or types.is_boolean(kind):
        column = column.cast(pa.string())
    return column.cast(pa.large_binary())


def _hash_bytes(column: pa.Array) -> np.ndarray:
    _, offsets, data = column.buffers()
    hashes = np.empty(len(column), np.uint64)
    bounds = np.frombuffer(memoryview(offsets).toreadonly(), np.int64)[column.offset :]
    _fnv1a(np.frombuffer(memoryview(data or b"").toreadonly(), np.uint8), bounds, hashes)
    return hashes


@kernel
def _fnv1a(data: np.ndarray, bounds: np.ndarray, hashes: np.ndarray) -> None:
    for row in range(len(hashes)):
        state = np.uint64(0xCBF29CE484222325)
        for at in range(np.uint64(bounds[row]), np.uint64(bounds[row + 1])):
            state = (state ^ np.uint64(data[at])) * np.uint64(0x100000001B3)
        hashes[row] = state


@kernel
def _mix(hashes: np.ndarray, values: np.ndarray) -> None:
    """Fold `values` into `hashes` with the SplitMix64 finaliser."""
    for row in range(len(hashes)):
        state = hashes[row] + values[row] + np.uint64(0x9E3779B97F4A7C15)
        state = (state ^ (state >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
        state = (state ^ (state >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
        hashes[row] = state ^ (state >> np.uint64(31))
