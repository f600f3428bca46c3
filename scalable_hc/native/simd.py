"""SIMD vectors for numba kernels, on LLVM's vector types.

numba's own vectoriser cannot keep a running minimum in registers, and gives up on short loops.
A `Lanes` value takes + - * < <= >= & with another or with a scalar. LLVM splits one that is wider
than the processor's registers, so the same code runs with no vector extensions at all.

`load` and `store` count in elements from the start of a C-contiguous array, and check nothing.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from scalable_hc.native.numba_internals import processor_features

_INT32 = ir.IntType(32)


def _register_bytes() -> int:
    features = processor_features()
    return 64 if "+avx512f" in features else 32 if "+avx" in features else 16


REGISTER_BYTES = _register_bytes()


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
_define_operator(operator.and_, ir.IRBuilder.and_)
_define_operator(operator.lt, lambda builder, a, b: builder.fcmp_ordered("<", a, b), True)
_define_operator(operator.le, lambda builder, a, b: builder.fcmp_ordered("<=", a, b), True)
_define_operator(operator.ge, lambda builder, a, b: builder.fcmp_ordered(">=", a, b), True)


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


@intrinsic
def highest(typing: Any, lanes: Any) -> Any:
    """Return the largest lane. The width is a power of two."""

    def emit(builder: Any, vector: Any) -> Any:
        while (half := vector.type.count // 2) > 0:
            kind = ir.VectorType(_INT32, half)
            masks = (ir.Constant(kind, list(range(at, at + half))) for at in (0, half))
            vector = _larger(builder, *(builder.shuffle_vector(vector, vector, m) for m in masks))
        return builder.extract_element(vector, _INT32(0))

    return lanes.dtype(lanes), _lowering(emit)


@intrinsic
def where(typing: Any, mask: Any, chosen: Any, otherwise: Any) -> Any:
    kind = chosen if isinstance(chosen, Lanes) else otherwise
    return kind(mask, chosen, otherwise), _lowering(ir.IRBuilder.select)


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


@intrinsic(prefer_literal=True)
def transposed(typing: Any, lanes: Any, n_rows: Any) -> Any:
    """Read lanes as a matrix of `n_rows` rows, and return it column by column."""
    if not isinstance(n_rows, types.IntegerLiteral):
        return None
    order = np.arange(lanes.width).reshape(n_rows.literal_value, -1).T.ravel().tolist()
    mask = ir.Constant(ir.VectorType(_INT32, lanes.width), order)
    return lanes(lanes, n_rows), lambda _, builder, __, v: builder.shuffle_vector(v[0], v[0], mask)


@intrinsic
def narrowed(typing: Any, lanes: Any) -> Any:
    """Return float64 lanes as float32."""
    target = ir.VectorType(ir.FloatType(), lanes.width)
    return Lanes(types.float32, lanes.width)(lanes), _lowering(lambda b, v: b.fptrunc(v, target))


@intrinsic
def bits(typing: Any, mask: Any) -> Any:
    """Return a mask of up to 64 lanes as an integer, with lane 0 in the lowest bit."""

    def emit(builder: Any, vector: Any) -> Any:
        return builder.zext(builder.bitcast(vector, ir.IntType(mask.width)), ir.IntType(64))

    return types.int64(mask), _lowering(emit)


@intrinsic
def trailing_zeros(typing: Any, number: Any) -> Any:
    """Return the position of the lowest set bit of an integer that is not zero."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        zero_is_undefined = ir.IntType(1)(1)
        return builder.cttz(values[0], zero_is_undefined)

    return number(number), lower


def _pointer(context: Any, builder: Any, signature: Any, values: Any, kind: Lanes) -> Any:
    data = context.make_array(signature.args[0])(context, builder, values[0]).data
    element = builder.gep(data, [values[1]])
    return builder.bitcast(element, context.get_value_type(kind).as_pointer())


@intrinsic(prefer_literal=True)
def load(typing: Any, array: Any, at: Any, width: Any) -> Any:
    if not isinstance(width, types.IntegerLiteral) or array.layout != "C":
        return None
    kind = Lanes(array.dtype, width.literal_value)

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(_pointer(context, builder, signature, values, kind), align=1)

    return kind(array, types.intp, width), lower


@intrinsic
def store(typing: Any, array: Any, at: Any, lanes: Any) -> Any:
    if array.dtype != lanes.dtype or array.layout != "C":
        return None

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        builder.store(values[2], _pointer(context, builder, signature, values, lanes), align=1)
        return context.get_dummy_value()

    return types.void(array, types.intp, lanes), lower


@intrinsic
def prefetch(typing: Any, array: Any, at: Any) -> Any:
    """Start to bring an element's cache line from memory, without waiting for it."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        data = context.make_array(signature.args[0])(context, builder, values[0]).data
        address = builder.bitcast(builder.gep(data, [values[1]]), ir.IntType(8).as_pointer())
        kind = ir.FunctionType(ir.VoidType(), [address.type, _INT32, _INT32, _INT32])
        function = builder.module.declare_intrinsic("llvm.prefetch.p0", fnty=kind)
        for_reading, to_nearest_cache, of_data = _INT32(0), _INT32(3), _INT32(1)
        builder.call(function, [address, for_reading, to_nearest_cache, of_data])
        return context.get_dummy_value()

    return types.void(array, types.intp), lower


def aligned_zeros(shape: tuple[int, ...], dtype: type) -> np.ndarray:
    """Return zeros that start on a cache line, so that no vector spans two."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    spare = np.zeros(size + 64, np.uint8)
    return spare[-spare.ctypes.data % 64 :][:size].view(dtype).reshape(shape)
