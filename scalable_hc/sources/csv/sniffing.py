"""Finds a CSV file's delimiter, header and types with DuckDB's sniffer, and mends its mistakes."""

import re
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

import duckdb
import pyarrow as pa

from scalable_hc.errors import InputError
from scalable_hc.sources.csv.columns import NULLS, TEXT
from scalable_hc.sources.csv.quoting import quoted_list, quoted_text
from scalable_hc.sources.csv.staged import StagedFile

FIRST_ROWS = 20_480  # as many as DuckDB's sniffer reads by default
# What DuckDB raises for the content of a file, and not for the disk or the memory.
BAD_CONTENT = (duckdb.InvalidInputException, duckdb.DataError, duckdb.BinderException)

_MOST_TITLE_ROWS = 20
_DELIMITERS = ",;\t|"
_UNNAMED = re.compile(r"column\d+")


class Sniffed(NamedTuple):
    """What DuckDB's sniffer says of a file."""

    local_path: str
    delimiter: str
    escape: str
    skipped_rows: int
    has_header: bool
    types: dict[str, str]
    time_formats: dict[str, str | None]  # by type

    @property
    def lost_its_columns(self) -> bool:
        """Whether one uneven line has made the sniffer give up on the delimiter, or on rows."""
        first, *others = self.types
        is_unsplit = not others and any(mark in first for mark in _DELIMITERS)
        is_no_title = self.skipped_rows > _MOST_TITLE_ROWS or not self.has_header
        return is_unsplit or (self.skipped_rows > 0 and is_no_title)

    @property
    def header_is_a_title(self) -> bool:
        """A spreadsheet pads a title with delimiters, so that it looks like a sparse header."""
        n_unnamed = sum(_UNNAMED.fullmatch(name) is not None for name in self.types)
        is_all_text = set(self.types.values()) == {TEXT}
        return self.has_header and is_all_text and 2 * n_unnamed >= len(self.types)

    def rows_as_text(self, **options: str) -> str:
        """Return the SQL for the file's rows, all as text. Only an empty field is null."""
        columns = ", ".join(f"{quoted_text(name)}: '{TEXT}'" for name in self.types)
        options |= {
            "auto_detect": "false",
            "columns": f"{{{columns}}}",
            "delim": quoted_text(self.delimiter),
            "escape": quoted_text(self.escape),
            "skip": str(self.skipped_rows),
            "header": str(self.has_header),
            "hive_partitioning": "false",
        }
        return _call("read_csv", self.local_path, options)


@dataclass(frozen=True)
class Sniffer:
    """Looks at the first rows of a file, or at `all_rows`."""

    file: StagedFile
    cursor: Any
    delimiter: str | None  # if the user has named one
    all_rows: bool

    def sniff(self) -> Sniffed:
        """Return how to read the table in the file, below any title."""
        sniffed = self._with_its_columns()
        if sniffed is None:
            self.file.stage_tidied()
            sniffed = self._with_its_columns()
        if sniffed is None:
            # Reading by the dialect of most lines makes DuckDB say which line is unlike them.
            of_most_lines = self._ask(ignore_errors="true")
            result_of(self.cursor, f"SELECT count(*) FROM {of_most_lines.rows_as_text()}")
            raise InputError(
                f"The lines of {self.file.path} do not all have the same columns. Remove those "
                "that are no part of the table, or name the delimiter with input.csv.delimiter."
            )
        delimiter = quoted_text(sniffed.delimiter)
        if not sniffed.has_header and self._begins_with_numbered_names(sniffed):
            return self._ask(delim=delimiter, header="true")
        for skipped_rows in range(sniffed.skipped_rows + 1, _MOST_TITLE_ROWS):
            if not sniffed.header_is_a_title:
                break
            sniffed = self._ask(skip=str(skipped_rows), delim=delimiter, header="true")
        return sniffed

    def _with_its_columns(self) -> Sniffed | None:
        """Return the sniffer's answer, unless it fails or has lost the columns."""
        with suppress(*BAD_CONTENT):
            sniffed = self._ask()
            if not sniffed.lost_its_columns:
                return sniffed
            # Decimal commas on every line look like delimiters.
            sniffed = self._ask(delim="';'")
            if not sniffed.lost_its_columns and len(sniffed.types) > 1:
                return sniffed
        return None

    def _begins_with_numbered_names(self, sniffed: Sniffed) -> bool:
        """Whether a first line that passes for data is 0,1,2 as pandas writes it, or years."""
        rows = sniffed.rows_as_text(ignore_errors="true")
        first_row = result_of(self.cursor, f"FROM {rows} LIMIT 1")
        cells = [cell for column in first_row.columns for cell in column.to_pylist()]
        numbers = [cell for cell in cells if cell and re.search(r"\d", cell)]
        if len(numbers) < 2 or not re.fullmatch(r"0|(19|20)\d\d", numbers[0]):
            return False
        return numbers == [str(int(numbers[0]) + step) for step in range(len(numbers))]

    def _ask(self, **options: str) -> Sniffed:
        """Call DuckDB's sniffer once. The options' values are SQL."""
        if self.delimiter:
            options["delim"] = quoted_text(self.delimiter)
        options["nullstr"] = quoted_list(NULLS)
        options["sample_size"] = str(-1 if self.all_rows else FIRST_ROWS)
        call = _call("sniff_csv", self.file.local_path, options)
        found = result_of(self.cursor, f"FROM {call}").to_pylist()[0]
        return Sniffed(
            local_path=self.file.local_path,
            delimiter=found["Delimiter"],
            escape="\\" if found["Escape"] == "\\" else '"',
            skipped_rows=found["SkipRows"],
            has_header=found["HasHeader"],
            types={column["name"]: column["type"] for column in found["Columns"]},
            time_formats={"DATE": found["DateFormat"], "TIMESTAMP": found["TimestampFormat"]},
        )


def result_of(cursor: Any, query: str) -> pa.Table:
    return pa.RecordBatchReader.from_stream(cursor.sql(query)).read_all()


def _call(function: str, path: str, options: dict[str, str]) -> str:
    # Left to itself, the sniffer can take an apostrophe for a quote and a # for a comment.
    options = options | {"quote": "'\"'", "comment": "''"}
    arguments = [f"{name} = {value}" for name, value in options.items()]
    return f"{function}({quoted_text(path)}, {', '.join(arguments)})"
