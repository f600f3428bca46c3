"""Approximate search: scan the nearest cells along the main axes, then measure the shortlist.

How many axes and cells it takes depends on the data. So some points are first searched exactly,
and the index takes the fewest axes and cells with which it would find nearly all their neighbours.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np

from scalable_hc.core.neighbours import products
from scalable_hc.core.neighbours.axes import Axes
from scalable_hc.core.neighbours.cells import CellSearch
from scalable_hc.core.neighbours.exact import ExactIndex, nothing_found
from scalable_hc.core.neighbours.products import Found
from scalable_hc.native.threads import on_threads

# Gives `task(item)` for each item, in order, on any workers. Tasks and items can be pickled.
Map = Callable[[Callable[[Any], Any], Sequence[Any]], Iterable[Any]]

_TRIAL_ROWS, _TRIAL_PARTS = 512, 16
_WIDTHS = (32, 48, 64, 96, 128, 192, 256, 384, 512, 768)
# The shares of the trial's neighbours that must be on the shortlists, and in the scanned cells.
_SHARE_SHORTLISTED, _SHARE_SCANNED = 0.99, 0.98
_TERMS_PER_TASK = 1 << 35
_FEWEST_TASKS = 8
_ROWS_PER_MEASURING = 4_096


class Workers(NamedTuple):
    """Where a search runs: on this process's `threads`, and its scans through `map`, if any."""

    threads: int = 1
    map: Map | None = None

    def run(self, task: Callable[[Any], Any], items: Sequence[Any]) -> Iterable[Any]:
        return on_threads(task, items, self.threads) if self.map is None else self.map(task, items)


@dataclass(frozen=True, eq=False)
class ApproximateIndex:
    """Finds most of the nearest points, and gives their true squared distances.

    The same points always give the same index, and a query's result depends on that query alone.
    """

    exact: ExactIndex
    axes: Axes | None  # none where the cells hold the points in full
    cells: CellSearch
    close_first: bool  # see `_as_queries`

    @classmethod
    def of(cls, points: np.ndarray, count: int, threads: int = 1, close_first: bool = True) -> Self:
        """Index more than `count` points, to find the `count` nearest.

        With `close_first`, a near-duplicate of a query is sure to lead its shortlist. Without it
        the search is quicker.
        """
        rng, exact = np.random.default_rng(0), ExactIndex.of(points)
        trial = _some_rows(len(points), rng)
        # A trial row's rivals are its true neighbours, then the points that could crowd those out.
        n_rivals = min(3 * _shortlist_size(count), len(points) - 1)
        rivals = exact.neighbours(trial, n_rivals, threads).points
        axes = _fewest_axes(exact.screened.rough, trial, rivals, count, close_first)
        if axes is None:
            scanned, close_first = exact, True  # There is no remainder to leave out.
        else:
            scanned = ExactIndex.of(axes.project(exact.screened.rough, threads))
        cells = CellSearch.of(scanned, rng, threads)
        queries = _as_queries(scanned.screened.points[trial], close_first)
        cells = cells.reaching(queries, rivals[:, :count], _SHARE_SCANNED)
        return cls(exact, axes, cells, close_first)

    def regrouped(self, groups: np.ndarray) -> Self:
        """Return an index in which points of one group are not each other's neighbours."""
        return replace(self, cells=self.cells.regrouped(groups))

    def neighbours(self, rows: np.ndarray, count: int, workers: Workers) -> Found:
        """Return `count` near points of other groups for each of the points `rows`."""
        points, found = self.exact.screened.points, nothing_found(len(rows), count)
        # The queries of one cell scan much the same cells, so they share a task.
        by_cell = np.argsort(self.cells.cell_of_point[rows], kind="stable")
        parts = np.array_split(by_cell, self._n_tasks(len(rows)))
        scan = partial(_shortlists, self.cells, self._n_kept(count), self.close_first)
        shortlists = np.concatenate(list(workers.run(scan, [rows[part] for part in parts])))

        def measure(start: int) -> None:
            part = slice(start, start + _ROWS_PER_MEASURING)
            at = by_cell[part]
            nearest = self._measured(points, rows[at], shortlists[part], count)
            found.points[at], found.costs[at] = nearest

        on_threads(measure, range(0, len(rows), _ROWS_PER_MEASURING), workers.threads)
        return found

    def nearest(self, queries: np.ndarray, count: int = 1) -> Found:
        """Return `count` near points for each of `queries` (rows, features)."""
        in_full = scanned = self.exact.strangers(queries)
        if self.axes is not None:
            projected = _as_queries(self.axes.project(in_full.rough), self.close_first)
            scanned = self.cells.index.strangers(projected)
        shortlists = self.cells.search(scanned, self._n_kept(count)).points
        return self._measured(in_full.points, np.arange(len(queries)), shortlists, count)

    def recall(self, found: Found, threads: int) -> float:
        """Return the share of the true neighbours in `found`, which has a row for every point.

        It is measured on another sample than the trial's. A point as near as a true one counts.
        """
        rows = _some_rows(len(self.exact), np.random.default_rng(1))
        truth = self.exact.neighbours(rows, found.costs.shape[1], threads)
        return float(np.mean(found.costs[rows] <= truth.costs[:, -1:]))

    def _n_kept(self, count: int) -> int:
        return count if self.axes is None else _shortlist_size(count)

    def _n_tasks(self, n_queries: int) -> int:
        """Return enough tasks for all workers, each of about a second at most."""
        cells = self.cells
        scanned_values = cells.index.screened.points.size * cells.mean_probes / len(cells.centres)
        n_short_tasks = math.ceil(n_queries * scanned_values / _TERMS_PER_TASK)
        return max(n_short_tasks, min(_FEWEST_TASKS, math.ceil(n_queries / _ROWS_PER_MEASURING)))

    def _measured(
        self, queries: np.ndarray, rows: np.ndarray, shortlists: np.ndarray, count: int
    ) -> Found:
        """Return the truly nearest on the shortlist of each of `queries[rows]`."""
        found = nothing_found(len(rows), count)
        products.measure_shortlists(queries, rows, self.exact.screened.points, shortlists, found)
        return found


def _some_rows(n_points: int, rng: np.random.Generator) -> np.ndarray:
    return rng.choice(n_points, min(n_points, _TRIAL_ROWS), replace=False)


def _shortlist_size(count: int) -> int:
    return 3 * count + 10


def _as_queries(projected: np.ndarray, close_first: bool) -> np.ndarray:
    """Return projected points as they are searched from.

    A point with a large remainder is far from nearly all others, so without the query's own
    remainder the shortlists are better. With it, a near-duplicate is sure to lead them.
    """
    if close_first:
        return projected
    queries = projected.copy()
    queries[..., -1] = 0
    return queries


def _shortlists(cells: CellSearch, size: int, close_first: bool, rows: np.ndarray) -> np.ndarray:
    """The task of a worker: shortlist points of other groups for each of the points `rows`."""
    screened = cells.index.screened
    queries = cells.index.strangers(_as_queries(screened.points[rows], close_first))
    return cells.search(queries._replace(groups=screened.groups[rows]), size).points


def _fewest_axes(
    rough: np.ndarray, trial: np.ndarray, rivals: np.ndarray, count: int, close_first: bool
) -> Axes | None:
    """Return axes along which the first `count` of each trial row's `rivals` stay near the top.

    None if that takes over half of them.
    """
    widths = [width for width in _WIDTHS if 2 * width <= rough.shape[1]]
    if not widths:
        return None
    all_axes = Axes.of(rough, np.random.default_rng(0))
    last_place = min(_shortlist_size(count), rivals.shape[1]) - 1
    parts = np.array_split(np.arange(len(trial)), min(len(trial), _TRIAL_PARTS))
    for width in widths:
        axes = all_axes.for_width(width)
        queries = _as_queries(axes.project(rough[trial]), close_first)
        misses_left = (1 - _SHARE_SHORTLISTED) * count * len(trial)
        for part in parts:
            projected = axes.project(rough[rivals[part].ravel()]).reshape(len(part), -1, width)
            scores = ((projected - queries[part, None]) ** 2).sum(axis=2)
            misses_left -= (scores[:, :count] > np.sort(scores)[:, last_place, None]).sum()
            if misses_left < 0:
                break
        else:
            return axes
    return None
