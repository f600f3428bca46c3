"""The centre search: each row's nearest cell, then its nearest centre in that cell.

One kernel does this for the commands, `Model.predict` and the estimator. It takes a *tile* of rows
at a time: 16 with AVX2, or 32 with AVX-512.

1. It reads the tile's values where Arrow or NumPy holds them, and scales them on the way, so scaled
   values never leave the processor's cache. Rows are centred in float64 and compared in float32.
2. It compares all the tile's rows with one cell after another. Rows lie in the SIMD lanes and
   points are broadcast, so any number of features runs at full width.
3. Each row joins the queue of its nearest cell. When a queue holds a whole tile, those rows are
   compared with that cell's centres in the same way.

With 512 centres in 12 cells that is about 55 comparisons a row. A plain tree has one cell, and so
needs no queues.

A row's result depends on that row alone, never on its neighbours in the tile: `predict` must
repeat a run's labels however the rows are batched.
"""

import threading
from functools import lru_cache
from typing import Any, NamedTuple, Self

import numpy as np

from scalable_hc.native.compiling import inlined, inner_kernel, kernel
from scalable_hc.native.raw_columns import BAND, TILES_AHEAD, band_as_lanes
from scalable_hc.native.scaler import RawRows, Scaler, Tally, scaled_lanes, unit_factors
from scalable_hc.native.simd import (
    CACHE_LINE_BYTES,
    TILE,
    aligned_empty,
    aligned_zeros,
    bits,
    filled,
    larger,
    load,
    multiply_add,
    narrowed,
    root,
    store,
    store_fours,
    transposed,
    where,
)

# Two registers of rows against four centres: eight sums in flight keep the processor busy.
_CENTRES_PER_STEP = 4
# Centres are scaled to this size, which leaves float32 room for far rows and for fine gaps.
_CENTRE_SIZE = 2.0**24
# Rows are clamped to this size, so that no square leaves float32.
_ROW_SIZE = 2.0**56

# The cheap score cancels digits. Rows this near a centre, for their length, get the direct one.
_TOO_NEAR = 1e-3
_ALWAYS_DIRECT_FEATURES = 3

# A queue is a ring of two tiles, so a whole tile of rows can always join it.
_RING = 2 * TILE
_MOST_FEATURES_AHEAD = 512  # More would not stay in the processor's cache.
_MOST_TO_KEEP = 1 << 15  # features times cells: a few megabytes of queues


class Assignment(NamedTuple):
    """Where some rows belong, and what was met while they were scaled."""

    centres: np.ndarray  # int32 (rows,)
    sq_distances: np.ndarray  # to those centres
    tally: Tally
    is_zero: np.ndarray  # by row, whether it has no direction under cosine
    lengths: np.ndarray | None = None  # of unit rows before they were, if the search measured them


class Frame(NamedTuple):
    """Points are compared as float32 `point * unit + offset`."""

    unit: float  # a power of two, so that it rounds nothing
    offset: np.ndarray

    @classmethod
    def around(cls, centres: np.ndarray, least_extent: float) -> Self:
        """Narrowing far from the origin would lose the digits that tell rows apart."""
        middle = len(centres) // 2
        origin = np.partition(centres, middle, axis=0)[middle]
        extent = max(np.abs(centres - origin).max(), least_extent) or max(1.0, np.abs(origin).max())
        unit = _CENTRE_SIZE * 2.0 ** -max(np.frexp(extent)[1], -400)
        return cls(float(unit), -origin * unit)

    def placed(self, points: np.ndarray) -> np.ndarray:
        return (points * self.unit + self.offset).clip(-_ROW_SIZE, _ROW_SIZE)


class SearchIndex(NamedTuple):
    """Centres and cells in their frame, and the lists in which to search.

    List n is `listed[starts[n] : starts[n + 1]]`, in whole steps. There is one of centres for
    each cell, and the last is of the cells themselves.
    """

    n_cells: int
    frame: Frame
    # The cells, then the centres. Each is followed by -(|point|^2 + spread) / 2, and by its spread.
    points: np.ndarray
    listed: np.ndarray
    starts: np.ndarray


class Tile(NamedTuple):
    """The rows that are being searched."""

    values: np.ndarray  # float32 (features padded to bands, TILE)
    # float64 (tiles, features, TILE): these rows and the next few, before they are put in a frame
    scaled: np.ndarray
    rows: np.ndarray  # (TILE,), like the rest
    winners: np.ndarray
    sq_distances: np.ndarray


class _Queues(NamedTuple):
    """A *place* is a row of the first three arrays. Each cell has a ring of them."""

    values: np.ndarray  # float32 (places, features with padding)
    rows: np.ndarray  # the number of the row in each place
    sq_lengths: np.ndarray
    n_arrived: np.ndarray  # (cells,): how many rows have joined each queue
    n_left: np.ndarray  # and how many have left it
    full_cells: np.ndarray  # (TILE,): the cells that the last `_enqueue` gave a whole tile
    # Working space, by lane.
    new_cells: np.ndarray
    new_sq_lengths: np.ndarray
    new_starts: np.ndarray


class Search(NamedTuple):
    """A search under way, and what it has found by row."""

    among: SearchIndex
    tile: Tile
    queues: _Queues
    centres: np.ndarray
    sq_distances: np.ndarray
    is_zero: np.ndarray
    lengths: np.ndarray  # in whole tiles, and only of unit rows

    @classmethod
    def begun(cls, index: SearchIndex, rows: RawRows) -> Self:
        n_features, n_rows = len(rows.columns), len(rows)
        if n_features != len(index.frame.offset):
            raise ValueError(f"Expected {len(index.frame.offset)} features, not {n_features}.")
        found = np.empty(n_rows, np.int32), np.empty(n_rows), np.zeros(n_rows, bool)
        is_small = n_features * index.n_cells <= _MOST_TO_KEEP
        space_for = _THREAD.working_space if is_small else _working_space
        # Unit rows are measured as they are scaled, so they come one tile at a time.
        n_tiles = 1 if rows.unit_rows or n_features > _MOST_FEATURES_AHEAD else TILES_AHEAD
        lengths = np.empty((n_rows + TILE) * rows.unit_rows)
        return cls(index, *space_for(n_features, index.n_cells, n_tiles), *found, lengths)

    def assignment(self, scaler: Scaler) -> Assignment:
        tally = scaler.tally(self.is_zero)
        lengths = self.lengths[: len(self.centres)] if len(self.lengths) else None
        return Assignment(self.centres, self.sq_distances, tally, self.is_zero, lengths)


def build_index(
    centres: np.ndarray,
    cells: np.ndarray,
    cell_of_centre: np.ndarray,
    spreads: np.ndarray | float = 0.0,
) -> SearchIndex:
    """Index `centres` (centres, features) under their `cells`, each of which has at least one.

    A centre's spread is added to every squared distance to it.
    """
    frame = Frame.around(centres, np.sqrt(np.max(spreads)))
    spreads = np.append(np.zeros(len(cells)), np.broadcast_to(spreads, len(centres)))
    points = _as_compared(frame, np.concatenate([cells, centres]), spreads)

    list_of_point = np.append(np.full(len(cells), len(cells)), cell_of_centre)
    by_list, lengths = np.argsort(list_of_point, kind="stable"), np.bincount(list_of_point)
    # The last of each list repeats, up to a whole number of steps.
    padding = -lengths % _CENTRES_PER_STEP
    repeats = np.ones(len(points), np.int64)
    repeats[np.cumsum(lengths) - 1] += padding
    return SearchIndex(
        n_cells=len(cells),
        frame=frame,
        points=points,
        listed=by_list.repeat(repeats).astype(np.uint32),
        starts=np.append(0, np.cumsum(lengths + padding)),
    )


def plain_index(frame: Frame, points: np.ndarray) -> SearchIndex:
    """Return an index with no cells and one list, for `nearest_in_tile`."""
    listed = np.arange(len(points) + -len(points) % _CENTRES_PER_STEP, dtype=np.uint32)
    listed[len(points) :] = len(points) - 1
    return SearchIndex(0, frame, _as_compared(frame, points), listed, np.array([0, len(listed)]))


def _as_compared(frame: Frame, points: np.ndarray, spreads: np.ndarray | float = 0.0) -> np.ndarray:
    compared = np.empty((len(points), points.shape[1] + 2), np.float32)
    compared[:, :-2] = frame.placed(points)
    placed, added = compared[:, :-2].astype(np.float64), spreads * frame.unit**2
    compared[:, -2], compared[:, -1] = (np.vecdot(placed, placed) + added) / -2, added
    return compared


def search(index: SearchIndex, rows: RawRows) -> Assignment:
    """Scale the rows, and return the nearest centre of each within its nearest cell."""
    scaler, found = rows.scaler(), Search.begun(index, rows)
    _search_rows(scaler, rows.unit_rows, found)
    return found.assignment(scaler)


class _PerThread(threading.local):
    """Making working space holds the GIL, so each thread keeps its own from batch to batch."""

    def __init__(self) -> None:
        self.working_space = lru_cache(maxsize=2)(_working_space)


def _working_space(n_features: int, n_cells: int, n_tiles: int) -> tuple[Tile, _Queues]:
    width = n_features + -n_features % BAND
    tile = Tile(
        values=aligned_zeros((width, TILE), np.float32),
        scaled=aligned_empty((n_tiles, n_features, TILE), np.float64),
        rows=np.zeros(TILE, np.uint32),
        winners=np.zeros(TILE, np.int32),
        sq_distances=np.zeros(TILE, np.float32),
    )
    if width % 128 == 0:  # Such rows would compete for a few places in the processor's cache.
        width += CACHE_LINE_BYTES // 4
    return tile, _Queues(
        values=aligned_empty((n_cells * _RING, width), np.float32),
        rows=np.zeros(n_cells * _RING, np.uint32),
        sq_lengths=np.zeros(n_cells * _RING, np.float32),
        n_arrived=np.zeros(n_cells, np.int64),
        n_left=np.zeros(n_cells, np.int64),
        full_cells=np.zeros(TILE, np.int64),
        new_cells=np.zeros(TILE, np.int32),
        new_sq_lengths=np.zeros(TILE, np.float32),
        new_starts=np.zeros(TILE, np.int64),
    )


_THREAD = _PerThread()


@kernel
def _search_rows(scaler: Scaler, unit_rows: bool, found: Search) -> None:
    for start in range(0, len(found.centres), TILE):
        search_tile(found, fill_tile(found, scaler, unit_rows, start), start)


@inlined
def fill_tile(found: Search, scaler: Scaler, unit_rows: bool, start: int) -> Any:
    """Have the tile from `start` on scaled. Return the factors that unit rows need."""
    scaled, n_rows, squares = found.tile.scaled, len(found.centres), filled(0.0, TILE)
    if _place_of(found.tile, start) == 0:
        n_features, stop = scaled.shape[1], min(n_rows, start + len(scaled) * TILE)
        for feature in range(n_features):
            first = start
            while first < stop:
                values = scaled_lanes(scaler, feature, first, min(TILE, stop - first))
                store(scaled, (first - start) * n_features + feature * TILE, values)
                if unit_rows:
                    squares = squares + values * values
                first += TILE
    if unit_rows:
        store(found.lengths, start, root(squares))
        return unit_factors(scaled[0], squares, found.is_zero[start : start + TILE])
    return filled(1.0, TILE)


@inlined
def _place_of(tile: Tile, start: int) -> int:
    return (start // TILE) & (len(tile.scaled) - 1)


@inlined
def put_in_frame(tile: Tile, factors: Any, frame: Frame, start: int) -> Any:
    """Set the tile's `values` from its scaled rows, and return their squared lengths."""
    sq_lengths, rows = filled(np.float32(0), TILE), tile.scaled[_place_of(tile, start)]
    for feature in range(len(rows)):
        scaled = load(rows, feature * TILE, TILE) * factors
        values = larger(
            narrowed(multiply_add(scaled, frame.unit, frame.offset[feature])), -_ROW_SIZE
        )
        values = where(values < _ROW_SIZE, values, _ROW_SIZE)
        store(tile.values, feature * TILE, values)
        sq_lengths = multiply_add(values, values, sq_lengths)
    return sq_lengths


@inlined
def search_tile(found: Search, factors: Any, start: int) -> Any:
    """Search for a filled tile's rows. Their results may come only with those of the last tile.

    Return the point that each meets first: its cell, or its centre if there is only one cell.
    """
    index, tile, queues, n_rows = found.among, found.tile, found.queues, len(found.centres)
    count, sq_lengths = min(TILE, n_rows - start), put_in_frame(tile, factors, index.frame, start)
    first_list = index.n_cells if index.n_cells > 1 else 0  # One cell need not be searched for.
    sq_distances, nearest = nearest_in_tile(index, tile.values, sq_lengths, first_list, count)
    if index.n_cells == 1:
        for lane in range(TILE):
            tile.rows[lane] = start + lane
        _record(found, tile.rows[:count], sq_distances, nearest)
        return nearest
    n_full = _enqueue(queues, tile.values, sq_lengths, nearest, start, count)
    for cell in queues.full_cells[:n_full]:
        _search_queue(found, cell)
    if start + count == n_rows:
        for cell in range(index.n_cells):
            _search_queue(found, cell)
            queues.n_arrived[cell] = queues.n_left[cell] = 0  # for the next search
    return nearest


@inlined
def nearest_in_list(
    index: SearchIndex, tile: np.ndarray, sq_lengths: Any, number: int, count: int
) -> tuple[Any, Any]:
    """Return the squared distance to a list's nearest point, and that point, by row of the tile.

    `tile` is float32 (features, TILE), and only its first `count` rows matter.
    """
    listed = index.listed[index.starts[number] : index.starts[number + 1]]
    sq_distances, winners = filled(np.float32(-np.inf), TILE), filled(np.int32(0), TILE)
    if len(index.frame.offset) > _ALWAYS_DIRECT_FEATURES:
        scores, winners = _scan(index.points, tile, listed, False)
        sq_distances = multiply_add(scores, 2, sq_lengths)
    unsure = sq_distances < sq_lengths * _TOO_NEAR
    if bits(unsure) & ((1 << count) - 1):
        scores, sure_winners = _scan(index.points, tile, listed, True)
        sq_distances = where(unsure, scores, sq_distances)
        winners = where(unsure, sure_winners, winners)
    return sq_distances, winners


@inner_kernel
def nearest_in_tile(
    index: SearchIndex, tile: np.ndarray, sq_lengths: Any, number: int, count: int
) -> Any:
    """One copy of `nearest_in_list` for all of the search, which is quicker to compile."""
    return nearest_in_list(index, tile, sq_lengths, number, count)


@inlined
def _scan(
    points: np.ndarray, tile: np.ndarray, listed: np.ndarray, direct: bool
) -> tuple[Any, Any]:
    """Return each row's lowest score among the listed points, and the first point to give it.

    A score is |x - c|^2 if `direct`, or else the cheaper |c|^2 / 2 - x.c.
    """
    n_features = points.shape[1] - 2
    scores, winners = filled(np.float32(np.inf), TILE), filled(np.int32(listed[0]), TILE)
    for at in range(0, len(listed), _CENTRES_PER_STEP):
        a, b = listed[np.uint64(at)], listed[np.uint64(at + 1)]
        c, d = listed[np.uint64(at + 2)], listed[np.uint64(at + 3)]
        last = np.uint64(n_features + direct)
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


@inlined
def _enqueue(
    queues: _Queues, tile: np.ndarray, sq_lengths: Any, cells: Any, start: int, count: int
) -> int:
    """Queue the tile's `count` rows, numbered from `start`. Return how many `full_cells` are set.

    The lanes beyond them are copied too, but to a place that stays free.
    """
    store(queues.new_cells, 0, cells)
    store(queues.new_sq_lengths, 0, sq_lengths)
    values, starts, n_full = queues.values, queues.new_starts, 0
    for lane in range(TILE):  # No branch here, since none could be predicted.
        cell, is_row = np.uint32(queues.new_cells[lane]), lane < count
        n_before = queues.n_arrived[cell]
        place = np.uint32(cell * _RING + (n_before & (_RING - 1)))
        starts[lane] = place * values.shape[1]
        queues.rows[place] = start + lane
        queues.sq_lengths[place] = queues.new_sq_lengths[lane]
        queues.n_arrived[cell] = n_before + is_row
        queues.full_cells[np.uint32(n_full)] = cell
        n_full += is_row & ((n_before + 1) & (TILE - 1) == 0)
    for feature in range(0, len(tile), BAND):
        a, b, c, d = transposed(
            load(tile, feature * TILE, TILE),
            load(tile, (feature + 1) * TILE, TILE),
            load(tile, (feature + 2) * TILE, TILE),
            load(tile, (feature + 3) * TILE, TILE),
        )
        # `a` holds the band of rows 0, 4, 8..., `b` that of rows 1, 5, 9..., and so on.
        store_fours(values, feature, starts, a)
        store_fours(values, feature, starts[1:], b)
        store_fours(values, feature, starts[2:], c)
        store_fours(values, feature, starts[3:], d)
    return n_full


@inlined
def _dequeue(queues: _Queues, cell: int, tile: np.ndarray) -> tuple[np.ndarray, Any]:
    """Fill the tile from a cell's queue. Return the rows' numbers and squared lengths.

    Only a queue's last tile may be taken before it is whole. Its other lanes then hold anything.
    """
    n_left = queues.n_left[cell]
    count = min(TILE, queues.n_arrived[cell] - n_left)
    queues.n_left[cell] += count
    first, width = cell * _RING + (n_left & (_RING - 1)), queues.values.shape[1]
    for feature in range(0, len(tile), BAND):
        a, b, c, d = band_as_lanes(queues.values, first * width + feature, width)
        store(tile, feature * TILE, a)
        store(tile, (feature + 1) * TILE, b)
        store(tile, (feature + 2) * TILE, c)
        store(tile, (feature + 3) * TILE, d)
    return queues.rows[first : first + count], load(queues.sq_lengths, first, TILE)


@inlined
def _search_queue(found: Search, cell: int) -> None:
    index, tile, queues = found.among, found.tile, found.queues
    if queues.n_arrived[cell] > queues.n_left[cell]:
        rows, sq_lengths = _dequeue(queues, cell, tile.values)
        sq_distances, nearest = nearest_in_tile(index, tile.values, sq_lengths, cell, len(rows))
        _record(found, rows, sq_distances, nearest)


@inlined
def _record(found: Search, rows: np.ndarray, sq_distances: Any, nearest: Any) -> None:
    tile = found.tile
    store(tile.sq_distances, 0, sq_distances)
    store(tile.winners, 0, nearest)
    per_sq_unit = 1 / (found.among.frame.unit * found.among.frame.unit)
    for lane in range(len(rows)):
        found.centres[rows[lane]] = tile.winners[lane] - found.among.n_cells
        found.sq_distances[rows[lane]] = tile.sq_distances[lane] * per_sq_unit
