"""The type of a SIMD vector in numba, and the pieces that operations on it are built from."""

from collections.abc import Callable, Iterable
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import models, register_model

from scalable_hc.native.numba_internals import processor_features

INT32 = ir.IntType(32)


def _register_bytes() -> int:
    features = processor_features()
    return 64 if "+avx512f" in features else 32 if "+avx" in features else 16


REGISTER_BYTES = _register_bytes()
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


def lowering(emit: Callable[..., Any]) -> Callable[..., Any]:
    """Return code that calls `emit(builder, *vectors)`, with each scalar spread over the lanes."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        kinds = (signature.return_type, *signature.args)
        numeric = [k for k in kinds if isinstance(k, Lanes) and k.dtype != types.boolean]
        vectors = []
        for kind, value in zip(signature.args, values, strict=True):
            if not isinstance(kind, Lanes):
                scalar = context.cast(builder, value, kind, numeric[0].dtype)
                value = spread(builder, scalar, numeric[0].width)
            vectors.append(value)
        return emit(builder, *vectors)

    return lower


def spread(builder: Any, scalar: Any, width: int) -> Any:
    blank = ir.Constant(ir.VectorType(scalar.type, width), ir.Undefined)
    first = builder.insert_element(blank, scalar, INT32(0))
    return builder.shuffle_vector(first, blank, ir.Constant(ir.VectorType(INT32, width), None))


def picked(builder: Any, first: Any, second: Any, lanes: Iterable[int]) -> Any:
    """Return these lanes of two vectors, which are numbered as one."""
    order = list(lanes)
    mask = ir.Constant(ir.VectorType(INT32, len(order)), order)
    return builder.shuffle_vector(first, second, mask)
