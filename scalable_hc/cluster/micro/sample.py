"""The rows that a model is fitted on, and what they say about a set of centres."""

from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import NamedTuple, Self

import numpy as np

from scalable_hc.cluster.equal_rows import distinct_by_sorting
from scalable_hc.cluster.micro.centres import Centres, CentreSums
from scalable_hc.native.compiling import kernel
from scalable_hc.native.raw_columns import BAND
from scalable_hc.native.scaler import RawRows
from scalable_hc.native.simd import load, packed, store
from scalable_hc.native.threads import on_threads

# Below this much work, a second thread costs more than it saves.
_VALUES_PER_PART = 1 << 19
_MULTIPLICATIONS_PER_PART, _FEWEST_ROWS_OF_PART = 1 << 25, 4_096
_MOST_PARTS = 8


class Placement(NamedTuple):
    """A sample's rows at their centres."""

    centre_of_row: np.ndarray
    sq_distance_of_row: np.ndarray
    sums: CentreSums
    centroids: np.ndarray  # (centres, features); a centre with no row stands for its own


@dataclass(frozen=True, eq=False)
class Sample:
    """Scaled rows, each of positive weight."""

    block: np.ndarray  # float64 (features, rows)
    weights: np.ndarray
    whole: bool = False  # whether it holds every row of the table that has weight
    outcome: np.ndarray | None = None  # to steer cells by; NaN in the rows that must not

    def __len__(self) -> int:
        return len(self.weights)

    def take(self, rows: np.ndarray) -> Self:
        outcome = None if self.outcome is None else self.outcome[rows]
        return type(self)(self.block.take(rows, axis=1), self.weights[rows], outcome=outcome)

    def at_most(self, size: int, rng: np.random.Generator) -> Self:
        """Return a uniform choice of `size` rows, or all of them if there are no more."""
        if len(self) <= size:
            return self
        return self.take(np.sort(rng.choice(len(self), size, replace=False)))

    def placed(self, centres: Centres, threads: int = 1) -> Placement:
        """Assign the rows. The parts do not depend on the threads, and so neither do the sums."""
        spans = self._spans(centres)
        if len(spans) > 1:  # Or each thread would build the centres' index.
            centres.of_block(self.block[:, :1])
        parts = on_threads(partial(self._placed_part, centres), spans, threads)
        centre_of_row, sq_distances, part_sums, part_totals = zip(*parts, strict=True)
        sums = CentreSums.total(part_sums)
        centroids = sums.centroids(centres, self.block[:, 0], part_totals)
        return Placement(
            np.concatenate(centre_of_row), np.concatenate(sq_distances), sums, centroids
        )

    def _spans(self, centres: Centres) -> list[slice]:
        compared = len(centres) // (len(centres.cells.points) if centres.cells else 1)
        by_work = self.block.size * compared // _MULTIPLICATIONS_PER_PART
        by_work = min(by_work, len(self) // _FEWEST_ROWS_OF_PART)
        n_parts = min(max(1, by_work, self.block.size // _VALUES_PER_PART), _MOST_PARTS)
        # An even number keeps two threads equally busy.
        n_parts += n_parts % 2 if n_parts > 1 else 0
        ends = (len(self) * part // n_parts for part in range(n_parts + 1))
        return [slice(*pair) for pair in pairwise(ends)]

    def _placed_part(
        self, centres: Centres, span: slice
    ) -> tuple[np.ndarray, np.ndarray, CentreSums, np.ndarray]:
        assignment = centres.assign(RawRows.of_block(self.block[:, span]))
        weights = self.weights[span]
        sums = CentreSums.zeros(len(centres))
        sums.add(assignment, weights)
        totals = _feature_totals(self.block, span.start, assignment.centres, weights, len(centres))
        return assignment.centres, assignment.sq_distances, sums, totals

    def distinct_rows(self, most: int | None = None) -> np.ndarray | None:
        """Return the distinct rows (rows, features) as they first appear; None if over `most`."""
        # Most tables show that they have too many within their first rows.
        if most is not None and len(distinct_by_sorting(self.block[:, : 4 * most])) > most:
            return None
        rows = distinct_by_sorting(self.block)
        return None if most is not None and len(rows) > most else rows


def _feature_totals(
    block: np.ndarray, first_row: int, centres: np.ndarray, weights: np.ndarray, n_centres: int
) -> np.ndarray:
    """Return weighted sums (centres, features) of the block's rows from `first_row` on.

    They count from the block's very first row, which keeps the digits of far values.
    """
    totals = np.zeros((n_centres, -(-len(block) // BAND) * BAND))
    _add_features(np.ascontiguousarray(block), first_row, centres, weights, totals)
    return totals[:, : len(block)]


@kernel
def _add_features(
    block: np.ndarray, first_row: int, centres: np.ndarray, weights: np.ndarray, totals: np.ndarray
) -> None:
    last, width = len(block) - 1, totals.shape[1]
    for first in range(0, width, BAND):
        # The last feature repeats, to fill the last band.
        a, b = block[first], block[min(first + 1, last)]
        c, d = block[min(first + 2, last)], block[min(first + 3, last)]
        origin = packed((a[0], b[0], c[0], d[0]))
        for n in range(len(centres)):
            row, at = np.uint64(first_row + n), centres[n] * width + first
            weighted = (packed((a[row], b[row], c[row], d[row])) - origin) * weights[n]
            store(totals, at, load(totals, at, BAND) + weighted)
