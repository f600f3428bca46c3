"""One CSV file on its way to Parquet."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import duckdb

from scalable_hc.arrays import whole
from scalable_hc.errors import InputError, TryAgain
from scalable_hc.sources import files
from scalable_hc.sources.csv import stray_rows
from scalable_hc.sources.csv.columns import NULLS, Judged, Reading, judged_column
from scalable_hc.sources.csv.quoting import quoted_list, quoted_name, quoted_text
from scalable_hc.sources.csv.sniffing import BAD_CONTENT, FIRST_ROWS, Sniffed, Sniffer, result_of
from scalable_hc.sources.csv.staged import StagedFile

_FIRST_VALUES = 400_000
_LONGEST_QUOTE = 300


class CsvFile:
    """The file at `path`, to `stage`, `judge` and `convert` in that order.

    The Parquet copy is `stem`.parquet. `options` is `input.csv`.
    """

    # As the last `judge` left them.
    _sniffed: Sniffed
    _has_seen_all_rows: bool

    def __init__(self, path: str, stem: str, options: Mapping[Any, str], database: Any) -> None:
        self._path = path
        self._staged = StagedFile(path, stem, options.get("encoding"))
        self._copy = f"{stem}.parquet"
        self._delimiter = options.get("delimiter")
        self._cursor = database.cursor()

    def interrupt(self) -> None:
        self._cursor.interrupt()

    def stage(self) -> None:
        self._staged.stage()

    def judge(self, all_rows: bool) -> Judged:
        """Return the columns, with types that suit the first rows or all of them."""
        with self._explained():
            sniffed = Sniffer(self._staged, self._cursor, self._delimiter, all_rows).sniff()
            n_rows = min(FIRST_ROWS, max(100, _FIRST_VALUES // len(sniffed.types)))
            rows = sniffed.rows_as_text(nullstr=quoted_list(NULLS), ignore_errors="true")
            first_rows = result_of(self._cursor, f"FROM {rows} LIMIT {n_rows}")
            stray_rows.refuse_unsplit(first_rows, self._path)
            stray_rows.refuse_second_header(first_rows, self._path)
            columns = {}
            for name, sniffed_type in sniffed.types.items():
                values = first_rows[name].drop_null()
                if all_rows and not len(values):
                    column = quoted_name(name)
                    query = f"SELECT {column} FROM {rows} WHERE {column} NOTNULL LIMIT {n_rows}"
                    values = result_of(self._cursor, query)[0]
                columns[name] = judged_column(sniffed_type, whole(values), self._path)
        self._sniffed, self._has_seen_all_rows = sniffed, all_rows
        return Judged(columns, has_commas=sniffed.delimiter == ",")

    def convert(self, readings: dict[str, Reading]) -> bool:
        """Write the Parquet copy. Return False if a value does not suit the first rows' types."""
        sniffed, is_guess = self._sniffed, not self._has_seen_all_rows
        values = []
        for name, sniffed_type in sniffed.types.items():
            time_format = sniffed.time_formats.get(sniffed_type)
            value = readings[name].expression(name, time_format, exactly=is_guess)
            values.append(f"{value} AS {quoted_name(name)}")
        # Spreadsheets leave rows of bare delimiters.
        first_value = f"coalesce({', '.join(map(quoted_name, sniffed.types))})"
        rows = f"FROM {sniffed.rows_as_text()} WHERE {first_value} NOTNULL"
        with self._explained():
            try:
                self._cursor.execute(
                    f"COPY (SELECT {', '.join(values)} {rows}) TO {quoted_text(self._copy)} "
                    "(FORMAT parquet, COMPRESSION uncompressed, WRITE_BLOOM_FILTER false)"
                )
            except BAD_CONTENT:
                if is_guess:
                    return False
                raise
        stray_rows.refuse_totals(self._copy, self._path)
        return True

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
            lines = cause.replace(self._staged.local_path, self._path).splitlines()
            cause = "\n  ".join(line[:_LONGEST_QUOTE] for line in lines)
            if "No space left" in cause:
                raise TryAgain(f"Cannot convert {self._path}: {cause}") from None
            raise InputError(
                f"Cannot read {self._path} as CSV. {cause}\nMend the file, or describe it with "
                "input.csv.delimiter, input.csv.decimal or input.csv.encoding."
            ) from None
