"""A short rule for each segment, such as `recency <= 30 and spend > 1500`.

Half of the kept sample finds the rule, and the other half measures it. Values are taken as the
table has them, placeholders and wild values included, so that a rule selects the same rows in any
query engine. As there, a null fails every comparison.
"""

import sys
from functools import cache, reduce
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

_NULL_BIN, _BINS = 0, 256
_MOST_TEXT_MARKS = _BINS - 3  # The most common values come first.

# Even steps of 1.6%, and finer ones in the tails, where small segments lie.
_TAIL = np.array([0, 0.001, 0.002, 0.004, 0.008])
_QUANTILES = np.concatenate([_TAIL, np.linspace(0, 1, 65)[1:-1], 1 - _TAIL[::-1]])
# Quantiles miss the gaps between groups, so there are even steps in the values too.
_EVEN_STEPS = 32
_ROUND_STEPS = np.array([1000, 500, 100, 50, 10, 5, 1])
_COMPARISONS = {"<=": np.less_equal, ">": np.greater, "=": np.equal}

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

    def __init__(self, tree_top: TreeTop, row_stats: RowStats, strengths: np.ndarray) -> None:
        """`strengths` says how far each feature column sets each node apart."""
        rows = np.arange(len(row_stats.sample_leaves))
        first_half, second_half = np.array_split(rows, 2)
        self._fitted = NodeRows(tree_top, row_stats, first_half, _MOST_FITTED_ROWS)
        self._held_out = NodeRows(tree_top, row_stats, second_half, _MOST_HELD_OUT_ROWS)

        features = row_stats.encoder.features
        self._strengths = strengths[:, [column.kind != "vector" for column in features]]
        self._columns = [
            RuleColumn(column, row_stats.sample, self._fitted, self._held_out.rows)
            for column in features
            if column.kind != "vector"
        ]

    def of(self, node: int) -> Rule | None:
        """Return a node's rule, or None where the sample has too few of its rows for one."""
        fitted, held_out = self._fitted.span(node), self._held_out.span(node)
        is_too_small = fitted.stop - fitted.start < _FEWEST_FITTED_MEMBERS
        if is_too_small or held_out.stop == held_out.start or not self._columns:
            return None
        strongest = np.argsort(-self._strengths[node], kind="stable")[:_MOST_COLUMNS_TRIED]
        tried = [self._columns[at] for at in strongest]
        conditions = _joined(RuleSearch(tried, self._fitted.weights, fitted).best())
        if not conditions:
            return None

        weights = met_weights = self._held_out.weights
        for condition in conditions:
            met_weights = met_weights * condition.is_met_by(condition.column.held_out)
        hits = met_weights[held_out].sum()
        misses = met_weights[: held_out.start].sum() + met_weights[held_out.stop :].sum()
        precision = hits / (hits + misses) if hits else 0.0
        recall = hits / weights[held_out].sum()
        names = [condition.column.name for condition in conditions]
        return Rule(" and ".join(map(str, conditions)), float(precision), float(recall), names)


class Condition(NamedTuple):
    """A comparison of a column with some of its marks. As text, it is written as in SQL."""

    column: RuleColumn
    operator: str
    places: range = range(0)  # in the column's marks: one, or for `in` and `not in` a stretch

    def __str__(self) -> str:
        name = self.column.name
        if not name.isidentifier() or name.lower() in _RESERVED:
            name = _quoted(name, '"')
        marks = ", ".join(self.column.literal(at) for at in self.places)
        if self.operator in ("in", "not in"):
            marks = f"({marks})"
        return f"{name} {self.operator} {marks}".rstrip()

    def is_met_by(self, values: np.ndarray) -> np.ndarray:
        """`values` are the column's `fitted` or `held_out`."""
        match self.operator:
            case "is null":
                return np.isnan(values)
            case "is not null":
                return ~np.isnan(values)
            case "in":
                return (values >= self.places.start) & (values < self.places.stop)
            case "not in":
                return values >= self.places.stop
        mark = self.column.marks[self.places.start]
        if self.operator == "!=":
            return (values != mark) & ~np.isnan(values)
        return _COMPARISONS[self.operator](values, mark)


def _quoted(text: str, mark: str) -> str:
    return mark + text.replace(mark, 2 * mark) + mark


def _joined(conditions: list[Condition]) -> list[Condition]:
    """Return the conditions, with two stretches of an ordered text as the one they share."""
    joined: dict[RuleColumn | Condition, Condition] = {}
    for one in conditions:
        key = one.column if one.operator == "in" else one
        own, other = one.places, joined.get(key, one).places
        shared = range(max(own.start, other.start), min(own.stop, other.stop))
        joined[key] = one._replace(places=shared)
    return [_on_marks(one) if one.operator == "in" else one for one in joined.values()]


def _on_marks(stretch: Condition) -> Condition:
    """In the search, a stretch can end in the values without a mark. SQL names those only alone."""
    every = range(len(stretch.column.marks))
    if marked := every[stretch.places.start : stretch.places.stop]:
        return stretch._replace(places=marked)
    return Condition(stretch.column, "not in", every)


class RuleColumn:
    """A column as numbers, with NaN for null, and the *marks* that a rule can compare it with.

    A text's numbers are places in its categories. Bin 0 holds the nulls. From 1 on, a bin ends at a
    mark, or is one if `by_value`, and one more holds all that is left. Each bin but that one makes
    two *offers*: a condition, and then its opposite.
    """

    def __init__(
        self, column: Encoding, sample: pa.Table, fitted: NodeRows, held_out: np.ndarray
    ) -> None:
        self.name, self._texts = column.name, column.categories[:_MOST_TEXT_MARKS]
        values = _as_numbers(column, sample)
        self.fitted, self.held_out = values[fitted.rows], values[held_out]
        self.mark_costs = np.zeros(_BINS)
        if column.kind == "text":
            self.by_value, self.marks = not column.ordered, np.arange(len(self._texts))
        else:
            distinct = np.unique(self.fitted[np.abs(self.fitted) <= MAGNITUDE])
            self.by_value = distinct.tolist() == [0, 1]
            self.marks = distinct if self.by_value else _thresholds(self.fitted, distinct)
            digits = [0 if self.by_value else _count_digits(mark) for mark in self.marks.tolist()]
            self.mark_costs[1 : 1 + len(digits)] = _DIGIT_COST * np.array(digits)
        bins = 1 + np.searchsorted(self.marks, self.fitted)
        self.bins = np.where(np.isnan(self.fitted), _NULL_BIN, bins).astype(np.uint8)
        self.weight_of_bin = np.bincount(self.bins, fitted.weights, _BINS)

    def condition(self, offer: int) -> Condition:
        bin_, is_opposite = divmod(offer, 2)
        if bin_ == _NULL_BIN:
            return Condition(self, "is not null" if is_opposite else "is null")
        if self._texts and not self.by_value:
            return Condition(self, "in", range(bin_, sys.maxsize) if is_opposite else range(bin_))
        operators = ("=", "!=") if self.by_value else ("<=", ">")
        return Condition(self, operators[is_opposite], range(bin_ - 1, bin_))

    def literal(self, place: int) -> str:
        return _quoted(self._texts[place], "'") if self._texts else f"{self.marks[place]:.15g}"


def _as_numbers(column: Encoding, sample: pa.Table) -> np.ndarray:
    if column.kind == "text":
        codes, is_null = column.codes(sample), to_numpy(sample[column.name].is_null(), bool)
        # To a query, a placeholder is one more value without a mark.
        return np.where(is_null, np.nan, np.where(codes < 0, len(column.categories), codes))
    values = to_numpy(sample[column.name], np.float64, np.nan)
    # What is no number in a column of text cannot be compared as one.
    return np.where(np.abs(values) > MAGNITUDE, np.nan, values) if column.from_text else values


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


def _count_digits(number: float) -> int:
    return len(f"{abs(number):.14e}"[:16].replace(".", "").rstrip("0"))


class RuleSearch:
    """Picks up to three conditions that together best tell some fitted rows from the rest, by F1.

    A rule grows by the best further condition. Then each of its conditions is chosen again given
    the others, because one that was best alone is mostly too narrow in company.
    """

    def __init__(self, columns: list[RuleColumn], weights: np.ndarray, members: slice) -> None:
        self._columns, self._weights, self._members = columns, weights, members
        self._member_weight = weights[members].sum()
        self._bins = np.array([column.bins for column in columns])
        self._by_value = np.array([column.by_value for column in columns])
        self._n_marks = np.array([len(column.marks) for column in columns])
        self._mark_costs = np.array([column.mark_costs for column in columns])

    def best(self) -> list[Condition]:
        """Return the conditions; none if none helps."""
        additions = cache(self._additions)

        def extended(rule: list[Condition], rank: int = 0) -> tuple[float, list[Condition]]:
            """Add the condition of this rank among the columns' best, if it is worth its cost."""
            score, scores, offers = additions(frozenset(rule))
            at = np.argsort(-scores, kind="stable")[rank] if rank else scores.argmax()
            if scores[at] - _CONDITION_COST > score:
                score, rule = scores[at], [*rule, self._columns[at].condition(int(offers[at]))]
            return score - _CONDITION_COST * len(rule), rule

        candidates = []
        for rank in range(min(_FIRST_CONDITIONS_TRIED, len(self._columns))):
            score, rule = extended([], rank)
            candidates.append((score, rule))
            for _ in range(_MOST_CONDITIONS - 1):
                score, rule = extended(rule)
                # Twice over, drop the oldest condition and take the best one in its place.
                for _ in range(2 * len(rule)):
                    score, rule = extended(rule[1:])
                candidates.append((score, rule))
        _, best = max(candidates, key=lambda candidate: candidate[0])
        # The most telling column leads, and a lower bound comes before an upper one.
        return sorted(best, key=lambda one: (self._columns.index(one.column), one.operator != ">"))

    def _additions(self, rule: frozenset[Condition]) -> tuple[float, np.ndarray, np.ndarray]:
        """Return the rule's score, and by column the score and the offer of its best addition."""
        start, stop, n_columns = self._members.start, self._members.stop, len(self._columns)
        sums = np.zeros((n_columns, 2, _BINS))
        if rule:
            meets = reduce(np.logical_and, (one.is_met_by(one.column.fitted) for one in rule))
            _sum_by_bin(self._bins, meets.nonzero()[0], self._weights, start, stop, sums)
        else:  # With many segments, reading all rows for each would be a third of the search.
            _sum_by_bin(self._bins, np.arange(start, stop), self._weights, start, stop, sums)
            sums[:, 0] = [column.weight_of_bin for column in self._columns] - sums[:, 1]
        scores, offers = np.empty(n_columns), np.empty(n_columns, np.int64)
        marks = self._by_value, self._n_marks, self._mark_costs
        return _best_offers(sums, self._member_weight, *marks, scores, offers), scores, offers


@kernel
def _sum_by_bin(
    bins: np.ndarray, rows: np.ndarray, weights: np.ndarray, start: int, stop: int, sums: np.ndarray
) -> None:
    """Add each row's weight to `sums[column, whether it is from start to stop, bin]`."""
    for at in range(len(rows)):
        row = np.uint32(rows[at])
        weight, is_member = weights[row], np.uint32((row >= start) & (row < stop))
        for column in range(len(bins)):
            sums[column, is_member, bins[column, row]] += weight


@kernel
def _best_offers(
    sums: np.ndarray,
    member_weight: float,
    by_value: np.ndarray,
    n_marks: np.ndarray,
    mark_costs: np.ndarray,
    scores: np.ndarray,
    offers: np.ndarray,
) -> float:
    """Fill in each column's best offer and its score. Return the score with no condition.

    A *hit* is a member that meets a condition, and a *miss* any other row that does.
    """
    for column in range(len(sums)):
        n_bins = n_marks[column] + 2
        misses, hits = sums[column, 0, :n_bins], sums[column, 1, :n_bins]
        all_hits = all_misses = 0.0
        for bin_ in range(n_bins):  # With `sum`, loading this kernel would import SciPy.
            all_hits, all_misses = all_hits + hits[bin_], all_misses + misses[bin_]
        valued_hits, valued_misses = all_hits - hits[_NULL_BIN], all_misses - misses[_NULL_BIN]

        best, offer = _f1(hits[_NULL_BIN], misses[_NULL_BIN], member_weight), 0
        score = _f1(valued_hits, valued_misses, member_weight)
        if score > best:
            best, offer = score, 1
        own_hits = own_misses = 0.0
        for bin_ in range(1, n_bins - 1):
            if by_value[column]:
                own_hits, own_misses = hits[bin_], misses[bin_]
            else:
                own_hits, own_misses = own_hits + hits[bin_], own_misses + misses[bin_]
            cost = mark_costs[column, bin_]
            score = _f1(own_hits, own_misses, member_weight) - cost
            if score > best:
                best, offer = score, 2 * bin_
            score = _f1(valued_hits - own_hits, valued_misses - own_misses, member_weight) - cost
            # Of two values, it is plainer to name the other one.
            if score > best and (n_marks[column] > 2 or not by_value[column]):
                best, offer = score, 2 * bin_ + 1
        scores[column], offers[column] = best, offer
    return _f1(all_hits, all_misses, member_weight)


@inlined
def _f1(hits: float, misses: float, member_weight: float) -> float:
    return 2 * hits / (hits + misses + member_weight)
