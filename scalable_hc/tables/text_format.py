"""The one reader of text: turns it into numbers, flags, dates, durations and vectors.

`text_rules` chooses each column's `TextFormat` once. The model keeps it for every later job. A
value is read by itself, so that it means the same in every batch. CSV, text in other tables, single
rows and SQL all use these patterns.
"""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from scalable_hc.arrays import null_where, to_arrow, to_numpy
from scalable_hc.limits import MAGNITUDE

type Kind = Literal["number", "text", "time", "vector", "empty", "other", "mixed"]
type TextType = Literal[
    "text",
    "empty",
    "whole",  # integers that print back as they were written
    "number",
    "amount",  # numbers with currency signs, a unit or words among them
    "flag",
    "duration",
    "date",
    "time",
    "zoned time",
    "vector",
    "unclear number",  # each 1.234 may be a fraction or a thousand
    "unclear date",  # each 01/02/2025 may be in January or February
]

# What text with digits becomes if it is no number: so large that it is counted as wild.
UNREADABLE = 10 * MAGNITUDE
# Missing among numbers, flags, dates, durations and vectors. In a column of text, NA is Namibia.
BLANK = (
    r"(?i)^\s*(|-+|\?|\.|#?n/?a|nan|nat|null|none|<na>|\\N|[+-]?inf(inity)?"
    r"|#(div/0|value|ref|num|null|name)[!?])\s*$"
)

# The one grammar of numbers. Only those that are AMBIGUOUS depend on their column's decimal mark.
PLAIN = r"^[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?$"
COMMA_THOUSANDS = r"^[+-]?[1-9]\d{0,2}((,\d\d)*,\d{3})+(\.\d*)?$"  # India groups by two
DECIMAL_COMMA = (
    r"^[+-]?(\d+,\d+([eE][+-]?\d+)?|[1-9]\d{0,2}(\.\d{3})+,\d+|[1-9]\d{0,2}(\.\d{3}){2,})$"
)
AMBIGUOUS = r"^[+-]?[1-9]\d{0,2}[.,]\d{3}$"
_DECORATION = r"[\s\p{Z}\p{Sc}%'\x{2019}]"  # spaces, currency signs, per cent, Swiss thousands
# The minus sign, and the full-width forms that East Asian keyboards type.
LOOK_ALIKES = {"\N{MINUS SIGN}": "-"} | {chr(ord(sign) + 0xFEE0): sign for sign in "-,.0123456789"}
DIGIT = r"\p{Nd}"

TRUE, FLAG = r"(?i)^\s*(true|1)\s*$", r"(?i)^\s*(true|false|1|0)\s*$"
CLOCK = (
    r"^\s*(?:(?P<days>\d{1,5}) ?days?,? ?)?"
    r"(?P<hours>\d{1,6}):(?P<minutes>[0-5]\d):(?P<seconds>[0-5]\d(?:\.\d+)?)\s*$"
)
_COMPONENT = r"([+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?|nan|NaN)"
VECTOR = rf"^\s*[\[{{]\s*{_COMPONENT}((\s*,\s*|\s+){_COMPONENT})+\s*[\]}}]\s*$"
TIME_TYPES: dict[TextType, pa.DataType] = {
    "date": pa.date32(),
    "time": pa.timestamp("us"),
    "zoned time": pa.timestamp("us", "UTC"),
}
_SECONDS_IN = (86_400, 3_600, 60, 1)


@dataclass(frozen=True)
class TextFormat:
    """What a column of text spells, and how."""

    type: TextType
    # Of numbers, the decimal mark, unless nothing has shown it. Of dates, a pattern of strptime,
    # or none for ISO 8601. Of unclear dates, the patterns that fit, parted by |.
    notation: str = ""
    unit: str = ""  # a word beside each number, such as USD
    is_exact: bool = False  # Of an id: each value prints back as it was written.

    @property
    def kind(self) -> Kind:
        match self.type:
            case "whole" | "number" | "amount" | "flag" | "duration" | "empty":
                return "number"
            case "date" | "time" | "zoned time":
                return "time"
        return "vector" if self.type == "vector" else "text"

    @property
    def widened(self) -> TextFormat:
        """The format for values of this column that were not seen: any number, for whole ones."""
        return replace(self, type="number") if self.type in ("whole", "empty") else self

    def read(self, text: pa.Array) -> pa.Array:
        """Return the values. One that is blank or does not fit is null, or else `UNREADABLE`.

        Whole numbers and dates in ISO 8601 are read up to the first that does not fit, since their
        column then needs another format.
        """
        match self.type:
            case "whole":
                return _until_misfit(_as_whole_numbers, text)
            case "number" | "amount":
                return parse_numbers(text, self.notation, self.unit)
            case "flag":
                return null_where(to_arrow(matches(text, TRUE)), ~matches(text, FLAG))
            case "duration":
                return _durations(text)
            case "vector":
                return _vectors(text)
            case "date" | "time" | "zoned time" if self.notation:
                return _times(text, self.notation).cast(TIME_TYPES[self.type])
            case "date" | "time" | "zoned time":
                return _until_misfit(partial(_as_iso, TIME_TYPES[self.type]), text)
        return pa.nulls(len(text), pa.float64()) if self.type == "empty" else text

    def misfits(self, text: pa.Array, values: pa.Array) -> np.ndarray:
        """Return where text that is not blank has given no value."""
        lost = np.zeros(len(text), bool)
        if values.null_count > text.null_count:
            lost |= to_numpy(pc.and_(values.is_null(), text.is_valid()), bool)
            lost[lost] = ~matches(where(text, lost), BLANK)
        if self.type in ("number", "amount"):
            lost |= to_numpy(values, np.float64) == UNREADABLE
        return lost

    def misprints(self, text: pa.Array, values: pa.Array) -> np.ndarray:
        """Return where the values do not print back as the text."""
        if self.type == "time":
            values = values.cast(pa.timestamp("s"), safe=False)
        is_same = to_numpy(pc.equal(values.cast(text.type), text), bool)
        return to_numpy(text.is_valid(), bool) & ~is_same

    def surprises(self, text: pa.Array, values: pa.Array) -> np.ndarray:
        """Return where the text might have led to another format, had it been seen."""
        if self.is_exact:
            return self.misprints(text, values)
        found = self.misfits(text, values)
        if self.type == "unclear date":
            for pattern in self.notation.split("|"):
                found |= self.misfits(text, _times(text, pattern))
        elif self.type in ("number", "amount") and not self.notation:
            found |= matches(text, "[.,]")
        elif self.type in ("number", "amount", "unclear number"):
            for mark in ".,":
                if mark != self.notation and may_hold(text, mark):
                    found |= shows_mark(self.bare(text), mark)
        return found

    def bare(self, text: pa.Array) -> pa.Array:
        """Return numbers without their unit, spaces and currency signs."""
        return _undecorated(pc.replace_substring(text, self.unit, "") if self.unit else text)


TEXT = TextFormat("text")


def _as_whole_numbers(text: pa.Array) -> pa.Array:
    """Return text as int64, or raise `ArrowInvalid` unless each value prints back as it is."""
    numbers = text.cast(pa.int64())
    if not numbers.cast(text.type).equals(text):
        raise pa.ArrowInvalid("007 and 0x10 are codes")
    return numbers


def _as_iso(kind: pa.DataType, text: pa.Array) -> pa.Array:
    return pc.ascii_trim_whitespace(text).cast(kind)


def _until_misfit(convert: Callable[[pa.Array], pa.Array], text: pa.Array) -> pa.Array:
    """Return what `convert` makes of the values before the first that it refuses, then nulls."""
    try:
        return convert(text)
    except pa.ArrowInvalid:
        text = null_where(text, matches(text, BLANK))
    parts, start, step = [convert(text[:0])], 0, len(text)
    while step and start < len(text):
        try:
            parts.append(convert(text[start : start + step]))
            start += step
        except pa.ArrowInvalid:
            step //= 2
    return pa.concat_arrays([*parts, pa.nulls(max(0, len(text) - start), parts[0].type)])


def _times(text: pa.Array, pattern: str) -> pa.Array:
    if "%Y" in pattern:  # It would take 25 for a year of the first century.
        text = null_where(text, ~matches(text, r"\d{4}"))
    return pc.strptime(pc.ascii_trim_whitespace(text), pattern, "us", error_is_null=True)


def _durations(text: pa.Array) -> pa.Array:
    parts = pc.extract_regex(text, CLOCK)
    seconds = np.zeros(len(text))
    for part, size in zip(parts.flatten(), _SECONDS_IN, strict=True):
        seconds += size * to_numpy(pc.ascii_lpad(part, 1, "0"), np.float64)
    microseconds = to_arrow(np.rint(seconds * 1e6).astype(np.int64))
    return null_where(microseconds, to_numpy(parts.is_null(), bool)).view(pa.duration("us"))


def _vectors(text: pa.Array) -> pa.Array:
    text = null_where(text, ~matches(text, VECTOR))
    spaced = pc.ascii_trim(pc.replace_substring(text, ",", " "), "[]{} \t\r\n\f")
    return pc.ascii_split_whitespace(spaced).cast(pa.list_(pa.float64()))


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
    is_missing = ~matches(text, DIGIT) | matches(text, BLANK)
    text = _undecorated(text)
    has_comma = shows_mark(text, ",")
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
        return matches(bare, DECIMAL_COMMA) & ~matches(bare, COMMA_THOUSANDS)
    is_number = matches(bare, f"{PLAIN}|{COMMA_THOUSANDS}")
    return is_number & matches(bare, "[.,]") & ~matches(bare, AMBIGUOUS)


def _undecorated(text: pa.Array) -> pa.Array:
    text = pc.replace_substring_regex(text, _DECORATION, "")
    if not to_numpy(pc.string_is_ascii(text), bool, null=True).all():
        for look_alike, plain in LOOK_ALIKES.items():
            text = pc.replace_substring(text, look_alike, plain)
    # Accountants write -12 as (12) or as 12-.
    return pc.replace_substring_regex(text, r"^\((.*)\)$|^(.*)-$", r"-\1\2")
