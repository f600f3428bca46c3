"""Which of a column's numbers count as missing, beside null, NaN and infinity.

A *wild* value is so far from the rest that it can only be an error. A *placeholder* stands for
"unknown", such as -999 in an age. It is repeated and lies beyond all the other values, by far. How
far depends on whether it is written like a code. Zeros and a cap on a long tail are real.

That a value is missing can itself say something of a row, which `telling_gaps` finds out.
"""

import re
from itertools import product
from typing import NamedTuple

import numpy as np

from scalable_hc.columns.encoder import Encoder, Rows
from scalable_hc.limits import MAGNITUDE

_WILD_SPANS = 1000
_TAIL_SHARE = 0.001
# The least span of a column that is one value nearly throughout, whose rare others are real.
_SPAN_OF_CONSTANT = 1000.0

_MOST_AT_ONE_END = 3  # surveys use 97, 98 and 99
_ENDS_OF_SHARES = (0, 1, 100)  # always real
_CODE = re.compile(r"9[78]|99|99+[0-9]|777+|888+")
_SMALL_NEGATIVE_CODES = (-1, -7, -8, -9, -77, -88)
_FEWEST_ROWS_OF_CODE, _FEWEST_ROWS_OF_OTHER = 2, 5
_MANY_VALUES = 10
# The least gap to the other values, in units of their range.
_GAP_OF_CODE, _GAP_OF_OTHER, _GAP_TO_FEW_VALUES = 1.5, 10, 50
# And in units of the range of their outer tenth, which is long where a top-coded value ends it.
_GAP_IN_TAILS = 6
_LONG_CODE = 999_990  # no price, so it need not stand clear of a tail
# One mistyped value beside a placeholder must not hide it.
_ROWS_PER_STRAY, _OUTER_VALUES = 50, 12
_SURVEY_CODES = (7, 8, 9, 55, 66, 77, 88)  # for "don't know", "refused" and the like
_TOP_OF_RATINGS = 10

_LEAST_SHARE_OF_GAPS = 0.02
# The rows that lack a value must differ from the rest by this many standard deviations, and by
# some standard errors more.
_TELLING_DIFFERENCE, _STANDARD_ERRORS = 0.5, 3


class UsableValues(NamedTuple):
    """A column's sampled values without the missing and the wild ones, in ascending order."""

    values: np.ndarray
    weights: np.ndarray | None
    low: float
    high: float

    @property
    def n_distinct(self) -> int:
        return min(len(self.values), 1 + int(np.count_nonzero(self.values[1:] != self.values[:-1])))


def usable_values(values: np.ndarray, weights: np.ndarray | None) -> UsableValues:
    values, weights = ascending_with_weights(values, weights)
    values = values.astype(np.float64, copy=False)
    low, high = -MAGNITUDE, MAGNITUDE
    # Repeated until nothing more falls out, so that a wild value leaves no trace in the bounds.
    for attempt in range(10):
        kept = slice(values.searchsorted(low), values.searchsorted(high, "right"))
        if attempt and kept == slice(0, len(values)):
            break
        values, weights = values[kept], None if weights is None else weights[kept]
        low, high = _bounds(values)
    return UsableValues(values, weights, low, high)


def ascending_with_weights(
    values: np.ndarray, weights: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray | None]:
    if weights is None:
        return np.sort(values), None
    order = np.argsort(values, kind="stable")
    return values[order], weights[order]


def _bounds(ascending: np.ndarray) -> tuple[float, float]:
    if len(ascending) < 3:
        return -MAGNITUDE, MAGNITUDE
    # Even a small table has one value in each tail, or a wild one would set its own bound.
    tail = max(1, int(_TAIL_SHARE * len(ascending)))
    low, middle, high = ascending[[tail, len(ascending) // 2, -1 - tail]]
    span = (high - low) or max(abs(middle), _SPAN_OF_CONSTANT)
    # In a sparse column the range ends among the smallest amounts; the usual one says more.
    first, last = ascending.searchsorted(middle), ascending.searchsorted(middle, "right")
    others = len(ascending) - (last - first)
    if 2 <= others <= len(ascending) // 2:
        deviations = np.abs(np.append(ascending[:first], ascending[last:]) - middle)
        span = max(span, np.sort(deviations)[(others - 1) // 2])
    reach = _WILD_SPANS * span
    return float(max(low - reach, -MAGNITUDE)), float(min(high + reach, MAGNITUDE))


class _Counted(NamedTuple):
    values: np.ndarray  # distinct, ascending
    rows: np.ndarray


def find_placeholders(ascending: np.ndarray) -> tuple[float, ...]:
    """Return the placeholders among a column's sampled values."""
    if not len(ascending):
        return ()
    starts = np.flatnonzero(np.append(True, ascending[1:] != ascending[:-1]))
    if len(starts) == len(ascending):
        return ()
    values, rows = ascending[starts], np.diff(starts, append=len(ascending))
    codes = _codes_above_ratings(values, rows)
    is_other = ~np.isin(values, codes)
    return (*_far_ends(*_without_strays(values[is_other], rows[is_other])), *codes)


def _codes_above_ratings(values: np.ndarray, rows: np.ndarray) -> list[float]:
    """Return a survey's codes, such as 9 beside 1 to 5. A count's common values have no gap."""
    is_judged = (values >= 0) & ((values <= _TOP_OF_RATINGS) | (rows > 1))  # not a slip such as 44
    values, rows = values[is_judged], rows[is_judged]
    gaps = np.flatnonzero(np.diff(values) != 1)
    if not len(gaps):
        return []
    top = gaps[0]
    ratings, codes = values[: top + 1].tolist(), values[top + 1 :].tolist()
    if ratings[0] not in (0, 1, 2) or not ratings[0] < ratings[-1] <= _TOP_OF_RATINGS:
        return []
    are_codes = all(code in _SURVEY_CODES or _is_written_like_code(code) for code in codes)
    # Cylinders, cores and seats end in 7 or 8 too. A code from 97 on has its own rule.
    is_plain = any(9 <= code < 97 for code in codes) or (ratings, codes[0]) == ([1, 2, 3, 4, 5], 8)
    are_common = min(rows[top], rows[top + 1 :].sum()) >= _FEWEST_ROWS_OF_OTHER
    return codes if are_codes and is_plain and are_common else []


def _far_ends(values: np.ndarray, rows: np.ndarray) -> tuple[float, ...]:
    n_low, n_high = _repeated_at_start(values, rows), _repeated_at_start(values[::-1], rows[::-1])

    # The most first, as -999 is not far from all others while -998 is among them.
    choices = sorted(product(range(n_low + 1), range(n_high + 1)), key=sum, reverse=True)
    for low, high in choices:
        stop = len(values) - high
        if stop - low < 2:
            continue
        others = _Counted(values[low:stop], rows[low:stop])
        ends = [*range(low), *range(stop, len(values))]
        if all(_stands_apart(values[at], rows[at], others) for at in ends):
            return tuple(values[ends].tolist())
    return ()


def _without_strays(values: np.ndarray, rows: np.ndarray) -> _Counted:
    """Drop the outermost values that occur once, as far as a value near them outnumbers them."""
    keep, places = np.ones(len(values), bool), np.arange(len(values))
    for outer in (places[:_OUTER_VALUES], places[::-1][:_OUTER_VALUES]):
        strays = outer[rows[outer] == 1]
        keep[strays[: rows[outer].max() // _ROWS_PER_STRAY]] = False
    return _Counted(values[keep], rows[keep])


def _repeated_at_start(values: np.ndarray, rows: np.ndarray) -> int:
    """Return how many of the first values could be placeholders: repeated, and not always real."""
    could_be = (rows[:_MOST_AT_ONE_END] > 1) & ~np.isin(values[:_MOST_AT_ONE_END], _ENDS_OF_SHARES)
    return int(np.cumprod(could_be).sum())


def _stands_apart(value: float, rows: int, others: _Counted) -> bool:
    lowest, highest = others.values[[0, -1]]
    gap = lowest - value if value < lowest else value - highest
    span, has_many = highest - lowest, len(others.values) >= _MANY_VALUES
    is_code = _is_written_like_code(value)
    if rows < (_FEWEST_ROWS_OF_CODE if is_code and abs(value) > 9 else _FEWEST_ROWS_OF_OTHER):
        return False
    # Few other values should be a scale such as 1 to 5. Prices of 19, 49 and 999 are all real.
    is_scale = not has_many and _is_scale(others.values)
    is_long_scale = is_scale and len(others.values) > 3
    is_very_far = gap >= _GAP_TO_FEW_VALUES * span
    if not is_code:
        return (has_many and gap >= _GAP_OF_OTHER * span) or (is_long_scale and is_very_far)

    # Among amounts that are never negative, the sign sets a code apart. Next to 0, -1 may be
    # one more step of a scale, unless it is far more common than 0 among many values.
    if value < 0 <= lowest:
        is_spike = has_many and rows > 3 * others.rows[0]
        if is_spike or (gap > 1 and (has_many or is_long_scale)):
            return True
    clears_tail = abs(value) >= _LONG_CODE or gap >= _GAP_IN_TAILS * _tail(value, others)
    is_far = gap >= _GAP_OF_CODE * span and clears_tail
    return is_far and (has_many or is_scale or is_very_far or value < -9)


def _is_scale(values: np.ndarray) -> bool:
    steps = np.diff(values)
    return bool(np.allclose(steps, steps[0]) and steps[0] <= 1)


def _is_written_like_code(value: float) -> bool:
    """Return whether the value is like -1, -9, 99, 998, 8888 or 9999.9."""
    digits = f"{abs(value):.2f}".rstrip("0").replace(".", "")
    return value in _SMALL_NEGATIVE_CODES or (abs(value) >= 97 and bool(_CODE.fullmatch(digits)))


def _tail(value: float, others: _Counted) -> float:
    """Return the range of the tenth of the other rows that is nearest to the value."""
    values, rows = others if value < others.values[0] else (part[::-1] for part in others)
    reached = np.cumsum(rows)
    return float(abs(values[reached.searchsorted(reached[-1] / 10)] - values[0]))


def telling_gaps(encoder: Encoder, sample: Rows, shares: np.ndarray) -> dict[str, np.ndarray]:
    """Return where a column is missing, for each whose rows that lack it differ from the rest.

    They can differ in another feature, or in what else they lack.
    """
    columns = [c for c in encoder.features if c.kind == "number" or c.ordered]
    gaps = {c.name: ~c.is_usable(c.raw(sample)[0]) for c in columns}
    names = [n for n in gaps if gaps[n] @ shares > _LEAST_SHARE_OF_GAPS and not gaps[n].all()]
    if not names:
        return {}
    block = np.array([gaps[name] for name in names])
    differs = _differ(block, np.vstack([encoder.encode(sample).block, block]), shares)
    for at, name in enumerate(names):  # Its own column does not count.
        differs[at, encoder.spans[name]] = differs[at, encoder.width + at] = False
    return {name: gaps[name] for at, name in enumerate(names) if differs[at].any()}


def _differ(gaps: np.ndarray, traits: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """Return (gaps, traits): whether the rows in a gap differ from the rest in a trait."""
    centred = traits - (traits @ shares)[:, None]
    squares = centred**2
    variances = squares @ shares
    means, sq_errors = [], []
    for side in (gaps, ~gaps):
        weights = side * shares / (side @ shares)[:, None]
        means.append(weights @ centred.T)
        # A few rows can be alike by chance, or hold a rare value by chance: take the wider spread.
        spread = np.maximum(variances, weights @ squares.T - means[-1] ** 2)
        sq_errors.append(spread * np.sum(weights**2, axis=1, keepdims=True))
    beyond_chance = np.abs(means[0] - means[1]) - _STANDARD_ERRORS * np.sqrt(sum(sq_errors))
    return beyond_chance > _TELLING_DIFFERENCE * np.sqrt(variances)
