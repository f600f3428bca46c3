"""Ids as 64-bit numbers. Stores keep their hashes, so those must never change between versions."""

from functools import reduce

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types

from scalable_hc.arrays import as_type, null_where, texts, to_arrow, to_numpy, undictionary
from scalable_hc.native.compiling import kernel
from scalable_hc.tables.schema import kind_of
from scalable_hc.tables.text_format import may_hold

_NULL = np.uint64(0x6A09E667F3BCC908)


def hash_ids(columns: list[pa.Array]) -> np.ndarray:
    """Return a uint64 per row. The width of an integer or a string type makes no difference."""
    hashes = np.empty(len(columns[0]), np.uint64)  # Making zeros would hold the GIL.
    for number, column in enumerate(map(undictionary, columns)):
        if isinstance(column, pa.ExtensionArray):
            column = column.storage
        if types.is_integer(column.type):
            values = to_numpy(column, np.int64).view(np.uint64)
        else:
            values = _hash_bytes(_as_bytes(column))
        if column.null_count:  # Within a composite id, null is not 0 or the empty string.
            values = np.where(to_numpy(column.is_null(), bool), _NULL, values)
        values.flags.writeable = False  # One type of array to compile for.
        _mix(hashes, values, number == 0)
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
def _mix(hashes: np.ndarray, values: np.ndarray, is_first: bool) -> None:
    """Fold `values` into `hashes`, which start from 0, with the SplitMix64 finaliser."""
    for row in range(len(hashes)):
        state = np.uint64(0) if is_first else hashes[row]
        state += values[row] + np.uint64(0x9E3779B97F4A7C15)
        state = (state ^ (state >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
        state = (state ^ (state >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
        hashes[row] = state ^ (state >> np.uint64(31))


def keys_of(columns: list[pa.Array], own: pa.Schema, other: pa.Schema) -> pa.Array:
    """Return an int64 for each row, to join on with ids of the `other` types; null for no id.

    The key is the id itself if that is an integer in both tables, and otherwise a hash.
    """
    columns = list(map(undictionary, columns))
    ids = list(map(_comparable, columns, own.types, other.types, strict=True))
    if len(ids) == 1 and types.is_integer(ids[0].type):
        return ids[0].cast(pa.int64(), safe=False)
    is_absent = reduce(pc.and_, (column.is_null(nan_is_null=True) for column in columns))
    return null_where(to_arrow(hash_ids(ids).view(np.int64)), to_numpy(is_absent, bool))


def _comparable(ids: pa.Array, own: pa.DataType, other: pa.DataType) -> pa.Array:
    """Ids of unlike types are compared as text, in which 7.0 is 7 and a day has no midnight."""
    ids, kinds = ids.cast(own), {kind_of(own), kind_of(other)}
    if own == other or kinds == {"text"} or (types.is_integer(own) and types.is_integer(other)):
        return ids
    if isinstance(own, pa.UuidType):
        return texts(id_ and str(id_) for id_ in ids.to_pylist())
    text = as_type(ids, pa.string())
    if types.is_floating(own):  # Arrow would write 1e+12.
        in_digits = ids.cast(pa.int64(), safe=False).cast(pa.string())
        text = pc.if_else(pc.equal(pc.floor(ids), ids), in_digits, text)
    if "time" in kinds:  # The other table's text may end in .500 or in Z, too.
        return pc.replace_substring_regex(text, r"(?:(\.\d*[1-9])0*|( 00:00:00)?(\.0+)?)Z?$", r"\1")
    return pc.replace_substring_regex(text, r"\.0+$", "") if may_hold(text, ".") else text


class KeyIndex:
    """Finds the first place of a key among some keys. Arrow's hashing takes five times as long."""

    def __init__(self, keys: np.ndarray) -> None:
        self._keys = keys
        self._slots = np.full(2 << len(keys).bit_length(), len(keys), np.int32)
        self._bounds = (int(keys.min()), int(keys.max())) if len(keys) else (0, 0)
        self.firsts = self.find(keys, adds=True)

    def find(self, wanted: np.ndarray, adds: bool = False) -> np.ndarray:
        """Return each key's place, which is past the last for one that is not there."""
        places = np.empty(len(wanted), np.int64)
        _probe(self._slots, self._keys, self._bounds, wanted, adds, places)
        return places


@kernel
def _probe(
    slots: np.ndarray,
    keys: np.ndarray,
    bounds: tuple[int, int],
    wanted: np.ndarray,
    adds: bool,
    places: np.ndarray,
) -> None:
    (low, high), mask, free = bounds, len(slots) - 1, len(keys)
    # Keys that lie close together are their own slots, which keeps sorted ones in the cache.
    are_close = np.uint64(high) - np.uint64(low) <= np.uint64(mask)
    for row in range(len(wanted)):
        key = slot = wanted[row]
        if not are_close:
            slot = np.int64(np.uint64(key ^ (key >> 32)) * np.uint64(0x9E3779B97F4A7C15)) >> 32
        places[row] = free
        if low <= key <= high:
            while slots[slot & mask] != free and keys[slots[slot & mask]] != key:
                slot += 1
            if adds and slots[slot & mask] == free:
                slots[slot & mask] = row
            places[row] = slots[slot & mask]
