"""Columns of numbers, read by kernels where they lie in Arrow's or NumPy's memory.

Kernels get a table of addresses, because a tuple of arrays would be compiled anew for each number
of columns, and a call per column would fight for the GIL.
"""

from collections.abc import Iterable
from typing import Any

import numpy as np
from numba import types
from numba.extending import intrinsic

from scalable_hc.native.compiling import inlined

READABLE_TYPES = tuple(map(np.dtype, (np.float64, np.float32, np.int64, np.int32)))
_FLOAT64, _FLOAT32, _INT64, _INT32 = range(4)
_KINDS = {dtype: kind for kind, dtype in enumerate(READABLE_TYPES)}


class RawColumns:
    """Columns of one length, kept alive beside their addresses. NaN stands for null.

    Each array is one column (rows,) or several (columns, rows), with any strides. Only one whose
    type is not in `READABLE_TYPES` is copied. `layout` holds for each column its address, the
    step between its rows in elements, and its type.
    """

    def __init__(self, arrays: Iterable[np.ndarray], n_rows: int) -> None:
        self.n_rows = n_rows
        self._arrays = [_readable(array) for array in arrays]
        layout = []
        for array in self._arrays:
            if array.shape[-1] != n_rows:
                raise ValueError(f"Expected columns of {n_rows} rows, not shape {array.shape}.")
            first, step = array.__array_interface__["data"][0], array.strides[-1] // array.itemsize
            kind = _KINDS[array.dtype]
            if array.ndim == 1 or len(array) == 1:
                layout.append((first, step, kind))
            else:
                layout += [(first + n * array.strides[0], step, kind) for n in range(len(array))]
        self.layout = np.array(layout, np.int64).reshape(-1, 3)

    def __len__(self) -> int:
        return len(self.layout)


def _readable(array: np.ndarray) -> np.ndarray:
    is_readable = array.dtype in _KINDS and array.flags.aligned
    return array if is_readable else array.astype(np.float64)


@intrinsic
def _pointer(typing: Any, address: Any, element: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.inttoptr(arguments[0], context.get_value_type(signature.return_type))

    return types.CPointer(element.instance_type)(types.int64, element), generate


@inlined
def stretch(layout: np.ndarray, column: int, start: int, count: int, room: np.ndarray) -> Any:
    """Return a pointer to `count` values of a column from row `start` on, as float64.

    They are converted into `room`, unless they already lie side by side in that type.
    """
    address, step, kind = layout[column, 0], layout[column, 1], layout[column, 2]
    if kind == _FLOAT64 and step == 1:
        return _pointer(address + 8 * start, np.float64)
    if kind == _FLOAT64:
        _widen(_pointer(address + 8 * start * step, np.float64), step, count, room)
    elif kind == _FLOAT32:
        _widen(_pointer(address + 4 * start * step, np.float32), step, count, room)
    elif kind == _INT64:
        _widen(_pointer(address + 8 * start * step, np.int64), step, count, room)
    else:
        _widen(_pointer(address + 4 * start * step, np.int32), step, count, room)
    return _pointer(np.int64(room.ctypes.data), np.float64)


@inlined
def _widen(values: Any, step: int, count: int, room: np.ndarray) -> None:
    for row in range(count):
        room[row] = values[row * step]
