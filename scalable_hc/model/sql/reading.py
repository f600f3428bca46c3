"""The user's columns as numbers, and the run's filter, in SQL."""

import re
import unicodedata
from datetime import UTC, datetime
from functools import cache

import numpy as np
from sqlglot import Dialect, exp

from scalable_hc.errors import ConfigError
from scalable_hc.model import InputShape, StoredColumn
from scalable_hc.model.sql.syntax import Sql, node
from scalable_hc.tables import text_format
from scalable_hc.tables.filters import Condition
from scalable_hc.tables.text_format import TextFormat
from scalable_hc.tables.values import UNITS_IN_DAY

_OPERATORS = {"<": exp.LT, "<=": exp.LTE, ">": exp.GT, ">=": exp.GTE}
_FLOATS = ("halffloat", "float", "double")
# What a database lacks, though sqlglot writes it without complaint.
_LACKS = {
    "sqlite": ("structs", "arrays", "regular expressions", "timestamps"),
    **dict.fromkeys(("fabric", "mysql", "tsql"), ("structs", "arrays")),
}


class UserColumn:
    """A column of the user's table, and the ways to read it in one dialect."""

    def __init__(self, name: str, shape: InputShape, dialect: str) -> None:
        stored = shape.columns.get(name, StoredColumn((name,)))
        self.type, self._dialect = stored.type or "", dialect
        self._name, *fields = stored.path
        self.value: Sql = exp.column(self._name, quoted=True)
        for field in fields:  # Without the brackets, PostgreSQL would take the struct for a table.
            self._need("structs")
            inner = exp.to_identifier(field, quoted=True)
            self.value = exp.Dot(this=exp.paren(self.value), expression=inner)
        self._text = t"CAST({self.value} AS TEXT)"

    def _need(self, ability: str) -> None:
        if ability in _LACKS.get(self._dialect, ()):
            raise ConfigError(
                f"This model's query cannot be written for {self._dialect}, which has no "
                f"{ability}: the column {self._name!r} needs them. Fit without it, or label the "
                "rows with `scalable-hc predict`."
            )

    def as_number(self, may_be_boolean: bool = False) -> Sql:
        """Return numbers as double precision, and durations in days."""
        if self.type.startswith("duration"):
            return self._in_days()
        if self.type == "bool":  # PostgreSQL casts a boolean to no other number than an integer.
            return t"CAST(CAST({self.value} AS INTEGER) AS DOUBLE)"
        if not self.type and may_be_boolean:
            return t"""CASE LOWER({self._text}) WHEN 'true' THEN 1 WHEN 'false' THEN 0
                ELSE CAST({self._text} AS DOUBLE) END"""
        return t"CAST({self.value} AS DOUBLE)"

    def _in_days(self) -> Sql:
        """Parquet holds a whole number of its unit, and only some loaders make that an interval."""
        units = float(UNITS_IN_DAY[self.type.removeprefix("duration[").removesuffix("]")])
        if self._dialect not in ("duckdb", "postgres"):
            return t"CAST({self.value} AS DOUBLE) / {units}"
        return t"""CASE WHEN REGEXP_MATCHES({self._text}, '^-?[0-9]+$')
            THEN CAST({self._text} AS DOUBLE) / {units}
            ELSE CAST(EXTRACT(EPOCH FROM CAST({self._text} AS INTERVAL)) AS DOUBLE) / 86400 END"""

    def as_category(self) -> Sql:
        """Return the values as text. Fractions stay numbers, since their spellings vary."""
        return self.value if self.type in _FLOATS else self._text

    def category(self, value: str) -> Sql:
        """Return one of the values of `as_category`."""
        return self._fraction(float(value)) if self.type in _FLOATS else value

    def _fraction(self, value: float) -> Sql:
        """Return the number that a column of floats holds for `value`: 0.1 is another in 32 bits.

        It is rounded here, since FLOAT has 64 bits in many databases.
        """
        if self.type != "double" and abs(value) <= float(np.finfo(np.float32).max):
            value = float(np.float32(value))
        return t"CAST({repr(value)} AS DOUBLE)"

    def component(self, place: int) -> Sql:
        """Return one number of an array. `place` counts from 0, whatever the dialect does."""
        self._need("arrays")
        # sqlglot shifts a literal index only where it can work out the types, and never this text.
        index = exp.var(str(place + Dialect.get_or_raise(self._dialect).INDEX_OFFSET))
        return exp.cast(exp.Bracket(this=self.value, expressions=[index]), "DOUBLE")

    def undecorated(self) -> Sql:
        """Return numbers that are stored as text, without spaces, currency signs and the like."""
        self._need("regular expressions")
        # Unlike DuckDB's function, this node replaces every match in every dialect.
        bare: Sql = exp.RegexpReplace(
            this=node(self._text), expression=node(_decoration()), replacement=node("")
        )
        for look_alike, plain in text_format.LOOK_ALIKES.items():  # MySQL has no TRANSLATE.
            bare = t"REPLACE({bare}, {look_alike}, {plain})"
        return bare

    def meets(self, condition: Condition) -> Sql:
        """Return a condition of `input.filter`, in which NaN counts as null."""
        x = self._compared(condition)
        operands = [self._operand(value) for value in condition.operands if value is not None]
        if condition.operator in _OPERATORS:
            return _OPERATORS[condition.operator](this=node(x), expression=node(operands[0]))
        if condition.negated:
            return t"NOT {x} IN ({operands})" if operands else t"NOT {x} IS NULL"
        if None in condition.operands:
            return t"{x} IN ({operands}) OR {x} IS NULL" if operands else t"{x} IS NULL"
        return t"{x} IN ({operands})" if operands else t"1 = 0"

    def _compared(self, condition: Condition) -> Sql:
        """Return the column in the form in which a condition compares it."""
        operand_types = {type(operand) for operand in condition.operands}
        if self.type.startswith("duration"):
            return self._in_days()
        # A key in a folder's name, as in year=2026, is text that the filter compares as a number.
        if self.type.endswith(("string", "string_view")) and operand_types & {int, float}:
            return self.as_number()
        # A column of unknown type may hold NaN if it is compared with numbers, or only with null.
        if self.type in _FLOATS or (not self.type and not operand_types & {str, bool}):
            # Some databases sort NaN above every number.
            return t"CASE WHEN LOWER({self._text}) <> 'nan' THEN {self.value} END"
        return self.value

    def _operand(self, value: bool | float | str) -> Sql:
        """Return a value of a condition as a literal of the column's type."""
        if self.type == "bool":
            return str(value).lower() in ("true", "1")
        if self.type in _FLOATS:
            return self._fraction(float(value))
        if self.type.startswith("timestamp"):
            self._need("timestamps")
            if "tz=" in self.type:
                return t"CAST({_with_zone(str(value))} AS TIMESTAMPTZ)"
            return exp.cast(exp.convert(value), "TIMESTAMP")
        return t"CAST({value} AS DATE)" if self.type.startswith("date") else exp.convert(value)


def _with_zone(time: str) -> str:
    """A filter reads a time with no zone as UTC, and a database as its session's zone."""
    moment = datetime.fromisoformat(time)
    return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).isoformat(" ")


@cache
def _decoration() -> str:
    """The characters are spelt out, since few databases know Unicode's classes."""
    characters = map(chr, range(0x10000))
    signs = "".join(c for c in characters if unicodedata.category(c) in ("Sc", "Zs"))
    return f"[\\s{signs}%'\N{RIGHT SINGLE QUOTATION MARK}]"


def in_order(x: Sql, format_: TextFormat) -> Sql:
    """Return (12) and 12- as -12, with no unit, and a duration as days:hours:minutes:seconds.

    `x` is `undecorated`. This and `parsed` follow `TextFormat.read`.
    """
    if format_.type == "duration":
        clock = re.sub(r"\?P<\w+>|\?:", "", text_format.CLOCK)  # Few databases know named groups.
        return t"""CASE WHEN NOT REGEXP_MATCHES({x}, {clock}) THEN NULL
            WHEN {x} NOT LIKE '%day%' THEN '0:' || {x}
            ELSE REPLACE(REPLACE(REPLACE({x}, ',', ''), 's', ''), 'day', ':') END"""
    if format_.unit:
        x = t"REPLACE({x}, {format_.unit}, '')"
    return t"""CASE WHEN {x} LIKE '(%)' THEN '-' || SUBSTRING({x}, 2, LENGTH({x}) - 2)
        WHEN {x} LIKE '%-' THEN '-' || SUBSTRING({x}, 1, LENGTH({x}) - 1) ELSE {x} END"""


def parsed(x: Sql, format_: TextFormat) -> Sql:
    """Return text that is `in_order` as a number, or as null if it is none."""
    if format_.type == "flag":
        return t"""CASE WHEN LOWER({x}) IN ('true', '1') THEN 1e0
            WHEN LOWER({x}) IN ('false', '0') THEN 0e0 END"""
    if format_.type == "duration":
        parts = [t"CAST(SPLIT_PART({x}, ':', {n}) AS DOUBLE)" for n in (1, 2, 3, 4)]
        return t"({parts[0]} * 86400 + {parts[1]} * 3600 + {parts[2]} * 60 + {parts[3]}) / 86400"
    with_comma = t"CAST(REPLACE(REPLACE({x}, '.', ''), ',', '.') AS DOUBLE)"
    number = t"""CASE
        WHEN REGEXP_MATCHES({x}, {text_format.COMMA_THOUSANDS})
        THEN CAST(REPLACE({x}, ',', '') AS DOUBLE)
        WHEN REGEXP_MATCHES({x}, {text_format.DECIMAL_COMMA}) THEN {with_comma}
        WHEN REGEXP_MATCHES({x}, {text_format.PLAIN}) THEN CAST({x} AS DOUBLE) END"""
    if format_.notation != ",":
        return number
    is_ambiguous = t"REGEXP_MATCHES({x}, {text_format.AMBIGUOUS})"
    return t"CASE WHEN {is_ambiguous} THEN {with_comma} ELSE {number} END"
