"""The one reader of text: turns it into numbers, flags, dates, durations and vectors.

`text_rules` chooses each column's `TextFormat` once. The model keeps it for every later job.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from scalable_hc.arrays import null_where, to_arrow, to_numpy
from scalable_hc.tables import number_text
from scalable_hc.tables.number_text import BLANK, UNREADABLE, matches, may_hold, where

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
                return _until_misfit(as_whole_numbers, text)
            case "number" | "amount":
                return number_text.parse_numbers(text, self.notation, self.unit)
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

    def surprises(self, text: pa.Array, values: pa.Array) -> np.ndarray:
        """Return where the text might have led to another format, had it been seen."""
        found = self.misfits(text, values)
        if self.type == "unclear date":
            for pattern in self.notation.split("|"):
                found |= self.misfits(text, _times(text, pattern))
        elif self.type in ("number", "amount") and not self.notation:
            found |= matches(text, "[.,]")
        elif self.type in ("number", "amount", "unclear number"):
            for mark in ".,":
                if mark != self.notation and may_hold(text, mark):
                    found |= number_text.shows_mark(self.bare(text), mark)
        return found

    def bare(self, text: pa.Array) -> pa.Array:
        """Return numbers without their unit, spaces and currency signs."""
        return number_text.undecorated(
            pc.replace_substring(text, self.unit, "") if self.unit else text
        )


TEXT = TextFormat("text")


def as_whole_numbers(text: pa.Array) -> pa.Array:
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
