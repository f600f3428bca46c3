"""Columns of numbers, read by kernels where they lie in Arrow's or NumPy's memory.

Kernels get a table of addresses, because a tuple of arrays would be compiled anew for each number
of columns, and a call per column would fight for the GIL.
"""

import ctypes
from collections.abc import Callable, Iterable
from typing import Any, Self

import numpy as np
from numba import types
from numba.extending import intrinsic

from scalable_hc.native.compiling import inlined, inner_kernel, kernel
from scalable_hc.native.simd import (
    TILE,
    load,
    load_fours,
    mask_of,
    prefetch,
    store,
    transposed,
    where,
    widened,
)

# Values that lie row by row are turned into lanes, and back, so many features at a time.
BAND = 4
READABLE_TYPES = tuple(map(np.dtype, (np.float64, np.float32, np.int64, np.int32)))
_FLOAT64, _FLOAT32, _INT64, _INT32 = range(4)
_NO_BAND = -1
# A column is quicker to read in stretches of a few tiles than one tile at a time.
TILES_AHEAD = 64 // TILE
_KINDS = {dtype: kind for kind, dtype in enumerate(READABLE_TYPES)}
_FIELDS = 5  # in a row of a layout

# Arrow's C data interface: its letters for those types, and the places of its structs' fields.
_LETTERS = tuple(b"gfli")
_FORMAT, _METADATA, _TYPES, _DICTIONARY = 0, 2, 5, 6
_NULL_COUNT, _OFFSET, _BUFFERS, _COLUMNS = 1, 2, 5, 6
_address_in = ctypes.PYFUNCTYPE(ctypes.c_int64, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class RawColumns:
    """Columns of one length, kept alive beside their addresses. NaN stands for null.

    Each array is one column (rows,) or several (columns, rows), with any strides. Only one whose
    type is not in `READABLE_TYPES` is copied. `layout` holds for each column its address, the
    step between its rows in elements, its type, its place in a band (`BAND` columns of floats that
    lie side by side in each row), and where Arrow's bitmap of its nulls starts, in bits, or 0.
    """

    def __init__(self, arrays: Iterable[np.ndarray], n_rows: int) -> None:
        self.n_rows = n_rows
        self._owners = [_readable(array) for array in arrays]
        layouts = [_layout_of(array, n_rows) for array in self._owners]
        self.layout = np.concatenate(layouts) if layouts else np.empty((0, _FIELDS), np.int64)

    @classmethod
    def of_arrow(
        cls, batch: Any, is_plain: np.ndarray, widths: np.ndarray, read: Callable[[int], np.ndarray]
    ) -> Self:
        """Read an Arrow record batch, with no Python for each plain column of a readable type.

        `read` takes the number of any other, and returns as many columns for it as `widths` says.
        """
        schema, array = batch.__arrow_c_array__()
        layout, is_found = np.empty((len(widths), _FIELDS), np.int64), is_plain.copy()
        structs = _address_in(schema, b"arrow_schema"), _address_in(array, b"arrow_array")
        _find_columns(*structs, is_found, layout)
        is_left = ~is_found
        columns = cls(map(read, is_left.nonzero()[0]), len(batch))
        if len(columns):
            layout = layout.repeat(widths, axis=0)
            layout[is_left.repeat(widths)] = columns.layout
        columns.layout = layout
        columns._owners.append(batch)
        return columns

    def __len__(self) -> int:
        return len(self.layout)


def _layout_of(array: np.ndarray, n_rows: int) -> np.ndarray:
    if array.shape[-1] != n_rows:
        raise ValueError(f"Expected columns of {n_rows} rows, not shape {array.shape}.")
    kind, gap = _KINDS[array.dtype], array.strides[0]
    layout = np.array([[array.ctypes.data, array.strides[-1] // array.itemsize, kind, _NO_BAND, 0]])
    if array.ndim == 1 or len(array) == 1:
        return layout
    layout, numbers = layout.repeat(len(array), axis=0), np.arange(len(array))
    layout[:, 0] += gap * numbers
    if gap == array.itemsize and kind in (_FLOAT64, _FLOAT32):
        in_bands = len(array) - len(array) % BAND
        layout[:in_bands, 3] = numbers[:in_bands] % BAND
    return layout


@kernel
def _find_columns(schema: int, batch: int, is_found: np.ndarray, layout: np.ndarray) -> None:
    """Fill the layout for the columns that `is_found` marks, or unmark them."""
    for column in range(len(layout)):
        about = _word(_word(schema, _TYPES), column)
        letter, kind = _pointer(_word(about, _FORMAT), np.uint8)[0], -1
        for known in range(len(_LETTERS)):
            kind = known if letter == _LETTERS[known] else kind
        # Metadata can say that the numbers stand for something else.
        is_found[column] &= kind >= 0 and not _word(about, _DICTIONARY) | _word(about, _METADATA)
        if is_found[column]:
            array = _word(_word(batch, _COLUMNS), column)
            buffers, offset = _word(array, _BUFFERS), _word(array, _OFFSET)
            size = 8 if kind in (_FLOAT64, _INT64) else 4
            layout[column, 0], layout[column, 1] = _word(buffers, 1) + size * offset, 1
            layout[column, 2], layout[column, 3] = kind, _NO_BAND
            layout[column, 4] = 8 * _word(buffers, 0) + offset if _word(array, _NULL_COUNT) else 0


@inlined
def _word(address: int, place: int) -> int:
    return _pointer(address, np.int64)[place]


def _readable(array: np.ndarray) -> np.ndarray:
    is_readable = array.dtype in _KINDS and array.flags.aligned
    return array if is_readable else array.astype(np.float64)


@intrinsic
def _pointer(typing: Any, address: Any, element: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.inttoptr(arguments[0], context.get_value_type(signature.return_type))

    return types.CPointer(element.instance_type)(types.int64, element), generate


@inlined
def lanes_of(layout: np.ndarray, column: int, start: int, count: int, room: np.ndarray) -> Any:
    """Return `count` values of a column from row `start` on, as TILE lanes of float64.

    The last value repeats, to fill the lanes. The columns must be asked for in order, with the
    same `room` (BAND, TILE), where a band waits.
    """
    address, step, kind = layout[column, 0], layout[column, 1], layout[column, 2]
    place = layout[column, 3]
    if count == TILE and step == 1:
        values, first_bit = _adjacent_lanes(address, kind, start), layout[column, 4]
        return _nulls_as_nan(values, first_bit + start, TILE) if first_bit else values
    if count < TILE or place == _NO_BAND:
        some = stretch(layout, column, start, count, room[0])
        for lane in range(TILE):
            room[0, lane] = some[min(lane, count - 1)]
        return load(room, 0, TILE)
    if place == 0 and kind == _FLOAT32:
        _read_band(_pointer(address, np.float32), start * step, step, column, room)
    elif place == 0:
        _read_band(_pointer(address, np.float64), start * step, step, column, room)
    return load(room, place * TILE, TILE)


@inlined
def _adjacent_lanes(address: int, kind: int, start: int) -> Any:
    if kind == _FLOAT64:
        return _next_lanes(_pointer(address, np.float64), start)
    if kind == _FLOAT32:
        return _next_lanes(_pointer(address, np.float32), start)
    if kind == _INT64:
        return _next_lanes(_pointer(address, np.int64), start)
    return _next_lanes(_pointer(address, np.int32), start)


@inlined
def _next_lanes(values: Any, start: int) -> Any:
    # The processor cannot follow so many columns by itself.
    for at in range(0, TILE, 8):
        prefetch(values, start + TILES_AHEAD * TILE + at)
    return widened(load(values, start, TILE))


@inlined
def _nulls_as_nan(values: Any, first_bit: int, count: int) -> Any:
    """Apply `count` bits of a bitmap, in which a null has 0. No byte beyond them is read."""
    first, last, present = first_bit >> 3, (first_bit + count - 1) >> 3, np.int64(0)
    for byte in range(TILE // 8 + 1):
        present |= np.int64(_pointer(min(first + byte, last), np.uint8)[0]) << 8 * byte
    return where(mask_of(present >> (first_bit & 7)), values, np.nan)


@inlined
def _read_band(values: Any, at: int, step: int, column: int, room: np.ndarray) -> None:
    # Each band asks for as much of the next tile's rows, in the order in which they lie.
    for line in range(0, BAND * TILE, 16):
        prefetch(values, at - column + TILE * (step + column) + line)
    a, b, c, d = band_as_lanes(values, at, step)
    store(room, 0, widened(a))
    store(room, TILE, widened(b))
    store(room, 2 * TILE, widened(c))
    store(room, 3 * TILE, widened(d))


@inlined
def band_as_lanes(values: Any, at: int, step: int) -> Any:
    """Return the lanes of each column in a band, whose TILE rows lie `step` apart from `at` on."""
    return transposed(
        load_fours(values, at, 4 * step, TILE),
        load_fours(values, at + step, 4 * step, TILE),
        load_fours(values, at + 2 * step, 4 * step, TILE),
        load_fours(values, at + 3 * step, 4 * step, TILE),
    )


@inner_kernel
def stretch(layout: np.ndarray, column: int, start: int, count: int, room: np.ndarray) -> Any:
    """Return a pointer to `count` values of a column from row `start` on, as float64.

    They are converted into `room`, of whole tiles, unless they already lie side by side like that.
    """
    address, step, kind = layout[column, 0], layout[column, 1], layout[column, 2]
    first_bit = layout[column, 4]
    if kind == _FLOAT64 and step == 1 and not first_bit:
        return _pointer(address + 8 * start, np.float64)
    if kind == _FLOAT64:
        _widen(_pointer(address + 8 * start * step, np.float64), step, count, room)
    elif kind == _FLOAT32:
        _widen(_pointer(address + 4 * start * step, np.float32), step, count, room)
    elif kind == _INT64:
        _widen(_pointer(address + 8 * start * step, np.int64), step, count, room)
    else:
        _widen(_pointer(address + 4 * start * step, np.int32), step, count, room)
    for at in range(0, count if first_bit else 0, TILE):
        values = load(room, at, TILE)
        store(room, at, _nulls_as_nan(values, first_bit + start + at, min(TILE, count - at)))
    return _pointer(np.int64(room.ctypes.data), np.float64)


@inlined
def _widen(values: Any, step: int, count: int, room: np.ndarray) -> None:
    for row in range(count):
        room[row] = values[row * step]
