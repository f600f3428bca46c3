"""Joins two runs' labels on their ids in DuckDB, and keeps the ids whose segment differs.

Arrow reads the files, so every file system works and checksums are verified.
"""

import tempfile
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import Any

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from scalable_hc import limits
from scalable_hc.arrays import to_numpy
from scalable_hc.store.run_labels import Portion, Reader, RowGroup, no_room

# What DuckDB may use in each thread before it spills.
_LEAST_MEMORY_BYTES, _MOST_MEMORY_BYTES = 256 << 20, 512 << 20

_MOVES_OF_UNIQUE_IDS = """
    SELECT {either_id}, b.segment AS segment_before, a.segment
    FROM rows_before b FULL JOIN rows_after a ON {same_id}
    WHERE b.segment IS DISTINCT FROM a.segment
"""
# Joined on the id alone, n rows of one id would give n * n pairs.
_MOVES_OF_ANY_IDS = """
    WITH went AS (
        SELECT DISTINCT b.* FROM rows_before b
        ANTI JOIN rows_after_again a ON {same_id} AND b.segment = a.segment
    ), came AS (
        SELECT DISTINCT a.* FROM rows_after a
        ANTI JOIN rows_before_again b ON {same_id} AND b.segment = a.segment
    )
    SELECT {either_id}, b.segment AS segment_before, a.segment
    FROM went b FULL JOIN came a ON {same_id}
"""


@dataclass(frozen=True)
class LabelJoin:
    """Finds moves, as tables of the `ids`, `segment_before` and `segment`.

    An id on several rows is in a set of segments. It has a move from each segment that it is no
    longer in to each that is new to it. Rows whose id is all null are passed over.
    """

    ids: pa.Schema  # with types that hold the ids of both runs
    threads: int  # how many join at once, and share the memory

    @cached_property
    def schema(self) -> pa.Schema:
        return pa.schema([*self.ids, ("segment_before", pa.int32()), ("segment", pa.int32())])

    def read(self, group: RowGroup) -> pa.Table:
        """Return a row group's ids and then its segments, as a `Portion` must give them."""
        rows = group.read([*self.ids.names, "segment"])
        ids = rows.columns[:-1]
        if all(column.null_count for column in ids):
            rows = rows.filter(reduce(pc.or_, map(pc.is_valid, ids)))
        return _cast(rows, self._inner_schema)

    def moves_in(self, portions: list[Portion], most_rows: int) -> Generator[pa.Table]:
        """Yield the moves in each portion, on this thread. One of over `most_rows` is streamed."""
        with _database(self.threads) as database:
            for portion in portions:
                if portion.rows <= most_rows:
                    yield _cast(self._joined_in_memory(database, portion), self.schema)
                else:
                    for batch in self._joined_as_streams(database, portion):
                        yield _cast(pa.Table.from_batches([batch]), self.schema)

    @cached_property
    def _inner_schema(self) -> pa.Schema:
        """The labels as DuckDB sees them: under plain names, in types that it leaves unchanged."""
        ids = {f"id{n}": _lossless_in_duckdb(kind) for n, kind in enumerate(self.ids.types)}
        return pa.schema(ids | {"segment": pa.int32()})

    def _joined_in_memory(self, database: Any, portion: Portion) -> pa.Table:
        before, after = map(self._one_table, portion.readers)
        have_same_ids = before.columns[:-1] == after.columns[:-1]
        # Ids are unique if their first column is. Any others take the slower query.
        are_unique = _has_no_repeats(before[0]) and (have_same_ids or _has_no_repeats(after[0]))
        if are_unique and have_same_ids:  # The rows lie side by side, so there is nothing to join.
            moved = pc.not_equal(before["segment"], after["segment"])
            return before.append_column("after", after["segment"]).filter(moved)
        for name, rows in _by_name_in_query(before, after).items():
            database.register(name, rows)
        query = _MOVES_OF_UNIQUE_IDS if are_unique else _MOVES_OF_ANY_IDS
        return pa.table(database.sql(self._query(query)))

    def _one_table(self, read: Reader) -> pa.Table:
        return pa.Table.from_batches(_batches(read), self._inner_schema).combine_chunks()

    def _joined_as_streams(self, database: Any, portion: Portion) -> pa.RecordBatchReader:
        """DuckDB spills to the disk what exceeds its memory."""
        for name, read in _by_name_in_query(*portion.readers).items():
            stream = pa.RecordBatchReader.from_batches(self._inner_schema, _batches(read))
            database.register(name, stream)
        return pa.RecordBatchReader.from_stream(database.sql(self._query(_MOVES_OF_ANY_IDS)))

    def _query(self, template: str) -> str:
        names = self._inner_schema.names[:-1]
        # A single id is never null here, and DuckDB's plain comparison is faster.
        equals = "=" if len(names) == 1 else "IS NOT DISTINCT FROM"
        return template.format(
            same_id=" AND ".join(f"b.{name} {equals} a.{name}" for name in names),
            either_id=", ".join(f"coalesce(b.{name}, a.{name}) AS {name}" for name in names),
        )


def _batches(read: Reader) -> Iterator[pa.RecordBatch]:
    for table in read():
        yield from table.to_batches()


def _by_name_in_query(before: Any, after: Any) -> dict[str, Any]:
    """A stream can be read only once, so each use in a query has a name of its own."""
    return {
        "rows_before": before,
        "rows_before_again": before,
        "rows_after": after,
        "rows_after_again": after,
    }


def _cast(rows: pa.Table, schema: pa.Schema) -> pa.Table:
    pairs = zip(rows.columns, schema.types, strict=True)
    columns = [column if column.type == kind else column.cast(kind) for column, kind in pairs]
    return pa.Table.from_arrays(columns, schema=schema)


def _lossless_in_duckdb(kind: pa.DataType) -> pa.DataType:
    if isinstance(kind, pa.BaseExtensionType):
        return kind.storage_type
    if pa.types.is_temporal(kind):  # It would round nanoseconds.
        return pa.int64() if kind.bit_width == 64 else pa.int32()
    if pa.types.is_decimal256(kind) or pa.types.is_string_view(kind):
        return pa.large_string()
    return kind


def _has_no_repeats(column: pa.ChunkedArray) -> bool:
    """Return True only if no value repeats. Nulls and structs always give False."""
    if column.null_count or pa.types.is_nested(column.type):
        return False
    if pc.all(pc.less(column[:-1], column[1:]), min_count=0).as_py():
        return True
    if pa.types.is_integer(column.type):  # NumPy sorts them faster than Arrow hashes them.
        in_order = np.sort(to_numpy(column, np.int64))
        return bool((in_order[:-1] != in_order[1:]).all())
    return pc.count_distinct(column).as_py() == len(column)


@contextmanager
def _database(threads: int) -> Iterator[Any]:
    """Yield a database for one of so many threads."""
    share_bytes = limits.memory_budget_bytes() // (2 * threads)
    memory_bytes = min(_MOST_MEMORY_BYTES, max(share_bytes, _LEAST_MEMORY_BYTES))
    with tempfile.TemporaryDirectory(prefix="scalable-hc-") as spill_folder:
        settings: dict[str, Any] = {
            "threads": 1,
            "memory_limit": f"{memory_bytes}B",
            "temp_directory": spill_folder,
            "preserve_insertion_order": False,
            "autoinstall_known_extensions": False,
            "autoload_known_extensions": False,
        }
        try:
            with duckdb.connect(config=settings) as database:
                database.execute("SET enable_progress_bar = false")
                yield database
        # Errors that arise while a result is streamed come as OSError.
        except (duckdb.IOException, duckdb.OutOfMemoryException, OSError) as error:
            raise no_room(error) from None
