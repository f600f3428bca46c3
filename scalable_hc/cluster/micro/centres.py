"""The centres that rows are assigned to, the one step that assigns them, and the sums by centre."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from scalable_hc.cluster.micro.row_index import RowIndex
from scalable_hc.cluster.micro.search import Assignment, SearchIndex, build_index, search
from scalable_hc.native.compiling import kernel
from scalable_hc.native.scaler import RawRows, Tally, zero_rows_error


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
        return {name: value for name, value in vars(self).items() if name != "index"}

    @cached_property
    def index(self) -> SearchIndex | RowIndex:
        if self.exact:
            return RowIndex(self.points, self.approximate)
        cells = self.cells or Cells(self.points[:1], np.zeros(len(self), np.int64))
        return build_index(self.points, *cells)

    def assign(self, rows: RawRows) -> Assignment:
        """Scale the rows and find their centres. Of equally near centres, the first wins."""
        if isinstance(self.index, SearchIndex):
            return search(self.index, rows)
        block, tally, is_zero = rows.encoded()
        centres, sq_distances = self.index.nearest(block.T)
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


class BatchAssigner:
    """Assigns more rows than should be scaled at once. Batches can come from several threads.

    `check` sees what scaling met in each batch, and can refuse it.
    """

    def __init__(self, centres: Centres, n_rows: int, check: Callable[[Tally], None]) -> None:
        self._centres, self._check = centres, check
        self._found, self._is_zero = np.empty(n_rows, np.int32), np.empty(n_rows, bool)

    def assign(self, start: int, rows: RawRows) -> Assignment:
        """Assign the batch that begins at row `start`."""
        assignment, batch = self._centres.assign(rows), slice(start, start + len(rows))
        self._check(assignment.tally)
        self._found[batch], self._is_zero[batch] = assignment.centres, assignment.is_zero
        return assignment

    def centre_of_row(self) -> np.ndarray:
        """Return the centres once all batches are in, or refuse the rows with no direction."""
        if self._is_zero.any():
            raise zero_rows_error(int(self._is_zero.sum()), f"row {self._is_zero.argmax()}")
        return self._found


@dataclass(frozen=True)
class CentreSums:
    """Each array has one value for each centre."""

    rows: np.ndarray  # int64
    weights: np.ndarray
    sq_distances: np.ndarray  # weighted, from the rows to the centre

    @classmethod
    def zeros(cls, n_centres: int) -> Self:
        return cls(np.zeros(n_centres, np.int64), np.zeros(n_centres), np.zeros(n_centres))

    @classmethod
    def total(cls, parts: Sequence[Self]) -> Self:
        return cls(
            np.sum([part.rows for part in parts], axis=0),
            np.sum([part.weights for part in parts], axis=0),
            np.sum([part.sq_distances for part in parts], axis=0),
        )

    def add(self, assignment: Assignment, weights: np.ndarray) -> None:
        """Add some rows, in place."""
        centres, sq_distances = assignment.centres, assignment.sq_distances
        _add_rows(centres, weights, sq_distances, self.rows, self.weights, self.sq_distances)

    def centroids(
        self, centres: Centres, origin: np.ndarray, totals: Sequence[np.ndarray]
    ) -> np.ndarray:
        """Return the mean of each centre's rows. A centre with no weight stands for its own.

        `totals` holds for each part of the rows its weighted sums (centres, features), which count
        from `origin`.
        """
        centroids, has_weight = centres.points.copy(), self.weights > 0
        total = sum(totals[1:], totals[0])[has_weight]
        centroids[has_weight] = origin + total / self.weights[has_weight, None]
        return centroids


@kernel
def _add_rows(
    centres: np.ndarray,
    row_weights: np.ndarray,
    row_sq_distances: np.ndarray,
    rows: np.ndarray,
    weights: np.ndarray,
    sq_distances: np.ndarray,
) -> None:
    for row in range(len(centres)):
        centre = np.uint32(centres[row])
        rows[centre] += 1
        weights[centre] += row_weights[row]
        sq_distances[centre] += row_weights[row] * row_sq_distances[row]
