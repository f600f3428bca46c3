"""The kernels of the centre search: each row's nearest cell, then its nearest centre in that cell.

Rows lie in the SIMD lanes and centres are broadcast, so any number of features runs at full
width. A *tile* is as many rows as are scanned at once. Rows wait in their cell's queue until they
fill a tile. A row's result depends on that row alone, never on its neighbours in the tile:
`predict` must repeat a run's labels however the rows are batched.
"""

from typing import Any, NamedTuple

import numpy as np

from scalable_hc.features.scaler import Scaler, scale_stretch
from scalable_hc.native.compiling import inlined, inner_kernel, kernel
from scalable_hc.native.simd import (
    REGISTER_BYTES,
    bits,
    filled,
    larger,
    load,
    multiply_add,
    narrowed,
    store,
    transposed,
    where,
)

# Two registers of rows against four centres: eight sums in flight keep the processor busy.
TILE = 2 * REGISTER_BYTES // 4
CENTRES_PER_STEP = 4
# A row moves to its cell's queue four features at a time.
BAND = 4
_BAND_SIZE = BAND * TILE
# Rows are clamped to this size, so that no square leaves float32.
ROW_SIZE = 2.0**56
# The cheap score cancels digits. Rows this near a centre, for their length, get the direct one.
_TOO_NEAR = 1e-3
_ALWAYS_DIRECT_FEATURES = 3


class SearchIndex(NamedTuple):
    """Centres and cells as float32 `(point - origin) * unit`, and the lists in which to search.

    List n is `listed[starts[n] : starts[n + 1]]`, in whole steps. There is one of centres for
    each cell, and the last is of the cells themselves.
    """

    origin: np.ndarray
    unit: float
    points: np.ndarray  # the centres, then the cells; each is followed by -|point|^2 / 2
    listed: np.ndarray
    starts: np.ndarray


class Workspace(NamedTuple):
    scaled: np.ndarray  # float64 (features, rows): the stretch that is being searched
    tile: np.ndarray  # float32 (features padded to bands, TILE): the rows being scanned
    winners: np.ndarray  # (TILE,): the nearest point to each of those rows
    sq_distances: np.ndarray
    arrivals: np.ndarray  # (bands, TILE, BAND): the tile's rows, on their way to the queues
    cells: np.ndarray  # (TILE,): where each of them goes
    queues: np.ndarray  # (cells, bands, TILE, BAND)
    queued_rows: np.ndarray  # (cells, TILE): the numbers of the rows that wait
    n_queued: np.ndarray  # (cells,)


class Nearest(NamedTuple):
    centre: np.ndarray  # int32 (rows,)
    sq_distance: np.ndarray  # float64 (rows,)


@kernel
def search_rows(scaler: Scaler, index: SearchIndex, space: Workspace, found: Nearest) -> None:
    """Scale the rows and fill `found`. Scaled values never leave the processor's cache."""
    n_rows, stretch_rows = len(found.centre), space.scaled.shape[1]
    for start in range(0, n_rows, stretch_rows):
        stop = min(start + stretch_rows, n_rows)
        scale_stretch(scaler, start, stop - start, space.scaled, 0)
        for first_row in range(start, stop, TILE):
            _fill_tile(index, space, first_row - start)
            count = min(TILE, stop - first_row)
            if len(space.queues) > 1:
                _queue_by_cell(index, space, first_row, count, found)
                continue
            for lane in range(count):
                space.queued_rows[0, lane] = first_row + lane
            _search_cell(index, space, 0, count, found)
    for cell in range(len(space.queues)):
        if space.n_queued[cell]:
            _empty_queue(index, space, cell, found)


@inlined
def _fill_tile(index: SearchIndex, space: Workspace, at: int) -> None:
    """Narrow a tile of the scaled rows. Lanes past the last row hold stale but finite values."""
    stretch_rows = space.scaled.shape[1]
    for feature in range(len(index.origin)):
        values = load(space.scaled, feature * stretch_rows + at, TILE)
        values = larger(narrowed((values - index.origin[feature]) * index.unit), -ROW_SIZE)
        store(space.tile, feature * TILE, where(values < ROW_SIZE, values, ROW_SIZE))


@inlined
def _queue_by_cell(
    index: SearchIndex, space: Workspace, first_row: int, count: int, found: Nearest
) -> None:
    tile, queues, arrivals, n_queued = space.tile, space.queues, space.arrivals, space.n_queued
    n_cells, n_bands = len(queues), len(arrivals)
    _search_list(index, space, n_cells, count)
    first_cell = len(index.points) - n_cells
    for lane in range(TILE):
        space.cells[lane] = space.winners[lane] - first_cell
    for at in range(0, tile.size, _BAND_SIZE):
        store(arrivals, at, transposed(load(tile, at, _BAND_SIZE), BAND))
    for lane in range(count):
        cell = np.uint32(space.cells[lane])
        slot = np.uint32(n_queued[cell])
        source, target = lane * BAND, cell * tile.size + slot * BAND
        for band in range(n_bands):
            at = band * _BAND_SIZE
            store(queues, target + at, load(arrivals, source + at, BAND))
        space.queued_rows[cell, slot] = first_row + lane
        n_queued[cell] = slot + 1
        if slot + 1 == TILE:
            _empty_queue(index, space, int(np.int64(cell)), found)


@inner_kernel
def _empty_queue(index: SearchIndex, space: Workspace, cell: int, found: Nearest) -> None:
    tile = space.tile
    for at in range(0, tile.size, _BAND_SIZE):
        store(tile, at, transposed(load(space.queues, cell * tile.size + at, _BAND_SIZE), TILE))
    _search_cell(index, space, cell, space.n_queued[cell], found)
    space.n_queued[cell] = 0


@inlined
def _search_cell(
    index: SearchIndex, space: Workspace, cell: int, count: int, found: Nearest
) -> None:
    """Write the results of the tile's first `count` rows, which lie in this cell."""
    _search_list(index, space, cell, count)
    rows, per_sq_unit = space.queued_rows[cell], 1 / (index.unit * index.unit)
    for lane in range(count):
        found.centre[rows[lane]] = space.winners[lane]
        found.sq_distance[rows[lane]] = space.sq_distances[lane] * per_sq_unit


@inner_kernel
def _search_list(index: SearchIndex, space: Workspace, number: int, count: int) -> None:
    """Find the nearest point of a list for the tile's first `count` rows."""
    tile, n_features = space.tile, len(index.origin)
    listed = index.listed[index.starts[number] : index.starts[number + 1]]
    sq_lengths = filled(np.float32(0), TILE)
    for feature in range(n_features):
        values = load(tile, feature * TILE, TILE)
        sq_lengths = multiply_add(values, values, sq_lengths)
    sq_distances, winners = filled(np.float32(-np.inf), TILE), filled(np.int32(0), TILE)
    if n_features > _ALWAYS_DIRECT_FEATURES:
        scores, winners = _scan(index.points, tile, listed, False)
        sq_distances = multiply_add(scores, 2, sq_lengths)
    unsure = sq_distances < sq_lengths * _TOO_NEAR
    in_use = ~(-2 << (count - 1))
    if bits(unsure) & in_use:
        scores, sure_winners = _scan(index.points, tile, listed, True)
        sq_distances = where(unsure, scores, sq_distances)
        winners = where(unsure, sure_winners, winners)
    store(space.sq_distances, 0, sq_distances)
    store(space.winners, 0, winners)


@inlined
def _scan(
    points: np.ndarray, tile: np.ndarray, listed: np.ndarray, direct: bool
) -> tuple[Any, Any]:
    """Return each row's lowest score among the listed points, and the first point to give it.

    A score is |x - c|^2 if `direct`, or else the cheaper |c|^2 / 2 - x.c.
    """
    n_features = points.shape[1] - 1
    scores, winners = filled(np.float32(np.inf), TILE), filled(np.int32(listed[0]), TILE)
    for at in range(0, len(listed), CENTRES_PER_STEP):
        a, b = listed[np.uint64(at)], listed[np.uint64(at + 1)]
        c, d = listed[np.uint64(at + 2)], listed[np.uint64(at + 3)]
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
def _keep_lower(scores: Any, winners: Any, total: Any, point: Any, direct: bool) -> tuple[Any, Any]:
    score = total if direct else total * -1
    lower = score < scores
    return where(lower, score, scores), where(lower, np.int32(point), winners)
