"""CSV files as a `Source`. Each becomes one Parquet shard, which goes by the file's name."""

import hashlib
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import duckdb
import pyarrow as pa

from scalable_hc.engine import Engine
from scalable_hc.errors import InputError
from scalable_hc.files.scratch import Scratch
from scalable_hc.native.threads import on_threads
from scalable_hc.tables.csv.file import CsvFile
from scalable_hc.tables.discover import Found
from scalable_hc.tables.parquet.folder import ParquetFiles
from scalable_hc.tables.parquet.shards import check_unchanged, copy_of
from scalable_hc.tables.text_format import TextFormat
from scalable_hc.tables.text_rules import Hints, check_formats, csv_formats

_FIRST_BYTES = 1 << 20  # of all files together
_OFFLINE: dict[str, Any] = {
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
}


class CsvFiles(ParquetFiles):
    """Some CSV files, and any Parquet shards named with them. `options` is `input.csv`."""

    format = "csv"

    def __init__(
        self,
        found: Sequence[Found],
        options: Mapping[Any, Any],
        hints: Hints,
        scratch: Scratch,
        engine: Engine,
    ) -> None:
        self._stamps = [sorted(options.items()), *((f.path, f.size, f.modified_ns) for f in found)]
        texts, folder = [file for file in found if file.is_csv and file.size], scratch.local
        settings = _OFFLINE | {"temp_directory": f"{folder}/spill", "threads": engine.threads}
        with engine.timing("convert"), duckdb.connect(config=settings) as database:

            def opened(at: int) -> CsvFile:
                return CsvFile(texts[at].path, f"{folder}/{at}", options, database)

            parts = on_threads(opened, range(len(texts)), engine.threads)
            filled = [part for part in parts if part.names]
            formats = _convert(filled, hints, engine.threads) if filled else {}
        copies = {}
        for at, (file, part) in enumerate(zip(texts, parts, strict=True)):
            check_unchanged(file)
            if part.names:
                copies[file.path] = copy_of(file.path, scratch.share(f"{at}.parquet"), file.keys)
        shards = [copies.get(f.path, f) for f in found if f.path in copies or not f.is_csv]
        if not shards:
            raise InputError(f"The table has no rows: {found[0].path} is empty.")
        super().__init__(shards, engine)
        self.skipped = [note for part in parts for note in part.notes]
        for name, format_ in formats.items():
            if name in self.schema:
                self.schema[name].format = format_

    def fingerprint(self) -> str:
        return hashlib.sha256(ascii(self._stamps).encode()).hexdigest()


def _convert(parts: list[CsvFile], hints: Hints, threads: int) -> dict[str, TextFormat]:
    """Write each file's Parquet copy, and return the formats that suit all of them."""
    headed = next((part for part in parts if part.layout.header), None)
    for part in parts:
        if headed and not part.layout.header:
            part.follow(headed)
    has_commas = all(part.delimiter == "," for part in parts)
    seen: dict[str, pa.Array] = {}

    with ThreadPoolExecutor(threads) as pool:

        def on_each(step: Callable[[CsvFile], Any]) -> list[Any]:
            try:
                return list(pool.map(step, parts))
            except BaseException:  # A signal must not wait for a long conversion.
                for part in parts:
                    part.interrupt()
                raise

        # The first rows propose the formats, and only later values that change one cost a new pass.
        news = on_each(lambda part: part.first_values(_FIRST_BYTES // len(parts)))
        formats: dict[str, TextFormat] = {}
        while any(news):
            for name in dict.fromkeys(name for columns in news for name in columns):
                found = [columns[name] for columns in (seen, *news) if name in columns]
                seen[name] = pa.concat_arrays(found)
            proposed, formats = formats, csv_formats(seen, hints, has_commas)
            if formats == proposed:
                break
            each = max(1, threads // len(parts))
            news = on_each(lambda part: part.convert(formats, each))  # noqa: B023
        on_each(CsvFile.refuse_totals)
    check_formats(formats, seen, hints, parts[0].path if len(parts) == 1 else "the CSV files")
    return formats
