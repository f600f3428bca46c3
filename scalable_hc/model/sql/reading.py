"""The user's columns as numbers, and the run's filter, in SQL."""

import re
import unicodedata
from datetime import UTC, datetime
from functools import cache

import numpy as np
from sqlglot import Dialect, exp

from scalable_hc.model import StoredColumn
from scalable_hc.model.sql.syntax import Sql, filled, stored
from scalable_hc.tables import text_format
from scalable_hc.tables.filters import Condition
from scalable_hc.tables.text_format import TextFormat
from scalable_hc.tables.values import UNITS_IN_DAY

_OPERATORS = {"<": exp.LT, "<=": exp.LTE, ">": exp.GT, ">=": exp.GTE}
_FLOATS = ("halffloat", "float", "double")
_LIKE_POSTGRES = ("duckdb", "postgres")

# PostgreSQL casts a boolean to no other number than an integer.
_OF_BOOLEAN = "CAST(CAST($x AS INTEGER) AS DOUBLE)"
_OF_BOOLEAN_OR_NUMBER = """
    CASE LOWER(CAST($x AS TEXT)) WHEN 'true' THEN 1 WHEN 'false' THEN 0
    ELSE CAST(CAST($x AS TEXT) AS DOUBLE) END
"""
# Parquet holds a duration as a whole number of its unit, and only some loaders make it an interval.
_DAYS_OF_UNITS = "CAST($x AS DOUBLE) / $units"
_DAYS_OF_UNITS_OR_INTERVAL = """
    CASE WHEN REGEXP_MATCHES(CAST($x AS TEXT), '^-?[0-9]+$')
    THEN CAST(CAST($x AS TEXT) AS DOUBLE) / $units
    ELSE CAST(EXTRACT(EPOCH FROM CAST(CAST($x AS TEXT) AS INTERVAL)) AS DOUBLE) / 86400 END
"""
# These follow `TextFormat.read`.
_SIGN_FIRST = """
    CASE WHEN $x LIKE '(%)' THEN '-' || SUBSTRING($x, 2, LENGTH($x) - 2)
    WHEN $x LIKE '%-' THEN '-' || SUBSTRING($x, 1, LENGTH($x) - 1) ELSE $x END
"""
_OF_NUMBER_TEXT = """
    CASE WHEN REGEXP_MATCHES($x, $comma_thousands) THEN CAST(REPLACE($x, ',', '') AS DOUBLE)
    WHEN REGEXP_MATCHES($x, $decimal_comma)
    THEN CAST(REPLACE(REPLACE($x, '.', ''), ',', '.') AS DOUBLE)
    WHEN REGEXP_MATCHES($x, $plain) THEN CAST($x AS DOUBLE) END
"""
_OF_DECIMAL_COMMA = """
    CASE WHEN REGEXP_MATCHES($x, $ambiguous)
    THEN CAST(REPLACE(REPLACE($x, '.', ''), ',', '.') AS DOUBLE) ELSE $otherwise END
"""
_OF_FLAG_TEXT = """
    CASE WHEN LOWER($x) IN ('true', '1') THEN 1e0 WHEN LOWER($x) IN ('false', '0') THEN 0e0 END
"""
_DAYS_FIRST = """
    CASE WHEN NOT REGEXP_MATCHES($x, $clock) THEN NULL WHEN $x NOT LIKE '%day%' THEN '0:' || $x
    ELSE REPLACE(REPLACE(REPLACE($x, ',', ''), 's', ''), 'day', ':') END
"""
_DAYS_OF_CLOCK = """
    (CAST(SPLIT_PART($x, ':', 1) AS DOUBLE) * 86400 + CAST(SPLIT_PART($x, ':', 2) AS DOUBLE) * 3600
    + CAST(SPLIT_PART($x, ':', 3) AS DOUBLE) * 60 + CAST(SPLIT_PART($x, ':', 4) AS DOUBLE)) / 86400
"""


def as_number(column: StoredColumn, dialect: str, may_be_boolean: bool = False) -> Sql:
    """Return a column of numbers as double precision, and one of durations in days."""
    kind, value = column.type or "", stored(column)
    if kind.startswith("duration"):
        units = UNITS_IN_DAY[kind.removeprefix("duration[").removesuffix("]")]
        template = _DAYS_OF_UNITS_OR_INTERVAL if dialect in _LIKE_POSTGRES else _DAYS_OF_UNITS
        return filled(template, x=value, units=units)
    if kind == "bool":
        return filled(_OF_BOOLEAN, x=value)
    if not kind and may_be_boolean:
        return filled(_OF_BOOLEAN_OR_NUMBER, x=value)
    return filled("CAST($x AS DOUBLE)", x=value)


def as_category(column: StoredColumn) -> Sql:
    """Return a column that is used as text. Fractions stay numbers, since their spellings vary."""
    if column.type in _FLOATS:
        return stored(column)
    return filled("CAST($x AS TEXT)", x=stored(column))


def category(value: str, column: StoredColumn) -> Sql:
    """Return one of the values of `as_category`."""
    return _fraction(float(value), column) if column.type in _FLOATS else exp.Literal.string(value)


def _fraction(value: float, column: StoredColumn) -> Sql:
    """Return the number that a column of floats holds for `value`: 0.1 is another in 32 bits.

    It is rounded here, since FLOAT has 64 bits in many databases.
    """
    if column.type != "double" and abs(value) <= float(np.finfo(np.float32).max):
        value = float(np.float32(value))
    return exp.cast(exp.Literal.string(repr(value)), "DOUBLE")


def component(column: StoredColumn, place: int, dialect: str) -> Sql:
    """Return one number of an array. `place` counts from 0, whatever the dialect does."""
    # sqlglot shifts a literal index only where it can work out the types, and never this text.
    index = exp.var(str(place + Dialect.get_or_raise(dialect).INDEX_OFFSET))
    return exp.cast(exp.Bracket(this=stored(column), expressions=[index]), "DOUBLE")


def undecorated(column: StoredColumn, dialect: str) -> Sql:
    """Return numbers that are stored as text, without spaces, currency signs and the like."""
    bare: Sql = exp.RegexpReplace(
        this=filled("CAST($x AS TEXT)", x=stored(column)),
        expression=exp.Literal.string(_decoration()),
        replacement=exp.Literal.string(""),
        # The others replace every match unasked.
        modifiers=exp.Literal.string("g") if dialect in _LIKE_POSTGRES else None,
    )
    for look_alike, plain in text_format.LOOK_ALIKES.items():  # MySQL has no TRANSLATE.
        bare = filled("REPLACE($x, $old, $new)", x=bare, old=look_alike, new=plain)
    return bare


def in_order(undecorated_text: Sql, format_: TextFormat) -> Sql:
    """Return (12) and 12- as -12, with no unit, and a duration as days:hours:minutes:seconds."""
    if format_.type == "duration":
        clock = re.sub(r"\?P<\w+>|\?:", "", text_format.CLOCK)  # Few databases know named groups.
        return filled(_DAYS_FIRST, x=undecorated_text, clock=clock)
    if format_.unit:
        undecorated_text = filled("REPLACE($x, $unit, '')", x=undecorated_text, unit=format_.unit)
    return filled(_SIGN_FIRST, x=undecorated_text)


def parsed(text: Sql, format_: TextFormat) -> Sql:
    """Return text that is `in_order` as a number, or as null if it is none."""
    if format_.type in ("flag", "duration"):
        return filled(_OF_FLAG_TEXT if format_.type == "flag" else _DAYS_OF_CLOCK, x=text)
    number = filled(
        _OF_NUMBER_TEXT,
        x=text,
        comma_thousands=text_format.COMMA_THOUSANDS,
        decimal_comma=text_format.DECIMAL_COMMA,
        plain=text_format.PLAIN,
    )
    if format_.notation != ",":
        return number
    return filled(_OF_DECIMAL_COMMA, x=text, ambiguous=text_format.AMBIGUOUS, otherwise=number)


@cache
def _decoration() -> str:
    """The characters are spelt out, since few databases know Unicode's classes."""
    characters = map(chr, range(0x10000))
    signs = "".join(c for c in characters if unicodedata.category(c) in ("Sc", "Zs"))
    return f"[\\s{signs}%'\N{RIGHT SINGLE QUOTATION MARK}]"


def holds(condition: Condition, column: StoredColumn, dialect: str) -> Sql:
    """Return a condition of `input.filter`, in which NaN counts as null."""
    subject = _compared(condition, column, dialect)
    operands = [_operand(value, column) for value in condition.operands if value is not None]
    if condition.operator in _OPERATORS:
        return _OPERATORS[condition.operator](this=subject, expression=operands[0])
    is_null, is_listed = subject.is_(exp.null()), subject.isin(*operands)
    if condition.negated:
        return exp.not_(is_listed if operands else is_null)
    tests = [is_listed] if operands else []
    if None in condition.operands:
        tests.append(is_null)
    return exp.or_(*tests) if tests else filled("1 = 0")


def _compared(condition: Condition, column: StoredColumn, dialect: str) -> Sql:
    """Return the column in the form in which a condition compares it."""
    kind, value = column.type or "", stored(column)
    operand_types = {type(operand) for operand in condition.operands}
    if kind.startswith("duration"):
        return as_number(column, dialect)
    # A key in a folder's name, as in year=2026, is text that the filter compares as a number.
    if kind.endswith(("string", "string_view")) and operand_types & {int, float}:
        return as_number(column, dialect)
    # A column of unknown type may hold NaN if it is compared with numbers, or only with null.
    if kind in _FLOATS or (not kind and not operand_types & {str, bool}):
        # Some databases sort NaN above every number.
        return filled("CASE WHEN LOWER(CAST($x AS TEXT)) <> 'nan' THEN $x END", x=value)
    return value


def _operand(value: bool | float | str, column: StoredColumn) -> Sql:
    """Return a value of a condition as a literal of the column's type."""
    kind = column.type or ""
    if kind == "bool":
        return exp.convert(str(value).lower() in ("true", "1"))
    if kind in _FLOATS:
        return _fraction(float(value), column)
    if kind.startswith("timestamp") and "tz=" in kind:
        return filled("CAST($time AS TIMESTAMPTZ)", time=_with_zone(str(value)))
    if kind.startswith("timestamp"):
        return exp.cast(exp.convert(value), "TIMESTAMP")
    if kind.startswith("date"):
        return exp.cast(exp.convert(value), "DATE")
    return exp.convert(value)


def _with_zone(time: str) -> str:
    """A filter reads a time with no zone as UTC, and a database as its session's zone."""
    moment = datetime.fromisoformat(time)
    return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).isoformat(" ")
