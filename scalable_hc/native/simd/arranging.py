"""Puts scalars into lanes, takes them out, and moves them between lanes."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from scalable_hc.native.simd.lanes import INT32, Lanes, lowering, picked, spread


@intrinsic(prefer_literal=True)
def filled(typing: Any, scalar: Any, width: Any) -> Any:
    if not isinstance(width, types.IntegerLiteral):
        return None
    kind = Lanes(types.unliteral(scalar), width.literal_value)
    return kind(scalar, width), lambda _, builder, __, values: spread(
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
            vector = builder.insert_element(vector, scalar, INT32(lane))
        return vector

    return kind(scalars), lower


@intrinsic
def unpacked(typing: Any, lanes: Any) -> Any:
    """Return lanes as a tuple of scalars."""

    def emit(builder: Any, vector: Any) -> Any:
        scalars = ir.Constant(ir.ArrayType(vector.type.element, lanes.width), ir.Undefined)
        for lane in range(lanes.width):
            scalar = builder.extract_element(vector, INT32(lane))
            scalars = builder.insert_value(scalars, scalar, lane)
        return scalars

    return types.UniTuple(lanes.dtype, lanes.width)(lanes), lowering(emit)


@intrinsic
def transposed(typing: Any, a: Any, b: Any, c: Any, d: Any) -> Any:
    """Read each four lanes of the four values as a square, and transpose it.

    No lane leaves its 16 bytes of float32, which keeps to the processor's quickest shuffles.
    """
    width, kind = a.width, types.UniTuple(a, 4)

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        def mixed(first: Any, second: Any, pattern: tuple[int, ...]) -> Any:
            lanes = (start + lane for start in range(0, width, 4) for lane in pattern)
            return picked(builder, first, second, lanes)

        columns = []
        for n in (0, 2):
            interleaved = (n, width + n, n + 1, width + n + 1)
            top = mixed(values[0], values[1], interleaved)
            bottom = mixed(values[2], values[3], interleaved)
            columns += [mixed(top, bottom, (m, m + 1, width + m, width + m + 1)) for m in (0, 2)]
        return context.make_tuple(builder, kind, columns)

    return kind(a, b, c, d), lower
