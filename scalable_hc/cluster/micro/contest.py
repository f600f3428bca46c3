"""A second look at rows that have their centre: how near are the anchors, and the rival segments?

It reads and scales rows as `search.py` does, and likewise a row's result depends on that row alone.
"""

from typing import Any, NamedTuple, Self

import numpy as np

from scalable_hc.cluster.micro.search import Frame, Tile, fill_tile
from scalable_hc.native.compiling import inlined, kernel
from scalable_hc.native.scaler import RawRows, Scaler
from scalable_hc.native.simd import TILE, filled, load, multiply_add, store, where

_POINTS_PER_STEP = 4


class Entrants(NamedTuple):
    """The points that rows are measured against, in whole steps."""

    frame: Frame
    anchors: np.ndarray  # float32 (anchors, features + 1): the last value adds to the square
    points: np.ndarray  # likewise
    groups: np.ndarray  # (points,): whole numbers, as the float32 that lanes compare

    @classmethod
    def of(
        cls, anchors: np.ndarray, spreads: np.ndarray, points: np.ndarray, groups: np.ndarray
    ) -> Self:
        # The points have no say in the frame, so a row's oddness is the same with and without them.
        frame = Frame.around(anchors)

        def in_steps(values: np.ndarray) -> np.ndarray:
            size = len(values) + -len(values) % _POINTS_PER_STEP
            return values[np.arange(size).clip(max=len(values) - 1)]

        def listed(places: np.ndarray, added: np.ndarray) -> np.ndarray:
            values = np.column_stack([frame.placed(places), added * frame.unit**2])
            return in_steps(values).astype(np.float32, order="C")

        rivals = listed(points, np.zeros(len(points)))
        return cls(frame, listed(anchors, spreads), rivals, in_steps(groups).astype(np.float32))


class Nearest(NamedTuple):
    """Squared distances by row, as float32 in the frame. Infinite where there is no point."""

    to_anchor: np.ndarray
    to_own: np.ndarray  # among the points of the row's own group
    to_rival: np.ndarray  # among all others
    rival: np.ndarray  # the number of that point


def contest(entrants: Entrants, rows: RawRows, own_groups: np.ndarray | None = None) -> Nearest:
    n_rows, tile = len(rows), Tile.empty(len(rows.columns))
    size = n_rows + -n_rows % TILE
    groups = np.zeros(size, np.float32)
    if own_groups is not None:
        groups[:n_rows] = own_groups
    found = Nearest(*np.empty((3, size), np.float32), np.empty(size, np.int32))
    is_zero = np.zeros(n_rows, bool)
    _contest_rows(rows.scaler(), rows.unit_rows, entrants, tile, groups, is_zero, found)
    return Nearest(*(values[:n_rows] for values in found))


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
    for start in range(0, len(is_zero), TILE):
        fill_tile(tile, scaler, unit_rows, entrants.frame, start, is_zero[start : start + TILE])
        to_anchor = to_own = to_rival = filled(np.float32(np.inf), TILE)
        for first in range(0, len(entrants.anchors), _POINTS_PER_STEP):
            for to_one in _sq_distances(tile.values, entrants.anchors, first):
                to_anchor = where(to_one < to_anchor, to_one, to_anchor)

        own, rival = load(own_groups, start, TILE), filled(np.int32(0), TILE)
        for first in range(0, len(entrants.points), _POINTS_PER_STEP):
            point = first
            for to_one in _sq_distances(tile.values, entrants.points, first):
                is_own = (own >= entrants.groups[point]) & (own <= entrants.groups[point])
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
    last = np.uint64(points.shape[1] - 1)
    to_a, to_b = filled(points[a, last], TILE), filled(points[b, last], TILE)
    to_c, to_d = filled(points[c, last], TILE), filled(points[d, last], TILE)
    for f in range(points.shape[1] - 1):
        x = load(tile, f * TILE, TILE)
        to_a = multiply_add(x - points[a, f], x - points[a, f], to_a)
        to_b = multiply_add(x - points[b, f], x - points[b, f], to_b)
        to_c = multiply_add(x - points[c, f], x - points[c, f], to_c)
        to_d = multiply_add(x - points[d, f], x - points[d, f], to_d)
    return to_a, to_b, to_c, to_d
