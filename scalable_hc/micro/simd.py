"""The innermost loop of the nearest-centre search, written on LLVM's vector types.

Rows lie in the lanes and centres are broadcast, so any number of features runs at full width.
The running minimum stays in registers, which numba's own vectoriser cannot arrange.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

TILE_ROWS = 32
CENTRES_PER_STEP = 4
_VECTORS = 2


def _lanes(context: Any) -> int:
    features = context.codegen().magic_tuple()[2].split(",")
    return 16 if "+avx512f" in features else 8 if "+avx" in features else 4


@intrinsic(prefer_literal=True)
def scan_centres(
    typing: Any,
    tiles: Any,
    tile: Any,
    centres: Any,
    order: Any,
    start: Any,
    stop: Any,
    scores: Any,
    nearest: Any,
    direct: Any,
) -> Any:
    """Lower each row's entry in `scores` and `nearest` over `centres[order[start:stop]]`.

    The rows are `tiles[tile]`, float32 (features, TILE_ROWS). Each centre is followed by half
    its squared length. A score is |x - c|^2 if the constant `direct` is true, else the cheaper
    |c|^2 / 2 - x.c. The first of equal scores wins. `stop - start` is a multiple of
    CENTRES_PER_STEP, and all arrays are C-contiguous.
    """
    if not isinstance(direct, types.BooleanLiteral):
        return None

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        def array(n: int) -> Any:
            return context.make_array(signature.args[n])(context, builder, arguments[n])

        n_features = cgutils.unpack_tuple(builder, array(0).shape)[1]
        vectors = _Vectors(builder, _lanes(context))
        tile_start = builder.mul(builder.mul(arguments[1], n_features), _index(TILE_ROWS))
        for first_row in range(0, TILE_ROWS, _VECTORS * vectors.lanes):
            offsets = [_index(first_row + n * vectors.lanes) for n in range(_VECTORS)]
            rows = [builder.gep(array(0).data, [builder.add(tile_start, at)]) for at in offsets]
            homes = [[builder.gep(array(n).data, [at]) for at in offsets] for n in (6, 7)]
            best = [vectors.variable(vectors.load(home)) for home in homes[0]]
            best_at = [vectors.variable(vectors.load(home, _INT)) for home in homes[1]]
            steps = (arguments[4], arguments[5], _index(CENTRES_PER_STEP))
            with cgutils.for_range_slice(builder, *steps) as (step, _):
                numbers = [
                    builder.load(builder.gep(array(3).data, [builder.add(step, _index(n))]))
                    for n in range(CENTRES_PER_STEP)
                ]
                width = builder.add(n_features, _index(1))
                chosen = [
                    builder.gep(array(2).data, [builder.mul(builder.sext(n, _INDEX), width)])
                    for n in numbers
                ]
                found = _scores(vectors, rows, chosen, n_features, direct.literal_value)
                for number, scores_of_centre in zip(numbers, found, strict=True):
                    for score, low, low_at in zip(scores_of_centre, best, best_at, strict=True):
                        vectors.keep_lower(score, vectors.broadcast(number), low, low_at)
            for variable, home in zip(best + best_at, homes[0] + homes[1], strict=True):
                vectors.store(builder.load(variable), home)
        return context.get_dummy_value()

    index = types.intp
    return types.void(tiles, index, centres, order, index, index, scores, nearest, direct), generate


def _scores(
    vectors: "_Vectors", rows: list[Any], centres: list[Any], n_features: Any, direct: bool
) -> list[list[Any]]:
    """Emit the loop over features; return the scores by centre, then by vector of rows."""
    builder = vectors.builder

    def spread(centre: Any, feature: Any) -> Any:
        return vectors.broadcast(builder.load(builder.gep(centre, [feature])))

    zero = ir.Constant(ir.VectorType(_FLOAT, vectors.lanes), None)
    totals = [
        [vectors.variable(zero if direct else spread(centre, n_features)) for _ in rows]
        for centre in centres
    ]
    with cgutils.for_range(builder, n_features) as feature:
        offset = builder.mul(feature.index, _index(TILE_ROWS))
        values = [vectors.load(builder.gep(row, [offset])) for row in rows]
        for centre, totals_of_centre in zip(centres, totals, strict=True):
            coordinate = spread(centre, feature.index)
            for value, total in zip(values, totals_of_centre, strict=True):
                if direct:
                    left = right = builder.fsub(value, coordinate)
                else:
                    left, right = builder.fneg(value), coordinate
                builder.store(vectors.multiply_add(left, right, builder.load(total)), total)
    return [[builder.load(total) for total in of_centre] for of_centre in totals]


_FLOAT, _INT, _INDEX = ir.FloatType(), ir.IntType(32), ir.IntType(64)


def _index(value: int) -> Any:
    return ir.Constant(_INDEX, value)


class _Vectors:
    """Emits operations on vectors of `lanes` 32-bit values."""

    def __init__(self, builder: Any, lanes: int) -> None:
        self.builder, self.lanes = builder, lanes

    def variable(self, value: Any) -> Any:
        return cgutils.alloca_once_value(self.builder, value)

    def load(self, pointer: Any, element: Any = _FLOAT) -> Any:
        vector = ir.VectorType(element, self.lanes)
        return self.builder.load(self.builder.bitcast(pointer, vector.as_pointer()), align=4)

    def store(self, value: Any, pointer: Any) -> None:
        self.builder.store(value, self.builder.bitcast(pointer, value.type.as_pointer()), align=4)

    def broadcast(self, scalar: Any) -> Any:
        blank = ir.Constant(ir.VectorType(scalar.type, self.lanes), ir.Undefined)
        first = self.builder.insert_element(blank, scalar, ir.Constant(_INT, 0))
        all_first = ir.Constant(ir.VectorType(_INT, self.lanes), None)
        return self.builder.shuffle_vector(first, blank, all_first)

    def multiply_add(self, left: Any, right: Any, addend: Any) -> Any:
        # Unlike llvm.fma, this never becomes a library call on a processor without FMA.
        kind = ir.FunctionType(left.type, [left.type] * 3)
        name = f"llvm.fmuladd.v{self.lanes}f32"
        function = cgutils.get_or_insert_function(self.builder.module, kind, name)
        return self.builder.call(function, [left, right, addend])

    def keep_lower(self, score: Any, number: Any, best: Any, best_at: Any) -> None:
        lower = self.builder.fcmp_ordered("<", score, self.builder.load(best))
        for new, variable in ((score, best), (number, best_at)):
            kept = self.builder.select(lower, new, self.builder.load(variable))
            self.builder.store(kept, variable)
