"""Finds each row's nearest centre in float32, skipping centres that provably cannot win.

Rows lie in the SIMD lanes and centres are broadcast, so any number of features runs at full
width. A row's result depends on that row alone, never on its neighbours in the block: `predict`
must repeat a run's labels however the rows are batched.
"""

from typing import Any, NamedTuple

import numpy as np

from scalable_hc.kernels import kernels
from scalable_hc.lanes import (
    REGISTER_BYTES,
    aligned_zeros,
    bits,
    filled,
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

kernel = kernels(calling=aligned_zeros)
inlined = kernels(calling=aligned_zeros, inline=True)

# Two registers of rows against four centres: eight sums in flight keep the processor busy.
_TILE = 2 * REGISTER_BYTES // 4
_CENTRES_PER_STEP = 4
_CENTRES_PER_CHECK = 16
# A row moves to its pivot's queue four features at a time.
_BAND = 4
_BAND_SIZE = _BAND * _TILE
# Centres are scaled to this size and rows clamped to the next, so no square leaves float32.
_CENTRE_SIZE, _ROW_SIZE = 2.0**24, 2.0**56
# The cheap score cancels digits. Rows this near a centre, for their length, get the direct one.
_TOO_NEAR = 1e-3
_ALWAYS_DIRECT_FEATURES = 3


class Nearest(NamedTuple):
    centre: np.ndarray  # int32 (rows,)
    sq_distance: np.ndarray  # float64 (rows,)


class _Plan(NamedTuple):
    origin: np.ndarray
    unit: float
    points: np.ndarray  # the centres, then the pivots: narrowed, each followed by -|c|^2 / 2
    order: np.ndarray  # per pivot, the centres from near to far; in the last row, the pivots
    gaps: np.ndarray  # the centres' distances from the pivot, in that order
    n_pivots: int


class _Scratch(NamedTuple):
    tile: np.ndarray  # (features padded to bands, _TILE): the rows being scanned
    queues: np.ndarray  # (pivots + 1, bands, _TILE, _BAND): waiting rows, and the incoming ones
    rows: np.ndarray  # their numbers in the block
    to_pivot: np.ndarray  # their squared distances from the pivot
    filled: np.ndarray
    scores: np.ndarray  # (2, _TILE): of incoming rows, and of the tile being searched
    winners: np.ndarray


class CentreSearch:
    """A search among `centres` (centres, features).

    With `pivots`, rows are grouped by their nearest pivot, and each group scans the centres
    outwards from it until the triangle inequality rules out the rest.
    """

    def __init__(self, centres: np.ndarray, pivots: np.ndarray | None = None) -> None:
        n_centres, pivots = len(centres), centres[:0] if pivots is None else pivots
        # Narrowing far from the origin would lose the digits that tell rows apart.
        origin = np.sort(centres, axis=0)[n_centres // 2].copy()
        extent = np.abs(centres - origin).max()
        unit, self._one_place = _CENTRE_SIZE * 2.0 ** -max(np.frexp(extent)[1], -400), not extent
        points = ((np.concatenate([centres, pivots]) - origin) * unit).clip(-_ROW_SIZE, _ROW_SIZE)
        points = points.astype(np.float32).astype(np.float64)
        gaps = np.array(
            [np.sqrt(((points[:n_centres] - p) ** 2).sum(axis=1)) for p in points[n_centres:]]
            or [np.zeros(n_centres)]
        )
        # The last of each list repeats, up to a whole number of steps.
        padded = np.arange(n_centres + -n_centres % _CENTRES_PER_STEP)
        order = np.argsort(gaps, axis=1, kind="stable")[:, padded.clip(max=n_centres - 1)]
        pivot_order = n_centres + padded.clip(max=len(pivots) - 1)
        self._plan = _Plan(
            origin,
            float(unit),
            np.column_stack([points, (points**2).sum(axis=1) / -2]).astype(np.float32, order="C"),
            np.vstack([order, pivot_order]).astype(np.int32, order="C"),
            np.take_along_axis(gaps, order, axis=1).astype(np.float32, order="C"),
            len(pivots),
        )

    def __call__(self, block: np.ndarray) -> Nearest:
        """Return the nearest centre of each row of a finite block."""
        if self._one_place:  # There is no extent to scale by, and nothing to search.
            gaps = block - self._plan.origin[:, None]
            return Nearest(np.zeros(block.shape[1], np.int32), (gaps * gaps).sum(axis=0))
        return self._search(block)[0]

    def centres_scanned(self, block: np.ndarray) -> float:
        """Return how many centres the search looks at for the mean row of `block`."""
        return self._search(block)[1] * _TILE / block.shape[1]

    def _search(self, block: np.ndarray) -> tuple[Nearest, int]:
        n_features, n_rows = block.shape
        if n_features != len(self._plan.origin):
            raise ValueError(f"Expected {len(self._plan.origin)} features, not {n_features}.")
        found = Nearest(np.empty(n_rows, np.int32), np.empty(n_rows))
        n_tiles, n_bands = self._plan.n_pivots + 1, -(-n_features // _BAND)
        scratch = _Scratch(
            aligned_zeros((n_bands * _BAND, _TILE), np.float32),
            aligned_zeros((n_tiles, n_bands, _TILE, _BAND), np.float32),
            np.zeros((n_tiles, _TILE), np.uint64),
            np.zeros((n_tiles, _TILE), np.float32),
            np.zeros(n_tiles, np.int64),
            np.zeros((2, _TILE), np.float32),
            np.zeros((2, _TILE), np.int32),
        )
        block = np.require(block, np.float64, ("C", "W"))
        return found, _search_block(block, self._plan, scratch, found)


@kernel
def _search_block(block: np.ndarray, plan: _Plan, s: _Scratch, found: Nearest) -> int:
    """Fill `found`, and return how many (tile, centre) pairs were scanned."""
    n_features, n_rows = block.shape
    tile, queues, incoming = s.tile, s.queues, plan.n_pivots
    first_pivot, scanned = len(plan.points) - incoming, 0
    for start in range(0, n_rows, _TILE):
        count = min(_TILE, n_rows - start)
        for feature in range(n_features):
            middle = plan.origin[feature]
            if count == _TILE:
                values = (load(block, feature * n_rows + start, _TILE) - middle) * plan.unit
                values = larger(narrowed(values), -_ROW_SIZE)
                store(tile, feature * _TILE, where(values < _ROW_SIZE, values, _ROW_SIZE))
                continue
            for lane in range(count):
                value = (block[feature, start + lane] - middle) * plan.unit
                tile[feature, lane] = min(max(value, -_ROW_SIZE), _ROW_SIZE)
        if incoming == 0:
            for lane in range(count):
                s.rows[0, lane] = start + lane
            scanned += _search_tile(plan, s, incoming, count, found)
            continue
        far, nobody = filled(np.float32(np.inf), _TILE), filled(np.int32(first_pivot), _TILE)
        scores, pivots = _scan(plan, tile, incoming, 0, incoming, far, nobody, True)
        store(s.scores, 0, scores)
        store(s.winners, 0, pivots)
        arrivals = incoming * tile.size
        for at in range(0, tile.size, _BAND_SIZE):
            store(queues, arrivals + at, transposed(load(tile, at, _BAND_SIZE), _BAND))
        for lane in range(count):
            pivot = np.uint32(s.winners[0, lane] - first_pivot)
            slot = np.uint32(s.filled[pivot])
            source, target = arrivals + lane * _BAND, pivot * tile.size + slot * _BAND
            for band in range(queues.shape[1]):
                at = band * _BAND_SIZE
                store(queues, target + at, load(queues, source + at, _BAND))
            s.rows[pivot, slot], s.to_pivot[pivot, slot] = start + lane, s.scores[0, lane]
            s.filled[pivot] += 1
            if s.filled[pivot] == _TILE:
                scanned += _search_queue(plan, s, int(np.int64(pivot)), found)
    for pivot_left in range(incoming):
        if s.filled[pivot_left]:
            scanned += _search_queue(plan, s, pivot_left, found)
    return scanned


@kernel
def _search_queue(plan: _Plan, s: _Scratch, pivot: int, found: Nearest) -> int:
    for at in range(0, s.tile.size, _BAND_SIZE):
        store(s.tile, at, transposed(load(s.queues, pivot * s.tile.size + at, _BAND_SIZE), _TILE))
    count, s.filled[pivot] = s.filled[pivot], 0
    return _search_tile(plan, s, pivot, count, found)


@kernel
def _search_tile(plan: _Plan, s: _Scratch, pivot: int, count: int, found: Nearest) -> int:
    """Write the results of the tile's first `count` rows; return the centres scanned."""
    tile, n_features, n_centres = s.tile, len(plan.origin), plan.order.shape[1]
    sq_lengths = filled(np.float32(0), _TILE)
    for feature in range(n_features):
        values = load(tile, feature * _TILE, _TILE)
        sq_lengths = multiply_add(values, values, sq_lengths)
    # Wider than any rounding error, so that skipping a centre never changes a result.
    slack = 1e-6 * (n_features + 8)
    # A centre at distance g from the pivot is at least g + nearer from the row.
    nearer = root(load(s.to_pivot, pivot * _TILE, _TILE)) * (-1 - slack)
    in_use, direct = ~(-2 << (count - 1)), n_features <= _ALWAYS_DIRECT_FEATURES
    step = _CENTRES_PER_CHECK if plan.n_pivots else n_centres
    far, winners = filled(np.float32(np.inf), _TILE), filled(np.int32(0), _TILE)
    scores = sq_distances = far
    stop = 0
    while stop < n_centres:
        start, stop = stop, min(stop + step, n_centres)
        if direct:
            scores, winners = _scan(plan, tile, pivot, start, stop, scores, winners, True)
            sq_distances = scores
        else:
            scores, winners = _scan(plan, tile, pivot, start, stop, scores, winners, False)
            sq_distances = multiply_add(scores, 2, sq_lengths)
        least = larger(nearer + plan.gaps[pivot, min(stop, n_centres - 1)] * (1 - slack), 0)
        most = multiply_add(sq_lengths + magnitude(sq_distances), slack, sq_distances)
        if not bits(least * least <= most) & in_use:
            break
    too_near = sq_distances < sq_lengths * _TOO_NEAR
    if not direct and bits(too_near) & in_use:
        scores, sure = _scan(plan, tile, pivot, 0, stop, far, winners, True)
        sq_distances, winners = (
            where(too_near, scores, sq_distances),
            where(too_near, sure, winners),
        )
    store(s.scores, _TILE, sq_distances)
    store(s.winners, _TILE, winners)
    per_sq_unit = 1 / (plan.unit * plan.unit)
    for lane in range(count):
        found.centre[s.rows[pivot, lane]] = s.winners[1, lane]
        found.sq_distance[s.rows[pivot, lane]] = s.scores[1, lane] * per_sq_unit
    return stop


@inlined
def _scan(
    plan: _Plan,
    tile: np.ndarray,
    pivot: int,
    start: int,
    stop: int,
    scores: Any,
    winners: Any,
    direct: bool,
) -> tuple[Any, Any]:
    """Lower a tile's `scores` over `plan.order[pivot, start:stop]`. The first of equals wins.

    A score is |x - c|^2 if `direct`, or else the cheaper |c|^2 / 2 - x.c.
    """
    points, order, n_features = plan.points, plan.order[pivot], len(plan.origin)
    for at in range(start, stop, _CENTRES_PER_STEP):
        a, b = np.uint32(order[np.uint64(at)]), np.uint32(order[np.uint64(at + 1)])
        c, d = np.uint32(order[np.uint64(at + 2)]), np.uint32(order[np.uint64(at + 3)])
        to_a = to_b = to_c = to_d = filled(np.float32(0), _TILE)
        if not direct:
            last = np.uint64(n_features)
            to_a, to_b = filled(points[a, last], _TILE), filled(points[b, last], _TILE)
            to_c, to_d = filled(points[c, last], _TILE), filled(points[d, last], _TILE)
        for f in range(n_features):
            x = load(tile, f * _TILE, _TILE)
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
