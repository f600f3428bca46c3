"""The type of each CSV column, and the SQL that reads it.

DuckDB judges the types. It is overruled only where it would change a value (yes as true, a
23-digit id as a float, a German 1.234 as a fraction) or leave a number such as 2,25 as text.
"""

from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from scalable_hc.errors import InputError
from scalable_hc.sources.csv.quoting import quoted_list, quoted_name, quoted_text
from scalable_hc.sources.number_text import matches

# These mean "missing" among numbers, flags and dates. In a column of text, NA is Namibia.
NULLS = [
    *("", " ", "-", "?", "NA", "N/A", "n/a", "NULL", "null", "None", "NaN", "nan", "<NA>", "\\N"),
    *("#N/A", "#DIV/0!", "#VALUE!", "#REF!", "#NUM!"),
]
TEXT, WHOLE, FRACTION, EMPTY = "VARCHAR", "BIGINT", "DOUBLE", "NULL"
_KEPT_TYPES = (WHOLE, FRACTION, "BOOLEAN", "DATE", "TIME", "TIMESTAMP", "TIMESTAMP WITH TIME ZONE")
_OTHER_MARK = {".": ",", ",": "."}
_SPACES = r" \x{a0}\x{202f}'"  # what else may stand between thousands


class Column(NamedTuple):
    """What one file, or all of them, show of a column."""

    type: str  # in DuckDB's words
    path: str  # a file that has it
    marks: frozenset[str] = frozenset()  # decimal marks under which its first values are numbers
    marked_value: str | None = None  # one of them that is more than sign and digits
    is_padded: bool = False  # a space follows each delimiter
    is_grouped: bool = False  # something other than a point parts the digits of a value
    may_swap_day_and_month: bool = False


def judged_column(sniffed_type: str, values: pa.Array, path: str) -> Column:
    """Return a column's facts from DuckDB's type for it and its first values, as text."""
    if not len(values):
        return Column(EMPTY, path)
    is_padded = bool(matches(values, "^ ").all())
    values = pc.utf8_trim_whitespace(values)
    is_long_id = sniffed_type == FRACTION and matches(values, r"^\d{19,}$").any()
    is_yes_or_no = sniffed_type == "BOOLEAN" and not matches(values, "(?i)^(true|false)$").all()
    if is_long_id or is_yes_or_no or sniffed_type not in (TEXT, *_KEPT_TYPES):
        return Column(TEXT, path, is_padded=is_padded)
    if sniffed_type not in (TEXT, FRACTION):
        may_swap = matches(values, r"^(0?\d|1[0-2])\D(0?\d|1[0-2])\D").all()
        is_date = sniffed_type.startswith(("DATE", "TIMESTAMP"))
        return Column(sniffed_type, path, may_swap_day_and_month=bool(is_date and may_swap))
    marks = frozenset(mark for mark in _OTHER_MARK if matches(values, _notation(mark)).all())
    marked = pc.filter(values, pc.match_substring_regex(values, r"\d\D"))
    marked_value = marked[0].as_py() if marks and len(marked) else None
    is_grouped = sniffed_type == TEXT and bool(matches(values, rf"\d[,{_SPACES}]\d").any())
    return Column(sniffed_type, path, marks, marked_value, is_padded, is_grouped)


def _notation(mark: str) -> str:
    """Return a pattern for the numbers with this decimal mark. Codes such as 007 are none."""
    grouped = rf"[1-9]\d{{0,2}}([{_OTHER_MARK[mark]}{_SPACES}]\d{{3}})+"
    return rf"^[+-]?(0|[1-9]\d*|{grouped})([{mark}]\d+)?([eE][+-]?\d+)?$"


class Judged(NamedTuple):
    """The columns of one file, and whether commas part them."""

    columns: dict[str, Column]
    has_commas: bool


class Reading(NamedTuple):
    """How a column is read in every file."""

    type: str
    mark: str | None = None  # the decimal mark, for numbers that DuckDB cannot read by itself
    is_padded: bool = False

    def expression(self, name: str, time_format: str | None, exactly: bool) -> str:
        """Return the SQL that makes the column's values of its text, and fails on any other.

        `exactly` is for types that only the first rows have suggested.
        """
        text = quoted_name(name)
        if self.type == TEXT:
            return f"ltrim({text})" if self.is_padded else text
        is_missing = f"{text} ISNULL OR list_contains({quoted_list(NULLS)}, trim({text}))"
        if self.mark:
            is_missing = f"{text} ISNULL OR NOT regexp_matches({text}, '[0-9]')"
        problem = quoted_text(f"the column {name!r} holds a value unlike its others: ")
        otherwise = f"CASE WHEN {is_missing} THEN NULL ELSE error({problem} || {text}) END"
        return f"coalesce({self._value_or_null(text, time_format, exactly)}, {otherwise})"

    def _value_or_null(self, text: str, time_format: str | None, exactly: bool) -> str:
        if self.mark:
            is_number = f"regexp_matches(trim({text}), {quoted_text(_notation(self.mark))})"
            grouping = quoted_text(f"[{_OTHER_MARK[self.mark]}{_SPACES}]")
            plain = f"replace(regexp_replace({text}, {grouping}, '', 'g'), ',', '.')"
            return f"CASE WHEN {is_number} THEN {plain}::DOUBLE END"
        if self.type == EMPTY:
            return "NULL::DOUBLE"
        if time_format:
            return f"try_strptime({text}, {quoted_text(time_format)})::{self.type}"
        value = f"TRY_CAST({text} AS {self.type})"
        if self.type == WHOLE and exactly:  # DuckDB would round 1.5, and take 007 for 7.
            return f"CASE WHEN {value}::VARCHAR = ltrim({text}, ' ') THEN {value} END"
        return value


def agreed_columns(
    files: list[Judged], decimal: str | None, compared: set[str]
) -> dict[str, Reading]:
    """Return one reading of each column that holds the values of all the files.

    `decimal` is `input.csv.decimal`, and `compared` holds the columns whose values choose rows.
    """
    by_name: dict[str, list[Column]] = {}
    for file in files:
        for name, column in file.columns.items():
            by_name.setdefault(name, []).append(column)
    usual_mark = decimal or _usual_mark(files)
    readings = {}
    for name, columns in by_name.items():
        filled = [column for column in columns if column.type != EMPTY]
        if name in compared and filled and all(c.may_swap_day_and_month for c in filled):
            raise InputError(
                f"The dates of {name!r} in {filled[0].path} can be read with the day or the month "
                "first, so they cannot choose rows. Write them as 2025-03-31."
            )
        readings[name] = _reading(name, filled, usual_mark)
    return readings


def _usual_mark(files: list[Judged]) -> str | None:
    """Return the decimal mark that the files show, if they show just one."""
    marks = [column.marks for file in files for column in file.columns.values()]
    shown = {mark for some in marks if len(some) == 1 for mark in some}
    if not shown and all(file.has_commas for file in files):
        return "."
    return shown.pop() if len(shown) == 1 else None


def _reading(name: str, columns: list[Column], usual_mark: str | None) -> Reading:
    """Return how to read a column, from what each file that has values in it shows."""
    types = {column.type for column in columns}
    not_whole = [column for column in columns if column.type != WHOLE]
    # The decimal marks under which the values of all files are numbers.
    marks = {mark for mark in _OTHER_MARK if all(mark in column.marks for column in not_whole)}
    marked = next((column for column in not_whole if column.marked_value), None)
    if marks and marked:
        has_point_or_comma = any(mark in str(marked.marked_value) for mark in _OTHER_MARK)
        if len(marks) > 1 and usual_mark is None and has_point_or_comma:
            raise InputError(
                f"{marked.path} has {marked.marked_value} in the column {name!r}, which can be a "
                "fraction or thousands. Say which mark is the decimal one, with "
                "--set input.csv.decimal=point or --set input.csv.decimal=comma."
            )
        mark = usual_mark if usual_mark in marks else max(marks)  # The point wins a tie.
        if mark == "," or any(column.is_grouped for column in columns):
            return Reading(FRACTION, mark)
    is_padded = all(column.is_padded for column in columns)
    return Reading(_common_type(types), is_padded=is_padded)


def _common_type(types: set[str]) -> str:
    if len(types) <= 1:
        return next(iter(types), EMPTY)
    if types == {WHOLE, FRACTION}:
        return FRACTION
    return "TIMESTAMP" if types == {"DATE", "TIMESTAMP"} else TEXT
