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
import pyarrow as pa
import pyarrow.compute as pc

from scalable_hc import limits
from scalable_hc.errors import ScalableHCError, TryAgain
from scalable_hc.store.id_ranges import IdRange
from scalable_hc.store.run_labels import RowGroup

_MEMORY_BYTES = 1 << 30
_MEMORY_BYTES_PER_THREAD = 1 << 28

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

    @cached_property
    def schema(self) -> pa.Schema:
        return pa.schema([*self.ids, ("segment_before", pa.int32()), ("segment", pa.int32())])

    def in_memory(self, ranges: list[IdRange]) -> Generator[pa.Table, None, None]:
        """Yield the moves in each range, on this thread."""
        with _database(threads=1) as database:
            for id_range in ranges:
                before = self._rows_in(id_range, id_range.before)
                after = self._rows_in(id_range, id_range.after)
                yield self._restored(self._joined(database, before, after))

    def spilling(
        self, before: list[RowGroup], after: list[RowGroup], threads: int
    ) -> Generator[pa.Table, None, None]:
        """Yield the moves between any row groups, with the disk for what exceeds the memory."""
        failures: list[ScalableHCError] = []

        def batches(groups: list[RowGroup]) -> Iterator[pa.RecordBatch]:
            try:
                for group in groups:
                    yield from self._read(group).to_batches()
            except ScalableHCError as error:  # DuckDB would pass on only its text.
                failures.append(error)

        with _database(threads) as database:
            for name, groups in _named(before, after).items():
                stream = pa.RecordBatchReader.from_batches(self._inner_schema, batches(groups))
                database.register(name, stream)
            result = database.sql(self._query(_MOVES_OF_ANY_IDS))
            for batch in pa.RecordBatchReader.from_stream(result):
                yield self._restored(pa.Table.from_batches([batch]))
        if failures:
            raise failures[0]

    @cached_property
    def _inner_schema(self) -> pa.Schema:
        """The labels as DuckDB sees them: under plain names, in types that it leaves unchanged."""
        ids = {f"id{n}": _lossless_in_duckdb(kind) for n, kind in enumerate(self.ids.types)}
        return pa.schema(ids | {"segment": pa.int32()})

    def _read(self, group: RowGroup) -> pa.Table:
        rows = group.read([*self.ids.names, "segment"])
        ids = rows.columns[:-1]
        if all(column.null_count for column in ids):
            rows = rows.filter(reduce(pc.or_, map(pc.is_valid, ids)))
        return _cast(rows, self._inner_schema)

    def _rows_in(self, id_range: IdRange, groups: list[RowGroup]) -> pa.Table:
        tables = [id_range.rows_within(self._read(group), group) for group in groups]
        return pa.concat_tables(tables) if tables else self._inner_schema.empty_table()

    def _joined(self, database: Any, before: pa.Table, after: pa.Table) -> pa.Table:
        are_unique = _ascends(before[0]) and _ascends(after[0])
        if are_unique and before.columns[:-1] == after.columns[:-1]:  # There is nothing to join.
            moved = pc.not_equal(before["segment"], after["segment"])
            return before.append_column("after", after["segment"]).filter(moved)
        for name, rows in _named(before, after).items():
            database.register(name, rows)
        query = _MOVES_OF_UNIQUE_IDS if are_unique else _MOVES_OF_ANY_IDS
        return pa.table(database.sql(self._query(query)))

    def _query(self, template: str) -> str:
        names = self._inner_schema.names[:-1]
        # A single id is never null here, and DuckDB's plain comparison is faster.
        equals = "=" if len(names) == 1 else "IS NOT DISTINCT FROM"
        return template.format(
            same_id=" AND ".join(f"b.{name} {equals} a.{name}" for name in names),
            either_id=", ".join(f"coalesce(b.{name}, a.{name}) AS {name}" for name in names),
        )

    def _restored(self, moves: pa.Table) -> pa.Table:
        return _cast(moves, self.schema)


def _named(before: Any, after: Any) -> dict[str, Any]:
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


def _ascends(ids: pa.ChunkedArray) -> bool:
    """Return whether each value is above the one before it, so that none repeats."""
    if ids.null_count or pa.types.is_nested(ids.type):
        return False
    return pc.all(pc.less(ids[:-1], ids[1:]), min_count=0).as_py()


@contextmanager
def _database(threads: int) -> Iterator[Any]:
    memory_bytes = min(_MEMORY_BYTES, limits.memory_budget_bytes() // 2)
    with tempfile.TemporaryDirectory(prefix="scalable-hc-") as spill_folder:
        settings: dict[str, Any] = {
            "threads": max(1, min(threads, memory_bytes // _MEMORY_BYTES_PER_THREAD)),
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
            cause = str(error).partition("\n")[0]
            raise TryAgain(
                f"The join ran out of room in {tempfile.gettempdir()}: {cause}. "
                "Free some space, or point TMPDIR at a larger disk."
            ) from None
