"""Which rows are wanted: those that pass `input.filter`, in the snapshot of `input.latest`."""

import re
from contextlib import suppress
from datetime import date
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from scalable_hc.arrays import undictionary
from scalable_hc.errors import ConfigError, InputError, listing
from scalable_hc.tables.filters import Condition
from scalable_hc.tables.schema import kind_of

# After any word: a number, or a year and then ever smaller parts of it, as in 2025-03-31T06.
_ORDERED = re.compile(r"(\D*)(\d+|\d{4}([\W_TQW]+\d+)+Z?)")
_DAY = re.compile(r"((?:19|2\d)\d\d)(?:(\d\d)(\d\d)|[-_./](\d\d?)[-_./](\d\d?))([ T].*)?")


class Selection(NamedTuple):
    """A source may use this to pass over whole partitions. The reader checks the rows."""

    conditions: list[Condition]
    latest: str | None = None  # a column

    @property
    def on_latest(self) -> list[Condition]:
        """The conditions that say among which values the newest is sought."""
        return [condition for condition in self.conditions if condition.column == self.latest]

    @property
    def columns(self) -> set[str]:
        names = {condition.column for condition in self.conditions}
        return names if self.latest is None else {*names, self.latest}


def newest(values: pa.Array, name: str) -> str | int | float:
    """Return the newest value of the column `name`, as the operand of a condition."""
    values = undictionary(values).drop_null()
    if not len(values):
        raise InputError(f"input.latest: {name!r} has no values.")
    kind = kind_of(values.type)
    if kind == "text":
        return _newest_text(values.unique().to_pylist(), name)
    if kind == "time":
        return pc.max(values).cast(pa.string()).as_py()
    if pa.types.is_integer(values.type) or pa.types.is_floating(values.type):
        return pc.max(values).as_py()
    raise ConfigError(
        f"input.latest: {name!r} is of type {values.type}, which has no newest value."
    )


def _newest_text(values: list[str], name: str) -> str:
    found = [_ORDERED.fullmatch(value) for value in values]
    leading_words = {match and match[1] for match in found}
    if None in leading_words or len(leading_words) > 1:
        raise InputError(
            f"input.latest cannot tell which value of {name!r} is the newest: {listing(values)}. "
            "It takes numbers, and dates that begin with the year. input.filter can name one."
        )
    return max(values, key=lambda value: [int(part) for part in re.findall(r"\d+", value)])


def day_of(value: str | None) -> date | None:
    """Return the day that a value of `input.latest` stands for, if it is a date or a time."""
    match = _DAY.fullmatch(value or "")
    if match:
        year, month, day = (int(part) for part in match.groups()[:5] if part)
        with suppress(ValueError):
            return date(year, month, day)
    return None
