"""The centres that rows are assigned to, and the one step that assigns them."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from scalable_hc.core.micro import kdtree
from scalable_hc.core.micro.scan import SearchIndex
from scalable_hc.core.micro.search import build_index, search
from scalable_hc.features.scaler import RawRows, Tally


class Assignment(NamedTuple):
    """Where some rows belong, and what was met while they were scaled."""

    centres: np.ndarray  # int32 (rows,)
    sq_distances: np.ndarray  # to those centres
    tally: Tally
    is_zero: np.ndarray  # by row, whether it has no direction under cosine


class Cells(NamedTuple):
    """The regions of settled segments. A row lies in the cell whose point is nearest."""

    points: np.ndarray  # (cells, features)
    of_centre: np.ndarray  # each cell has at least one centre


@dataclass(frozen=True, eq=False)
class Centres:
    """A row belongs to the nearest centre of its cell. Without `cells`, all share one.

    `exact` centres are the distinct rows themselves. They can be millions, so a k-d tree searches
    them, and in float64, so that a row always finds itself.
    """

    points: np.ndarray  # (centres, features)
    cells: Cells | None = None
    exact: bool = False

    def __len__(self) -> int:
        return len(self.points)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_index"}

    @cached_property
    def _index(self) -> SearchIndex | kdtree.KDTree:
        if self.exact:
            return kdtree.build(self.points)
        cells = self.cells or Cells(self.points[:1], np.zeros(len(self), np.int64))
        return build_index(self.points, *cells)

    def assign(self, rows: RawRows) -> Assignment:
        """Scale the rows and find their centres. Of equally near centres, the first wins."""
        if isinstance(self._index, SearchIndex):
            scaler = rows.scaler()
            centres, sq_distances = search(self._index, scaler)
            return Assignment(centres, sq_distances, scaler.tally(), scaler.is_zero)
        block, tally, is_zero = rows.encoded()
        centres, sq_distances = kdtree.nearest(self._index, block.T)
        return Assignment(centres.astype(np.int32), sq_distances, tally, is_zero)

    def of_block(self, block: np.ndarray) -> np.ndarray:
        """Return the centre of each row of a block that is scaled already."""
        return self.assign(RawRows.of_block(block)).centres

    def only(self, kept: np.ndarray) -> Self:
        """Return the centres that `kept` marks, and the cells that still have one."""
        cells = self.cells
        if cells is not None:
            in_use, of_centre = np.unique(cells.of_centre[kept], return_inverse=True)
            cells = Cells(cells.points[in_use], of_centre)
        return replace(self, points=self.points[kept], cells=cells)
