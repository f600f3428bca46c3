"""Centres that are a table's own distinct rows: the type they are kept in, and their search.

They can be millions of wide rows, so they are float32 where that costs no digits of note.
"""

import threading
from collections.abc import Iterable

import numpy as np

from scalable_hc.cluster.equal_rows import RowFinder
from scalable_hc.cluster.neighbours import kdtree, tree_prunes
from scalable_hc.cluster.neighbours.approximate import ApproximateIndex
from scalable_hc.cluster.neighbours.exact import ExactIndex
from scalable_hc.cluster.neighbours.products import NOBODY

# Sums of float32 squares stay finite below the first size, and keep their digits in the range.
_LARGEST_FLOAT32 = 1e16
_SPREADS = (1e-8, 1e8)
_MOST_SPREADS_FROM_ORIGIN = 64
# Rounding may move a row by this share of the finest distance that matters.
_NEGLIGIBLE = 1e-3

# An approximate index is tuned on so many neighbours, which makes it sure of the nearest.
_NEIGHBOURS_TUNED_ON = 8

type _AnySearch = kdtree.KDTree | ExactIndex | ApproximateIndex


def point_type(block: np.ndarray, finest: float | None) -> type:
    """Return the type to keep rows in, judging by a block of some of them.

    `finest` is the distance at which rows must be told apart, if one is known.
    """
    size = np.abs(block).max()
    spread = np.median(np.abs(block - np.median(block, axis=1, keepdims=True)).max(axis=0))
    if not _SPREADS[0] < spread < _SPREADS[1] or size > _MOST_SPREADS_FROM_ORIGIN * spread:
        return np.float64
    rounding = np.linalg.norm(block - block.astype(np.float32), axis=0).max()
    return np.float32 if finest is None or rounding <= _NEGLIGIBLE * finest else np.float64


def as_points(rows: np.ndarray, dtype: type | np.dtype) -> np.ndarray:
    """Return `rows` (rows, features) side by side in that type."""
    with np.errstate(over="ignore"):
        points = np.array(rows, dtype, order="C")
    if points.dtype == np.float32:
        points.clip(-_LARGEST_FLOAT32, _LARGEST_FLOAT32, out=points)
    return points


def concatenated(parts: Iterable[np.ndarray], shape: tuple[int, int], dtype: type) -> np.ndarray:
    """Return the parts one after another, holding only one of them besides."""
    points: np.ndarray = np.empty(shape, dtype)
    filled = 0
    for part in parts:
        points[filled : filled + len(part)] = part
        filled += len(part)
    return points[:filled]


class RowIndex:
    """A row that is one of the `points` finds itself by its hash, and any other is searched for.

    So a run's own rows get their labels back, also where the search is `approximate`.
    """

    def __init__(self, points: np.ndarray, approximate: bool) -> None:
        self._finder, self._approximate = RowFinder.of(points), approximate
        self._search: _AnySearch | None = None
        self._building = threading.Lock()

    def nearest(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the nearest point to each of `rows` (rows, features), and its squared distance."""
        rows = as_points(rows, self._finder.points.dtype)
        nearest, sq_distances = self._finder.find(rows), np.zeros(len(rows))
        new = np.flatnonzero(nearest == NOBODY)
        if not len(new):
            return nearest, sq_distances
        search = self._built_search()
        if isinstance(search, kdtree.KDTree):
            nearest[new], sq_distances[new] = kdtree.nearest(search, rows[new])
        else:
            found = search.nearest(rows[new])
            nearest[new], sq_distances[new] = found.points[:, 0], found.costs[:, 0]
        return nearest, sq_distances

    def _built_search(self) -> _AnySearch:
        with self._building:
            if self._search is None:
                self._search = _search_among(self._finder.points, self._approximate)
            return self._search


def _search_among(points: np.ndarray, approximate: bool) -> _AnySearch:
    if approximate:
        return ApproximateIndex.of(points, min(_NEIGHBOURS_TUNED_ON, len(points) - 1))
    return kdtree.build(points) if tree_prunes(points) else ExactIndex.of(points)
