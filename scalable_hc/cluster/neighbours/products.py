"""The kernels of the search: matrix products screen the pairs, and direct distances decide.

A product gives |a - b|^2 as |a|^2 + |b|^2 - 2 a.b, which is quick but cancels digits. So it serves
only as a lower bound, with its worst rounding taken off. The few pairs that it cannot rule out are
measured directly. Rounding can therefore cost time, but never changes a result.

The products are our own, and not BLAS's, so that each is screened while it is in the processor's
cache, and a query's result depends neither on its batch nor on the number of threads.
"""

from typing import Any, NamedTuple, Self

import numpy as np

from scalable_hc.native.compiling import inlined, inner_kernel, kernel
from scalable_hc.native.simd import (
    CACHE_LINE_BYTES,
    TILE,
    bits,
    filled,
    load,
    multiply_add,
    prefetch,
    store,
    trailing_zeros,
    unpacked,
)
from scalable_hc.native.threads import stop_if_signalled

# Two registers of queries against six rows: twelve sums in flight fill sixteen registers.
ROWS_PER_STEP = 6
NOBODY = -1
ROWS_AHEAD = 2
_DIRECT_LANES = 8
# The screen's limits are kept above these, where float32 would round them to zero.
_LEAST_COST, _LEAST_LIGHTNESS = 1e-20, 1e-10
_ROUNDED_UP = 1 + 1e-6


class Screened(NamedTuple):
    """Points with what the screen needs of them.

    The cost of a pair is its squared distance divided by the sum of its `lightness`. Two points of
    one `group` are no pair.
    """

    points: np.ndarray  # (points, features)
    rough: np.ndarray  # float32 `(points - origin) * unit`
    sq_lengths: np.ndarray  # float32: of `rough`, less the most that rounding can add to a distance
    lightness: np.ndarray
    groups: np.ndarray  # int32
    sq_unit: float


class Lists(NamedTuple):
    """Lists of numbers, end to end: list n is `items[starts[n] : starts[n + 1]]`."""

    items: np.ndarray  # int32
    starts: np.ndarray

    @classmethod
    def one(cls, items: np.ndarray) -> Self:
        return cls(items.astype(np.int32), np.array([0, len(items)]))

    @classmethod
    def by_key(cls, keys: np.ndarray, n_keys: int) -> Self:
        """List each row of `keys` (rows, count) under each of its keys but `NOBODY`, in order."""
        lists = cls(np.empty(keys.size, np.int32), np.zeros(n_keys + 1, np.int64))
        _list_by_key(np.ascontiguousarray(keys, np.int32), lists)
        return lists


class Neighbours(NamedTuple):
    """Each query's cheapest points, ascending. `NOBODY` at an infinite cost fills a short row."""

    points: np.ndarray  # int32 (queries, count)
    costs: np.ndarray

    @classmethod
    def blank(cls, n_queries: int, count: int) -> Self:
        shape = (n_queries, count)
        return cls(np.full(shape, NOBODY, np.int32), np.full(shape, np.inf))

    def part(self, queries: slice) -> Self:
        return type(self)(self.points[queries], self.costs[queries])


class Workspace(NamedTuple):
    tile: np.ndarray  # float32 (features, TILE): the queries being scanned
    products: np.ndarray  # float32 (ROWS_PER_STEP, TILE)
    sq_lengths: np.ndarray  # float32 (TILE,)
    lightness: np.ndarray  # float32 (TILE,)
    worst: np.ndarray  # float32 (TILE,): the cost to beat, in the units of `rough`
    block: np.ndarray  # float32 (rows, features): the candidates that all queries now pass over
    block_sq_lengths: np.ndarray  # float32 (rows,)
    block_lightness: np.ndarray  # float32 (rows,)


def slices(length: int, step: int) -> list[slice]:
    return [slice(start, start + step) for start in range(0, length, step)]


@kernel
def search_lists(
    queries: Screened,
    askers: Lists,
    candidates: Screened,
    lists: Lists,
    space: Workspace,
    found: Neighbours,
) -> None:
    """Improve `found` by comparing the queries of each list of `askers` with that of `lists`.

    Of equally cheap candidates, the first to be met stays.
    """
    block_rows = len(space.block)
    for number in range(len(lists.starts) - 1):
        listed = lists.items[lists.starts[number] : lists.starts[number + 1]]
        asking = askers.items[askers.starts[number] : askers.starts[number + 1]]
        if len(asking) == 0:
            continue
        for start in range(0, len(listed), block_rows):
            block = listed[start : start + block_rows]
            _fill_block(candidates, block, space)
            for first in range(0, len(asking), TILE):
                stop_if_signalled()
                in_tile = asking[first : first + TILE]
                if _fill_tile(queries, in_tile, found, space):
                    _scan(queries, in_tile, candidates, block, space, found)


@inlined
def _fill_block(candidates: Screened, block: np.ndarray, space: Workspace) -> None:
    """Copy candidates side by side. Scattered over a large table, they are scanned far slower."""
    for at, point in enumerate(block):
        source, target = candidates.rough[point], space.block[at]
        for feature in range(len(target)):
            target[feature] = source[feature]
        space.block_sq_lengths[at] = candidates.sq_lengths[point]
        space.block_lightness[at] = candidates.lightness[point]


@inlined
def _fill_tile(queries: Screened, in_tile: np.ndarray, found: Neighbours, space: Workspace) -> bool:
    """Put queries in the lanes. Return whether any of them can still find something cheaper."""
    can_improve = False
    for lane in range(len(in_tile)):
        query = np.uint32(in_tile[lane])
        for feature in range(len(space.tile)):
            space.tile[feature, lane] = queries.rough[query, feature]
        space.sq_lengths[lane] = queries.sq_lengths[query]
        space.lightness[lane] = max(queries.lightness[query], _LEAST_LIGHTNESS)
        space.worst[lane] = _to_beat(found.costs[query, -1], queries.sq_unit)
        can_improve |= found.costs[query, -1] > 0
    return can_improve


@inlined
def _to_beat(cost: float, sq_unit: float) -> float:
    return max(cost * sq_unit * _ROUNDED_UP, _LEAST_COST) if cost > 0 else -np.inf


@inner_kernel
def _scan(
    queries: Screened,
    in_tile: np.ndarray,
    candidates: Screened,
    block: np.ndarray,
    space: Workspace,
    found: Neighbours,
) -> None:
    in_use = ~(-2 << (len(in_tile) - 1))
    for at in range(0, len(block), ROWS_PER_STEP):
        _multiply(space.tile, space.block, at, space.products)
        for step in range(min(ROWS_PER_STEP, len(block) - at)):
            row = np.uint64(at + step)
            sq_lengths = load(space.sq_lengths, 0, TILE) + space.block_sq_lengths[row]
            at_least = multiply_add(load(space.products, step * TILE, TILE), -2, sq_lengths)
            together = load(space.lightness, 0, TILE) + space.block_lightness[row]
            # Put this way round, a limit that is not a number rules nothing out.
            hopeful = in_use & ~bits(at_least >= together * load(space.worst, 0, TILE))
            while hopeful:
                lane = trailing_zeros(hopeful)
                hopeful &= hopeful - 1
                query, point = np.uint32(in_tile[lane]), np.uint32(block[row])
                if queries.groups[query] != candidates.groups[point]:
                    cost = sq_distance(queries.points[query], candidates.points[point])
                    cost /= queries.lightness[query] + candidates.lightness[point]
                    offer(found, query, point, cost)
                    space.worst[lane] = _to_beat(found.costs[query, -1], queries.sq_unit)


@inlined
def _multiply(tile: np.ndarray, rough: np.ndarray, at: int, products: np.ndarray) -> None:
    """Multiply the tile by six rows from `at` on. The last one repeats if they run out."""
    last = len(rough) - 1
    a, b = np.uint32(at), np.uint32(min(at + 1, last))
    c, d = np.uint32(min(at + 2, last)), np.uint32(min(at + 3, last))
    e, f = np.uint32(min(at + 4, last)), np.uint32(min(at + 5, last))
    by_a = by_b = by_c = by_d = by_e = by_f = filled(np.float32(0), TILE)
    for feature in range(len(tile)):
        lanes = load(tile, feature * TILE, TILE)
        by_a = multiply_add(lanes, rough[a, feature], by_a)
        by_b = multiply_add(lanes, rough[b, feature], by_b)
        by_c = multiply_add(lanes, rough[c, feature], by_c)
        by_d = multiply_add(lanes, rough[d, feature], by_d)
        by_e = multiply_add(lanes, rough[e, feature], by_e)
        by_f = multiply_add(lanes, rough[f, feature], by_f)
    store(products, 0, by_a)
    store(products, TILE, by_b)
    store(products, 2 * TILE, by_c)
    store(products, 3 * TILE, by_d)
    store(products, 4 * TILE, by_e)
    store(products, 5 * TILE, by_f)


@inlined
def offer(found: Neighbours, query: Any, point: Any, cost: float) -> None:
    """Put `point` in the query's row of `found`, if it is cheaper than the last one there."""
    points, costs = found.points[query], found.costs[query]
    rank = np.uint64(len(costs) - 1)
    if cost >= costs[rank]:
        return
    one = np.uint64(1)
    while rank and costs[rank - one] > cost:
        points[rank], costs[rank] = points[rank - one], costs[rank - one]
        rank -= one
    points[rank], costs[rank] = point, cost


@inlined
def sq_distance(a: np.ndarray, b: np.ndarray) -> float:
    """Return the squared distance of two rows of one type, in the precision of that type."""
    width = _DIRECT_LANES
    even = odd = filled(a.dtype.type(0), _DIRECT_LANES)
    whole = len(a) - len(a) % (2 * width)
    for at in range(0, whole, 2 * width):
        gaps = load(a, at, _DIRECT_LANES) - load(b, at, _DIRECT_LANES)
        even = multiply_add(gaps, gaps, even)
        gaps = load(a, at + width, _DIRECT_LANES) - load(b, at + width, _DIRECT_LANES)
        odd = multiply_add(gaps, gaps, odd)
    s = unpacked(even + odd)
    total = np.float64(((s[0] + s[4]) + (s[2] + s[6])) + ((s[1] + s[5]) + (s[3] + s[7])))
    for at in range(whole, len(a)):
        gap = a[np.uint64(at)] - b[np.uint64(at)]
        total += gap * gap
    return total


@inlined
def fetch_ahead(row: np.ndarray) -> None:
    """Ask for a row that will be measured soon. Waiting for memory takes longer than measuring."""
    for at in range(0, len(row), CACHE_LINE_BYTES // row.itemsize):
        prefetch(row, at)


@kernel
def measure_shortlists(
    queries: np.ndarray,
    rows: np.ndarray,
    points: np.ndarray,
    shortlists: np.ndarray,
    found: Neighbours,
) -> None:
    """Fill `found` with the nearest points on the shortlist of each of `queries[rows]`."""
    for at in range(len(rows)):
        shortlist = shortlists[at]
        for place, point in enumerate(shortlist):
            fetch_ahead(points[shortlist[min(place + ROWS_AHEAD, len(shortlist) - 1)]])
            if point != NOBODY:
                offer(found, at, point, sq_distance(queries[rows[at]], points[point]))


@kernel
def measure_pairs(points: np.ndarray, pairs: np.ndarray, sq_distances: np.ndarray) -> None:
    for at in range(len(pairs)):
        stop_if_signalled()
        fetch_ahead(points[pairs[min(at + ROWS_AHEAD, len(pairs) - 1), 1]])
        sq_distances[at] = sq_distance(points[pairs[at, 0]], points[pairs[at, 1]])


@kernel
def project(rough: np.ndarray, axes: np.ndarray, products: np.ndarray, out: np.ndarray) -> None:
    """Fill `out` with `rough` times `axes` (tiles, features, TILE)."""
    for at in range(0, len(rough), ROWS_PER_STEP):
        for tile in range(len(axes)):
            _multiply(axes[tile], rough, at, products)
            for step in range(min(ROWS_PER_STEP, len(rough) - at)):
                for lane in range(min(TILE, out.shape[1] - tile * TILE)):
                    out[at + step, tile * TILE + lane] = products[step, lane]


@kernel
def _list_by_key(keys: np.ndarray, lists: Lists) -> None:
    items, starts = lists
    for key in keys.flat:
        if key != NOBODY:
            starts[key] += 1
    for key in range(1, len(starts)):
        starts[key] += starts[key - 1]
    for row in range(len(keys) - 1, -1, -1):
        for key in keys[row]:
            if key != NOBODY:
                starts[key] -= 1
                items[starts[key]] = row
