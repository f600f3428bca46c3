"""A second look at rows that have their segment: how near are the anchors, and the other segments?

One reading of the rows answers both. As in `search.py`, a row's result depends on that row alone.
"""

from typing import Any, NamedTuple, Self

import numpy as np

from scalable_hc.cluster.micro.search import SearchIndex, Tile, fill_tile, nearest_in_list
from scalable_hc.native.compiling import inlined, kernel
from scalable_hc.native.scaler import RawRows, Scaler
from scalable_hc.native.simd import TILE, filled, load, multiply_add, store, where

_POINTS_PER_STEP = 4


class Entrants(NamedTuple):
    """What rows are measured against. The last point repeats, up to a whole number of steps."""

    anchors: SearchIndex
    points: np.ndarray  # float32 (points, features), in the anchors' frame
    groups: np.ndarray  # (points,): whole numbers, as the float32 that lanes compare

    @classmethod
    def of(cls, anchors: SearchIndex, points: np.ndarray, groups: np.ndarray) -> Self:
        padded = np.arange(len(points) + -len(points) % _POINTS_PER_STEP).clip(max=len(points) - 1)
        placed = anchors.frame.placed(points[padded]).astype(np.float32, order="C")
        return cls(anchors, placed, groups[padded].astype(np.float32))


class Nearest(NamedTuple):
    """Squared distances by row, as float32 in the frame. Infinite where there is no point."""

    to_anchor: np.ndarray
    to_own: np.ndarray  # among the points of the row's own group
    to_rival: np.ndarray  # among all others
    rival: np.ndarray  # the number of that point


def contest(entrants: Entrants, rows: RawRows, own_groups: np.ndarray) -> Nearest:
    n_rows, tile = len(rows), Tile.empty(len(rows.columns))
    size = n_rows + -n_rows % TILE
    groups, is_zero = np.zeros(size, np.float32), np.zeros(n_rows, bool)
    groups[:n_rows] = own_groups
    found = Nearest._make([*np.empty((3, size), np.float32), np.empty(size, np.int32)])
    _contest_rows(rows.scaler(), rows.unit_rows, entrants, tile, groups, is_zero, found)
    return Nearest._make(values[:n_rows] for values in found)


@kernel
def _contest_rows(
    scaler: Scaler,
    unit_rows: bool,
    entrants: Entrants,
    tile: Tile,
    own_groups: np.ndarray,
    is_zero: np.ndarray,
    found: Nearest,
) -> None:
    anchors, points, groups = entrants
    for start in range(0, len(is_zero), TILE):
        in_tile = is_zero[start : start + TILE]
        sq_lengths = fill_tile(tile, scaler, unit_rows, anchors.frame, start, in_tile)
        to_anchor, _ = nearest_in_list(anchors, tile.values, sq_lengths, 0, len(in_tile))

        own, rival = load(own_groups, start, TILE), filled(np.int32(0), TILE)
        to_own = to_rival = filled(np.float32(np.inf), TILE)
        for first in range(0, len(points), _POINTS_PER_STEP):
            point = first
            for to_one in _sq_distances(tile.values, points, first):
                is_own = (own >= groups[point]) & (own <= groups[point])
                to_own = where(is_own & (to_one < to_own), to_one, to_own)
                as_rival = where(is_own, to_rival, to_one)
                rival = where(as_rival < to_rival, np.int32(point), rival)
                to_rival = where(as_rival < to_rival, as_rival, to_rival)
                point += 1
        store(found.to_anchor, start, to_anchor)
        store(found.to_own, start, to_own)
        store(found.to_rival, start, to_rival)
        store(found.rival, start, rival)


@inlined
def _sq_distances(tile: np.ndarray, points: np.ndarray, first: int) -> tuple[Any, Any, Any, Any]:
    """Measure from the tile's rows to the four points from `first` on."""
    a, b, c, d = np.uint64(first), np.uint64(first + 1), np.uint64(first + 2), np.uint64(first + 3)
    to_a = to_b = to_c = to_d = filled(np.float32(0), TILE)
    for f in range(points.shape[1]):
        x = load(tile, f * TILE, TILE)
        to_a = multiply_add(x - points[a, f], x - points[a, f], to_a)
        to_b = multiply_add(x - points[b, f], x - points[b, f], to_b)
        to_c = multiply_add(x - points[c, f], x - points[c, f], to_c)
        to_d = multiply_add(x - points[d, f], x - points[d, f], to_d)
    return to_a, to_b, to_c, to_d
