"""Finds equal rows, by sorting or by hashing.

Sorting suits a sample: it gives a default run no kernel to compile. Hashing suits a whole table
of wide rows, and finds a new row among them in time that does not grow with their number.
"""

from typing import NamedTuple, Self

import numpy as np

from scalable_hc.cluster.neighbours.products import NOBODY, slices
from scalable_hc.native.compiling import inlined, kernel

_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)  # 2**64 divided by the golden ratio
_HALF_WORD = np.uint64(32)
_FEATURES_PER_STEP = 64


def in_sorted_order(block: np.ndarray) -> np.ndarray:
    """Return the rows' numbers, sorted by the first feature, then the second, and so on."""
    order = np.argsort(block[0])
    equals_next = np.diff(block[0, order]) == 0
    is_tied = np.append(equals_next, False) | np.append(False, equals_next)
    tied = np.sort(order[is_tied])
    order[is_tied] = tied[np.lexsort(block[::-1, tied])]
    return order


def distinct_by_sorting(block: np.ndarray) -> np.ndarray:
    """Return a block's distinct rows (rows, features), as they first appear."""
    order = in_sorted_order(block)
    ascending = block[:, order]
    is_new = np.append(True, (ascending[:, 1:] != ascending[:, :-1]).any(axis=0))
    return np.ascontiguousarray(block.T[np.sort(order[is_new])])


class RowFinder(NamedTuple):
    """Points (rows, features) in the order of their hashes."""

    points: np.ndarray
    order: np.ndarray
    ascending_hashes: np.ndarray

    @classmethod
    def of(cls, points: np.ndarray) -> Self:
        points = np.require(points, requirements=["C", "W"])
        hashes = _hashes(points)
        order = np.argsort(hashes, kind="stable")
        return cls(points, order, hashes[order])

    def find(self, rows: np.ndarray) -> np.ndarray:
        """Return the first point that equals each row in the points' type, or else `NOBODY`."""
        rows = np.require(rows, self.points.dtype, requirements=["C", "W"])
        return self._first_equal(rows, _hashes(rows))

    def originals(self) -> np.ndarray:
        """Return the first point that equals each point."""
        hashes = np.empty_like(self.ascending_hashes)
        hashes[self.order] = self.ascending_hashes
        return self._first_equal(self.points, hashes)

    def _first_equal(self, rows: np.ndarray, hashes: np.ndarray) -> np.ndarray:
        found = np.full(len(rows), NOBODY, np.int32)
        _find(self, rows, hashes, np.searchsorted(self.ascending_hashes, hashes), found)
        return found


def distinct_in_place(points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Move the distinct points to the front; return them, and the place of each point among them.

    They go by their hashes, so the order in which they came makes no difference.
    """
    finder = RowFinder.of(points)
    originals = finder.originals()
    is_original = originals[finder.order] == finder.order
    order = np.append(finder.order[is_original], finder.order[~is_original])
    place = np.empty(len(order), np.int32)
    place[order] = np.arange(len(order))
    # A copy of all the features at once could double the memory.
    for features in slices(points.shape[1], _FEATURES_PER_STEP):
        finder.points[:, features] = finder.points[order, features]
    return finder.points[: is_original.sum()], place[originals]


def _hashes(points: np.ndarray) -> np.ndarray:
    hashes = np.empty(len(points), np.uint64)
    _hash_rows(points, hashes)
    return hashes


@kernel
def _hash_rows(points: np.ndarray, hashes: np.ndarray) -> None:
    for row in range(len(points)):
        total = salt = np.uint64(0)
        for value in points[row]:
            salt += _MULTIPLIER
            # Adding zero turns -0.0 into 0.0. A sum, unlike a chain, lets the terms overlap.
            total += _mixed(_mixed(np.float64(value + 0.0).view(np.uint64) ^ salt))
        hashes[row] = total


@inlined
def _mixed(word: np.uint64) -> np.uint64:
    word = (word ^ (word >> _HALF_WORD)) * _MULTIPLIER
    return word ^ (word >> _HALF_WORD)


@kernel
def _find(
    finder: RowFinder, rows: np.ndarray, hashes: np.ndarray, starts: np.ndarray, found: np.ndarray
) -> None:
    points, order, ascending_hashes = finder
    for row in range(len(rows)):
        at = starts[row]
        while found[row] == NOBODY and at < len(order) and ascending_hashes[at] == hashes[row]:
            n_different = 0
            for feature in range(points.shape[1]):
                n_different += points[order[at], feature] != rows[row, feature]
            if n_different == 0:
                found[row] = order[at]
            at += 1
