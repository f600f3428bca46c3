"""What a pass remembers about each centre's rows."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from scalable_hc.core.micro.scan import Nearest
from scalable_hc.native.compiling import kernel
from scalable_hc.native.simd import aligned_zeros, load, packed, store

# Sums are kept in bands of four columns, which one vector instruction adds to.
BAND = 4


def unbanded(banded: np.ndarray, n_columns: int) -> np.ndarray:
    """Return (bands, centres, ..., BAND) as (centres, ..., columns)."""
    moved = np.moveaxis(banded, 0, -2)
    return moved.reshape(*moved.shape[:-2], len(banded) * BAND)[..., :n_columns]


@dataclass
class CentreSums:
    rows: np.ndarray  # int64 (centres,)
    weights: np.ndarray
    sq_distances: np.ndarray  # weighted, from the rows to the centre
    banded_totals: np.ndarray  # (features / BAND, centres, BAND): weighted sums of the rows
    n_features: int

    @classmethod
    def zeros(cls, n_centres: int, n_features: int) -> Self:
        totals = aligned_zeros((-(-n_features // BAND), n_centres, BAND), np.float64)
        return cls(
            np.zeros(n_centres, np.int64),
            np.zeros(n_centres),
            np.zeros(n_centres),
            totals,
            n_features,
        )

    @property
    def totals(self) -> np.ndarray:
        return unbanded(self.banded_totals, self.n_features)

    @classmethod
    def of(cls, block: np.ndarray, weights: np.ndarray, found: Nearest, n_centres: int) -> Self:
        sums = cls.zeros(n_centres, len(block))
        sums.add(block, weights, found)
        return sums

    def add(self, block: np.ndarray, weights: np.ndarray, found: Nearest) -> None:
        block, weights = (np.require(a, np.float64, ("C", "W")) for a in (block, weights))
        _add(block, weights, *found, self.rows, self.weights, self.sq_distances, self.banded_totals)

    def merge(self, other: Self) -> None:
        self.rows += other.rows
        self.weights += other.weights
        self.sq_distances += other.sq_distances
        self.banded_totals += other.banded_totals

    def centroids(self, where_empty: np.ndarray) -> np.ndarray:
        """Return the weighted means (centres, features), or `where_empty` without weight."""
        weights = self.weights[:, None]
        return np.divide(self.totals, weights, out=where_empty.copy(), where=weights > 0)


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
    last = len(block) - 1
    for band in range(len(totals)):
        first, total = BAND * band, totals[band]
        a, b = block[first], block[min(first + 1, last)]
        c, d = block[min(first + 2, last)], block[min(first + 3, last)]
        for row in range(len(centres)):
            at = BAND * centres[row]
            weighted = packed((a[row], b[row], c[row], d[row])) * row_weights[row]
            store(total, at, load(total, at, BAND) + weighted)
