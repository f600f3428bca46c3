"""Rows wait in their cell's queue until they fill a tile, which is then searched as one."""

from typing import Any, NamedTuple

import numpy as np

from scalable_hc.features.raw import BAND, band_as_lanes
from scalable_hc.native.compiling import inlined
from scalable_hc.native.simd import TILE, aligned_empty, load, store, store_fours, transposed

# A queue is a ring of two tiles, so a whole tile of rows can always join it.
_RING = 2 * TILE
_CACHE_LINE = 16  # in float32


class Queues(NamedTuple):
    """A *place* is a row of the first three arrays. Each cell has a ring of them."""

    values: np.ndarray  # float32 (places, features with padding)
    rows: np.ndarray  # the number of the row in each place
    sq_lengths: np.ndarray
    n_arrived: np.ndarray  # (cells,): how many rows have ever joined each queue
    n_left: np.ndarray  # and how many have left it
    full_cells: np.ndarray  # (TILE,): the cells that the last `enqueue` gave a whole tile
    # Working space, by lane.
    new_cells: np.ndarray
    new_sq_lengths: np.ndarray
    new_starts: np.ndarray


def empty_queues(n_cells: int, width: int) -> Queues:
    """`width` is the features, padded to whole bands."""
    if width % 128 == 0:  # Such rows would compete for a few places in the processor's cache.
        width += _CACHE_LINE
    return Queues(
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


@inlined
def enqueue(
    queues: Queues, tile: np.ndarray, sq_lengths: Any, cells: Any, start: int, count: int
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
def dequeue(queues: Queues, cell: int, tile: np.ndarray) -> tuple[np.ndarray, Any]:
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
