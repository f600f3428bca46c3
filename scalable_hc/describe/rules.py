"""A short rule for each segment, such as `recency <= 30 and spend > 1500`.

Half of the kept sample finds the rule, and the other half measures it. Values are taken as the
table has them, placeholders and wild values included, so that a rule selects the same rows in any
query engine. As there, a null fails every comparison.
"""

import operator
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from scalable_hc.arrays import to_numpy
from scalable_hc.columns.encoder import Encoding
from scalable_hc.describe.kept_sample import NodeRows, RowStats
from scalable_hc.describe.tree_top import TreeTop
from scalable_hc.limits import MAGNITUDE
from scalable_hc.native.compiling import inlined, kernel

_MOST_FITTED_ROWS, _MOST_HELD_OUT_ROWS = 3_500, 10_000
_FEWEST_FITTED_MEMBERS = 4
_MOST_COLUMNS_TRIED = 16
_MOST_CONDITIONS = 3
_FIRST_CONDITIONS_TRIED = 2
# What a condition, and a digit of its threshold, must add to the score to be worth reading.
_CONDITION_COST, _DIGIT_COST = 0.005, 0.001

NULL_BIN, LAST_BIN, NO_BIN = 0, 255, -1

# Even steps of 1.6%, and finer ones in the tails, where small segments lie.
_TAIL = np.array([0, 0.001, 0.002, 0.004, 0.008])
_QUANTILES = np.concatenate([_TAIL, np.linspace(0, 1, 65)[1:-1], 1 - _TAIL[::-1]])
# Quantiles miss the gaps between groups, so there are even steps in the values too.
_EVEN_STEPS = 32
_ROUND_STEPS = np.array([1000, 500, 100, 50, 10, 5, 1])
_COMPARISONS = {"<=": operator.le, ">": operator.gt, "=": operator.eq, "!=": operator.ne}

# SQL takes these for a column's name only in quotes.
_RESERVED_WORDS = """
    all analyse analyze and anti any array as asc asof asymmetric at authorization between binary
    both by case cast check collate collation column concurrently constraint create cross default
    deferrable desc describe distinct do else end except false fetch for foreign freeze from full
    glob grant group having ilike in initially inner intersect into is isnull join lambda lateral
    leading left like limit natural not notnull null offset on only or order outer overlaps pivot
    pivot_longer pivot_wider placing positional primary qualify references returning right select
    semi show similar some summarize symmetric table tablesample then to trailing true union unique
    unpack unpivot user using variadic verbose when where window with
"""
_RESERVED = frozenset(_RESERVED_WORDS.split())


class Rule(NamedTuple):
    """A rule as SQL, and how well it matches its segment."""

    text: str
    precision: float  # the share of the rule's rows that are in the segment
    recall: float  # the share of the segment's rows that meet the rule
    columns: list[str]


class Rules:
    """Finds rules on the features that are numbers or text. A vector's components mean nothing."""

    def __init__(self, tree_top: TreeTop, row_stats: RowStats) -> None:
        rows = np.arange(len(row_stats.sample_leaves))
        first_half, second_half = np.array_split(rows, 2)
        self._fitted = NodeRows(tree_top, row_stats, first_half, _MOST_FITTED_ROWS)
        self._held_out = NodeRows(tree_top, row_stats, second_half, _MOST_HELD_OUT_ROWS)

        features = row_stats.encoder.features
        self._places = [at for at, column in enumerate(features) if column.kind != "vector"]
        self._columns = [
            binned(features[at], row_stats.sample, self._fitted.rows, self._held_out.rows)
            for at in self._places
        ]
        self._search = RuleSearch(self._columns, self._fitted.weights)

    def of(self, node: int, strengths: np.ndarray) -> Rule | None:
        """Return a node's rule, or None where the sample has too few of its rows for one.

        `strengths` says how far each feature column sets the node apart.
        """
        fitted, held_out = self._fitted.span(node), self._held_out.span(node)
        is_too_small = fitted.stop - fitted.start < _FEWEST_FITTED_MEMBERS
        if is_too_small or held_out.stop == held_out.start or not self._columns:
            return None
        tried = np.argsort(-strengths[self._places], kind="stable")[:_MOST_COLUMNS_TRIED]
        found = self._joined(self._search.best(fitted, tried))
        if not found:
            return None

        texts, weights = [], self._held_out.weights
        meets = np.ones(len(weights), bool)
        for condition in found:
            column = self._columns[condition.column]
            comparison = column.comparison(condition)
            texts.append(str(comparison))
            meets &= column.held_out_meet(comparison)
        met_weights = weights * meets
        hits = met_weights[held_out].sum()
        misses = met_weights[: held_out.start].sum() + met_weights[held_out.stop :].sum()
        precision = hits / (hits + misses) if hits else 0.0
        recall = hits / weights[held_out].sum()
        names = [self._columns[condition.column].name for condition in found]
        return Rule(" and ".join(texts), float(precision), float(recall), names)

    def _joined(self, conditions: list[BinCondition]) -> list[BinCondition]:
        """Return the conditions, with two stretches of an ordered text as the one they share."""
        joined: dict[int | BinCondition, BinCondition] = {}
        for one in conditions:
            key = one.column if self._columns[one.column].is_ordered_text else one
            other = joined.get(key, one)
            first, last = max(one.first, other.first), min(one.last, other.last)
            joined[key] = one._replace(first=first, last=last)
        return list(joined.values())


class BinCondition(NamedTuple):
    """The rows whose bin in a column is from `first` to `last`, and is not `skipped`."""

    column: int
    first: int
    last: int
    skipped: int


class Comparison(NamedTuple):
    """A condition in the column's own units. As text, it is written as in SQL."""

    name: str
    operator: str
    value: float | str | tuple[str, ...] | None = None

    def __str__(self) -> str:
        is_plain = self.name.isidentifier() and self.name.lower() not in _RESERVED
        name = self.name if is_plain else _quoted(self.name, '"')
        if self.value is None:
            return f"{name} {self.operator}"
        return f"{name} {self.operator} {_literal(self.value)}"


def _literal(value: float | str | tuple[str, ...]) -> str:
    if isinstance(value, tuple):
        return f"({', '.join(map(_literal, value))})"
    return _quoted(value, "'") if isinstance(value, str) else f"{value:.15g}"


@dataclass(frozen=True, eq=False)
class BinnedColumn:
    """A column's values as a few bins, which is all that a rule can ask of it.

    From bin 1 on, a bin ends at one of `marks`, or is one of them if `by_value`. One more bin holds
    all that is left. Ordered text is not `by_value`, so that a condition takes a stretch of it.
    """

    name: str
    by_value: bool
    marks: list[float] | list[str]
    fitted_bins: np.ndarray  # uint8
    held_out: np.ndarray  # the numbers, or for text the places in `marks`; NaN is null

    @property
    def is_ordered_text(self) -> bool:
        return not self.by_value and any(isinstance(mark, str) for mark in self.marks)

    def comparison(self, condition: BinCondition) -> Comparison:
        _, first, last, skipped = condition
        if last == NULL_BIN:
            return Comparison(self.name, "is null")
        if skipped != NO_BIN:
            return Comparison(self.name, "!=", self.marks[skipped - 1])
        if self.is_ordered_text and (first, last) != (1, LAST_BIN):
            texts = tuple(map(str, self.marks))
            operator = "in" if first <= len(texts) else "not in"
            return Comparison(self.name, operator, texts[first - 1 : last] or texts)
        if last != LAST_BIN:
            return Comparison(self.name, "=" if self.by_value else "<=", self.marks[last - 1])
        if first > 1:
            return Comparison(self.name, ">", self.marks[first - 2])
        return Comparison(self.name, "is not null")

    def held_out_meet(self, comparison: Comparison) -> np.ndarray:
        is_null, value = np.isnan(self.held_out), comparison.value
        if value is None:
            return is_null if comparison.operator == "is null" else ~is_null
        if isinstance(value, tuple):
            places = [at for at, mark in enumerate(self.marks) if mark in value]
            return np.isin(self.held_out, places, invert=comparison.operator != "in") & ~is_null
        number = self.marks.index(value) if isinstance(value, str) else value  # type: ignore[arg-type]
        return _COMPARISONS[comparison.operator](self.held_out, number) & ~is_null


def binned(
    column: Encoding, sample: pa.Table, fitted: np.ndarray, held_out: np.ndarray
) -> BinnedColumn:
    """Return a column of numbers or text, with bins that suit its `fitted` rows."""
    if column.kind == "text":
        return _binned_text(column, sample, fitted, held_out)
    values = to_numpy(sample[column.name], np.float64, np.nan)
    if column.from_text:  # What is no number there cannot be compared as one.
        values = np.where(np.abs(values) > MAGNITUDE, np.nan, values)
    own = values[fitted]
    distinct = np.unique(own[np.abs(own) <= MAGNITUDE])
    is_flag = distinct.tolist() == [0, 1]
    marks = distinct if is_flag else _thresholds(own, distinct)
    bins = np.where(np.isnan(own), NULL_BIN, 1 + np.searchsorted(marks, own))
    return BinnedColumn(
        column.name, is_flag, marks.tolist(), bins.astype(np.uint8), values[held_out]
    )


def _binned_text(
    column: Encoding, sample: pa.Table, fitted: np.ndarray, held_out: np.ndarray
) -> BinnedColumn:
    marks = list(column.categories[: LAST_BIN - 2])  # The most common come first.
    is_null = to_numpy(sample[column.name].is_null(), bool)
    codes = column.codes(sample)
    places = np.where(codes < 0, len(marks), codes.clip(max=len(marks)))
    bins = np.where(is_null, NULL_BIN, 1 + places)[fitted].astype(np.uint8)
    values = np.where(is_null, np.nan, places)[held_out]
    return BinnedColumn(column.name, not column.ordered, marks, bins, values)


def _thresholds(values: np.ndarray, distinct: np.ndarray) -> np.ndarray:
    """Return round numbers, ascending, that part the values at about a hundred places."""
    posts = distinct
    if len(distinct) > len(_QUANTILES) + _EVEN_STEPS:
        ascending = np.sort(values[np.abs(values) <= MAGNITUDE])
        quantiles = ascending[(_QUANTILES * (len(ascending) - 1)).astype(int)]
        posts = np.union1d(quantiles, np.linspace(quantiles[1], quantiles[-2], _EVEN_STEPS))
    # What is printed is what is compared with.
    return np.unique([float(f"{mark:.15g}") for mark in _roundest(posts[:-1], posts[1:]).tolist()])


def _roundest(lows: np.ndarray, highs: np.ndarray) -> np.ndarray:
    """Return, for each low, the roundest number from there up to its high, but below that."""
    finest = 10 ** np.floor(np.log10((highs - lows).clip(1e-300)))
    steps = np.outer(_ROUND_STEPS, finest)
    # Halves go down, since the low end is allowed and the high end is not.
    nearest = np.ceil((lows + highs) / 2 / steps - 0.5 - 1e-9) * steps
    slack = finest * 1e-9
    fits = (nearest >= lows - slack) & (nearest < highs - slack)
    return nearest[fits.argmax(axis=0), np.arange(len(lows))] + 0.0  # Adding 0 clears a -0.


def _quoted(text: str, mark: str) -> str:
    return mark + text.replace(mark, 2 * mark) + mark


class _Scored(NamedTuple):
    score: float
    conditions: tuple[BinCondition, ...]


class RuleSearch:
    """Picks up to three conditions that together best tell some fitted rows from the rest, by F1.

    A rule grows by the best further condition. Then each of its conditions is chosen again given
    the others, because one that was best alone is mostly too narrow in company.
    """

    def __init__(self, columns: list[BinnedColumn], weights: np.ndarray) -> None:
        self._weights = weights
        self._bins = np.empty((len(columns), len(weights)), np.uint8)
        self._by_value = np.array([column.by_value for column in columns], bool)
        self._n_marks = np.array([len(column.marks) for column in columns], np.int64)
        self._mark_costs = np.zeros((len(columns), LAST_BIN + 1))
        for at, column in enumerate(columns):
            self._bins[at] = column.fitted_bins
            if not column.by_value and not column.is_ordered_text:
                digits = [_count_digits(float(mark)) for mark in column.marks]
                self._mark_costs[at, 1 : 1 + len(digits)] = _DIGIT_COST * np.array(digits)
        every_column, every_row = np.arange(len(columns)), np.arange(len(weights))
        self._totals = self._sums_of(every_row, slice(0, 0), every_column)[:, 0]

    def best(self, members: slice, columns: np.ndarray) -> list[BinCondition]:
        """Return the conditions on `columns` for the rows in `members`; none if none helps."""
        member_weight = self._weights[members].sum()

        @cache
        def extensions(rule: frozenset[BinCondition]) -> tuple[float, np.ndarray, np.ndarray]:
            return self._extensions(rule, members, member_weight, columns)

        def extended(rule: tuple[BinCondition, ...], rank: int = 0) -> _Scored:
            """Add the condition of this rank among the columns' best, if it is worth its cost."""
            score, scores, found = extensions(frozenset(rule))
            at = np.argsort(-scores, kind="stable")[rank] if rank else scores.argmax()
            if scores[at] - _CONDITION_COST > score:
                score, rule = scores[at], (*rule, BinCondition(*found[at].tolist()))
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
        self,
        rule: frozenset[BinCondition],
        members: slice,
        member_weight: float,
        columns: np.ndarray,
    ) -> tuple[float, np.ndarray, np.ndarray]:
        """Return the rule's score, and by column the score and fields of its best addition."""
        if rule:
            sums = self._sums_of(self._rows_meeting(rule), members, columns)
        else:  # With many segments, reading all rows for each would be a third of the search.
            sums = self._sums_of(np.arange(members.start, members.stop), members, columns)
            sums[:, 0] = self._totals[columns] - sums[:, 1]
        scores, found = np.empty(len(columns)), np.empty((len(columns), 4), np.int64)
        marks = self._by_value, self._n_marks, self._mark_costs
        score = _best_by_column(sums, member_weight, columns, *marks, scores, found)
        return score, scores, found

    def _rows_meeting(self, rule: frozenset[BinCondition]) -> np.ndarray:
        meets = np.ones(len(self._weights), bool)
        for column, first, last, skipped in rule:
            _narrow(self._bins[column], first, last, skipped, meets)
        return meets.nonzero()[0]

    def _sums_of(self, rows: np.ndarray, members: slice, columns: np.ndarray) -> np.ndarray:
        """Return the weight of ascending `rows` by column, by whether a member, and by bin."""
        first_member, end_member = rows.searchsorted((members.start, members.stop)).tolist()
        sums = np.zeros((len(columns), 2, LAST_BIN + 1))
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
    a score and then the `first`, `last` and `skipped` of its `BinCondition`.
    """
    all_hits = all_misses = 0.0
    for place in range(len(columns)):
        column, misses, hits = columns[place], sums[place, 0], sums[place, 1]
        all_hits = all_misses = 0.0
        for bin_ in range(n_marks[column] + 2):
            all_hits += hits[bin_]
            all_misses += misses[bin_]
        valued_hits, valued_misses = all_hits - hits[NULL_BIN], all_misses - misses[NULL_BIN]

        # "is null", and then "is not null"
        best = (_f1(hits[NULL_BIN], misses[NULL_BIN], member_weight), 0, NULL_BIN, NO_BIN)
        score = _f1(valued_hits, valued_misses, member_weight)
        if score > best[0]:
            best = (score, 1, LAST_BIN, NO_BIN)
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
                best = (score, mark if by_value[column] else 1, mark, NO_BIN)
            score = _f1(valued_hits - own_hits, valued_misses - own_misses, member_weight) - cost
            if not by_value[column] and score > best[0]:
                best = (score, mark + 1, LAST_BIN, NO_BIN)
            # Of two values, it is plainer to name the other one.
            elif score > best[0] and n_marks[column] > 2:
                best = (score, 1, LAST_BIN, mark)
        scores[place], found[place, 0] = best[0], column
        found[place, 1], found[place, 2], found[place, 3] = best[1], best[2], best[3]
    return _f1(all_hits, all_misses, member_weight)


@inlined
def _f1(hits: float, misses: float, member_weight: float) -> float:
    return 2 * hits / (hits + misses + member_weight)
