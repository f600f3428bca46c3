"""Approximate search: scan the nearest cells along the main axes, then measure the shortlist.

1. Some points are searched exactly, as a trial.
2. The points are projected onto their main `Axes`: the fewest that keep nearly all the trial's
   neighbours on a shortlist.
3. k-means divides them into cells, which serve only this search. A query scans its nearest cells,
   as far out as it takes to reach nearly all the trial's neighbours.
4. Each shortlist is measured on all features, so every distance that is returned is true.

So the search adapts to the data and has nothing to tune. Only points with hardly any structure,
such as random vectors, reach the limit on step 3 and get a low recall.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np

from scalable_hc.cluster.groups import group_means
from scalable_hc.cluster.neighbours import products
from scalable_hc.cluster.neighbours.exact import ExactIndex, search_lists
from scalable_hc.cluster.neighbours.products import NOBODY, Lists, Neighbours, Screened, slices
from scalable_hc.native.simd import TILE, aligned_zeros
from scalable_hc.native.threads import on_threads

# Gives `task(item)` for each item, in order, on any workers. Tasks and items can be pickled.
type Map = Callable[[Callable[[Any], Any], Sequence[Any]], Iterable[Any]]

_TRIAL_ROWS, _TRIAL_PARTS = 512, 16
_WIDTHS = (32, 48, 64, 96, 128, 192, 256, 384, 512, 768)
# The shares of the trial's neighbours that must be on the shortlists, and in the scanned cells.
_SHARE_SHORTLISTED, _SHARE_SCANNED = 0.99, 0.98
_TERMS_PER_TASK = 1 << 35
_FEWEST_TASKS = 8
_ROWS_PER_MEASURING = 4_096

_ROWS_FOR_AXES = 4_096
_PROJECTED_ROWS_PER_TASK = 2_048
# The share of a point's squared remainder that counts in a distance. The remainders of neighbours
# are alike in real data and unrelated in random data; a half is near the best for both.
_REMAINDER_SHARE = 0.5

# More cells would save scanning points, but cost as much in comparing centres.
_CELLS_PER_ROOT_OF_POINTS = 1.5
_FITTED_ROWS_PER_CELL = 48
_K_MEANS_STEPS = 6
_FEWEST_PROBES = 6
# Points with no structure would need nearly every cell, and quadratic time.
_MOST_SCANNED = 32_768
_MIXED = -2


class SearchWorkers(NamedTuple):
    """Where a search runs: on this process's `threads`, and its scans through `map`, if any."""

    threads: int = 1
    map: Map | None = None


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
        trial = _some_rows(len(points), _TRIAL_ROWS, rng)
        # A trial row's rivals are its true neighbours, then the points that could crowd those out.
        n_rivals = min(3 * _shortlist_size(count), len(points) - 1)
        rivals = exact.neighbours(trial, n_rivals, threads).points
        axes = _fewest_axes(exact.screened.rough, trial, rivals, count, close_first)
        if axes is None:
            scanned, close_first = exact, True  # There is no remainder to leave out.
        else:
            scanned = ExactIndex.of(axes.project(exact.screened.rough, threads))
        queries = _as_queries(scanned.screened.points[trial], close_first)
        cells = CellSearch.of(scanned, rng, threads).reaching(queries, rivals[:, :count])
        return cls(exact, axes, cells, close_first)

    def regrouped(self, groups: np.ndarray) -> Self:
        """Return an index in which points of one group are not each other's neighbours."""
        return replace(self, cells=replace(self.cells, index=self.cells.index.regrouped(groups)))

    def neighbours(self, rows: np.ndarray, count: int, workers: SearchWorkers) -> Neighbours:
        """Return `count` near points of other groups for each of the points `rows`."""
        points, found = self.exact.screened.points, Neighbours.blank(len(rows), count)
        # The queries of one cell scan much the same cells, so they share a task.
        by_cell = np.argsort(self.cells.cell_of_point[rows], kind="stable")
        tasks = np.array_split(rows[by_cell], self._n_tasks(len(rows)))
        scan = partial(_shortlists, self.cells, self._n_kept(count), self.close_first)
        spread = workers.map or partial(on_threads, threads=workers.threads)
        shortlists = np.concatenate(list(spread(scan, tasks)))

        def measure(part: slice) -> None:
            at = by_cell[part]
            nearest = self._measured(points, rows[at], shortlists[part], count)
            found.points[at], found.costs[at] = nearest

        on_threads(measure, slices(len(rows), _ROWS_PER_MEASURING), workers.threads)
        return found

    def nearest(self, queries: np.ndarray, count: int = 1) -> Neighbours:
        """Return `count` near points for each of `queries` (rows, features)."""
        in_full = scanned = self.exact.strangers(queries)
        if self.axes is not None:
            projected = _as_queries(self.axes.project(in_full.rough), self.close_first)
            scanned = self.cells.index.strangers(projected)
        shortlists = self.cells.search(scanned, self._n_kept(count)).points
        return self._measured(in_full.points, np.arange(len(queries)), shortlists, count)

    def recall(self, found: Neighbours, threads: int) -> float:
        """Return the share of the true neighbours in `found`, which has a row for every point.

        It is measured on another sample than the trial's. A point as near as a true one counts.
        """
        rows = _some_rows(len(self.exact), _TRIAL_ROWS, np.random.default_rng(1))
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
    ) -> Neighbours:
        """Return the truly nearest on the shortlist of each of `queries[rows]`."""
        found = Neighbours.blank(len(rows), count)
        products.measure_shortlists(queries, rows, self.exact.screened.points, shortlists, found)
        return found


def _some_rows(n_points: int, most: int, rng: np.random.Generator) -> np.ndarray:
    return rng.choice(n_points, min(n_points, most), replace=False)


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
    all_axes = Axes.of(rough)
    last_place = min(_shortlist_size(count), rivals.shape[1]) - 1
    parts = np.array_split(np.arange(len(trial)), min(len(trial), _TRIAL_PARTS))
    for width in widths:
        axes = Axes(all_axes.centre, all_axes.directions[:, : width - 1].copy())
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


class Axes(NamedTuple):
    """Directions at right angles through `centre`, in falling order of variance."""

    centre: np.ndarray  # float32 (features,)
    directions: np.ndarray  # float32 (features, axes)

    @classmethod
    def of(cls, rough: np.ndarray) -> Self:
        from threadpoolctl import threadpool_limits

        some = rough[_some_rows(len(rough), _ROWS_FOR_AXES, np.random.default_rng(0))]
        centre = some.mean(axis=0, dtype=np.float64)
        centred = some - centre
        with threadpool_limits(1):  # The last digits would depend on the number of threads.
            ascending = np.linalg.eigh(centred.T @ centred)[1]
        return cls(centre.astype(np.float32), ascending[:, ::-1].astype(np.float32))

    def project(self, rough: np.ndarray, threads: int = 1) -> np.ndarray:
        """Return each row's place along the axes, and last its *remainder*: how far it is off them.

        A row's result does not depend on the other rows.
        """
        n_features, n_axes = self.directions.shape
        padded = np.pad(self.directions, ((0, 0), (0, -n_axes % TILE)))
        tiles = aligned_zeros((padded.shape[1] // TILE, n_features, TILE), np.float32)
        tiles[:] = padded.reshape(n_features, -1, TILE).transpose(1, 0, 2)
        projected = aligned_zeros((len(rough), n_axes + 1), np.float32)

        def fill(part: slice) -> None:
            centred, out = rough[part] - self.centre, projected[part]
            room = np.empty((products.ROWS_PER_STEP, TILE), np.float32)
            products.project(centred, tiles, room, out)
            sq_remainders = (centred * centred).sum(axis=1) - (out * out).sum(axis=1)
            out[:, -1] = np.sqrt(_REMAINDER_SHARE * sq_remainders.clip(0))

        on_threads(fill, slices(len(rough), _PROJECTED_ROWS_PER_TASK), threads)
        return projected


@dataclass(frozen=True, eq=False)
class CellSearch:
    """A search that is exact among the points of a query's nearest cells.

    A query *probes* a few cells, and any other whose centre is within `reach` times the squared
    distance of the last of those. So it probes more in a large topic than in a small one. This
    object holds all that a worker needs.
    """

    index: ExactIndex
    centres: ExactIndex
    cell_of_point: np.ndarray
    members: Lists  # of each cell; none is empty
    fewest_probes: int
    most_probes: int
    reach: float = 1.0
    mean_probes: float = 1.0  # in the trial that set the reach

    @classmethod
    def of(cls, index: ExactIndex, rng: np.random.Generator, threads: int) -> Self:
        points = index.screened.points
        centres = _k_means(points, rng, threads)
        nearest = ExactIndex.of(centres).nearest(points, threads=threads).points[:, 0]
        in_use, cell_of_point = np.unique(nearest, return_inverse=True)
        n_cells = len(in_use)
        return cls(
            index=index,
            centres=ExactIndex.of(centres[in_use]),
            cell_of_point=cell_of_point,
            members=Lists.by_key(cell_of_point[:, None], n_cells),
            fewest_probes=min(n_cells, _FEWEST_PROBES),
            most_probes=min(n_cells, max(_FEWEST_PROBES, _MOST_SCANNED * n_cells // len(index))),
        )

    def reaching(self, queries: np.ndarray, neighbours: np.ndarray) -> Self:
        """Return the search with the least reach that finds nearly all of the `neighbours`."""
        cells, sq_distances = self.centres.nearest(queries, self.most_probes)
        reaches = sq_distances / sq_distances[:, self.fewest_probes - 1, None].clip(1e-100)
        by_cell = np.full((len(queries), len(self.centres)), reaches.max())
        np.put_along_axis(by_cell, cells, reaches, axis=1)
        needed = np.take_along_axis(by_cell, self.cell_of_point[neighbours], axis=1)
        reach = max(1.0, float(np.quantile(needed, _SHARE_SCANNED, method="higher")))
        return replace(self, reach=reach, mean_probes=(reaches <= reach).sum() / len(queries))

    def search(self, queries: Screened, count: int) -> Neighbours:
        last_of_fewest = self.centres.nearest(queries.points, self.fewest_probes).costs[:, -1]
        beyond = np.nextafter(self.reach * last_of_fewest, np.inf)[:, None]
        probed = self.centres.nearest(queries.points, self.most_probes, below=beyond).points
        probed[self._group_of_cell()[probed] == queries.groups[:, None]] = NOBODY
        found = Neighbours.blank(len(probed), count)
        # The nearest cells go first: what they hold rules out most of the others' points.
        for cells in np.split(probed, [1, 4], axis=1):
            askers = Lists.by_key(cells, len(self.centres))
            search_lists(queries, askers, self.index.screened, self.members, found)
        return found

    def _group_of_cell(self) -> np.ndarray:
        """Return the one group in each cell, where there is only one."""
        groups, starts = self.index.screened.groups[self.members.items], self.members.starts[:-1]
        lowest, highest = np.minimum.reduceat(groups, starts), np.maximum.reduceat(groups, starts)
        return np.where(lowest == highest, lowest, _MIXED)


def _k_means(points: np.ndarray, rng: np.random.Generator, threads: int) -> np.ndarray:
    """Return centres that start on random rows, so that cells are of about equal size.

    The seeding of micro-clusters favours far rows, which would leave large cells where rows crowd.
    """
    n_cells = math.ceil(_CELLS_PER_ROOT_OF_POINTS * math.sqrt(len(points)))
    some = points[rng.permutation(len(points))[: _FITTED_ROWS_PER_CELL * n_cells]]
    centres = some[:n_cells]
    for _ in range(_K_MEANS_STEPS):
        nearest = ExactIndex.of(centres).nearest(some, threads=threads).points[:, 0]
        cells = np.unique(nearest, return_inverse=True)[1]
        centres = group_means(some, np.ones(len(some)), cells)
    return centres
