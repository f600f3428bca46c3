"""The centre search: each row's nearest cell, then its nearest centre in that cell.

Rows are scaled and searched a tile at a time, so scaled values never leave the processor's cache.
"""

from typing import Any, NamedTuple

import numpy as np

from scalable_hc.core.micro.queues import Queues, dequeue, empty_queues, enqueue
from scalable_hc.core.micro.scan import nearest_in_list
from scalable_hc.core.micro.search_index import SearchIndex, in_frame
from scalable_hc.features.raw import BAND
from scalable_hc.features.scaler import RawRows, Scaler, Tally, scaled_lanes
from scalable_hc.features.unit_rows import unit_factors
from scalable_hc.native.compiling import inlined, kernel
from scalable_hc.native.simd import (
    TILE,
    aligned_empty,
    aligned_zeros,
    filled,
    load,
    multiply_add,
    store,
)


class Nearest(NamedTuple):
    centre: np.ndarray  # int32 (rows,)
    sq_distance: np.ndarray  # float64 (rows,)
    is_zero: np.ndarray  # (rows,): whether a unit row has no direction


class _Tile(NamedTuple):
    """The rows that are being searched."""

    values: np.ndarray  # float32 (features padded to bands, TILE)
    scaled: np.ndarray  # float64 (features, TILE): unit rows wait here for their lengths
    rows: np.ndarray  # (TILE,), like the rest
    winners: np.ndarray
    sq_distances: np.ndarray


def search(index: SearchIndex, rows: RawRows) -> tuple[Nearest, Tally]:
    """Scale the rows, and return the nearest centre of each within its nearest cell."""
    n_features, n_rows = len(rows.columns), len(rows)
    if n_features != len(index.offset):
        raise ValueError(f"Expected {len(index.offset)} features, not {n_features}.")
    width = n_features + -n_features % BAND
    tile = _Tile(
        values=aligned_zeros((width, TILE), np.float32),
        scaled=aligned_empty((n_features, TILE), np.float64),
        rows=np.zeros(TILE, np.uint32),
        winners=np.zeros(TILE, np.int32),
        sq_distances=np.zeros(TILE, np.float32),
    )
    found = Nearest(np.empty(n_rows, np.int32), np.empty(n_rows), np.zeros(n_rows, bool))
    scaler, queues = rows.scaler(), empty_queues(len(index.starts) - 2, width)
    _search_rows(scaler, rows.unit_rows, index, tile, queues, found)
    return found, scaler.tally(found.is_zero)


@kernel
def _search_rows(
    scaler: Scaler, unit_rows: bool, index: SearchIndex, tile: _Tile, queues: Queues, found: Nearest
) -> None:
    n_rows, n_cells = len(found.centre), len(queues.n_arrived)
    for start in range(0, n_rows, TILE):
        count = min(TILE, n_rows - start)
        sq_lengths = _fill(tile, scaler, unit_rows, index, start, found.is_zero[start:][:count])
        first_list = n_cells if n_cells > 1 else 0  # One cell need not be searched for.
        sq_distances, nearest = nearest_in_list(index, tile.values, sq_lengths, first_list, count)
        if n_cells == 1:
            for lane in range(TILE):
                tile.rows[lane] = start + lane
            _record(index, tile, tile.rows[:count], sq_distances, nearest, found)
            continue
        n_full = enqueue(queues, tile.values, sq_lengths, nearest, start, count)
        for cell in queues.full_cells[:n_full]:
            _search_queue(index, tile, queues, cell, found)
    for cell in range(n_cells):
        _search_queue(index, tile, queues, cell, found)


@inlined
def _fill(
    tile: _Tile,
    scaler: Scaler,
    unit_rows: bool,
    index: SearchIndex,
    start: int,
    is_zero: np.ndarray,
) -> Any:
    """Bring rows from `start` on into the tile, one for each of `is_zero`.

    Return their squared lengths in the index's frame.
    """
    sq_lengths, squares = filled(np.float32(0), TILE), filled(0.0, TILE)
    for feature in range(len(tile.scaled)):
        values = scaled_lanes(scaler, feature, start, len(is_zero))
        if unit_rows:
            store(tile.scaled, feature * TILE, values)
            squares = squares + values * values
        else:
            sq_lengths = _put(tile.values, feature, in_frame(index, feature, values), sq_lengths)
    if unit_rows:
        factors = unit_factors(tile.scaled, squares, is_zero)
        for feature in range(len(tile.scaled)):
            values = load(tile.scaled, feature * TILE, TILE) * factors
            sq_lengths = _put(tile.values, feature, in_frame(index, feature, values), sq_lengths)
    return sq_lengths


@inlined
def _put(tile: np.ndarray, feature: int, values: Any, sq_lengths: Any) -> Any:
    store(tile, feature * TILE, values)
    return multiply_add(values, values, sq_lengths)


@inlined
def _search_queue(
    index: SearchIndex, tile: _Tile, queues: Queues, cell: int, found: Nearest
) -> None:
    if queues.n_arrived[cell] > queues.n_left[cell]:
        rows, sq_lengths = dequeue(queues, cell, tile.values)
        sq_distances, nearest = nearest_in_list(index, tile.values, sq_lengths, cell, len(rows))
        _record(index, tile, rows, sq_distances, nearest, found)


@inlined
def _record(
    index: SearchIndex,
    tile: _Tile,
    rows: np.ndarray,
    sq_distances: Any,
    nearest: Any,
    found: Nearest,
) -> None:
    store(tile.sq_distances, 0, sq_distances)
    store(tile.winners, 0, nearest)
    n_cells, per_sq_unit = len(index.starts) - 2, 1 / (index.unit * index.unit)
    for lane in range(len(rows)):
        found.centre[rows[lane]] = tile.winners[lane] - n_cells
        found.sq_distance[rows[lane]] = tile.sq_distances[lane] * per_sq_unit
