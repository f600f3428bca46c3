"""Points divided into cells by k-means, so that a query need scan only the cells nearest to it.

These cells serve only the search, and have nothing to do with those of settled segments.
"""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from scalable_hc.core.micro.sums import group_means
from scalable_hc.core.neighbours import products
from scalable_hc.core.neighbours.exact import ExactIndex, nothing_found, search_lists
from scalable_hc.core.neighbours.products import NOBODY, Found, Lists, Screened

# More cells would save scanning points, but cost as much in comparing centres.
_CELLS_PER_ROOT_OF_POINTS = 1.5
_FITTED_ROWS_PER_CELL = 48
_STEPS = 6
_FEWEST_PROBES = 6
# Points with no structure would need nearly every cell, and quadratic time.
_MOST_SCANNED_POINTS = 32_768
_MIXED = -2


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
    reach: float = 1.0
    mean_probes: float = 1.0  # in the trial that set the reach

    @classmethod
    def of(cls, index: ExactIndex, rng: np.random.Generator, threads: int) -> Self:
        points = index.screened.points
        centres = _k_means(points, rng, threads)
        nearest = ExactIndex.of(centres).nearest(points, threads=threads).points[:, 0]
        in_use, cell_of_point = np.unique(nearest, return_inverse=True)
        members = _by_key(cell_of_point[:, None], len(in_use))
        return cls(index, ExactIndex.of(centres[in_use]), cell_of_point, members)

    def regrouped(self, groups: np.ndarray) -> Self:
        return replace(self, index=self.index.regrouped(groups))

    def reaching(self, queries: np.ndarray, neighbours: np.ndarray, share: float) -> Self:
        """Return the search with the least reach that finds this share of the `neighbours`."""
        cells, sq_distances = self.centres.nearest(queries, self._most_probes)
        reaches = sq_distances / sq_distances[:, self._fewest_probes - 1, None].clip(1e-100)
        by_cell = np.full((len(queries), len(self.centres)), reaches.max())
        np.put_along_axis(by_cell, cells, reaches, axis=1)
        needed = np.take_along_axis(by_cell, self.cell_of_point[neighbours], axis=1)
        reach = max(1.0, float(np.quantile(needed, share, method="higher")))
        return replace(self, reach=reach, mean_probes=(reaches <= reach).sum() / len(queries))

    def search(self, queries: Screened, count: int) -> Found:
        last_of_fewest = self.centres.nearest(queries.points, self._fewest_probes).costs[:, -1]
        probed = self.centres.within(queries.points, self.reach * last_of_fewest, self._most_probes)
        probed[self._group_of_cell()[probed] == queries.groups[:, None]] = NOBODY
        found = nothing_found(len(probed), count)
        # The nearest cells go first: what they hold rules out most of the others' points.
        for cells in np.split(probed, [1, 4], axis=1):
            askers = _by_key(cells, len(self.centres))
            search_lists(queries, askers, self.index.screened, self.members, found)
        return found

    @property
    def _fewest_probes(self) -> int:
        return min(_FEWEST_PROBES, len(self.centres))

    @property
    def _most_probes(self) -> int:
        n_cells = len(self.centres)
        return min(n_cells, max(_FEWEST_PROBES, _MOST_SCANNED_POINTS * n_cells // len(self.index)))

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
    for _ in range(_STEPS):
        nearest = ExactIndex.of(centres).nearest(some, threads=threads).points[:, 0]
        cells = np.unique(nearest, return_inverse=True)[1]
        centres = group_means(some, np.ones(len(some)), cells)
    return centres


def _by_key(keys: np.ndarray, n_keys: int) -> Lists:
    """Return for each key the rows of `keys` (rows, count) that hold it."""
    lists = Lists(np.empty(keys.size, np.int32), np.zeros(n_keys + 1, np.int64))
    products.list_by_key(np.ascontiguousarray(keys, np.int32), lists)
    return lists
