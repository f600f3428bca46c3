"""The one grammar of numbers in text: 1234.5, 1,234.50, 1.234,50, $12, USD 12, 12 % and the like.

A value is read by itself, so that it means the same in every batch. Only 1.234 and 1,234 depend on
their column's decimal mark. CSV, text in other tables, single rows and SQL all use these patterns.
"""

from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from scalable_hc.arrays import null_where, to_arrow, to_numpy
from scalable_hc.limits import MAGNITUDE

# What text with digits becomes if it is no number: so large that it is counted as wild.
UNREADABLE = 10 * MAGNITUDE

# Missing among numbers, flags, dates, durations and vectors. In a column of text, NA is Namibia.
BLANK = (
    r"(?i)^\s*(|-+|\?|\.|#?n/?a|nan|nat|null|none|<na>|\\N|[+-]?inf(inity)?"
    r"|#(div/0|value|ref|num|null|name)[!?])\s*$"
)
PLAIN = r"^[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?$"
COMMA_THOUSANDS = r"^[+-]?[1-9]\d{0,2}((,\d\d)*,\d{3})+(\.\d*)?$"  # India groups by two
DECIMAL_COMMA = (
    r"^[+-]?(\d+,\d+([eE][+-]?\d+)?|[1-9]\d{0,2}(\.\d{3})+,\d+|[1-9]\d{0,2}(\.\d{3}){2,})$"
)
AMBIGUOUS = r"^[+-]?[1-9]\d{0,2}[.,]\d{3}$"
_DECORATION = r"[\s\p{Z}\p{Sc}%'\x{2019}]"  # spaces, currency signs, per cent, Swiss thousands


def matches(text: pa.Array, pattern: str) -> np.ndarray:
    """Return where a regular expression is found in the text. It is never found in a null."""
    return to_numpy(pc.match_substring_regex(text, pattern), bool)


def where(text: pa.Array, chosen: np.ndarray) -> pa.Array:
    return text.filter(to_arrow(chosen))


def without_blanks(text: pa.Array) -> pa.Array:
    return where(text, ~matches(text, BLANK)).drop_null()


def may_hold(text: pa.Array, character: str) -> bool:
    """Return False if no value holds the character. This is far quicker than any pattern."""
    data = text.buffers()[-1]
    return data is not None and character.encode() in data.to_pybytes()


def plain_numbers(text: pa.Array) -> pa.Array | None:
    """Return text as float64 if all of it is `PLAIN`, which Arrow reads by itself."""
    with suppress(pa.ArrowInvalid):
        text[:10].cast(pa.float64())  # Arrow is slow to fail on many values.
        numbers = text.cast(pa.float64())
        return numbers if np.isfinite(to_numpy(numbers, np.float64)).all() else None
    return None


def parse_numbers(text: pa.Array, mark: str = ".", unit: str = "") -> pa.Array:
    """Return text as float64. What is blank or has no digit is null.

    `mark` is the column's decimal mark, and `unit` a word that may stand beside its numbers.
    """
    if unit:
        text = pc.replace_substring(text, unit, "")
    has_commas = mark == ","
    if not has_commas or not may_hold(text, "."):
        numbers = plain_numbers(_with_points(text) if has_commas else text)
        if numbers is not None:
            return numbers
    # Most values are simple even so, and only the others take the slow way.
    is_simple = matches(text, r"^-?\d+(,\d+)?$" if has_commas else PLAIN)
    simple, others = where(text, is_simple), where(text, ~is_simple)
    values = np.empty(len(text))
    values[is_simple] = to_numpy(_with_points(simple) if has_commas else simple, np.float64)
    values[~is_simple] = _parse_any(others, mark)
    return null_where(to_arrow(values), np.isnan(values))


def _with_points(text: pa.Array) -> pa.Array:
    return pc.replace_substring(text, ",", ".")


def _parse_any(text: pa.Array, mark: str) -> np.ndarray:
    """Return the numbers, with NaN for null."""
    is_missing = ~matches(text, r"\d") | matches(text, BLANK)
    text = undecorated(text)
    has_comma = _shows_comma(text)
    if mark == ",":
        has_comma = has_comma | matches(text, AMBIGUOUS)
    text = pc.if_else(to_arrow(has_comma), _with_points(pc.replace_substring(text, ".", "")), text)
    thousands = to_arrow(matches(text, COMMA_THOUSANDS))
    text = pc.if_else(thousands, pc.replace_substring(text, ",", ""), text)
    numbers = to_numpy(null_where(text, ~matches(text, PLAIN)), np.float64, UNREADABLE)
    return np.where(is_missing, np.nan, numbers)


def shows_mark(bare: pa.Array, mark: str) -> np.ndarray:
    """Return which undecorated values are numbers only under this decimal mark."""
    if mark == ",":
        return _shows_comma(bare)
    is_number = matches(bare, f"{PLAIN}|{COMMA_THOUSANDS}")
    return is_number & matches(bare, "[.,]") & ~matches(bare, AMBIGUOUS)


def _shows_comma(bare: pa.Array) -> np.ndarray:
    return matches(bare, DECIMAL_COMMA) & ~matches(bare, COMMA_THOUSANDS)


def undecorated(text: pa.Array) -> pa.Array:
    text = pc.replace_substring_regex(text, _DECORATION, "")
    text = pc.replace_substring(text, "\N{MINUS SIGN}", "-")
    # Accountants write -12 as (12) or as 12-.
    return pc.replace_substring_regex(text, r"^\((.*)\)$|^(.*)-$", r"-\1\2")
