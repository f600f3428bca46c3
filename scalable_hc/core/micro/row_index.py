"""The search among centres that are a table's own distinct rows."""

import threading

import numpy as np

from scalable_hc.core.micro.all_rows import as_points
from scalable_hc.core.micro.equal_rows import RowFinder
from scalable_hc.core.neighbours import kdtree
from scalable_hc.core.neighbours.approximate import ApproximateIndex
from scalable_hc.core.neighbours.choice import tree_prunes
from scalable_hc.core.neighbours.exact import ExactIndex
from scalable_hc.core.neighbours.products import NOBODY

# An approximate index is tuned on so many neighbours, which makes it sure of the nearest.
_NEIGHBOURS_TUNED_ON = 8


class RowIndex:
    """A row that is one of the `points` finds itself by its hash, and any other is searched for.

    So a run's own rows get their labels back, also where the search is `approximate`.
    """

    def __init__(self, points: np.ndarray, approximate: bool) -> None:
        self._finder, self._approximate = RowFinder.of(points), approximate
        self._search: kdtree.KDTree | ExactIndex | ApproximateIndex | None = None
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

    def _built_search(self) -> kdtree.KDTree | ExactIndex | ApproximateIndex:
        points = self._finder.points
        with self._building:
            if self._search is not None:
                return self._search
            if self._approximate:
                count = min(_NEIGHBOURS_TUNED_ON, len(points) - 1)
                self._search = ApproximateIndex.of(points, count)
            else:
                self._search = (
                    kdtree.build(points) if tree_prunes(points) else ExactIndex.of(points)
                )
            return self._search
