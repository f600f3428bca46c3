"""Arithmetic and comparisons, lane by lane."""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic, lower_builtin, type_callable

from scalable_hc.native.simd.lanes import INT32, Lanes, lowering, picked


def _define_operator(function: Any, emit: Callable[..., Any], is_test: bool = False) -> None:
    def typer(left: Any, right: Any) -> Any:
        if isinstance(left, Lanes) and (left == right or isinstance(right, types.Number)):
            return Lanes(types.boolean, left.width) if is_test else left
        return None

    type_callable(function)(lambda context: typer)
    for right in (Lanes, types.Number):
        lower_builtin(function, Lanes, right)(lowering(emit))


_define_operator(operator.add, ir.IRBuilder.fadd)
_define_operator(operator.sub, ir.IRBuilder.fsub)
_define_operator(operator.mul, ir.IRBuilder.fmul)
_define_operator(operator.truediv, ir.IRBuilder.fdiv)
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

    return lowering(emit)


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
    return lanes(lanes, other), lowering(_larger)


def _reducing(combine: Callable[..., Any]) -> Callable[..., Any]:
    """Return code that combines all the lanes, whose number is a power of two, into one."""

    def emit(builder: Any, vector: Any) -> Any:
        while vector.type.count > 1:
            half = vector.type.count // 2
            halves = (picked(builder, vector, vector, range(at, at + half)) for at in (0, half))
            vector = combine(builder, *halves)
        return builder.extract_element(vector, INT32(0))

    return lowering(emit)


@intrinsic
def highest(typing: Any, lanes: Any) -> Any:
    return lanes.dtype(lanes), _reducing(_larger)


@intrinsic
def total(typing: Any, lanes: Any) -> Any:
    return lanes.dtype(lanes), _reducing(ir.IRBuilder.fadd)


@intrinsic
def where(typing: Any, mask: Any, chosen: Any, otherwise: Any) -> Any:
    kind = chosen if isinstance(chosen, Lanes) else otherwise
    return kind(mask, chosen, otherwise), lowering(ir.IRBuilder.select)


@intrinsic
def narrowed(typing: Any, lanes: Any) -> Any:
    """Return float64 lanes as float32."""
    target = ir.VectorType(ir.FloatType(), lanes.width)
    return Lanes(types.float32, lanes.width)(lanes), lowering(lambda b, v: b.fptrunc(v, target))


@intrinsic
def widened(typing: Any, lanes: Any) -> Any:
    """Return lanes of floats or signed integers as float64."""
    target = ir.VectorType(ir.DoubleType(), lanes.width)

    def emit(builder: Any, vector: Any) -> Any:
        convert = builder.sitofp if isinstance(lanes.dtype, types.Integer) else builder.fpext
        return convert(vector, target)

    return Lanes(types.float64, lanes.width)(lanes), lowering(emit)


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
        short_exponent = builder.trunc(exponent, ir.VectorType(INT32, lanes.width))
        parts = builder.sitofp(short_exponent, floats), builder.bitcast(mantissa, floats)
        return context.make_tuple(builder, kind, parts)

    return kind(lanes), lower
