"""Picks up to three conditions that together best tell some rows from the rest, by F1 score.

A rule grows by the best further condition. Then each of its conditions is chosen again given the
others, because one that was best alone is mostly too narrow in company.
"""

from functools import cache
from typing import NamedTuple

import numpy as np

from scalable_hc.native.compiling import inlined, kernel
from scalable_hc.segments.rules.conditions import Binned, Condition

_MOST_CONDITIONS = 3
_FIRST_CONDITIONS_TRIED = 2
# What a condition, and a digit of its threshold, must add to the score to be worth reading.
_CONDITION_COST, _DIGIT_COST = 0.005, 0.001
# As in `conditions`. A kernel's constants must be in a file of kernels, or its cache outlives them.
_NULL_BIN, _LAST_BIN, _NO_BIN = 0, 255, -1


class _Scored(NamedTuple):
    score: float
    conditions: tuple[Condition, ...]


class RuleSearch:
    """Searches the fitted rows of `columns`, which have these `weights`."""

    def __init__(self, columns: list[Binned], weights: np.ndarray) -> None:
        self._weights = weights
        self._bins = np.empty((len(columns), len(weights)), np.uint8)
        self._by_value = np.array([column.by_value for column in columns], bool)
        self._n_marks = np.array([len(column.marks) for column in columns], np.int64)
        self._mark_costs = np.zeros((len(columns), _LAST_BIN + 1))
        for at, column in enumerate(columns):
            self._bins[at] = column.fitted_bins
            if not column.by_value:
                digits = [_count_digits(float(mark)) for mark in column.marks]
                self._mark_costs[at, 1 : 1 + len(digits)] = _DIGIT_COST * np.array(digits)
        every_column, every_row = np.arange(len(columns)), np.arange(len(weights))
        self._totals = self._sums_of(every_row, slice(0, 0), every_column)[:, 0]

    def best(self, members: slice, columns: np.ndarray) -> list[Condition]:
        """Return the conditions on `columns` for the rows in `members`; none if none helps."""
        member_weight = self._weights[members].sum()

        @cache
        def extensions(rule: frozenset[Condition]) -> tuple[float, np.ndarray, np.ndarray]:
            return self._extensions(rule, members, member_weight, columns)

        def extended(rule: tuple[Condition, ...], rank: int = 0) -> _Scored:
            """Add the condition of this rank among the columns' best, if it is worth its cost."""
            score, scores, found = extensions(frozenset(rule))
            at = np.argsort(-scores, kind="stable")[rank] if rank else scores.argmax()
            if scores[at] - _CONDITION_COST > score:
                score, rule = scores[at], (*rule, Condition(*found[at].tolist()))
            return _Scored(score - _CONDITION_COST * len(rule), rule)

        candidates = []
        for rank in range(min(_FIRST_CONDITIONS_TRIED, len(columns))):
            current = extended((), rank)
            candidates.append(current)
            for _ in range(_MOST_CONDITIONS - 1):
                current = extended(current.conditions)
                # Twice over, drop the oldest condition and take the best one in its place.
                for _ in range(2 * len(current.conditions)):
                    current = extended(current.conditions[1:])
                candidates.append(current)
        best = max(candidates, key=lambda candidate: candidate.score)
        # The most telling column leads, and a lower bound comes before an upper one.
        order = columns.tolist()
        return sorted(best.conditions, key=lambda c: (order.index(c.column), -c.first))

    def _extensions(
        self, rule: frozenset[Condition], members: slice, member_weight: float, columns: np.ndarray
    ) -> tuple[float, np.ndarray, np.ndarray]:
        """Return the rule's score, and by column the score and fields of its best addition."""
        if rule:
            sums = self._sums_of(self._rows_meeting(rule), members, columns)
        else:  # With many segments, reading all rows for each would be a third of the search.
            sums = self._sums_of(np.arange(members.start, members.stop), members, columns)
            sums[:, 0] = self._totals[columns] - sums[:, 1]
        scores, found = np.empty(len(columns)), np.empty((len(columns), 4), np.int64)
        score = _best_by_column(
            sums=sums,
            member_weight=member_weight,
            columns=columns,
            by_value=self._by_value,
            n_marks=self._n_marks,
            mark_costs=self._mark_costs,
            scores=scores,
            found=found,
        )
        return score, scores, found

    def _rows_meeting(self, rule: frozenset[Condition]) -> np.ndarray:
        meets = np.ones(len(self._weights), bool)
        for column, first, last, skipped in rule:
            _narrow(self._bins[column], first, last, skipped, meets)
        return meets.nonzero()[0]

    def _sums_of(self, rows: np.ndarray, members: slice, columns: np.ndarray) -> np.ndarray:
        """Return the weight of ascending `rows` by column, by whether a member, and by bin."""
        first_member, end_member = rows.searchsorted((members.start, members.stop)).tolist()
        sums = np.zeros((len(columns), 2, _LAST_BIN + 1))
        _sum_by_bin(self._bins, columns, rows, self._weights[rows], first_member, end_member, sums)
        return sums


def _count_digits(number: float) -> int:
    return len(f"{abs(number):.14e}"[:16].replace(".", "").rstrip("0"))


@kernel
def _narrow(bins: np.ndarray, first: int, last: int, skipped: int, meets: np.ndarray) -> None:
    for row in range(len(bins)):
        meets[row] &= (bins[row] >= first) & (bins[row] <= last) & (bins[row] != skipped)


@kernel
def _sum_by_bin(
    bins: np.ndarray,
    columns: np.ndarray,
    rows: np.ndarray,
    weights: np.ndarray,
    first_member: int,
    end_member: int,
    sums: np.ndarray,
) -> None:
    """Add each row's weight to `sums[column's place, whether it is a member, bin]`."""
    for at in range(len(rows)):
        row, weight = np.uint32(rows[at]), weights[at]
        is_member = np.uint32((at >= first_member) & (at < end_member))
        for place in range(len(columns)):
            sums[place, is_member, bins[np.uint32(columns[place]), row]] += weight


@kernel
def _best_by_column(
    sums: np.ndarray,
    member_weight: float,
    columns: np.ndarray,
    by_value: np.ndarray,
    n_marks: np.ndarray,
    mark_costs: np.ndarray,
    scores: np.ndarray,
    found: np.ndarray,
) -> float:
    """Fill in each column's best condition and its score. Return the score with no condition.

    A *hit* is a member that meets a condition, and a *miss* any other row that does. `best` holds
    a score and then the `first`, `last` and `skipped` of its `Condition`.
    """
    all_hits = all_misses = 0.0
    for place in range(len(columns)):
        column, misses, hits = columns[place], sums[place, 0], sums[place, 1]
        all_hits = all_misses = 0.0
        for bin_ in range(n_marks[column] + 2):
            all_hits += hits[bin_]
            all_misses += misses[bin_]
        valued_hits, valued_misses = all_hits - hits[_NULL_BIN], all_misses - misses[_NULL_BIN]

        # "is null", and then "is not null"
        best = (_f1(hits[_NULL_BIN], misses[_NULL_BIN], member_weight), 0, _NULL_BIN, _NO_BIN)
        score = _f1(valued_hits, valued_misses, member_weight)
        if score > best[0]:
            best = (score, 1, _LAST_BIN, _NO_BIN)
        # Each mark offers two conditions: "=" or "<=", and then the opposite.
        own_hits = own_misses = 0.0
        for mark in range(1, n_marks[column] + 1):
            if by_value[column]:
                own_hits, own_misses = hits[mark], misses[mark]
            else:
                own_hits, own_misses = own_hits + hits[mark], own_misses + misses[mark]
            cost = mark_costs[column, mark]
            score = _f1(own_hits, own_misses, member_weight) - cost
            if score > best[0]:
                best = (score, mark if by_value[column] else 1, mark, _NO_BIN)
            score = _f1(valued_hits - own_hits, valued_misses - own_misses, member_weight) - cost
            if not by_value[column] and score > best[0]:
                best = (score, mark + 1, _LAST_BIN, _NO_BIN)
            # Of two values, it is plainer to name the other one.
            elif score > best[0] and n_marks[column] > 2:
                best = (score, 1, _LAST_BIN, mark)
        scores[place], found[place, 0] = best[0], column
        found[place, 1], found[place, 2], found[place, 3] = best[1], best[2], best[3]
    return _f1(all_hits, all_misses, member_weight)


@inlined
def _f1(hits: float, misses: float, member_weight: float) -> float:
    return 2 * hits / (hits + misses + member_weight)
