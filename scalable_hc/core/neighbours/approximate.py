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
from scalable_hc.core.neighbours.products import NOBODY, Found
from scalable_hc.native.threads import on_threads

# Gives `task(item)` for each item, in order, on any workers. Tasks and items can be pickled.
Map = Callable[[Callable[[Any], Any], Sequence[Any]], Iterable[Any]]

_TRIAL_ROWS = 512
_WIDTHS = (32, 48, 64, 96, 128, 192, 256, 384, 512, 768)
# The shares of the trial's neighbours that must be on the shortlists, and in the scanned cells.
_SHARE_SHORTLISTED, _SHARE_SCANNED = 0.993, 0.98
_FEWEST_PROBES = 8
# Points with no structure would need nearly every cell, and quadratic time.
_MOST_SCANNED_POINTS = 32_768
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

    @classmethod
    def of(cls, points: np.ndarray, count: int, threads: int = 1) -> Self:
        """Index more than `count` points, to find the `count` nearest."""
        rng, exact = np.random.default_rng(0), ExactIndex.of(points)
        trial = _some_rows(len(points), rng)
        n_rivals = min(4 * _shortlist_size(count), len(points) - 1)
        rivals = exact.neighbours(trial, n_rivals, threads).points
        axes = _fewest_axes(exact.screened.rough, trial, rivals, count, rng)
        scanned = exact
        if axes is not None:
            scanned = ExactIndex.of(axes.project(exact.screened.rough, threads))
        cells = CellSearch.of(scanned, rng, threads)
        n_probes = _fewest_probes(cells, trial, rivals[:, :count])
        return cls(exact, axes, replace(cells, n_probes=n_probes))

    def regrouped(self, groups: np.ndarray) -> Self:
        """Return an index in which points of one group are not each other's neighbours."""
        return replace(self, cells=self.cells.regrouped(groups))

    def neighbours(self, rows: np.ndarray, count: int, workers: Workers) -> Found:
        """Return `count` near points of other groups for each of the points `rows`."""
        points, found = self.exact.screened.points, nothing_found(len(rows), count)
        # The queries of one cell scan much the same cells, so they share a task.
        by_cell = np.argsort(self.cells.cell_of_point[rows], kind="stable")
        parts = np.array_split(by_cell, self._n_tasks(len(rows)))
        scan = partial(self.cells.neighbours, self._n_kept(count))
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
            scanned = self.cells.index.strangers(self.axes.project(in_full.rough))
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
        scanned_values = cells.index.screened.points.size * cells.n_probes / len(cells.centres)
        n_short_tasks = math.ceil(n_queries * scanned_values / _TERMS_PER_TASK)
        return max(n_short_tasks, min(_FEWEST_TASKS, math.ceil(n_queries / _ROWS_PER_MEASURING)))

    def _measured(
        self, queries: np.ndarray, rows: np.ndarray, shortlists: np.ndarray, count: int
    ) -> Found:
        found = nothing_found(len(rows), count)
        products.measure_shortlists(queries, rows, self.exact.screened.points, shortlists, found)
        return found


def _some_rows(n_points: int, rng: np.random.Generator) -> np.ndarray:
    return rng.choice(n_points, min(n_points, _TRIAL_ROWS), replace=False)


def _shortlist_size(count: int) -> int:
    return 2 * count + 10


def _fewest_axes(
    rough: np.ndarray, trial: np.ndarray, rivals: np.ndarray, count: int, rng: np.random.Generator
) -> Axes | None:
    """Return axes along which the first `count` of each trial row's `rivals` stay near the top.

    None if that takes over half of them.
    """
    widths = [width for width in _WIDTHS if 2 * width <= rough.shape[1]]
    if not widths:
        return None
    axes = Axes.of(rough, rng).first(widths[-1])
    last_place = min(_shortlist_size(count), rivals.shape[1]) - 1
    n_shortlisted = np.zeros(len(widths))
    for rows in np.array_split(np.arange(len(trial)), min(len(trial), 16)):
        gaps = rough[rivals[rows]] - rough[trial[rows], None]
        along = axes.project(gaps.reshape(-1, rough.shape[1])).reshape(*gaps.shape[:2], -1)
        by_width = np.add.reduceat(along * along, [0, *widths[:-1]], axis=2).cumsum(axis=2)
        limits = np.sort(by_width, axis=1)[:, last_place, None]
        n_shortlisted += (by_width[:, :count] <= limits).sum(axis=(0, 1))
    enough = np.flatnonzero(n_shortlisted >= _SHARE_SHORTLISTED * count * len(trial))
    return axes.first(widths[enough[0]]) if len(enough) else None


def _fewest_probes(cells: CellSearch, trial: np.ndarray, neighbours: np.ndarray) -> int:
    """Return how many of its nearest cells hold nearly all the `neighbours` of a trial row."""
    n_cells = len(cells.centres)
    most = min(n_cells, max(_FEWEST_PROBES, _MOST_SCANNED_POINTS * n_cells // len(cells.index)))
    probed = cells.centres.nearest(cells.index.screened.points[trial], most).points
    assert (probed != NOBODY).all()
    probes_to_reach = np.full((len(trial), n_cells), most)
    np.put_along_axis(probes_to_reach, probed, np.arange(1, most + 1), axis=1)
    needed = np.take_along_axis(probes_to_reach, cells.cell_of_point[neighbours], axis=1)
    enough = int(np.quantile(needed, _SHARE_SCANNED, method="higher"))
    return min(most, max(_FEWEST_PROBES, enough))
