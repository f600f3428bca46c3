"""A model's search in SQL: from scaled features to the region that a row lies in.

A *region* is a set of centres that share their segment in every level. A row's cell decides its
region unless the cell holds several, so most settled models never look at their micro-clusters.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from sqlglot import exp

from scalable_hc.core.micro.centres import Centres
from scalable_hc.core.sql.syntax import Sql, Step, case_of, least, number, total

REGION = "shc_region"
# Well beyond the float32 of the search that wrote the labels.
_DIGITS = 10


@dataclass(frozen=True, eq=False)
class Regions:
    """The centres, and the region of each."""

    centres: Centres
    region_of_centre: np.ndarray

    @cached_property
    def _cells(self) -> list[np.ndarray]:
        """The numbers of each cell's centres. A plain tree has one cell."""
        cells = self.centres.cells
        if cells is None:
            return [np.arange(len(self.centres))]
        return [np.flatnonzero(cells.of_centre == cell) for cell in range(len(cells.points))]

    def _regions_of(self, members: np.ndarray) -> list[int]:
        """In the order of their first centres, since the first of equally near centres wins."""
        return list(dict.fromkeys(self.region_of_centre[members].tolist()))

    @property
    def n_points(self) -> int:
        """The number of points that the query measures each row against."""
        divided = [members for members in self._cells if len(self._regions_of(members)) > 1]
        n_cells = len(self._cells)
        return sum(map(len, divided)) + (n_cells if n_cells > 1 else 0)

    def steps(self) -> dict[str, Step]:
        """Return the steps by name. The last makes the column `REGION`."""
        # Far from the origin, the products would lose the digits that tell points apart.
        origin = np.median(self.centres.points, axis=0).astype(np.float64)
        centred = {
            f"z{n}": exp.var(f"z{n} - {number(value).name}" if value else f"z{n}")
            for n, value in enumerate(origin.tolist())
        }
        distances: Step = {}
        region_by_cell: dict[str, Sql] = {}
        for cell, members in enumerate(self._cells):
            name = f"cell{cell}"
            if self.centres.cells is not None and len(self._cells) > 1:
                distances[name] = _distance(self.centres.cells.points[cell] - origin)
            regions = self._regions_of(members)
            region_by_column = {f"{name}_{one}": exp.convert(one) for one in regions}
            region_by_cell[name] = _at_nearest(region_by_column)
            if len(regions) > 1:
                for column, region in zip(region_by_column, regions, strict=True):
                    points = self.centres.points[members[self.region_of_centre[members] == region]]
                    distances[column] = least([_distance(point - origin) for point in points])
        placed = {"placed": {REGION: _at_nearest(region_by_cell)}}
        if not distances:  # There is only one region.
            return placed
        return {"centred": centred, "distances": distances} | placed


def _distance(point: np.ndarray) -> Sql:
    """Return a row's squared distance to a point, less the part that is the same for all points."""
    terms = [f"{-2 * value:.{_DIGITS - 1}e} * z{n}" for n, value in enumerate(point.tolist())]
    return total([number(point @ point).name, *terms])


def _at_nearest(result_by_column: dict[str, Sql]) -> Sql:
    """Return the result of the column that holds the least distance."""
    if len(result_by_column) == 1:
        return next(iter(result_by_column.values()))
    shortest = least([exp.column(name) for name in result_by_column])
    return case_of(shortest, [(exp.column(name), one) for name, one in result_by_column.items()])
