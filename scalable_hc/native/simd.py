"""SIMD vectors for numba kernels, on LLVM's vector types.

numba's own vectoriser cannot keep a running minimum in registers, and gives up on short loops.
A `Lanes` value takes + - * / < <= >= & with another, or with a scalar on its right; one of integers
takes ==. LLVM splits lanes that are wider than the registers, so no vector extension is needed.
"""

import math
import operator
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from scalable_hc.native.compiling import processor_features

CACHE_LINE_BYTES = 64
_INT32 = ir.IntType(32)


_FEATURES = processor_features()
REGISTER_BYTES = 64 if "+avx512f" in _FEATURES else 32 if "+avx" in _FEATURES else 16
# Kernels take so many rows at a time: two registers of float32, with a row in each lane.
TILE = 2 * REGISTER_BYTES // 4


class Lanes(types.Type):
    def __init__(self, dtype: Any, width: int) -> None:
        self.dtype, self.width = dtype, width
        super().__init__(f"Lanes({dtype}, {width})")


@register_model(Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Lanes) -> None:
        element = manager.lookup(kind.dtype).get_value_type()
        super().__init__(manager, kind, ir.VectorType(element, kind.width))


def _lowering(emit: Callable[..., Any]) -> Callable[..., Any]:
    """Return code that calls `emit(builder, *vectors)`, with each scalar spread over the lanes."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        kinds = (signature.return_type, *signature.args)
        numeric = [k for k in kinds if isinstance(k, Lanes) and k.dtype != types.boolean]
        vectors = []
        for kind, value in zip(signature.args, values, strict=True):
            if not isinstance(kind, Lanes):
                scalar = context.cast(builder, value, kind, numeric[0].dtype)
                value = _spread(builder, scalar, numeric[0].width)
            vectors.append(value)
        return emit(builder, *vectors)

    return lower


def _spread(builder: Any, scalar: Any, width: int) -> Any:
    blank = ir.Constant(ir.VectorType(scalar.type, width), ir.Undefined)
    first = builder.insert_element(blank, scalar, _INT32(0))
    return builder.shuffle_vector(first, blank, ir.Constant(ir.VectorType(_INT32, width), None))


def _picked(builder: Any, first: Any, second: Any, lanes: Iterable[int]) -> Any:
    """Return these lanes of two vectors, which are numbered as one."""
    order = list(lanes)
    mask = ir.Constant(ir.VectorType(_INT32, len(order)), order)
    return builder.shuffle_vector(first, second, mask)


# Arithmetic and comparisons, lane by lane.


def _define_operator(function: Any, emit: Callable[..., Any], is_test: bool = False) -> None:
    def typer(left: Any, right: Any) -> Any:
        if isinstance(left, Lanes) and (left == right or isinstance(right, types.Number)):
            return Lanes(types.boolean, left.width) if is_test else left
        return None

    type_callable(function)(lambda context: typer)
    for right in (Lanes, types.Number):
        lower_builtin(function, Lanes, right)(_lowering(emit))


_define_operator(operator.add, ir.IRBuilder.fadd)
_define_operator(operator.sub, ir.IRBuilder.fsub)
_define_operator(operator.mul, ir.IRBuilder.fmul)
_define_operator(operator.truediv, ir.IRBuilder.fdiv)
_define_operator(operator.and_, ir.IRBuilder.and_)
_define_operator(operator.lt, lambda builder, a, b: builder.fcmp_ordered("<", a, b), True)
_define_operator(operator.le, lambda builder, a, b: builder.fcmp_ordered("<=", a, b), True)
_define_operator(operator.ge, lambda builder, a, b: builder.fcmp_ordered(">=", a, b), True)
_define_operator(operator.eq, lambda builder, a, b: builder.icmp_signed("==", a, b), True)


def _llvm(name: str) -> Callable[..., Any]:
    def emit(builder: Any, *vectors: Any) -> Any:
        kind = vectors[0].type
        full_name = f"llvm.{name}.v{kind.count}{kind.element.intrinsic_name}"
        signature = ir.FunctionType(kind, [kind] * len(vectors))
        function = builder.module.declare_intrinsic(full_name, fnty=signature)
        return builder.call(function, vectors)

    return _lowering(emit)


@intrinsic
def multiply_add(typing: Any, left: Any, right: Any, addend: Any) -> Any:
    """Fused where the processor can, and never a library call where it cannot."""
    return left(left, right, addend), _llvm("fmuladd")


@intrinsic
def root(typing: Any, lanes: Any) -> Any:
    return lanes(lanes), _llvm("sqrt")


@intrinsic
def magnitude(typing: Any, lanes: Any) -> Any:
    return lanes(lanes), _llvm("fabs")


def _larger(builder: Any, a: Any, b: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", a, b), a, b)


@intrinsic
def larger(typing: Any, lanes: Any, other: Any) -> Any:
    return lanes(lanes, other), _lowering(_larger)


def _reducing(combine: Callable[..., Any]) -> Callable[..., Any]:
    """Return code that combines all the lanes, whose number is a power of two, into one."""

    def emit(builder: Any, vector: Any) -> Any:
        while vector.type.count > 1:
            half = vector.type.count // 2
            halves = (_picked(builder, vector, vector, range(at, at + half)) for at in (0, half))
            vector = combine(builder, *halves)
        return builder.extract_element(vector, _INT32(0))

    return _lowering(emit)


@intrinsic
def highest(typing: Any, lanes: Any) -> Any:
    return lanes.dtype(lanes), _reducing(_larger)


@intrinsic
def total(typing: Any, lanes: Any) -> Any:
    return lanes.dtype(lanes), _reducing(ir.IRBuilder.fadd)


@intrinsic
def where(typing: Any, mask: Any, chosen: Any, otherwise: Any) -> Any:
    kind = chosen if isinstance(chosen, Lanes) else otherwise
    return kind(mask, chosen, otherwise), _lowering(ir.IRBuilder.select)


@intrinsic
def narrowed(typing: Any, lanes: Any) -> Any:
    """Return float64 lanes as float32."""
    target = ir.VectorType(ir.FloatType(), lanes.width)
    return Lanes(types.float32, lanes.width)(lanes), _lowering(lambda b, v: b.fptrunc(v, target))


@intrinsic
def widened(typing: Any, lanes: Any) -> Any:
    """Return lanes of floats or signed integers as float64."""
    target = ir.VectorType(ir.DoubleType(), lanes.width)

    def emit(builder: Any, vector: Any) -> Any:
        convert = builder.sitofp if isinstance(lanes.dtype, types.Integer) else builder.fpext
        return convert(vector, target)

    return Lanes(types.float64, lanes.width)(lanes), _lowering(emit)


@intrinsic
def split_exponent(typing: Any, lanes: Any) -> Any:
    """Return (e, m) such that positive float64 lanes are 2**e * m, with m in [0.707, 1.414)."""
    integers, kind = ir.VectorType(ir.IntType(64), lanes.width), types.UniTuple(lanes, 2)

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        floats, mantissa_bits = values[0].type, integers(52)
        pattern = builder.bitcast(values[0], integers)
        above_root_of_half = builder.sub(pattern, integers(0x3FE6A09E667F3BCD))
        exponent = builder.ashr(above_root_of_half, mantissa_bits)
        mantissa = builder.sub(pattern, builder.shl(exponent, mantissa_bits))
        short_exponent = builder.trunc(exponent, ir.VectorType(_INT32, lanes.width))
        parts = builder.sitofp(short_exponent, floats), builder.bitcast(mantissa, floats)
        return context.make_tuple(builder, kind, parts)

    return kind(lanes), lower


# Scalars into lanes and out of them, and moves between lanes.


@intrinsic(prefer_literal=True)
def filled(typing: Any, scalar: Any, width: Any) -> Any:
    if not isinstance(width, types.IntegerLiteral):
        return None
    kind = Lanes(types.unliteral(scalar), width.literal_value)
    return kind(scalar, width), lambda _, builder, __, values: _spread(
        builder, values[0], kind.width
    )


@intrinsic
def packed(typing: Any, scalars: Any) -> Any:
    """Return a tuple of scalars as lanes."""
    kind = Lanes(scalars.dtype, scalars.count)

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        vector = ir.Constant(context.get_value_type(kind), ir.Undefined)
        for lane in range(kind.width):
            scalar = builder.extract_value(values[0], lane)
            vector = builder.insert_element(vector, scalar, _INT32(lane))
        return vector

    return kind(scalars), lower


@intrinsic
def unpacked(typing: Any, lanes: Any) -> Any:
    """Return lanes as a tuple of scalars."""

    def emit(builder: Any, vector: Any) -> Any:
        scalars = ir.Constant(ir.ArrayType(vector.type.element, lanes.width), ir.Undefined)
        for lane in range(lanes.width):
            scalar = builder.extract_element(vector, _INT32(lane))
            scalars = builder.insert_value(scalars, scalar, lane)
        return scalars

    return types.UniTuple(lanes.dtype, lanes.width)(lanes), _lowering(emit)


@intrinsic
def transposed(typing: Any, a: Any, b: Any, c: Any, d: Any) -> Any:
    """Read each four lanes of the four values as a square, and transpose it.

    No lane leaves its 16 bytes of float32, which keeps to the processor's quickest shuffles.
    """
    width, kind = a.width, types.UniTuple(a, 4)

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        def mixed(first: Any, second: Any, pattern: tuple[int, ...]) -> Any:
            lanes = (start + lane for start in range(0, width, 4) for lane in pattern)
            return _picked(builder, first, second, lanes)

        columns = []
        for n in (0, 2):
            interleaved = (n, width + n, n + 1, width + n + 1)
            top = mixed(values[0], values[1], interleaved)
            bottom = mixed(values[2], values[3], interleaved)
            columns += [mixed(top, bottom, (m, m + 1, width + m, width + m + 1)) for m in (0, 2)]
        return context.make_tuple(builder, kind, columns)

    return kind(a, b, c, d), lower


# From comparisons to integers, with a bit for each lane.


@intrinsic
def bits(typing: Any, mask: Any) -> Any:
    """Return a mask of up to 64 lanes as an integer, with lane 0 in the lowest bit."""

    def emit(builder: Any, vector: Any) -> Any:
        return builder.zext(builder.bitcast(vector, ir.IntType(mask.width)), ir.IntType(64))

    return types.int64(mask), _lowering(emit)


@intrinsic
def mask_of(typing: Any, number: Any) -> Any:
    """Undo `bits`, for TILE lanes."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        lowest = builder.trunc(values[0], ir.IntType(TILE))
        return builder.bitcast(lowest, ir.VectorType(ir.IntType(1), TILE))

    return Lanes(types.boolean, TILE)(types.int64), lower


@intrinsic
def all_within(typing: Any, lanes: Any, low: Any, high: Any) -> Any:
    """Return whether every lane lies from `low` to `high`. NaN does not."""
    # A register at a time, since AVX2 takes long to join masks.
    step = REGISTER_BYTES * 8 // lanes.dtype.bitwidth

    def emit(builder: Any, *vectors: Any) -> Any:
        within = all_lanes = ir.IntType(step)(-1)
        for at in range(0, lanes.width, step):
            part, lowest, highest = (_picked(builder, v, v, range(at, at + step)) for v in vectors)
            above = builder.fcmp_ordered(">=", part, lowest)
            below = builder.fcmp_ordered("<=", part, highest)
            within = builder.and_(within, builder.bitcast(builder.and_(above, below), within.type))
        return builder.icmp_unsigned("==", within, all_lanes)

    return types.boolean(lanes, low, high), _lowering(emit)


@intrinsic
def trailing_zeros(typing: Any, number: Any) -> Any:
    """Return the position of the lowest set bit of an integer that is not zero."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        zero_is_undefined = ir.IntType(1)(1)
        return builder.cttz(values[0], zero_is_undefined)

    return number(number), lower


@intrinsic
def count_bits(typing: Any, number: Any) -> Any:
    return number(number), lambda _, builder, __, values: builder.ctpop(values[0])


# Loads and stores. They count in elements from a pointer or an array's start, unchecked.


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
            parts = [
                _picked(builder, parts[n], parts[n + 1], both) for n in range(0, len(parts), 2)
            ]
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
            offset = builder.load(builder.gep(first_offset, [_INT32(lane)]))
            four = _picked(builder, vector, vector, range(lane, lane + 4))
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
        kind = ir.FunctionType(ir.VoidType(), [address.type, _INT32, _INT32, _INT32])
        function = builder.module.declare_intrinsic("llvm.prefetch.p0", fnty=kind)
        for_reading, to_nearest_cache, of_data = _INT32(0), _INT32(3), _INT32(1)
        builder.call(function, [address, for_reading, to_nearest_cache, of_data])
        return context.get_dummy_value()

    return types.void(memory, types.intp), lower


def aligned_empty(shape: tuple[int, ...], dtype: type) -> np.ndarray:
    """Return an array that starts on a cache line, so that no vector spans two."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    spare = np.empty(size + CACHE_LINE_BYTES, np.uint8)
    return np.ndarray(shape, dtype, spare, offset=-spare.ctypes.data % CACHE_LINE_BYTES)


def aligned_zeros(shape: tuple[int, ...], dtype: type) -> np.ndarray:
    array = aligned_empty(shape, dtype)
    array.fill(0)
    return array
