"""From comparisons to integers, with a bit for each lane."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from scalable_hc.native.simd.lanes import REGISTER_BYTES, lowering, picked


@intrinsic
def bits(typing: Any, mask: Any) -> Any:
    """Return a mask of up to 64 lanes as an integer, with lane 0 in the lowest bit."""

    def emit(builder: Any, vector: Any) -> Any:
        return builder.zext(builder.bitcast(vector, ir.IntType(mask.width)), ir.IntType(64))

    return types.int64(mask), lowering(emit)


@intrinsic
def all_within(typing: Any, lanes: Any, low: Any, high: Any) -> Any:
    """Return whether every lane lies from `low` to `high`. NaN does not."""
    # A register at a time, since AVX2 takes long to join masks.
    step = REGISTER_BYTES * 8 // lanes.dtype.bitwidth

    def emit(builder: Any, *vectors: Any) -> Any:
        within = all_lanes = ir.IntType(step)(-1)
        for at in range(0, lanes.width, step):
            part, lowest, highest = (picked(builder, v, v, range(at, at + step)) for v in vectors)
            above = builder.fcmp_ordered(">=", part, lowest)
            below = builder.fcmp_ordered("<=", part, highest)
            within = builder.and_(within, builder.bitcast(builder.and_(above, below), within.type))
        return builder.icmp_unsigned("==", within, all_lanes)

    return types.boolean(lanes, low, high), lowering(emit)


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
