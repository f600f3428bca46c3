"""Measures of how far a column tells rows apart, for the rules that look for the id."""

from functools import cached_property

import numpy as np

# The values around one of them, from whose spacing the density there is judged.
_WINDOW = 8
# A value on so many rows stands for an unknown id, and is not held against the column.
_STAND_IN_ROWS = 5
_MOST_COPIES = 4
_MIXER = np.uint64(0x9E3779B97F4A7C15)


def count_distinct(values: np.ndarray) -> int:
    ordered = np.sort(values)
    return min(len(ordered), 1 + int(np.count_nonzero(ordered[1:] != ordered[:-1])))


def count_repeats(values: np.ndarray) -> int:
    """Return how many values repeat an earlier one, aside from one stand-in for unknown ids."""
    counts = np.unique(values, return_counts=True)[1]
    most = int(counts.max(initial=0))
    is_stand_in = _STAND_IN_ROWS <= most <= len(values) / 2
    return len(values) - len(counts) - (most - 1 if is_stand_in else 0)


def repeats_by_chance(whole_numbers: np.ndarray) -> float:
    """Return how many repeats a measure would have if its values lay as densely as these.

    Two customers can have one balance, so amounts that crowd their range do repeat. Ids never do.
    """
    distinct = np.unique(whole_numbers, return_counts=True)[0].astype(np.int64)
    if len(distinct) <= _WINDOW:
        return 0.0
    step = np.gcd.reduce(np.diff(distinct))
    taken_share = _WINDOW * step / (distinct[_WINDOW:] - distinct[:-_WINDOW])
    return float(taken_share.mean() * len(distinct) / 2)


def is_evenly_spread(values: np.ndarray) -> bool:
    """Return whether no value is more than a tenth of the range from an even spacing."""
    ordered = np.sort(values)
    even = np.linspace(ordered[0], ordered[-1], len(ordered))
    return bool(np.abs(ordered - even).max() < (ordered[-1] - ordered[0]) / 10)


class Copies:
    """Finds rows that were delivered more than once, which must not cost a table its id.

    `columns` holds a few of the table's columns, with eight bytes for each value.
    """

    def __init__(self, columns: dict[str, np.ndarray]) -> None:
        self._columns = columns

    def originals(self, name: str, values: np.ndarray) -> np.ndarray:
        """Return which rows are no copy of an earlier one, given one more column of them."""
        keep = np.ones(len(values), bool)
        others = [column for other, column in self._columns.items() if other != name]
        if len(others) < 2 or not self._has_equal_rows:
            return keep
        firsts = np.unique(_row_hashes([*others, values]), return_index=True)[1]
        # Rows of few values are equal by chance, so the other columns must tell them apart too.
        told_apart = count_distinct(_row_hashes(others)) >= 0.9 * len(firsts)
        if told_apart and len(firsts) * _MOST_COPIES >= len(values):
            keep[:] = False
            keep[firsts] = True
        return keep

    @cached_property
    def _has_equal_rows(self) -> bool:
        hashes = _row_hashes(list(self._columns.values()))
        return count_distinct(hashes) < len(hashes)


def _row_hashes(columns: list[np.ndarray]) -> np.ndarray:
    hashes = np.zeros(len(columns[0]), np.uint64)
    for column in columns:
        hashes = (hashes ^ column.view(np.uint64)) * _MIXER
        hashes ^= hashes >> np.uint64(32)
    return hashes
