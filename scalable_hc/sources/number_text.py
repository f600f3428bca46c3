"""Numbers stored as text: 1234.5, 1,234.50, 1.234,50, $12, 12 % and the like.

A value is read by itself, so that it means the same in every batch. `is_ambiguous` tells
whether a column mixes notations so that this would go wrong.
"""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from scalable_hc.arrays import null_where, to_arrow, to_numpy
from scalable_hc.limits import MAGNITUDE

# What text with digits becomes if it is no number: so large that it is counted as wild.
UNREADABLE = 10 * MAGNITUDE

_DECORATION = r"[\s\p{Z}\p{Sc}%'\x{2019}]"  # spaces, currency signs, per cent, Swiss thousands
PLAIN = r"^[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?$"
COMMA_THOUSANDS = r"^[+-]?[1-9]\d{0,2}((,\d\d)*,\d{3})+(\.\d*)?$"  # India groups by two
DECIMAL_COMMA = r"^[+-]?(\d+,\d+|[1-9]\d{0,2}(\.\d{3})+,\d+|[1-9]\d{0,2}(\.\d{3}){2,})$"
_THREE_DIGITS_AFTER = r"^[+-]?[1-9]\d{{0,2}}[{}]\d{{3}}$"


def matches(text: pa.Array, pattern: str) -> np.ndarray:
    """Return where a regular expression is found in the text. It is never found in a null."""
    return to_numpy(pc.match_substring_regex(text, pattern), bool)


def parse_numbers(text: pa.Array) -> pa.Array:
    """Return large strings as float64. Text without a digit, such as a blank or NA, is null."""
    text = null_where(text, ~matches(text, r"\d"))
    try:
        return text.cast(pa.float64())
    except pa.ArrowInvalid:
        text = _undecorated(text)
    thousands = matches(text, COMMA_THOUSANDS)
    decimal_comma = matches(text, DECIMAL_COMMA) & ~thousands
    text = pc.if_else(to_arrow(thousands), pc.replace_substring(text, ",", ""), text)
    with_point = pc.replace_substring(pc.replace_substring(text, ".", ""), ",", ".")
    text = pc.if_else(to_arrow(decimal_comma), with_point, text)

    readable, absent = matches(text, PLAIN), to_numpy(text.is_null(), bool)
    numbers = to_numpy(null_where(text, ~readable).cast(pa.float64()), np.float64)
    return null_where(to_arrow(np.where(readable, numbers, UNREADABLE)), absent)


def is_ambiguous(text: pa.Array) -> bool:
    """Return whether some 1.234 may mean 1234 here, or some 1,234 a fraction."""
    text = _undecorated(text)
    point = matches(text, _THREE_DIGITS_AFTER.format("."))
    comma = matches(text, _THREE_DIGITS_AFTER.format(","))
    if (matches(text, DECIMAL_COMMA) & ~comma).any():
        return bool(point.any() or comma.any())
    # Whole numbers below 1,000, and nothing else but the likes of 1.234.
    small = matches(text, r"^[+-]?[1-9]\d{1,2}$")
    only_such_points = (point == matches(text, r"\.")).all()
    return bool(point.any() and small.any() and only_such_points)


def _undecorated(text: pa.Array) -> pa.Array:
    text = pc.replace_substring_regex(text, _DECORATION, "")
    text = pc.replace_substring(text, "\N{MINUS SIGN}", "-")
    # Accountants write -12 as (12) or as 12-.
    return pc.replace_substring_regex(text, r"^\((.*)\)$|^(.*)-$", r"-\1\2")
