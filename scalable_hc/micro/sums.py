"""What a pass remembers about each centre's rows."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from scalable_hc.kernels import kernel
from scalable_hc.micro.nearest import Nearest


@dataclass
class CentreSums:
    rows: np.ndarray  # int64 (centres,)
    weights: np.ndarray
    sq_distances: np.ndarray  # weighted, from the rows to the centre
    totals: np.ndarray  # (features, centres): weighted sums of the rows

    @classmethod
    def zeros(cls, n_centres: int, n_features: int) -> Self:
        rows = np.zeros(n_centres, np.int64)
        return cls(
            rows, np.zeros(n_centres), np.zeros(n_centres), np.zeros((n_features, n_centres))
        )

    @classmethod
    def of(cls, block: np.ndarray, weights: np.ndarray, found: Nearest, n_centres: int) -> Self:
        sums = cls.zeros(n_centres, len(block))
        sums.add(block, weights, found)
        return sums

    def add(self, block: np.ndarray, weights: np.ndarray, found: Nearest) -> None:
        block, weights = (np.require(a, np.float64, ("C", "W")) for a in (block, weights))
        _add(block, weights, *found, self.rows, self.weights, self.sq_distances, self.totals)

    def merge(self, other: Self) -> None:
        self.rows += other.rows
        self.weights += other.weights
        self.sq_distances += other.sq_distances
        self.totals += other.totals

    def centroids(self, where_empty: np.ndarray) -> np.ndarray:
        """Return the weighted means (centres, features), or `where_empty` without weight."""
        weights = self.weights[:, None]
        return np.divide(self.totals.T, weights, out=where_empty.copy(), where=weights > 0)


def grouped(values: np.ndarray, group: np.ndarray) -> np.ndarray:
    """Return the sums of `values` (items, ...) by group. Each group from 0 up has an item."""
    order = np.argsort(group, kind="stable")
    starts = np.searchsorted(group[order], np.arange(group.max() + 1))
    return values[order] if len(starts) == len(order) else np.add.reduceat(values[order], starts)


@kernel
def _add(
    block: np.ndarray,
    row_weights: np.ndarray,
    centres: np.ndarray,
    row_sq_distances: np.ndarray,
    rows: np.ndarray,
    weights: np.ndarray,
    sq_distances: np.ndarray,
    totals: np.ndarray,
) -> None:
    for row in range(len(centres)):
        centre = np.uint32(centres[row])
        rows[centre] += 1
        weights[centre] += row_weights[row]
        sq_distances[centre] += row_weights[row] * row_sq_distances[row]
    for feature in range(len(block)):
        values, total = block[feature], totals[feature]
        for row in range(len(centres)):
            total[np.uint32(centres[row])] += row_weights[row] * values[row]
