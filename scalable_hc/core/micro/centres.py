"""The centres that rows are assigned to, and the one step that assigns them."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from scalable_hc.core.micro.row_index import RowIndex
from scalable_hc.core.micro.search import search
from scalable_hc.core.micro.search_index import SearchIndex, build_index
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

    `exact` centres are the distinct rows themselves. They can be millions, and a row always finds
    itself. Where their tree came from an `approximate` search, new rows get one too.
    """

    points: np.ndarray  # (centres, features)
    cells: Cells | None = None
    exact: bool = False
    approximate: bool = False

    def __len__(self) -> int:
        return len(self.points)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_index"}

    @cached_property
    def _index(self) -> SearchIndex | RowIndex:
        if self.exact:
            return RowIndex(self.points, self.approximate)
        cells = self.cells or Cells(self.points[:1], np.zeros(len(self), np.int64))
        return build_index(self.points, *cells)

    def assign(self, rows: RawRows) -> Assignment:
        """Scale the rows and find their centres. Of equally near centres, the first wins."""
        if isinstance(self._index, SearchIndex):
            found, tally = search(self._index, rows)
            return Assignment(found.centre, found.sq_distance, tally, found.is_zero)
        block, tally, is_zero = rows.encoded()
        centres, sq_distances = self._index.nearest(block.T)
        return Assignment(centres, sq_distances, tally, is_zero)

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
