"""Which rows are wanted: those that pass `input.filter`, in the snapshot of `input.latest`.

Null and NaN fail every comparison; `== null` and `!= null` ask for them. Rows are filtered in
memory, because skipping row groups by their statistics would lose NaN rows.
"""

import operator
import re
from collections.abc import Iterable
from contextlib import suppress
from datetime import date
from decimal import Decimal, InvalidOperation
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from scalable_hc.arrays import texts, to_arrow, to_numpy, undictionary
from scalable_hc.errors import ConfigError, InputError, listing
from scalable_hc.tables.schema import kind_of
from scalable_hc.tables.values import in_days

# Each as Python's function, for folder keys, and by its name in Arrow, for rows.
_COMPARISONS = {
    "<": (operator.lt, "less"),
    "<=": (operator.le, "less_equal"),
    ">": (operator.gt, "greater"),
    ">=": (operator.ge, "greater_equal"),
}
# After any word: a number, or a year and then ever smaller parts of it, as in 2025-03-31T06.
_ORDERED = re.compile(r"(\D*)(\d+|\d{4}([\W_TQW]+\d+)+Z?)")
_DAY = re.compile(r"((?:19|2\d)\d\d)(?:(\d\d)(\d\d)|[-_./](\d\d?)[-_./](\d\d?))([ T].*)?")


class Condition(NamedTuple):
    """One entry of `input.filter`. The operand of `in` and `not in` is a tuple."""

    column: str
    operator: str
    operand: Any

    @property
    def operands(self) -> tuple[Any, ...]:
        return self.operand if isinstance(self.operand, tuple) else (self.operand,)

    @property
    def negated(self) -> bool:
        return self.operator in ("!=", "not in")

    def holds_for_rows(self, column: pa.Array) -> np.ndarray:
        column = undictionary(column)
        if pa.types.is_duration(column.type):
            column = in_days(column)
        elif pa.types.is_float16(column.type):
            column = column.cast(pa.float32())
        missing = to_numpy(pc.is_null(column, nan_is_null=True), bool)
        operands = [value for value in self.operands if value is not None]
        found = np.zeros(len(column), bool)
        if operands and not pa.types.is_null(column.type):
            column, values = self._typed(column, operands)
            if self.operator in _COMPARISONS:
                _, arrow_function = _COMPARISONS[self.operator]
                matched = pc.call_function(arrow_function, [column, values[0]])
            else:
                matched = _is_in(column, values)
            found = to_numpy(matched, bool)
        if self.negated:
            return ~found & ~missing
        return found | missing if None in self.operands else found

    def _typed(self, column: pa.Array, operands: list[Any]) -> tuple[pa.Array, pa.Array]:
        """Return the column and the operands in one type."""
        kind = kind_of(column.type)
        problem = f"input.filter compares {self.column!r}, of type {column.type}, with"
        if kind == "text" and not all(isinstance(value, str) for value in operands):
            raise ConfigError(f"{problem} {self.operand!r}. Put the value in quotes.")
        words = texts(map(str, operands))
        # Each is a type to parse the operands as, and the type in which to compare.
        attempts = [(column.type, column.type)]
        if kind == "number":  # 2.5 against whole numbers, or 300 against bytes
            attempts.append((pa.float64(), pa.float64()))
        elif pa.types.is_timestamp(column.type):  # a time with no zone is read as UTC
            attempts.append((pa.timestamp(column.type.unit), column.type))
        for parsed_as, common in attempts:
            try:
                return column.cast(common, safe=False), words.cast(parsed_as).cast(common)
            except pa.ArrowInvalid, pa.ArrowNotImplementedError:
                continue
        raise ConfigError(f"{problem} {self.operand!r}, which is not such a value.")

    def holds_for_key(self, key: str | None) -> bool:
        """Compare a folder key as text, or as a number with an operand that is one."""
        if key is None:
            return not self.negated and None in self.operands
        pairs = [_alike(key, value) for value in self.operands if value is not None]
        if self.operator in _COMPARISONS:
            compare, _ = _COMPARISONS[self.operator]
            return all(pair and compare(*pair) for pair in pairs)
        is_equal = any(pair and pair[0] == pair[1] for pair in pairs)
        return not is_equal if self.negated else is_equal

    def check_keys(self, keys: Iterable[str | None]) -> None:
        """Refuse a number that several spellings of a key match, as 7 does 007 and 7."""
        if self.operator in _COMPARISONS:
            return
        for value in self.operands:
            equal = Condition(self.column, "==", value)
            same = sorted(key for key in set(keys) if key and equal.holds_for_key(key))
            if len(same) > 1:
                raise ConfigError(
                    f"input.filter: {value!r} could mean any of the {self.column!r} folders "
                    f"{listing(same)}. Put the one that you mean in quotes."
                )


def _is_in(column: pa.Array, values: pa.Array) -> pa.Array:
    if len(values) == 1:
        return pc.equal(column, values[0])
    if pa.types.is_floating(values.type):
        # Unlike equal, is_in tells -0.0 from 0.0.
        zeros = values.filter(to_arrow(to_numpy(values, np.float64) == 0))
        values = pa.concat_arrays([values, pc.negate(zeros)])
    return pc.is_in(column, values)


def _alike(key: str, value: Any) -> tuple[Any, Any] | None:
    """Return a folder key and an operand in one type, or None if the key is not of that type."""
    if isinstance(value, bool):
        return key.lower(), str(value).lower()
    if isinstance(value, str):
        return key, value
    try:
        return (Decimal(key), Decimal(str(value))) if Decimal(key).is_finite() else None
    except InvalidOperation:
        return None


class Selection(NamedTuple):
    """A source may use this to pass over whole partitions. The reader checks the rows."""

    conditions: list[Condition]
    latest: str | None = None  # a column

    @property
    def on_latest(self) -> list[Condition]:
        """The conditions that say among which values the newest is sought."""
        return [condition for condition in self.conditions if condition.column == self.latest]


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
