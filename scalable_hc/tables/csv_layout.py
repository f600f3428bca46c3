"""Which lines of a CSV file are its table: where the header is, and which rows are strays.

A title, a repeated header and a rule of dashes are sure to be no rows, and are skipped. Units,
totals and remarks only look so, and are named for the user to decide.
"""

import csv
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from scalable_hc.arrays import null_where, to_arrow, to_numpy
from scalable_hc.errors import InputError
from scalable_hc.tables.text_format import BLANK, matches, where

LONGEST_LINE = 8 << 20  # in bytes. DuckDB reserves several times as much for each thread.
_TOP_ROWS, _MOST_TITLE_ROWS = 200, 30
_FEWEST_ROWS, _FEWEST_SUMMANDS, _ROWS_TO_JUDGE = 5, 10, 30
_ROWS_OF_A_SPREADSHEET = 1 << 20
_LETTERS = "A-Za-z\u00c0-\u1fff\u3040-\ud7af"
# A number, an amount, a date or a vector, roughly: what no header holds.
_FIGURE = rf"^([A-Z]{{3}} )?[^{_LETTERS}]*\d([^{_LETTERS}]|[eETZ])*( [A-Za-z]{{1,3}})?$"
_CODE = r"^\s*[\w-]*\d[\w-]*\s*$"
_TOTALS = "(grand |sub-?)?totals?|sum|summe|gesamt|totale|totaal|итого|合计|合計"
_TOTAL = rf"(?i)^\s*({_TOTALS}):?\s*$"
_SUMMARY = rf"(?i)^\s*({_TOTALS}|average|mean|median)(\W|$)|\s({_TOTALS})\W*$"  # North Total
_REMARKS = (r"^#|\S\s+\S", r"^#|: |\d.*\s|\s.*\d")  # The second stands out among names too.
_NO_DASH = r"[^-=\s]"


class Row(NamedTuple):
    """The fields of a row, and the line on which it begins, counted from 1."""

    line: int
    fields: list[str]

    @property
    def is_comment(self) -> bool:
        return self.fields[0].startswith("#")


class Lines:
    """The lines of the file `name`, whose plain copy is `path`. DuckDB's rows know no line."""

    def __init__(self, name: str, path: str, encoding: str, skip: Sequence[int]) -> None:
        self._name, self._path, self._encoding = name, path, encoding
        self.skipped = {line if line > 0 else self.last + 1 + line for line in skip}

    @cached_property
    def last(self) -> int:
        """The number of the last line that is not empty."""
        return max((n for n, line in enumerate(self._decoded(), 1) if line.strip()), default=0)

    def __iter__(self) -> Iterator[str]:
        """Yield every line. One that is skipped, or holds only spaces, is empty."""
        for number, line in enumerate(self._decoded(), 1):
            yield "\n" if number in self.skipped or line.isspace() else line

    def layout(self, delimiter: str, escape: str) -> CsvLayout:
        return CsvLayout(list(islice(self.rows(delimiter, escape), _TOP_ROWS)), delimiter, escape)

    def rows(self, delimiter: str, escape: str, strict: bool = False) -> Iterator[Row]:
        """Yield the rows that are not empty."""
        csv.field_size_limit(max(csv.field_size_limit(), LONGEST_LINE))
        reader = csv.reader(
            self,
            delimiter=delimiter,
            escapechar=None if escape == '"' else escape,
            skipinitialspace=delimiter != " ",
            strict=strict,
        )
        line = 1
        try:
            for fields in reader:
                if any(map(str.strip, fields)):
                    yield Row(line, fields)
                line = reader.line_num + 1
        except csv.Error as error:
            raise InputError(f"Line {line} of {self._name} has a stray quote: {error}.") from None

    def _decoded(self) -> Iterator[str]:
        try:
            with open(self._path, encoding=self._encoding) as lines:
                yield lines.readline().removeprefix("\ufeff")
                yield from lines
        except UnicodeError:
            raise InputError(
                f"{self._name} is not text in {self._encoding}. Name its encoding, as in "
                "--set input.csv.encoding=cp1252 for Windows, or utf-16."
            ) from None


@dataclass(frozen=True)
class CsvLayout:
    """The table in a file, as its first rows show it."""

    top: list[Row]  # none of them empty
    delimiter: str
    escape: str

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
        columns = enumerate(self._columns)
        return [at for at, values in columns if 2 * _count(_FIGURE, values) > len(values)]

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
            is_title = row.is_comment or 2 * _count(r"\S", row.fields) <= self.width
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
        top = self.top[:_MOST_TITLE_ROWS]
        return [row for row in top if row.is_comment and len(row.fields) < self.width]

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

    def is_filler(self, fields: Sequence[str | None]) -> bool:
        """Return whether a row is a rule of dashes, or the header again as in joined files."""
        cells = [(field or "").strip('\ufeff" ') for field in fields]
        if sum(map(bool, cells)) > 1 and not re.search(_NO_DASH, "".join(cells)):
            return True
        return self.header is not None and cells == [f.strip('" ') for f in self.header.fields]

    def sort_out(self, rows: pa.RecordBatch) -> tuple[np.ndarray, np.ndarray]:
        """Return the numbers of the rows that are fillers, and of the other strays."""
        is_coded = matches(rows[0], _CODE)  # C1001 begins a row of data.
        is_wordy = ~is_coded & bool(self._figure_columns)
        for at in self._figure_columns:
            if is_wordy.any():
                is_wordy[is_wordy] = ~matches(where(rows[at], is_wordy), _FIGURE)
        may_be_filler = is_wordy.copy()
        may_be_filler[is_wordy] = ~matches(where(rows[0], is_wordy), _NO_DASH)
        if self.header:
            at, name = [pair for pair in enumerate(self.header.fields) if pair[1].strip()][-1]
            may_be_filler |= to_numpy(pc.ends_with(rows[at], name.lstrip()), bool)
        some = zip(
            *(where(column, may_be_filler).to_pylist() for column in rows.columns), strict=True
        )
        fillers = np.flatnonzero(may_be_filler)[np.array(list(map(self.is_filler, some)), bool)]

        is_stray = np.zeros(len(rows), bool)
        if self._figure_columns and not is_coded.all():
            is_stray = ~is_coded & self._are_named_totals(rows)
        if len(self.top) >= _FEWEST_ROWS and is_wordy.any():
            is_stray[is_wordy] |= self._are_notes(rows, is_wordy)
        is_stray[fillers] = False
        return fillers, np.flatnonzero(is_stray)

    def _are_named_totals(self, rows: pa.RecordBatch) -> np.ndarray:
        """Return which rows begin with Total, or have a word like it in place of all their text."""
        found = matches(rows[0], _TOTAL) & self._is_unusual_first(_TOTAL)
        most = max(map(len, self._columns))
        labels = [
            rows[at]
            for at, values in enumerate(self._columns)
            if (at == 0 or at not in self._figure_columns) and len(values) > 0.9 * most
        ]
        if len(labels) > 1 or (labels and 0 in self._figure_columns):
            is_lone = np.sum([to_numpy(one.is_valid(), bool) for one in labels], axis=0) == 1
            label = pc.coalesce(*(where(one, is_lone) for one in labels))
            found[is_lone] |= matches(label, _SUMMARY)
        return found

    def _are_notes(self, rows: pa.RecordBatch, is_wordy: np.ndarray) -> np.ndarray:
        """Return which of the rows without any figure are units, a second header or a remark."""
        some, words = rows.filter(to_arrow(is_wordy)), []
        for at in self._figure_columns:  # A word that rows of data have too is an answer.
            is_answer = to_numpy(pc.is_in(some[at], where(rows[at], ~is_wordy)), bool)
            words.append(null_where(some[at], is_answer | ~_is_filled(some[at])))
        # So is one and the same word throughout a row that begins with a name.
        first = pc.coalesce(*words)
        are_varied = np.any([to_numpy(pc.not_equal(first, one), bool) for one in words], axis=0)
        has_no_name = ~_is_filled(some[0]) | (0 in self._figure_columns)
        is_remark = np.sum([_is_filled(column) for column in some.columns], axis=0) == 1
        unusual = [matches(some[0], one) & self._is_unusual_first(one) for one in _REMARKS]
        return (
            are_varied | (_is_filled(first) & has_no_name) | (is_remark & np.any(unusual, axis=0))
        )

    def _is_unusual_first(self, pattern: str) -> bool:
        """The top rows may hold a stray or two themselves."""
        values = self._columns[0]
        return _count(pattern, values) <= min(2, (len(values) + 1) // 2)


def _count(pattern: str, values: list[str]) -> int:
    search = re.compile(pattern).search
    return sum(search(value) is not None for value in values)


def _is_filled(text: pa.Array) -> np.ndarray:
    return to_numpy(text.is_valid(), bool) & ~matches(text, BLANK)


def row_of_totals(copy: str) -> int | None:
    """Return the number of a row in which most numbers are the sums of the other rows'."""
    with pq.ParquetFile(copy) as parquet:
        n_rows = parquet.metadata.num_rows
        names = [f.name for f in parquet.schema_arrow if f.type in (pa.int64(), pa.float64())]
        if not _FEWEST_SUMMANDS <= n_rows <= _ROWS_OF_A_SPREADSHEET:
            return None
        lead = np.zeros(n_rows, np.int32)  # by row, its sums less its other numbers
        for n_read, name in enumerate(names, 1):
            column = parquet.read([name], use_threads=False)[0]
            values = to_numpy(column, np.float64)
            half, is_figure = values.sum() / 2, to_numpy(column.is_valid(), bool)
            is_sum = np.abs(values - half) < 1e-5 * abs(half)
            lead -= is_figure
            if np.count_nonzero(values) >= _FEWEST_SUMMANDS:  # Among fewer, it can be chance.
                lead[is_sum] += 2
            if lead.max() + len(names) - n_read <= 0:
                return None
    return int(lead.argmax()) if names else None
