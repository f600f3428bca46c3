"""Rows summed up by the centre that they were assigned to."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

import numpy as np

from scalable_hc.native.compiling import kernel
from scalable_hc.native.simd import load, packed, store

# One vector instruction adds to this many features.
_BAND = 4

if TYPE_CHECKING:
    from scalable_hc.core.micro.centres import Assignment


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
    """Return the weighted mean of each group's points; the plain mean for one without weight.

    The points are not copied. Sums are float64, and the means of float32 points are float32.
    """
    weights = np.where(np.bincount(group, weights)[group] > 0, weights, 1.0)
    dtype = np.float32 if points.dtype == np.float32 else np.float64
    points = np.require(points, dtype, requirements=["C", "W"])
    order, ends = np.argsort(group, kind="stable"), np.cumsum(np.bincount(group))
    means = np.empty((len(ends), points.shape[1]), dtype)
    _fill_means(points, weights.astype(np.float64), order, ends, np.empty(points.shape[1]), means)
    return means


def feature_totals(
    block: np.ndarray, first_row: int, centres: np.ndarray, weights: np.ndarray, n_centres: int
) -> np.ndarray:
    """Return weighted sums (centres, features) of the block's rows from `first_row` on.

    They count from the block's very first row, which keeps the digits of far values.
    """
    totals = np.zeros((n_centres, -(-len(block) // _BAND) * _BAND))
    _add_features(np.ascontiguousarray(block), first_row, centres, weights, totals)
    return totals[:, : len(block)]


@kernel
def _add_features(
    block: np.ndarray, first_row: int, centres: np.ndarray, weights: np.ndarray, totals: np.ndarray
) -> None:
    last, width = len(block) - 1, totals.shape[1]
    for first in range(0, width, _BAND):
        # The last feature repeats, to fill the last band.
        a, b = block[first], block[min(first + 1, last)]
        c, d = block[min(first + 2, last)], block[min(first + 3, last)]
        origin = packed((a[0], b[0], c[0], d[0]))
        for n in range(len(centres)):
            row, at = np.uint64(first_row + n), centres[n] * width + first
            weighted = (packed((a[row], b[row], c[row], d[row])) - origin) * weights[n]
            store(totals, at, load(totals, at, _BAND) + weighted)


@kernel
def _fill_means(
    points: np.ndarray,
    weights: np.ndarray,
    order: np.ndarray,
    ends: np.ndarray,
    total: np.ndarray,
    means: np.ndarray,
) -> None:
    start = 0
    for group in range(len(ends)):
        total_weight = 0.0
        for feature in range(len(total)):
            total[feature] = 0.0
        for item in order[start : ends[group]]:
            point, weight = points[item], weights[item]
            total_weight += weight
            for feature in range(len(total)):
                total[feature] += weight * point[feature]
        for feature in range(len(total)):
            means[group, feature] = total[feature] / total_weight
        start = ends[group]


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
