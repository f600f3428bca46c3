"""What a rule can ask of a column: its values as a few bins, and a choice of bins in words.

Values are taken as the table has them, placeholders and wild values included, so that a rule
selects the same rows in any query engine. As there, a null fails every comparison.
"""

import operator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from scalable_hc.arrays import to_numpy
from scalable_hc.features.encoder import Encoding
from scalable_hc.limits import MAGNITUDE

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


class Condition(NamedTuple):
    """The rows whose bin in a column is from `first` to `last`, and is not `skipped`."""

    column: int
    first: int
    last: int
    skipped: int


class Comparison(NamedTuple):
    """A condition in the column's own units. As text, it is written as in SQL."""

    name: str
    operator: str
    value: float | str | None = None

    def __str__(self) -> str:
        is_plain = self.name.isidentifier() and self.name.lower() not in _RESERVED
        name = self.name if is_plain else _quoted(self.name, '"')
        if self.value is None:
            return f"{name} {self.operator}"
        value = _quoted(self.value, "'") if isinstance(self.value, str) else f"{self.value:.15g}"
        return f"{name} {self.operator} {value}"


@dataclass(frozen=True, eq=False)
class Binned:
    """One column. From bin 1 on, a bin ends at one of `marks`, or is one of them if `by_value`.

    One more bin holds all that is left.
    """

    name: str
    by_value: bool
    marks: list[float] | list[str]
    fitted_bins: np.ndarray  # uint8
    held_out: np.ndarray  # the numbers, or for text the places in `marks`; NaN is null

    def comparison(self, condition: Condition) -> Comparison:
        _, first, last, skipped = condition
        if last == NULL_BIN:
            return Comparison(self.name, "is null")
        if skipped != NO_BIN:
            return Comparison(self.name, "!=", self.marks[skipped - 1])
        if last != LAST_BIN:
            return Comparison(self.name, "=" if self.by_value else "<=", self.marks[last - 1])
        if first > 1:
            return Comparison(self.name, ">", self.marks[first - 2])
        return Comparison(self.name, "is not null")

    def held_out_meet(self, comparison: Comparison) -> np.ndarray:
        is_null, value = np.isnan(self.held_out), comparison.value
        if value is None:
            return is_null if comparison.operator == "is null" else ~is_null
        number = self.marks.index(value) if isinstance(value, str) else value  # type: ignore[arg-type]
        return _COMPARISONS[comparison.operator](self.held_out, number) & ~is_null


def binned(column: Encoding, sample: pa.Table, fitted: np.ndarray, held_out: np.ndarray) -> Binned:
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
    return Binned(column.name, is_flag, marks.tolist(), bins.astype(np.uint8), values[held_out])


def _binned_text(
    column: Encoding, sample: pa.Table, fitted: np.ndarray, held_out: np.ndarray
) -> Binned:
    marks = list(column.categories[: LAST_BIN - 2])  # The most common come first.
    is_null = to_numpy(sample[column.name].is_null(), bool)
    codes = column.codes(sample)
    places = np.where(codes < 0, len(marks), codes.clip(max=len(marks)))
    bins = np.where(is_null, NULL_BIN, 1 + places)[fitted].astype(np.uint8)
    return Binned(column.name, True, marks, bins, np.where(is_null, np.nan, places)[held_out])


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
