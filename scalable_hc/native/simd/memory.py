"""Loads and stores. They count in elements from a pointer or an array's start, unchecked."""

import math
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from scalable_hc.native.simd.lanes import INT32, Lanes, picked


def _is_flat(memory: Any) -> bool:
    return isinstance(memory, types.CPointer) or memory.layout == "C"


def _address(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    """Return the address that an intrinsic's first two arguments give."""
    memory, start = signature.args[0], values[0]
    if isinstance(memory, types.Array):
        start = context.make_array(memory)(context, builder, start).data
    return builder.gep(start, [values[1]])


def _load(builder: Any, address: Any, width: int) -> Any:
    kind = ir.VectorType(address.type.pointee, width)
    return builder.load(builder.bitcast(address, kind.as_pointer()), align=1)


def _store(builder: Any, address: Any, vector: Any) -> None:
    builder.store(vector, builder.bitcast(address, vector.type.as_pointer()), align=1)


@intrinsic(prefer_literal=True)
def load(typing: Any, memory: Any, at: Any, width: Any) -> Any:
    if not isinstance(width, types.IntegerLiteral) or not _is_flat(memory):
        return None
    kind = Lanes(memory.dtype, width.literal_value)

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return _load(builder, _address(context, builder, signature, values), kind.width)

    return kind(memory, types.intp, width), lower


@intrinsic(prefer_literal=True)
def load_fours(typing: Any, memory: Any, at: Any, step: Any, width: Any) -> Any:
    """Fill lanes with four elements from each of some places that lie `step` apart."""
    if not isinstance(width, types.IntegerLiteral) or not _is_flat(memory):
        return None
    kind = Lanes(memory.dtype, width.literal_value)

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        address, parts = _address(context, builder, signature, values), []
        for _ in range(kind.width // 4):
            parts.append(_load(builder, address, 4))
            address = builder.gep(address, [values[2]])
        while len(parts) > 1:
            both = range(2 * parts[0].type.count)
            parts = [picked(builder, parts[n], parts[n + 1], both) for n in range(0, len(parts), 2)]
        return parts[0]

    return kind(memory, types.intp, types.intp, width), lower


@intrinsic
def store_fours(typing: Any, memory: Any, at: Any, offsets: Any, lanes: Any) -> Any:
    """Store each four lanes at `at` plus an offset: every fourth element of `offsets`."""
    if memory.dtype != lanes.dtype or not _is_flat(memory) or not _is_flat(offsets):
        return None

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        address, vector = _address(context, builder, signature, values), values[3]
        first_offset = context.make_array(offsets)(context, builder, values[2]).data
        for lane in range(0, lanes.width, 4):
            offset = builder.load(builder.gep(first_offset, [INT32(lane)]))
            four = picked(builder, vector, vector, range(lane, lane + 4))
            _store(builder, builder.gep(address, [offset]), four)
        return context.get_dummy_value()

    return types.void(memory, types.intp, offsets, lanes), lower


@intrinsic
def store(typing: Any, memory: Any, at: Any, lanes: Any) -> Any:
    if memory.dtype != lanes.dtype or not _is_flat(memory):
        return None

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        _store(builder, _address(context, builder, signature, values), values[2])
        return context.get_dummy_value()

    return types.void(memory, types.intp, lanes), lower


@intrinsic
def prefetch(typing: Any, memory: Any, at: Any) -> Any:
    """Start to bring an element's cache line from memory. Any address is safe."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        address = _address(context, builder, signature, values)
        address = builder.bitcast(address, ir.IntType(8).as_pointer())
        kind = ir.FunctionType(ir.VoidType(), [address.type, INT32, INT32, INT32])
        function = builder.module.declare_intrinsic("llvm.prefetch.p0", fnty=kind)
        for_reading, to_nearest_cache, of_data = INT32(0), INT32(3), INT32(1)
        builder.call(function, [address, for_reading, to_nearest_cache, of_data])
        return context.get_dummy_value()

    return types.void(memory, types.intp), lower


def aligned_empty(shape: tuple[int, ...], dtype: type) -> np.ndarray:
    """Return an array that starts on a cache line, so that no vector spans two."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    spare = np.empty(size + 64, np.uint8)
    return np.ndarray(shape, dtype, spare, offset=-spare.ctypes.data % 64)


def aligned_zeros(shape: tuple[int, ...], dtype: type) -> np.ndarray:
    array = aligned_empty(shape, dtype)
    array.fill(0)
    return array
