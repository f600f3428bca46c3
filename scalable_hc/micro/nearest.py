"""Finds each row's nearest centre in float32, skipping centres that provably cannot win.

A row's result depends on that row alone, never on its neighbours in the block: `predict` must
repeat a run's labels however the rows are batched.
"""

from typing import NamedTuple

import numpy as np

from scalable_hc.kernels import kernel_calling
from scalable_hc.micro.simd import CENTRES_PER_STEP, TILE_ROWS, scan_centres

kernel = kernel_calling(scan_centres)

# Centres are scaled to this size and rows clamped to the next, so no square leaves float32.
_CENTRE_SIZE, _ROW_SIZE = 2.0**40, 2.0**56
# The cheap score cancels digits. Rows this near a centre, for their length, get the direct one.
_TOO_NEAR = np.float32(1e-3)
_ALWAYS_DIRECT_FEATURES = 3
_CENTRES_PER_CHECK = 32


class Nearest(NamedTuple):
    centre: np.ndarray  # int32 (rows,)
    sq_distance: np.ndarray  # float64 (rows,)


class CentreSearch:
    """A search among `centres` (centres, features).

    With `pivots`, rows are grouped by their nearest pivot, and each group scans the centres
    outwards from it until the triangle inequality rules out the rest.
    """

    def __init__(self, centres: np.ndarray, pivots: np.ndarray | None = None) -> None:
        # Narrowing far from the origin would lose the digits that tell rows apart.
        self._origin = np.sort(centres, axis=0)[len(centres) // 2]
        extent = np.abs(centres - self._origin).max()
        self._unit = _CENTRE_SIZE * 2.0 ** -max(np.frexp(extent)[1], -400)
        self._centres = self._narrowed(centres)
        self._pivots = self._narrowed(centres[:0] if pivots is None else pivots)
        narrow = self._centres[:, :-1].astype(np.float64)
        gaps = np.array(
            [np.sqrt(((narrow - pivot[:-1]) ** 2).sum(axis=1)) for pivot in self._pivots]
            or [np.zeros(len(centres))]
        )
        order = np.argsort(gaps, axis=1, kind="stable")[:, _padded_range(len(centres))]
        self._order = np.ascontiguousarray(order, np.int32)
        self._gaps = np.ascontiguousarray(np.take_along_axis(gaps, order, axis=1), np.float32)

    def _narrowed(self, points: np.ndarray) -> np.ndarray:
        narrow = ((points - self._origin) * self._unit).clip(-_ROW_SIZE, _ROW_SIZE)
        narrow = narrow.astype(np.float32).astype(np.float64)
        half_sq_length = (narrow**2).sum(axis=1) / 2
        return np.ascontiguousarray(np.column_stack([narrow, half_sq_length]), np.float32)

    def __call__(self, block: np.ndarray) -> Nearest:
        """Return the nearest centre of each row of a finite block."""
        return self._search(block)[0]

    def centres_scanned(self, block: np.ndarray) -> float:
        """Return how many centres the search looks at for the mean row of `block`."""
        return self._search(block)[1] * TILE_ROWS / block.shape[1]

    def _search(self, block: np.ndarray) -> tuple[Nearest, int]:
        n_features, n_rows = block.shape
        if n_features != len(self._origin):
            raise ValueError(f"Expected {len(self._origin)} features, not {n_features}.")
        found = Nearest(np.empty(n_rows, np.int32), np.empty(n_rows))
        n_tiles = len(self._pivots) + 1
        scratch = _Scratch(
            _aligned_zeros((n_tiles, n_features, TILE_ROWS)),
            np.zeros((n_tiles, TILE_ROWS), np.int64),
            np.zeros((n_tiles, TILE_ROWS), np.float32),
            np.zeros(n_tiles, np.int64),
            *(_aligned_zeros((TILE_ROWS,)) for _ in range(3)),
            *(np.zeros(TILE_ROWS, np.int32) for _ in range(2)),
            _aligned_zeros((TILE_ROWS,)),
        )
        plan = _Plan(
            self._centres, self._order, self._gaps, self._pivots, _padded_range(len(self._pivots))
        )
        block = np.require(block, np.float64, ("C", "W"))
        return found, _search_block(block, self._origin, self._unit, plan, scratch, found)


def _padded_range(n: int) -> np.ndarray:
    """Return 0..n-1, with the last repeated up to a whole number of steps."""
    return np.arange(n + -n % CENTRES_PER_STEP, dtype=np.int32).clip(max=n - 1)


def _aligned_zeros(shape: tuple[int, ...]) -> np.ndarray:
    """Return float32 zeros that start on a cache line, so that no vector load spans two."""
    size = int(np.prod(shape))
    spare = np.zeros(size + 16, np.float32)
    return spare[-spare.ctypes.data % 64 // 4 :][:size].reshape(shape)


class _Plan(NamedTuple):
    centres: np.ndarray
    order: np.ndarray  # per pivot, the centres from near to far
    gaps: np.ndarray  # their distances from it
    pivots: np.ndarray
    pivot_order: np.ndarray


class _Scratch(NamedTuple):
    tiles: np.ndarray  # rows waiting, per pivot; the last tile takes the incoming rows
    rows: np.ndarray  # their numbers in the block
    pivot_scores: np.ndarray
    filled: np.ndarray
    sq_lengths: np.ndarray
    scores: np.ndarray
    incoming_scores: np.ndarray
    nearest: np.ndarray
    incoming_pivots: np.ndarray
    reach: np.ndarray


@kernel
def _search_block(
    block: np.ndarray, origin: np.ndarray, unit: float, plan: _Plan, s: _Scratch, found: Nearest
) -> int:
    """Fill `found`, and return how many (tile, centre) pairs were scanned."""
    n_features, n_rows = block.shape
    tiles, rows, filled, pivot_scores = s.tiles, s.rows, s.filled, s.pivot_scores
    scores, pivots = s.incoming_scores, s.incoming_pivots
    incoming = len(plan.pivots)
    scanned = 0
    for start in range(0, n_rows, TILE_ROWS):
        count = min(TILE_ROWS, n_rows - start)
        for feature in range(n_features):
            middle = origin[feature]
            for lane in range(count):
                value = (block[feature, np.uint64(start + lane)] - middle) * unit
                tiles[incoming, feature, lane] = min(max(value, -_ROW_SIZE), _ROW_SIZE)
        if incoming == 0:
            for lane in range(count):
                rows[0, lane] = start + lane
            scanned += _search_tile(plan, s, incoming, count, unit, found)
            continue
        for lane in range(TILE_ROWS):
            scores[lane] = np.inf
        order = plan.pivot_order
        scan_centres(tiles, incoming, plan.pivots, order, 0, len(order), scores, pivots, True)
        for lane in range(count):
            pivot = np.uint64(pivots[lane])
            slot = np.uint64(filled[pivot])
            for feature in range(n_features):
                tiles[pivot, feature, slot] = tiles[incoming, feature, lane]
            rows[pivot, slot] = start + lane
            pivot_scores[pivot, slot] = scores[lane]
            filled[pivot] += 1
            if filled[pivot] == TILE_ROWS:
                scanned += _search_tile(plan, s, np.int64(pivot), filled[pivot], unit, found)
                filled[pivot] = 0
    for tile in range(incoming):
        if filled[tile]:
            scanned += _search_tile(plan, s, tile, filled[tile], unit, found)
    return scanned


@kernel
def _search_tile(
    plan: _Plan, s: _Scratch, tile: int, count: int, unit: float, found: Nearest
) -> int:
    """Write the results of the first `count` rows of a tile; return the centres scanned."""
    tiles, sq_lengths, scores, nearest, reach = s.tiles, s.sq_lengths, s.scores, s.nearest, s.reach
    order, gaps = plan.order[tile], plan.gaps[tile]
    n_features = tiles.shape[1]
    for lane in range(TILE_ROWS):
        sq_lengths[lane] = 0
        scores[lane] = np.inf
        reach[lane] = np.sqrt(s.pivot_scores[tile, lane])
    for feature in range(n_features):
        for lane in range(TILE_ROWS):
            sq_lengths[lane] += tiles[tile, feature, lane] * tiles[tile, feature, lane]
    # Wider than any rounding error, so that skipping a centre never changes a result.
    slack = np.float32(1e-6 * (n_features + 8))
    step = _CENTRES_PER_CHECK if len(plan.pivots) else len(order)
    direct = n_features <= _ALWAYS_DIRECT_FEATURES
    stop = 0
    while stop < len(order):
        start, stop = stop, min(stop + step, len(order))
        if direct:
            scan_centres(tiles, tile, plan.centres, order, start, stop, scores, nearest, True)
        else:
            scan_centres(tiles, tile, plan.centres, order, start, stop, scores, nearest, False)
        next_gap = gaps[min(stop, len(order) - 1)] * (np.float32(1) - slack)
        open_rows = np.int32(0)
        for lane in range(TILE_ROWS):
            best = scores[lane] if direct else np.float32(2) * scores[lane] + sq_lengths[lane]
            margin = max(next_gap - reach[lane] * (np.float32(1) + slack), np.float32(0))
            in_doubt = margin * margin <= best + slack * (sq_lengths[lane] + abs(best))
            open_rows |= np.int32(in_doubt & (lane < count))
        if not open_rows:
            break
    too_near = False
    for lane in range(count):
        best = scores[lane] if direct else np.float32(2) * scores[lane] + sq_lengths[lane]
        row = np.uint64(s.rows[tile, lane])
        found.centre[row] = nearest[lane]
        found.sq_distance[row] = best / (unit * unit)
        reach[lane] = best - _TOO_NEAR * sq_lengths[lane]
        too_near |= reach[lane] < 0
    if too_near and not direct:
        for lane in range(TILE_ROWS):
            scores[lane] = np.inf
        scan_centres(tiles, tile, plan.centres, order, 0, stop, scores, nearest, True)
        for lane in range(count):
            if reach[lane] < 0:
                found.centre[s.rows[tile, lane]] = nearest[lane]
                found.sq_distance[s.rows[tile, lane]] = scores[lane] / (unit * unit)
    return stop
