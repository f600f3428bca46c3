"""CSV files as a `Source`. DuckDB splits each into text, and `TextFormat` reads that.

Each file becomes one Parquet shard for the job, which goes by the file's name.
"""

import gzip
import os
import re
import shutil
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import replace
from itertools import islice
from math import ceil
from pathlib import Path
from string.templatelib import Template
from typing import Any

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from scalable_hc import files
from scalable_hc.arrays import null_where, to_arrow, to_numpy
from scalable_hc.engine import Engine
from scalable_hc.errors import InputError, TryAgain, counted
from scalable_hc.files.owner import Scratch
from scalable_hc.native.threads import on_threads
from scalable_hc.tables.csv_layout import LONGEST_LINE, CsvLayout, Lines, Row, row_of_totals
from scalable_hc.tables.discover import Found
from scalable_hc.tables.parquet import SCRATCH_OPTIONS, check_unchanged, copy_of, open_parquet
from scalable_hc.tables.source import Source, fingerprint_of
from scalable_hc.tables.text_format import TextFormat, where
from scalable_hc.tables.text_rules import Known, check_formats, csv_formats

_COPY_BYTES = 4 << 20
_FIRST_BYTES = 1 << 20  # of all files together
_BATCH_BYTES, _GROUP_BYTES, _GROUP_ROWS = 16 << 20, 64 << 20, 122_880
_SNIFFED_LINES = 1_000
_LONGEST_QUOTE = 120
_MOST_STRAYS = 10
_ADVICE = "Mend the file, or describe it with input.csv.delimiter or input.csv.encoding."


class _UnsplitError(Exception):
    """DuckDB has refused a line."""


def open_csv(
    found: Sequence[Found],
    options: Mapping[Any, Any],
    known: Known,
    scratch: Scratch,
    engine: Engine,
) -> Source:
    """Open some CSV files, and any Parquet shards named with them. `options` is `input.csv`."""
    texts, folder = [file for file in found if file.is_csv and file.size], scratch.local
    settings: dict[str, Any] = {"temp_directory": f"{folder}/spill", "threads": engine.threads}
    settings |= {"autoinstall_known_extensions": False, "autoload_known_extensions": False}
    with engine.timing("convert"), duckdb.connect(config=settings) as database:

        def opened(at: int) -> CsvFile:
            return CsvFile(texts[at].path, f"{folder}/{at}", options, database)

        parts = on_threads(opened, range(len(texts)), engine.threads)
        filled = [part for part in parts if part.names]
        formats = _convert(filled, known, options.get("decimal", ""), engine.threads)
    copies = {}
    for at, (file, part) in enumerate(zip(texts, parts, strict=True)):
        check_unchanged(file)
        if part.names:
            copies[file.path] = copy_of(file.path, scratch.share(f"{at}.parquet"), file.keys)
    shards = [copies.get(f.path, f) for f in found if f.path in copies or not f.is_csv]
    if not shards:
        raise InputError(f"The table has no rows: {found[0].path} is empty.")
    source = open_parquet(shards, engine)
    for name in formats.keys() & source.schema:
        source.schema[name].format = formats[name]
    stamps = [sorted(options.items()), *((f.path, f.size, f.modified_ns) for f in found)]
    skipped = [note for part in parts for note in part.notes]
    return replace(source, format="csv", fingerprint=fingerprint_of(stamps), skipped=skipped)


def _convert(
    parts: list[CsvFile], known: Known, decimal: str, threads: int
) -> dict[str, TextFormat]:
    """Write each file's Parquet copy, and return the formats that suit all of them."""
    headed = next((part for part in parts if part.layout.header), None)
    for part in parts:
        if headed and not part.layout.header:
            part.follow(headed)
    has_commas = all(part.layout.delimiter == "," for part in parts)
    seen: dict[str, pa.Array] = {}

    with ThreadPoolExecutor(threads) as pool:

        def on_each(step: Callable[[CsvFile], Any]) -> list[Any]:
            try:
                return list(pool.map(step, parts))
            except BaseException:  # A signal must not wait for a long conversion.
                for part in parts:
                    part.cursor.interrupt()
                raise

        # The first rows propose the formats, and only later values that change one cost a new pass.
        news = on_each(lambda part: part.first_values(_FIRST_BYTES // len(parts)))
        formats: dict[str, TextFormat] = {}
        while any(news):
            for name in dict.fromkeys(name for columns in news for name in columns):
                found = [columns[name] for columns in (seen, *news) if name in columns]
                seen[name] = pa.concat_arrays(found)
            proposed, formats = formats, csv_formats(seen, known, decimal, has_commas)
            if formats == proposed:
                break
            each = max(1, threads // len(parts))
            news = on_each(lambda part: part.convert(formats, each))  # noqa: B023
        on_each(CsvFile.refuse_totals)
    check_formats(formats, seen, known, parts[0].path if len(parts) == 1 else "the CSV files")
    return formats


class CsvFile:
    """The file at `path`. Its scratch files are `stem` and a suffix; `options` is `input.csv`."""

    def __init__(self, path: str, stem: str, options: Mapping[Any, Any], database: Any) -> None:
        self.path, self._stem, self._options = path, stem, options
        self.copy = f"{stem}.parquet"
        self.cursor = database.cursor()
        self._is_tidy = False
        self._n_fillers = 0
        self._stage()
        self._lines = Lines(path, stem, options.get("encoding", "utf-8"), options.get("skip", ()))
        self.layout = self._sniff()
        self.names = self.layout.names

    @property
    def notes(self) -> list[str]:
        skipped = {
            "above the table": len(self.layout.titles),
            "of dashes or a repeated header": self._n_fillers,
            "in input.csv.skip": len(self._lines.skipped),
        }
        return [f"{counted(n, 'line')} {why} in {self.path}" for why, n in skipped.items() if n]

    def follow(self, other: CsvFile) -> None:
        """Take the names of the part that has the header, if this one has as many columns."""
        layout = self._lines.layout(other.layout.delimiter, self.layout.escape)
        if layout.width == len(other.names):
            self.layout, self.names = layout, other.names

    def first_values(self, n_bytes: int) -> dict[str, pa.Array]:
        """Return the text of as many rows as fill about so many bytes, and at least 100."""
        self._n_first = max(100, n_bytes // self._row_bytes)
        rows = self._split(lambda: pa.concat_batches(list(self._batches(self._n_first))))
        self._n_first = len(rows)
        return dict(zip(self.names, rows.columns, strict=True))

    def convert(self, formats: Mapping[str, TextFormat], threads: int) -> dict[str, pa.Array]:
        """Write `copy`. Return later values that speak against the formats.

        They are thinned out to the share of all rows that the first values are.
        """
        return self._split(lambda: self._convert([formats[name] for name in self.names], threads))

    def refuse_totals(self) -> None:
        number = row_of_totals(self.copy)
        if number is not None:
            raise self._stray(self._numbered(np.array([number])), "holds the others' totals")

    def _convert(self, formats: list[TextFormat], threads: int) -> dict[str, pa.Array]:
        surprises: list[list[pa.Array]] = [[] for _ in formats]
        n_surprises, n_rows = np.zeros(len(formats), int), 0

        def read(at: int) -> pa.Array:
            values = formats[at].read(rows[at])
            is_new = formats[at].surprises(rows[at], values)
            is_new[: max(0, self._n_first - n_rows)] = False
            if is_new.any() and n_surprises[at] < self._n_first:
                surprises[at].append(where(rows[at], is_new))
            n_surprises[at] += is_new.sum()
            return values

        batches = self._batches()
        rows = next(batches)
        group = pa.table(list(map(read, range(len(formats)))), self.names)
        with self._copying(), pq.ParquetWriter(self.copy, group.schema, **SCRATCH_OPTIONS) as file:
            for rows in batches:
                values = on_threads(read, range(len(formats)), threads)
                group = pa.concat_tables([group, pa.table(values, self.names)])
                n_rows += len(rows)
                if len(group) >= _GROUP_ROWS or group.nbytes >= _GROUP_BYTES:
                    file.write_table(group)
                    group = pa.Table.from_batches([], group.schema)
            file.write_table(group)
        found = {}
        for at in np.flatnonzero(n_surprises):
            share = 1 if formats[at].type == "empty" else self._n_first / n_rows
            found[self.names[at]] = pa.concat_arrays(surprises[at])[: ceil(share * n_surprises[at])]
        return found

    def _batches(self, limit: int | None = None) -> Iterator[pa.RecordBatch]:
        """Yield the table's rows as text, with null for an empty field. The first has no rows."""
        self._n_fillers = n_rows = 0
        for rows in self._split_rows(limit):
            if self._is_padded:
                rows = pa.record_batch(list(map(_unpadded, rows.columns)), rows.schema.names)
            if all(column.null_count for column in rows.columns):  # as spreadsheets leave them
                is_filled = [to_numpy(column.is_valid(), bool) for column in rows.columns]
                rows = rows.filter(to_arrow(np.any(is_filled, axis=0)))
            fillers, strays = self.layout.sort_out(rows)
            if len(strays):
                found = self._numbered(n_rows + strays - np.searchsorted(fillers, strays))
                raise self._stray(found, "looks like a second header, units, totals or a note")
            if len(fillers):
                rows = rows.take(to_arrow(np.delete(np.arange(len(rows)), fillers)))
            self._n_fillers += len(fillers)
            n_rows += len(rows)
            yield rows

    def _split_rows(self, limit: int | None) -> Iterator[pa.RecordBatch]:
        header = self.layout.header
        if self._lines.skipped or "encoding" in self._options or (header and header.line > 1):
            self._tidy()
        path = f"{self._stem}.tidy" if self._is_tidy else self._stem
        columns = {f"c{at}": "VARCHAR" for at in range(len(self.names))}
        query = _sql(t"""
            FROM read_csv({path}, quote = '"', comment = '', auto_detect = false,
            hive_partitioning = false, columns = {columns}, delim = {self.layout.delimiter},
            escape = {self.layout.escape}, header = {header is not None and not self._is_tidy},
            buffer_size = {LONGEST_LINE}) LIMIT {limit}
        """)
        with _in_duckdb():
            batch_rows = min(_GROUP_ROWS // 2, max(1, _BATCH_BYTES // self._row_bytes))
            batches = self.cursor.sql(query).to_arrow_reader(batch_rows)
            empty = [pa.nulls(0, kind) for kind in batches.schema.types]
            yield pa.record_batch(empty, batches.schema.names)
            yield from batches

    def _split[Result](self, step: Callable[[], Result]) -> Result:
        """Do a step that splits the file, and name the line at which that fails."""
        if not self._is_tidy:
            with suppress(_UnsplitError):
                return step()
            self._tidy()
        try:
            return step()
        except _UnsplitError as error:
            width = len(self.names)
            uneven = (row for row in self._data_rows(strict=True) if len(row.fields) != width)
            if found := list(islice(uneven, _MOST_STRAYS)):
                problem = f"has {counted(len(found[0].fields), 'field')}, and the table {width}"
                raise self._stray(found, problem) from None
            raise InputError(f"Cannot read {self.path} as CSV. {error}\n{_ADVICE}") from None

    def _stray(self, rows: list[Row], problem: str) -> InputError:
        # A last line is the last again next week, however many come before it.
        end, row = self._lines.last + 1, rows[0]
        lines = [one.line - end if one.line > 0.8 * end else one.line for one in rows]
        lines = [*self._options.get("skip", ()), *lines]
        return InputError(
            f"Line {row.line} of {self.path} {problem}:\n"
            f"  {self.layout.delimiter.join(row.fields)[-_LONGEST_QUOTE:]!r}\n"
            "If it is no row of the table, remove it, or leave it out of every file with "
            f"--set 'input.csv.skip={lines}'."
        )

    def _stage(self) -> None:
        """Put the file at `stem`: local, unpacked, and under a name that is no glob."""
        is_gzipped = self.path.lower().endswith(".gz")
        with files.explained(f"read {self.path}", InputError):
            stored = pa.input_stream(files.open_file(self.path), None, _COPY_BYTES)
        with stored, self._copying():
            if not is_gzipped and not files.is_remote(self.path):
                os.symlink(self.path, self._stem)
                return
            try:  # DuckDB would take half a gzip file for the whole.
                content = gzip.GzipFile(fileobj=stored) if is_gzipped else stored
                with open(self._stem, "wb") as copy:
                    shutil.copyfileobj(content, copy, _COPY_BYTES)
            except (EOFError, gzip.BadGzipFile, zlib.error) as error:
                raise InputError(f"{self.path} is truncated or damaged: {error}.") from None

    def _copying(self) -> Any:
        return files.explained(f"copy {self.path} to {os.path.dirname(self._stem)}", InputError)

    def _sniff(self) -> CsvLayout:
        """Return the layout under the delimiter and escape that DuckDB finds.

        Titles and decimal commas mislead it, so it is asked again until the rows make a table.
        """
        top = "".join(islice(self._lines, _SNIFFED_LINES)).lstrip("\n")
        self._row_bytes = 1 + len(top) // (1 + top.count("\n"))
        with self._copying():  # A quote that is cut open would hide the delimiter.
            Path(f"{self._stem}.top").write_text(top + '"' * (top.count('"') % 2), "utf-8")
        given, layouts = self._options.get("delimiter"), []
        for is_ragged, delimiter in ((False, given), (True, given), (False, given or ";")):
            # Left to itself, DuckDB can take an apostrophe for a quote and a # for a comment.
            query = t"""
                SELECT Delimiter, Escape FROM sniff_csv({self._stem + ".top"}, quote = '"',
                comment = '', all_varchar = true, ignore_errors = true, null_padding = {is_ragged},
                buffer_size = {LONGEST_LINE}
            """ + (t", delim = {delimiter})" if delimiter else t")")
            found, escape = delimiter or ",", '"'
            with suppress(_UnsplitError), _in_duckdb():
                [(found, escape)] = self.cursor.sql(_sql(query)).fetchall()
            layouts.append(self._lines.layout(found, escape if escape == "\\" else '"'))
            if all(layouts[-1].merit) and not layouts[-1].titles:
                break
        layout = max(layouts, key=lambda layout: layout.merit)
        self._is_padded = top.count(f"{layout.delimiter} ") > 0.9 * top.count(layout.delimiter) > 0
        return layout

    def _tidy(self) -> None:
        """Copy the rows to `stem`.tidy: in UTF-8, with one kind of line end, and nothing above."""
        if self._is_tidy:
            return
        first_line = next((row.line for row in self._data_rows()), None)
        rows = islice(self._lines, first_line - 1, None) if first_line else []
        with self._copying(), open(f"{self._stem}.tidy", "w", encoding="utf-8") as copy:
            copy.writelines(rows)
        self._is_tidy = True

    def _data_rows(self, strict: bool = False) -> Iterator[Row]:
        layout = self.layout
        above = max((row.line for row in (*layout.titles, layout.header) if row), default=0)
        rows = self._lines.rows(layout.delimiter, layout.escape, strict)
        return (row for row in rows if row.line > above and not layout.is_filler(row.fields))

    def _numbered(self, numbers: np.ndarray) -> list[Row]:
        """Return the first few of the table's rows with these ascending numbers."""
        wanted = numbers[:_MOST_STRAYS].tolist()
        rows = enumerate(islice(self._data_rows(), wanted[-1] + 1))
        return [row for number, row in rows if number in wanted]


@contextmanager
def _in_duckdb() -> Iterator[None]:
    """Sort DuckDB's errors by cause. Those that arise while it streams come as Arrow's."""
    try:
        yield
    except (duckdb.Error, OSError, pa.ArrowInvalid) as error:
        # The rest of its message is advice on options that users do not have here.
        cause = re.split(r"\n\s*(\n|Possible|The search)", str(error))[0][: 5 * _LONGEST_QUOTE]
        if "Out of Memory" in cause:
            raise MemoryError(cause) from None
        if cause.startswith(("IO Error", "INTERRUPT")):
            raise TryAgain(f"Cannot convert a CSV file: {cause}") from None
        raise _UnsplitError(cause) from None


def _unpadded(text: pa.Array) -> pa.Array:
    text = pc.ascii_ltrim(text, " ")
    return null_where(text, to_numpy(pc.binary_length(text), np.int32) == 0)


def _sql(query: Template) -> str:
    """Return a query with its values as literals. Passing parameters would import pandas."""
    return "".join(part if isinstance(part, str) else _literal(part.value) for part in query)


def _literal(value: object) -> str:
    if isinstance(value, str):
        return "'" + value.replace("'", "''") + "'"
    return "NULL" if value is None else str(value)
