"""CSV files as a `Source`. Each becomes one Parquet shard, which goes by the file's name."""

import hashlib
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import duckdb

from scalable_hc.engine import Engine
from scalable_hc.errors import InputError
from scalable_hc.sources.csv.columns import agreed_columns
from scalable_hc.sources.csv.file import CsvFile
from scalable_hc.sources.discover import Found
from scalable_hc.sources.parquet.folder import ParquetFiles
from scalable_hc.sources.parquet.shards import check_unchanged, copy_of
from scalable_hc.sources.scratch import Scratch


class CsvFiles(ParquetFiles):
    """Some CSV files, and any Parquet shards that were named with them.

    `options` is `input.csv`. `compared` holds the columns whose values choose the rows.
    """

    format = "csv"

    def __init__(
        self,
        found: Sequence[Found],
        options: Mapping[Any, str],
        compared: set[str],
        scratch: Scratch,
        engine: Engine,
    ) -> None:
        self._stamps = [sorted(options.items()), *((f.path, f.size, f.modified_ns) for f in found)]
        filled = [file for file in found if file.is_csv and file.size]
        with engine.timing("convert"):
            copies = _converted(filled, options, compared, scratch, engine.threads)
        kept = [file for file in found if file.size or not file.is_csv]
        shards = [copies.get(file.path, file) for file in kept]
        if not shards:
            raise InputError(f"The table has no rows: {found[0].path} is empty.")
        super().__init__(shards, engine)

    def fingerprint(self) -> str:
        return hashlib.sha256(ascii(self._stamps).encode()).hexdigest()


def _converted(
    found: list[Found],
    options: Mapping[Any, str],
    compared: set[str],
    scratch: Scratch,
    threads: int,
) -> dict[str, Found]:
    """Return the Parquet copy of each file, by the file's path."""
    with _database(scratch.local, threads) as database, ThreadPoolExecutor(threads) as pool:
        texts = [
            CsvFile(file.path, f"{scratch.local}/{number}", options, database)
            for number, file in enumerate(found)
        ]

        def on_each(step: Callable[[CsvFile], Any]) -> list[Any]:
            try:
                return list(pool.map(step, texts))
            except BaseException:  # A signal must not wait for a long conversion.
                for text in texts:
                    text.interrupt()
                raise

        def convert(all_rows: bool) -> bool:
            judged = on_each(lambda text: text.judge(all_rows))
            columns = agreed_columns(judged, options.get("decimal"), compared)
            return all(on_each(lambda text: text.convert(columns)))

        on_each(CsvFile.stage)
        # Judging all rows takes longer than converting them, and on one thread. So the first rows
        # propose the types, and only a later value that does not fit exactly calls for that.
        if not convert(all_rows=False):
            convert(all_rows=True)

    copies = {}
    for number, file in enumerate(found):
        check_unchanged(file)
        copies[file.path] = copy_of(file.path, scratch.share(f"{number}.parquet"), file.keys)
    return copies


def _database(folder: str, threads: int) -> duckdb.DuckDBPyConnection:
    database = duckdb.connect(
        config={
            "autoinstall_known_extensions": False,
            "autoload_known_extensions": False,
            "temp_directory": f"{folder}/spill",
            "threads": threads,
        }
    )
    database.execute("SET GLOBAL TimeZone = 'UTC'")
    # On 1,500 columns these two take ten times as long as the conversion itself.
    database.execute("SET GLOBAL disabled_optimizers = 'common_subexpressions,expression_rewriter'")
    return database
