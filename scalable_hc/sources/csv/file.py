"""One CSV file on its way to Parquet: staged, judged by DuckDB's sniffer, and converted."""

import gzip
import io
import os
import re
import shutil
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

import duckdb
import pyarrow as pa

from scalable_hc.arrays import whole
from scalable_hc.errors import InputError, TryAgain
from scalable_hc.sources import files
from scalable_hc.sources.csv import stray_rows
from scalable_hc.sources.csv.columns import (
    NULLS,
    TEXT,
    Judged,
    Reading,
    judged_column,
    quoted_list,
    quoted_name,
    quoted_text,
)

_FIRST_ROWS = 20_480  # as many as DuckDB's sniffer reads
_FIRST_VALUES = 400_000
_MOST_TITLE_ROWS = 20
_LONGEST_QUOTE = 300
_COPY_BYTES = 4 << 20
_DELIMITERS = ",;\t|"
_UNNAMED = re.compile(r"column\d+")
# What DuckDB raises for the content of a file, and not for the disk or the memory.
_BAD_CONTENT = (duckdb.InvalidInputException, duckdb.DataError, duckdb.BinderException)


class _Sniffed(NamedTuple):
    """What DuckDB's sniffer says of a file."""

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


class CsvFile:
    """The file at `path`. Its scratch files are named `stem` and a suffix."""

    def __init__(self, path: str, stem: str, options: Mapping[Any, str], database: Any) -> None:
        self._path = path
        self._stem = stem
        self._options = options
        self._cursor = database.cursor()
        self._is_gzipped = path.lower().endswith(".gz")
        self._staged = f"{stem}.csv"
        self._all_rows = False

    def interrupt(self) -> None:
        self._cursor.interrupt()

    def stage(self) -> None:
        """Give DuckDB a local UTF-8 file, under a name that it cannot take for a glob."""
        with files.explained(f"read {self._path}", InputError):
            if "encoding" in self._options:
                self._stage_tidied()
            elif self._is_gzipped or files.is_remote(self._path):
                with self._opened() as content, open(self._staged, "wb") as copy:
                    shutil.copyfileobj(content, copy, _COPY_BYTES)
            else:
                os.symlink(self._path, self._staged)

    @contextmanager
    def _opened(self) -> Iterator[Any]:
        """Yield the file's unpacked bytes. DuckDB 1.4 would take half a gzip file for the whole."""
        with pa.input_stream(files.open_file(self._path), None, _COPY_BYTES) as stored:
            try:
                yield gzip.GzipFile(fileobj=stored) if self._is_gzipped else stored
            except (EOFError, gzip.BadGzipFile, zlib.error) as error:
                raise InputError(f"{self._path} is truncated or damaged: {error}.") from None

    def _stage_tidied(self) -> None:
        """Stage a copy in UTF-8, with one kind of line end and no lines of spaces."""
        encoding = self._options.get("encoding", "utf-8")
        self._staged = f"{self._stem}.tidy.csv"
        try:
            with (
                self._opened() as content,
                io.TextIOWrapper(content, encoding) as lines,
                open(self._staged, "w", encoding="utf-8") as copy,
            ):
                copy.writelines("\n" if line.isspace() else line for line in lines)
        except UnicodeError:
            raise InputError(
                f"{self._path} is not text in {encoding}. Name its encoding, as in "
                "--set input.csv.encoding=cp1252 for Windows, or utf-16."
            ) from None

    def judge(self, all_rows: bool) -> Judged:
        """Return the columns, with types that suit the first rows or all of them."""
        self._all_rows = all_rows
        with self._explained():
            self._sniffed = sniffed = self._sniff_table()
            n_rows = min(_FIRST_ROWS, max(100, _FIRST_VALUES // len(sniffed.types)))
            as_text = self._as_text(nullstr=quoted_list(NULLS), ignore_errors="true")
            first_rows = self._table(f"FROM {as_text} LIMIT {n_rows}")
            stray_rows.refuse_unsplit(first_rows, self._path)
            stray_rows.refuse_second_header(first_rows, self._path)
            columns = {}
            for name, sniffed_type in sniffed.types.items():
                values = first_rows[name].drop_null()
                if all_rows and not len(values):
                    column = quoted_name(name)
                    query = f"SELECT {column} FROM {as_text} WHERE {column} NOTNULL LIMIT {n_rows}"
                    values = self._table(query)[0]
                columns[name] = judged_column(sniffed_type, whole(values), self._path)
        return Judged(columns, has_commas=sniffed.delimiter == ",")

    def _sniff_table(self) -> _Sniffed:
        sniffed = self._sniff_whole_columns()
        if sniffed is None:
            self._stage_tidied()
            sniffed = self._sniff_whole_columns()
        if sniffed is None:
            # Reading by the dialect of most lines makes DuckDB say which line is unlike them.
            self._sniffed = self._sniff(ignore_errors="true")
            self._table(f"SELECT count(*) FROM {self._as_text()}")
            raise InputError(
                f"The lines of {self._path} do not all have the same columns. Remove those that "
                "are no part of the table, or name the delimiter with input.csv.delimiter."
            )
        self._sniffed = below_title = sniffed
        if not sniffed.has_header and self._begins_with_numbered_names():
            return self._sniff(delim=quoted_text(sniffed.delimiter), header="true")
        for skipped_rows in range(sniffed.skipped_rows + 1, _MOST_TITLE_ROWS):
            if not below_title.header_is_a_title:
                break
            delimiter = quoted_text(sniffed.delimiter)
            below_title = self._sniff(skip=str(skipped_rows), delim=delimiter, header="true")
        return below_title

    def _sniff_whole_columns(self) -> _Sniffed | None:
        with suppress(*_BAD_CONTENT):
            sniffed = self._sniff()
            if not sniffed.lost_its_columns:
                return sniffed
            # Decimal commas on every line look like delimiters.
            sniffed = self._sniff(delim="';'")
            if not sniffed.lost_its_columns and len(sniffed.types) > 1:
                return sniffed
        return None

    def _begins_with_numbered_names(self) -> bool:
        """Whether a first line that passes for data is 0,1,2 as pandas writes it, or years."""
        first_row = self._table(f"FROM {self._as_text(ignore_errors='true')} LIMIT 1")
        cells = [cell for column in first_row.columns for cell in column.to_pylist()]
        numbers = [cell for cell in cells if cell and re.search(r"\d", cell)]
        if len(numbers) < 2 or not re.fullmatch(r"0|(19|20)\d\d", numbers[0]):
            return False
        return numbers == [str(int(numbers[0]) + step) for step in range(len(numbers))]

    def _sniff(self, **options: str) -> _Sniffed:
        if "delimiter" in self._options:
            options["delim"] = quoted_text(self._options["delimiter"])
        options["nullstr"] = quoted_list(NULLS)
        options["sample_size"] = str(-1 if self._all_rows else _FIRST_ROWS)
        found = self._table(f"FROM {self._call('sniff_csv', options)}").to_pylist()[0]
        return _Sniffed(
            delimiter=found["Delimiter"],
            escape="\\" if found["Escape"] == "\\" else '"',
            skipped_rows=found["SkipRows"],
            has_header=found["HasHeader"],
            types={column["name"]: column["type"] for column in found["Columns"]},
            time_formats={"DATE": found["DateFormat"], "TIMESTAMP": found["TimestampFormat"]},
        )

    def convert(self, readings: dict[str, Reading]) -> bool:
        """Write the Parquet copy. Return False if a value does not suit the first rows' types."""
        exactly, copy = not self._all_rows, f"{self._stem}.parquet"
        values = []
        for name, sniffed_type in self._sniffed.types.items():
            time_format = self._sniffed.time_formats.get(sniffed_type)
            value = readings[name].expression(name, time_format, exactly)
            values.append(f"{value} AS {quoted_name(name)}")
        # Spreadsheets leave rows of bare delimiters.
        first_value = f"coalesce({', '.join(map(quoted_name, self._sniffed.types))})"
        rows = f"FROM {self._as_text()} WHERE {first_value} NOTNULL"
        with self._explained():
            try:
                self._cursor.execute(
                    f"COPY (SELECT {', '.join(values)} {rows}) TO {quoted_text(copy)} "
                    "(FORMAT parquet, COMPRESSION uncompressed, WRITE_BLOOM_FILTER false)"
                )
            except _BAD_CONTENT:
                if exactly:
                    return False
                raise
        stray_rows.refuse_totals(copy, self._path)
        return True

    def _as_text(self, **options: str) -> str:
        """Return the SQL for the rows as text. Only an empty field is null."""
        sniffed = self._sniffed
        columns = ", ".join(f"{quoted_text(name)}: '{TEXT}'" for name in sniffed.types)
        options |= {
            "auto_detect": "false",
            "columns": f"{{{columns}}}",
            "delim": quoted_text(sniffed.delimiter),
            "escape": quoted_text(sniffed.escape),
            "skip": str(sniffed.skipped_rows),
            "header": str(sniffed.has_header),
            "hive_partitioning": "false",
        }
        return self._call("read_csv", options)

    def _call(self, function: str, options: dict[str, str]) -> str:
        # Left to itself, the sniffer can take an apostrophe for a quote and a # for a comment.
        options = options | {"quote": "'\"'", "comment": "''"}
        arguments = [f"{name} = {value}" for name, value in options.items()]
        return f"{function}({quoted_text(self._staged)}, {', '.join(arguments)})"

    def _table(self, query: str) -> pa.Table:
        return pa.RecordBatchReader.from_stream(self._cursor.sql(query)).read_all()

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            with files.explained(f"read {self._path}", InputError):
                yield
        except duckdb.OutOfMemoryException as error:
            raise MemoryError(str(error)) from None
        except duckdb.Error as error:
            # The rest of DuckDB's message is advice on options that users do not have here.
            cause = re.split(r"\n\s*(\n|Possible|The search)", str(error))[0]
            lines = cause.replace(self._staged, self._path).splitlines()
            cause = "\n  ".join(line[:_LONGEST_QUOTE] for line in lines)
            if "No space left" in cause:
                raise TryAgain(f"Cannot convert {self._path}: {cause}") from None
            raise InputError(
                f"Cannot read {self._path} as CSV. {cause}\nMend the file, or describe it with "
                "input.csv.delimiter, input.csv.decimal or input.csv.encoding."
            ) from None
