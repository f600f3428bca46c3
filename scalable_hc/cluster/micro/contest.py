"""What scores need to know of a row: how near are the anchors, and the other segments?

One reading of the rows answers both, and can serve the centre search too. As there, a row's result
depends on that row alone.
"""

from typing import Any, NamedTuple, Self

import numpy as np

from scalable_hc.cluster.micro.search import (
    Assignment,
    Search,
    SearchIndex,
    fill_tile,
    nearest_in_list,
    put_in_frame,
    search_tile,
)
from scalable_hc.native.compiling import inlined, kernel
from scalable_hc.native.scaler import RawRows, Scaler
from scalable_hc.native.simd import TILE, filled, load, multiply_add, store, where

_POINTS_PER_STEP = 4


class Entrants(NamedTuple):
    """What rows are measured against. The last point repeats, up to a whole number of steps."""

    anchors: SearchIndex
    points: np.ndarray  # float32 (points, features), in the anchors' frame
    groups: np.ndarray  # int32 (points,)

    @classmethod
    def of(cls, anchors: SearchIndex, points: np.ndarray, groups: np.ndarray) -> Self:
        padded = np.arange(len(points) + -len(points) % _POINTS_PER_STEP).clip(max=len(points) - 1)
        placed = anchors.frame.placed(points[padded]).astype(np.float32, order="C")
        return cls(anchors, placed, groups[padded])


class Nearest(NamedTuple):
    """Squared distances by row, as float32 in the frame. Infinite where there is no point."""

    to_anchor: np.ndarray
    to_own: np.ndarray  # among the points of the row's own group
    to_rival: np.ndarray  # among all others
    rival: np.ndarray  # the number of that point, or -1
    own_group: np.ndarray


def contest(entrants: Entrants, rows: RawRows, own_groups: np.ndarray) -> Nearest:
    """Measure rows whose groups are known."""
    found, unused = _room_for(len(rows)), Search.begun(entrants.anchors, rows)
    found.own_group[: len(rows)] = own_groups
    _contest_rows(rows.scaler(), rows.unit_rows, unused, entrants.groups[:0], entrants, found)
    return Nearest._make(values[: len(rows)] for values in found)


def search_and_contest(
    entrants: Entrants, rows: RawRows, index: SearchIndex, groups: np.ndarray
) -> tuple[Assignment, Nearest]:
    """Assign rows and measure them. `groups` has that of each cell, and then of each centre."""
    scaler, search, found = rows.scaler(), Search.begun(index, rows), _room_for(len(rows))
    _contest_rows(scaler, rows.unit_rows, search, groups, entrants, found)
    return search.assignment(scaler), Nearest._make(values[: len(rows)] for values in found)


def _room_for(n_rows: int) -> Nearest:
    size = n_rows + -n_rows % TILE
    return Nearest._make([*np.empty((3, size), np.float32), *np.empty((2, size), np.int32)])


@kernel
def _contest_rows(
    scaler: Scaler,
    unit_rows: bool,
    search: Search,
    searched_groups: np.ndarray,
    entrants: Entrants,
    found: Nearest,
) -> None:
    """With no `searched_groups`, the search only lends its tile."""
    (anchors, points, groups), tile, n_rows = entrants, search.tile, len(search.centres)
    for start in range(0, n_rows, TILE):
        count, factors = min(TILE, n_rows - start), fill_tile(search, scaler, unit_rows, start)
        if len(searched_groups):
            store(found.own_group, start, search_tile(search, factors, start))
            for row in range(np.uint64(start), np.uint64(start + TILE)):
                found.own_group[row] = searched_groups[np.uint32(found.own_group[row])]
        sq_lengths = put_in_frame(tile, factors, anchors.frame, start)
        to_anchor, _ = nearest_in_list(anchors, tile.values, sq_lengths, 0, count)

        own, rival = load(found.own_group, start, TILE), filled(np.int32(-1), TILE)
        to_own = to_rival = filled(np.float32(np.inf), TILE)
        for first in range(0, len(points), _POINTS_PER_STEP):
            point = first
            for to_one in _sq_distances(tile.values, points, first):
                as_own = where(own == groups[point], to_one, np.inf)
                as_rival = where(own == groups[point], np.inf, to_one)
                to_own = where(as_own < to_own, as_own, to_own)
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
