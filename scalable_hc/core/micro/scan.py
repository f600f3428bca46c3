"""The kernels of the nearest-centre search.

Rows lie in the SIMD lanes and centres are broadcast, so any number of features runs at full
width. A row's result depends on that row alone, never on its neighbours in the block: `predict`
must repeat a run's labels however the rows are batched.
"""

from typing import Any, NamedTuple

import numpy as np

from scalable_hc.native.compiling import inlined, kernel
from scalable_hc.native.simd import (
    REGISTER_BYTES,
    bits,
    filled,
    highest,
    larger,
    load,
    magnitude,
    multiply_add,
    narrowed,
    root,
    store,
    transposed,
    where,
)

# Two registers of rows against four centres: eight sums in flight keep the processor busy.
TILE = 2 * REGISTER_BYTES // 4
CENTRES_PER_STEP = 4
# The centres nearest to the pivot are scanned outright, for a bound on the others.
FIRST_CENTRES = 32
_LANES = np.arange(TILE, dtype=np.float32)
# A row moves to its pivot's queue four features at a time.
BAND = 4
_BAND_SIZE = BAND * TILE
# Rows are clamped to this size, so that no square leaves float32.
ROW_SIZE = 2.0**56
# The cheap score cancels digits. Rows this near a centre, for their length, get the direct one.
_TOO_NEAR = 1e-3
_ALWAYS_DIRECT_FEATURES = 3


class Nearest(NamedTuple):
    centre: np.ndarray  # int32 (rows,)
    sq_distance: np.ndarray  # float64 (rows,)


class Plan(NamedTuple):
    origin: np.ndarray
    unit: float
    points: np.ndarray  # the centres, then the pivots: narrowed, each followed by -|c|^2 / 2
    order: np.ndarray  # per pivot, the centres from near to far; in the last row, the pivots
    gaps: np.ndarray  # the centres' distances from the pivot, in that order
    n_pivots: int
    cells: np.ndarray  # in that order too, each centre's own nearest pivot
    radii: np.ndarray  # and its distance from that
    cell_gaps: np.ndarray  # (pivots, cells): the least gap of a cell's later centres


class Scratch(NamedTuple):
    tile: np.ndarray  # (features padded to bands, TILE): the rows being scanned
    queues: np.ndarray  # (2 * pivots + 1, bands, TILE, BAND): the last takes incoming rows
    rows: np.ndarray  # their numbers in the block
    to_pivot: np.ndarray  # their squared distances from the pivot
    filled: np.ndarray
    scores: np.ndarray  # (2, TILE): of incoming rows, and of the tile being searched
    winners: np.ndarray
    shortlist: np.ndarray  # the centres that a tile still has to scan
    usual: np.ndarray  # per pivot, a running mean of its rows' squared distances
    least_radii: np.ndarray  # per cell, the radius below which no centre can win in this tile


@kernel
def search_block(block: np.ndarray, plan: Plan, s: Scratch, found: Nearest) -> int:
    """Fill `found`, and return how many (tile, centre) pairs were scanned."""
    n_features, n_rows = block.shape
    tile, queues, incoming = s.tile, s.queues, plan.n_pivots
    first_pivot, scanned = len(plan.points) - incoming, 0
    for start in range(0, n_rows, TILE):
        count = min(TILE, n_rows - start)
        for feature in range(n_features):
            middle = plan.origin[feature]
            if count == TILE:
                values = (load(block, feature * n_rows + start, TILE) - middle) * plan.unit
                values = larger(narrowed(values), -ROW_SIZE)
                store(tile, feature * TILE, where(values < ROW_SIZE, values, ROW_SIZE))
                continue
            for lane in range(count):
                value = (block[feature, start + lane] - middle) * plan.unit
                tile[feature, lane] = min(max(value, -ROW_SIZE), ROW_SIZE)
        if incoming == 0:
            for lane in range(count):
                s.rows[0, lane] = start + lane
            scanned += _search_tile(plan, s, incoming, count, found)
            continue
        far, nobody = filled(np.float32(np.inf), TILE), filled(np.int32(first_pivot), TILE)
        scores, pivots = _scan(plan, tile, plan.order[incoming], incoming, far, nobody, True)
        store(s.scores, 0, scores)
        store(s.winners, 0, pivots)
        arrivals = 2 * incoming * tile.size
        for at in range(0, tile.size, _BAND_SIZE):
            store(queues, arrivals + at, transposed(load(tile, at, _BAND_SIZE), BAND))
        for lane in range(count):
            pivot = np.uint32(s.winners[0, lane] - first_pivot)
            # A tile scans as far as its furthest row needs, so near and far rows queue apart.
            excess = s.scores[0, lane] - s.usual[pivot]
            s.usual[pivot] += excess * np.float32(1 / 32)
            queue = np.uint32(2 * pivot + (excess > 0))
            slot = np.uint32(s.filled[queue])
            source, target = arrivals + lane * BAND, queue * tile.size + slot * BAND
            for band in range(queues.shape[1]):
                at = band * _BAND_SIZE
                store(queues, target + at, load(queues, source + at, BAND))
            s.rows[queue, slot], s.to_pivot[queue, slot] = start + lane, s.scores[0, lane]
            s.filled[queue] += 1
            if s.filled[queue] == TILE:
                scanned += _search_queue(plan, s, int(np.int64(queue)), found)
    for unfilled in range(2 * incoming):
        if s.filled[unfilled]:
            scanned += _search_queue(plan, s, unfilled, found)
    return scanned


@inlined
def _search_queue(plan: Plan, s: Scratch, queue: int, found: Nearest) -> int:
    for at in range(0, s.tile.size, _BAND_SIZE):
        store(s.tile, at, transposed(load(s.queues, queue * s.tile.size + at, _BAND_SIZE), TILE))
    count, s.filled[queue] = s.filled[queue], 0
    return _search_tile(plan, s, queue, count, found)


@inlined
def _search_tile(plan: Plan, s: Scratch, queue: int, count: int, found: Nearest) -> int:
    """Write the results of the tile's first `count` rows; return the centres scanned."""
    tile, n_features, n_centres = s.tile, len(plan.origin), plan.order.shape[1]
    sq_lengths = filled(np.float32(0), TILE)
    for feature in range(n_features):
        values = load(tile, feature * TILE, TILE)
        sq_lengths = multiply_add(values, values, sq_lengths)
    in_use, direct = ~(-2 << (count - 1)), n_features <= _ALWAYS_DIRECT_FEATURES
    far, winners = filled(np.float32(np.inf), TILE), filled(np.int32(0), TILE)
    scores = sq_distances = far
    listed = plan.order[queue // 2]
    n_first = n_listed = scanned = min(FIRST_CENTRES, n_centres) if plan.n_pivots else n_centres
    for is_first in (True, False):
        if direct:
            scores, winners = _scan(plan, tile, listed, n_listed, scores, winners, True)
            sq_distances = scores
        else:
            scores, winners = _scan(plan, tile, listed, n_listed, scores, winners, False)
            sq_distances = multiply_add(scores, 2, sq_lengths)
        if not is_first or n_first == n_centres:
            break
        listed, n_listed = s.shortlist, _shortlist(plan, s, queue, count, sq_distances, sq_lengths)
        scanned += n_listed
    too_near = sq_distances < sq_lengths * _TOO_NEAR
    if not direct and bits(too_near) & in_use:
        scores, sure = _scan(plan, tile, plan.order[queue // 2], n_first, far, winners, True)
        scores, sure = _scan(plan, tile, s.shortlist, scanned - n_first, scores, sure, True)
        sq_distances = where(too_near, scores, sq_distances)
        winners = where(too_near, sure, winners)
    store(s.scores, TILE, sq_distances)
    store(s.winners, TILE, winners)
    per_sq_unit = 1 / (plan.unit * plan.unit)
    for lane in range(count):
        found.centre[s.rows[queue, lane]] = s.winners[1, lane]
        found.sq_distance[s.rows[queue, lane]] = s.scores[1, lane] * per_sq_unit
    return scanned


@inlined
def _shortlist(
    plan: Plan, s: Scratch, queue: int, count: int, sq_distances: Any, sq_lengths: Any
) -> int:
    """List the later centres that can still win for some row of the tile; return how many.

    By the triangle inequality a winner is not much further from the tile's pivot than the row
    is, and not much nearer to its own pivot than the row is.
    """
    pivot = queue // 2
    n_features, order, gaps = len(plan.origin), plan.order[pivot], plan.gaps[pivot]
    # Wider than any rounding error, so that skipping a centre never changes a result.
    slack = 1e-6 * (n_features + 8)
    best = root(multiply_add(sq_lengths + magnitude(sq_distances), slack, magnitude(sq_distances)))
    best = where(load(_LANES, 0, TILE) < count, best, -np.inf)
    to_pivot = root(load(s.to_pivot, queue * TILE, TILE))
    reach = highest(to_pivot + best) * (1 + slack)
    first_pivot, least_radii = len(plan.points) - plan.n_pivots, s.least_radii
    for cell in range(plan.n_pivots):
        least_radii[cell] = np.inf
        if plan.cell_gaps[pivot, cell] <= reach:
            to_cell = filled(np.float32(0), TILE)
            for f in range(n_features):
                x = load(s.tile, f * TILE, TILE)
                to_cell = _add_term(to_cell, x, plan.points[np.uint32(first_pivot + cell), f], True)
            least_radii[cell] = -highest(best - root(to_cell) * (1 - slack))
    cells, radii, length = plan.cells[pivot], plan.radii[pivot], 0
    for step in range(FIRST_CENTRES, len(order), CENTRES_PER_STEP):
        if gaps[np.uint64(step)] > reach:
            break
        for offset in range(CENTRES_PER_STEP):
            at = np.uint64(step + offset)
            s.shortlist[np.uint64(length)] = order[at]
            length += radii[at] >= least_radii[cells[at]]
    while length % CENTRES_PER_STEP:
        s.shortlist[length] = s.shortlist[length - 1]
        length += 1
    return length


@inlined
def _scan(
    plan: Plan,
    tile: np.ndarray,
    order: np.ndarray,
    length: int,
    scores: Any,
    winners: Any,
    direct: bool,
) -> tuple[Any, Any]:
    """Lower a tile's `scores` over the points `order[:length]`. The first of equals wins.

    A score is |x - c|^2 if `direct`, or else the cheaper |c|^2 / 2 - x.c.
    """
    points, n_features = plan.points, len(plan.origin)
    for at in range(0, length, CENTRES_PER_STEP):
        a, b = np.uint32(order[np.uint64(at)]), np.uint32(order[np.uint64(at + 1)])
        c, d = np.uint32(order[np.uint64(at + 2)]), np.uint32(order[np.uint64(at + 3)])
        to_a = to_b = to_c = to_d = filled(np.float32(0), TILE)
        if not direct:
            last = np.uint64(n_features)
            to_a, to_b = filled(points[a, last], TILE), filled(points[b, last], TILE)
            to_c, to_d = filled(points[c, last], TILE), filled(points[d, last], TILE)
        for f in range(n_features):
            x = load(tile, f * TILE, TILE)
            to_a = _add_term(to_a, x, points[a, f], direct)
            to_b = _add_term(to_b, x, points[b, f], direct)
            to_c = _add_term(to_c, x, points[c, f], direct)
            to_d = _add_term(to_d, x, points[d, f], direct)
        scores, winners = _keep_lower(scores, winners, to_a, a, direct)
        scores, winners = _keep_lower(scores, winners, to_b, b, direct)
        scores, winners = _keep_lower(scores, winners, to_c, c, direct)
        scores, winners = _keep_lower(scores, winners, to_d, d, direct)
    return scores, winners


@inlined
def _add_term(total: Any, x: Any, coordinate: float, direct: bool) -> Any:
    if direct:
        return multiply_add(x - coordinate, x - coordinate, total)
    return multiply_add(x, coordinate, total)


@inlined
def _keep_lower(
    scores: Any, winners: Any, total: Any, centre: Any, direct: bool
) -> tuple[Any, Any]:
    score = total if direct else total * -1
    lower = score < scores
    return where(lower, score, scores), where(lower, np.int32(centre), winners)
