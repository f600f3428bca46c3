"""Which rows of a CSV file are its table: where the header is, and which rows are strays."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from scalable_hc.arrays import null_where, to_arrow, to_numpy
from scalable_hc.tables.text_format import BLANK, matches, where

TOP_ROWS = 200
_MOST_TITLE_ROWS = 30
_FEWEST_ROWS, _ROWS_TO_JUDGE = 10, 30
_ROWS_OF_A_SPREADSHEET = 1 << 20
_LETTERS = "A-Za-z\u00c0-\u1fff\u3040-\ud7af"
# A number, an amount, a date or a vector, roughly: what no header holds.
_FIGURE = rf"^([A-Z]{{3}} )?[^{_LETTERS}]*\d([^{_LETTERS}]|[eETZ])*( [A-Za-z]{{1,3}})?$"
_CODE = r"^\s*[\w-]*\d[\w-]*\s*$"
_TOTAL = r"(?i)^\s*((grand |sub-?)?totals?|sum|summe|gesamt|totale|totaal|итого|合计|合計):?\s*$"
_REMARK = r"^#|\S\s+\S"


class Row(NamedTuple):
    """The fields of a row, and the line on which it begins, counted from 1."""

    line: int
    fields: list[str]


@dataclass(frozen=True)
class CsvLayout:
    """The table in a file, as its first rows show it."""

    top: list[Row]  # none of them empty

    @cached_property
    def width(self) -> int:
        widths = Counter(len(row.fields) for row in self.top)
        return max(widths, key=lambda width: width * widths[width], default=0)

    @cached_property
    def _columns(self) -> list[list[str]]:
        """The values that are not blank, well below any header."""
        rows = [row.fields for row in self.top if len(row.fields) == self.width]
        columns = zip(*rows[len(rows) // 2 :][-_ROWS_TO_JUDGE:], strict=True)
        return [[value for value in column if not re.match(BLANK, value)] for column in columns]

    @cached_property
    def _figure_columns(self) -> list[int]:
        return [at for at, values in enumerate(self._columns) if _share(_FIGURE, values) > 0.5]

    def _names_columns(self, fields: list[str]) -> bool:
        """Return whether a row has words over the figures, or else 0, 1, 2 or years."""
        cells = [fields[at].strip() for at in self._figure_columns if fields[at].strip()]
        figures = [cell for cell in cells if re.match(_FIGURE, cell)]
        if len(figures) > 1 and re.fullmatch(r"0|(19|20)\d\d", figures[0]):
            counted = [str(int(figures[0]) + step) for step in range(len(figures))]
            if figures == counted:
                return True
        words = [cell for cell in cells if cell not in figures and not re.match(BLANK, cell)]
        if not words:
            return not self._figure_columns or not (cells or fields[0])
        # One word among many figures is an answer, unless it stands first, as in id,2020,2015.
        stands_first = words[0] == fields[0] and not re.match(_CODE, words[0])
        return len(words) >= len(figures) or stands_first

    @cached_property
    def header(self) -> Row | None:
        """The first row of full width, if it names the columns. Titles may be padded to that."""
        top = self.top[:_MOST_TITLE_ROWS]
        full = [row for row in top if len(row.fields) == self.width]
        for row in full:
            is_title = row.fields[0].startswith("#") or 2 * _n_filled(row) <= self.width
            if not is_title:
                if self._names_columns(row.fields):
                    return row
                break
        if not full or self._names_columns(full[0].fields):
            return next(iter(full), None)
        # R names no column for its row names, and some writers end each row with a delimiter.
        above = top[top.index(full[0]) - 1]
        if above.line < full[0].line and len(above.fields) == self.width - 1 > 1:
            if not self._columns[-1]:
                return Row(above.line, [*above.fields, ""])
            if len(set(self._columns[0])) == len(self._columns[0]):
                return Row(above.line, ["", *above.fields])
        return None

    @cached_property
    def titles(self) -> list[Row]:
        """The rows above the header. Without a header, only comments are sure to be titles."""
        if self.header:
            return [row for row in self.top if row.line < self.header.line]
        return [row for row in self.top[:_MOST_TITLE_ROWS] if _is_comment(row, self.width)]

    @property
    def merit(self) -> tuple[bool, bool, bool]:
        """Of two readings of a file, the one with the greater merit is right."""
        is_even = all(len(row.fields) == self.width for row in self.top[len(self.titles) :])
        return self.width > 1, self.header is not None, is_even

    @cached_property
    def names(self) -> list[str]:
        given = self.header.fields if self.header else [""] * self.width
        names, taken = [], Counter[str]()
        for at, name in enumerate(given):
            name = name.strip() or f"column{at:0{len(str(self.width - 1))}}"
            while n_alike := taken[name.lower()]:
                taken[name.lower()] += 1
                name = f"{name}_{n_alike}"
            taken[name.lower()] += 1
            names.append(name)
        return names

    def is_header(self, fields: Sequence[str | None]) -> bool:
        """Return whether a row is the header again, as in files that were joined."""
        again = [(field or "").strip('\ufeff" ') for field in fields]
        return self.header is not None and again == [f.strip('" ') for f in self.header.fields]

    def sort_out(self, rows: pa.RecordBatch) -> tuple[np.ndarray, np.ndarray]:
        """Return the numbers of the rows that repeat the header, and of the other strays."""
        again = []
        if self.header:
            at, name = [pair for pair in enumerate(self.header.fields) if pair[1].strip()][-1]
            alike = np.flatnonzero(to_numpy(pc.ends_with(rows[at], name.lstrip()), bool))
            again = [n for n in alike if self.is_header([c[n].as_py() for c in rows.columns])]
        is_stray = self._are_strays(rows)
        is_stray[again] = False
        return np.array(again, np.int64), np.flatnonzero(is_stray)

    def _are_strays(self, rows: pa.RecordBatch) -> np.ndarray:
        """Return which rows are totals by name, or have words and no figure, or only a remark."""
        is_stray = np.zeros(len(rows), bool)
        if len(self.top) < _FEWEST_ROWS or not self._figure_columns:
            return is_stray
        doubtful = np.flatnonzero(~matches(rows[0], _CODE))  # C1001 begins a row of data.
        if self._is_unusual_first(_TOTAL):
            is_stray[doubtful] = matches(rows[0].take(to_arrow(doubtful)), _TOTAL)
        for at in self._figure_columns:
            if not len(doubtful):
                return is_stray
            doubtful = doubtful[~matches(rows[at].take(to_arrow(doubtful)), _FIGURE)]
        some, is_data = rows.take(to_arrow(doubtful)), np.ones(len(rows), bool)
        is_data[doubtful] = False
        words = []
        for at in self._figure_columns:  # A word that rows of data have too is an answer.
            is_answer = to_numpy(pc.is_in(some[at], where(rows[at], is_data)), bool)
            words.append(null_where(some[at], is_answer | ~_is_filled(some[at])))
        # So is one and the same word throughout a row that begins with a name.
        first = pc.coalesce(*words)
        are_varied = np.any([to_numpy(pc.not_equal(first, one), bool) for one in words], axis=0)
        has_no_name = ~_is_filled(some[0]) | (0 in self._figure_columns)
        n_filled = np.sum([_is_filled(column) for column in some.columns], axis=0)
        is_remark = (n_filled == 1) & matches(some[0], _REMARK)
        is_remark &= self._is_unusual_first(_REMARK)
        is_stray[doubtful[are_varied | (_is_filled(first) & has_no_name) | is_remark]] = True
        return is_stray

    def _is_unusual_first(self, pattern: str) -> bool:
        """The top rows may hold a stray or two themselves."""
        return sum(bool(re.search(pattern, value)) for value in self._columns[0]) <= 2


def _share(pattern: str, values: list[str]) -> float:
    search = re.compile(pattern).search
    return sum(search(value) is not None for value in values) / max(1, len(values))


def _n_filled(row: Row) -> int:
    return sum(bool(field.strip()) for field in row.fields)


def _is_comment(row: Row, width: int) -> bool:
    return row.fields[0].startswith("#") and len(row.fields) < width


def _is_filled(text: pa.Array) -> np.ndarray:
    return to_numpy(text.is_valid(), bool) & ~matches(text, BLANK)


def row_of_totals(copy: str) -> int | None:
    """Return the number of a row that holds the sums of the others, in most columns of numbers."""
    with pq.ParquetFile(copy) as parquet:
        n_rows = parquet.metadata.num_rows
        names = [f.name for f in parquet.schema_arrow if f.type in (pa.int64(), pa.float64())]
        if not names or not _FEWEST_ROWS <= n_rows <= _ROWS_OF_A_SPREADSHEET:
            return None
        n_totals = np.zeros(n_rows, np.int32)
        for n_read, name in enumerate(names, 1):
            values = to_numpy(parquet.read([name], use_threads=False)[0], np.float64)
            if np.count_nonzero(values) >= _FEWEST_ROWS:  # Among fewer, it can be chance.
                n_totals += np.isclose(2 * values, values.sum(), atol=0) & (values != 0)
            if 2 * (n_read - n_totals.max()) > len(names):
                return None
    return int(n_totals.argmax())
