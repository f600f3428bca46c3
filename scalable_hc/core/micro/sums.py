"""Rows summed up by the centre that they were assigned to."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from scalable_hc.core.micro.centres import Assignment
from scalable_hc.native.compiling import kernel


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
    def total(cls, parts: list[Self]) -> Self:
        return cls(
            np.sum([part.rows for part in parts], axis=0),
            np.sum([part.weights for part in parts], axis=0),
            np.sum([part.sq_distances for part in parts], axis=0),
        )

    def add(self, assignment: Assignment, weights: np.ndarray) -> None:
        """Add some rows, in place."""
        centres, sq_distances = assignment.centres, assignment.sq_distances
        _add(centres, weights, sq_distances, self.rows, self.weights, self.sq_distances)


def grouped(values: np.ndarray, group: np.ndarray) -> np.ndarray:
    """Return the sums of `values` (items, ...) by group. Each group from 0 up has an item."""
    order = np.argsort(group, kind="stable")
    starts = np.searchsorted(group[order], np.arange(group.max() + 1))
    return values[order] if len(starts) == len(order) else np.add.reduceat(values[order], starts)


def group_means(points: np.ndarray, weights: np.ndarray, group: np.ndarray) -> np.ndarray:
    """Return the weighted mean of each group's points; the plain mean for one without weight."""
    weights = np.where(np.bincount(group, weights)[group] > 0, weights, 1.0)
    return grouped(points * weights[:, None], group) / grouped(weights, group)[:, None]


@kernel
def _add(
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
