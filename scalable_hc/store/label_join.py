"""Joins two runs' labels on their ids in DuckDB, and keeps the ids whose segment differs.

Many small joins stay in the processor's cache and spill nothing. On 100 million sorted ids, one
large join takes six times as long and four times the memory. Where each row group holds a narrow
range of ids, which the footers show, a portion is such a range. Any other labels are first copied
into buckets, by a hash of the id. Arrow reads the files, so every file system works.
"""

import tempfile
from bisect import bisect_right
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cached_property, partial, reduce
from itertools import pairwise
from typing import Any, NamedTuple

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from scalable_hc import limits
from scalable_hc.arrays import as_type, to_arrow, to_numpy, whole
from scalable_hc.engine import Engine
from scalable_hc.errors import TryAgain
from scalable_hc.files.owner import Scratch
from scalable_hc.store.run_labels import RowGroup
from scalable_hc.tables.source import gathered

# What DuckDB may use in each thread before it spills.
_LEAST_MEMORY_BYTES, _MOST_MEMORY_BYTES = 256 << 20, 512 << 20
# A row group is read once for each range that it reaches into.
_MOST_READS_PER_ROW = 4
_MOST_BUCKETS = 256  # A bucket's number is one byte, which NumPy sorts in linear time.
_MOST_FILES = 16  # for one table, since each bucket opens them all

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
# A stream can be read only once, so each use in a query has a name of its own.
_NAMES_IN_QUERY = ("rows_before", "rows_after", "rows_before_again", "rows_after_again")

type Groups = list[Any]
type Reader = Callable[[], Iterator[pa.Table]]


class Portion(NamedTuple):
    """All the rows of some ids, which no other portion has. So it is joined by itself."""

    rows: int  # at most, of all tables together
    readers: list[Reader]  # one for each table


@dataclass(frozen=True)
class Portioner:
    """Divides the rows of several tables by id.

    Each table comes as groups of rows, with `rows`, `low` and `high` as in a `RowGroup`.
    """

    read: Callable[[Any], Iterator[pa.Table]]  # gives a group's rows
    n_ids: int  # The ids are so many of their first columns.
    usual_rows: int = 400_000  # in a portion; more once there are the most buckets
    most_rows: int = 4_000_000  # in a portion that is to fit in memory
    file_rows: int = 1_000_000  # in each round of a scratch file
    part_rows: int = 6_000_000  # in the portions whose moves make one file

    def portions(self, tables: Sequence[Groups], engine: Engine) -> list[Portion]:
        """Return portions that cover all ids. They can be read until the engine closes."""
        ranges = self._ranges(tables)
        if ranges and max(portion.rows for portion in ranges) <= self.most_rows:
            return ranges
        everything = self._range(tables, None, None)
        if everything.rows <= self.most_rows:
            return [everything]
        n_buckets = min(1 + everything.rows // self.usual_rows, _MOST_BUCKETS)
        return self._buckets(tables, n_buckets, engine)

    def _ranges(self, tables: Sequence[Groups]) -> list[Portion] | None:
        """Return narrow ranges, or None if the row groups overlap so much that it does not pay."""
        groups = [group for table in tables for group in table]
        if any(group.low is None for group in groups):
            return None
        borders = self._borders(groups)

        def reach(group: RowGroup) -> range:
            return range(bisect_right(borders, group.low), bisect_right(borders, group.high) + 1)

        rows_read = sum(group.rows * len(reach(group)) for group in groups)
        if rows_read > _MOST_READS_PER_ROW * sum(group.rows for group in groups):
            return None
        lows, highs = [None, *borders], [*borders, None]
        by_range: list[list[Groups]] = [[[] for _ in tables] for _ in lows]
        for place, table in enumerate(tables):
            for group in table:
                for number in reach(group):
                    by_range[number][place].append(group)
        return list(map(self._range, by_range, lows, highs, strict=True))

    def _borders(self, groups: Groups) -> list[Any]:
        """Return some of the groups' lowest ids, with about the usual rows between two."""
        groups = sorted(groups, key=lambda group: group.low)
        borders, rows, high = [], 0, groups[0].high
        # A group that a border divides is read twice, so a gap is worth waiting for.
        overdue_rows = 2 * max(group.rows for group in groups)
        for last, group in pairwise(groups):
            rows, high = rows + last.rows, max(high, last.high)
            is_due = group.low > high or (rows >= overdue_rows and group.low != last.low)
            if rows >= self.usual_rows and is_due:
                borders.append(group.low)
                rows = 0
        return borders

    def _range(self, by_table: Sequence[Groups], low: Any, high: Any) -> Portion:
        """The first id column goes from `low` up to but without `high`. None leaves an end open."""

        def rows_within(groups: Groups) -> Iterator[pa.Table]:
            for group in groups:
                for rows in self.read(group):
                    kind = rows.schema.types[0]
                    if low is not None and group.low < low:
                        rows = rows.filter(pc.greater_equal(rows[0], pa.scalar(low, kind)))
                    if high is not None and group.high >= high:
                        rows = rows.filter(pc.less(rows[0], pa.scalar(high, kind)))
                    yield rows

        n_rows = sum(group.rows for groups in by_table for group in groups)
        return Portion(n_rows, [partial(rows_within, groups) for groups in by_table])

    def _buckets(self, tables: Sequence[Groups], n_buckets: int, engine: Engine) -> list[Portion]:
        """Copy the rows into scratch files, each in rounds of one batch for each bucket."""
        folder = Scratch(engine, None).local
        by_table = []
        for place, table in enumerate(tables):
            file_rows = max(self.file_rows, sum(group.rows for group in table) // _MOST_FILES)
            by_file = gathered(table, lambda group: group.rows, file_rows)
            by_table.append({f"{folder}/{place}-{n}.arrow": some for n, some in enumerate(by_file)})
        files = [file for of_table in by_table for file in of_table.items()]
        counts = engine.map("buckets", partial(self._write_by_bucket, n_buckets), files)
        read = partial(_read_bucket, n_buckets)
        return [
            Portion(int(n_rows), [partial(read, list(paths), bucket) for paths in by_table])
            for bucket, n_rows in enumerate(np.sum(list(counts), axis=0))
        ]

    def _write_by_bucket(self, n_buckets: int, file: tuple[str, Groups]) -> np.ndarray:
        """Write one scratch file, and return the number of its rows in each bucket."""
        path, groups = file
        tables = (table for group in groups for table in self.read(group))
        counts, writer = np.zeros(n_buckets, np.int64), None
        try:
            with pa.OSFile(path, "wb") as sink, ExitStack() as opened:
                for some in gathered(tables, len, self.file_rows):
                    writer = writer or opened.enter_context(pa.ipc.new_file(sink, some[0].schema))
                    for n, rows in enumerate(self._by_bucket(pa.concat_tables(some), n_buckets)):
                        writer.write_batch(rows)
                        counts[n] += len(rows)
        except OSError as error:
            raise _no_room(error) from None
        return counts

    def _by_bucket(self, table: pa.Table, n_buckets: int) -> list[pa.RecordBatch]:
        from scalable_hc.tables.ids import hash_ids

        rows = pa.record_batch([whole(column) for column in table.columns], schema=table.schema)
        hashes = hash_ids(rows.columns[: self.n_ids])
        buckets = (hashes.astype(np.uint16) % n_buckets).astype(np.uint8)
        rows = rows.take(to_arrow(np.argsort(buckets, kind="stable")))
        ends = np.cumsum(np.bincount(buckets, minlength=n_buckets)).tolist()
        return [rows[start:end] for start, end in pairwise([0, *ends])]


def _read_bucket(n_buckets: int, paths: list[str], bucket: int) -> Iterator[pa.Table]:
    options = pa.ipc.IpcReadOptions(use_threads=False)
    for path in paths:
        with pa.OSFile(path) as source:
            file = pa.ipc.open_file(source, options=options)
            for number in range(bucket, file.num_record_batches, n_buckets):
                yield pa.Table.from_batches([file.get_batch(number)])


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

    def read(self, group: RowGroup) -> Iterator[pa.Table]:
        """Yield a row group's ids and then its segments, as a `Portion` must give them."""
        rows = group.read([*self.ids.names, "segment"])
        ids = rows.columns[:-1]
        if all(column.null_count for column in ids):
            rows = rows.filter(reduce(pc.or_, map(pc.is_valid, ids)))
        yield _cast(rows, self._inner_schema)

    def moves_in(self, portions: list[Portion], most_rows: int) -> Generator[pa.Table]:
        """Yield the moves in each portion, on this thread. One of over `most_rows` is streamed."""
        with _database(self.threads) as database:
            for portion in portions:
                if portion.rows <= most_rows:
                    yield _cast(self._joined_in_memory(database, portion), self.schema)
                else:  # DuckDB spills to the disk what exceeds its memory.
                    streams = [self._stream(read) for read in portion.readers * 2]
                    for batch in self._joined(database, _MOVES_OF_ANY_IDS, streams):
                        yield _cast(batch, self.schema)

    @cached_property
    def _inner_schema(self) -> pa.Schema:
        """The labels as DuckDB sees them: under plain names, in types that it leaves unchanged."""
        ids = {f"id{n}": _lossless_in_duckdb(kind) for n, kind in enumerate(self.ids.types)}
        return pa.schema(ids | {"segment": pa.int32()})

    def _stream(self, read: Reader) -> pa.RecordBatchReader:
        batches = (batch for table in read() for batch in table.to_batches())
        return pa.RecordBatchReader.from_batches(self._inner_schema, batches)

    def _joined_in_memory(self, database: Any, portion: Portion) -> pa.Table:
        before, after = (self._stream(read).read_all().combine_chunks() for read in portion.readers)
        have_same_ids = before.columns[:-1] == after.columns[:-1]
        # Ids are unique if their first column is. Any others take the slower query.
        are_unique = _has_no_repeats(before[0]) and (have_same_ids or _has_no_repeats(after[0]))
        if are_unique and have_same_ids:  # The rows lie side by side, so there is nothing to join.
            moved = pc.not_equal(before["segment"], after["segment"])
            return before.append_column("after", after["segment"]).filter(moved)
        query = _MOVES_OF_UNIQUE_IDS if are_unique else _MOVES_OF_ANY_IDS
        return self._joined(database, query, [before, after] * 2).read_all()

    def _joined(self, database: Any, query: str, tables: list[Any]) -> pa.RecordBatchReader:
        names = self._inner_schema.names[:-1]
        # A single id is never null here, and DuckDB's plain comparison is faster.
        equals = "=" if len(names) == 1 else "IS NOT DISTINCT FROM"
        same_id = " AND ".join(f"b.{name} {equals} a.{name}" for name in names)
        either_id = ", ".join(f"coalesce(b.{name}, a.{name}) AS {name}" for name in names)
        for name, rows in zip(_NAMES_IN_QUERY, tables, strict=True):
            database.register(name, rows)
        moves = database.sql(query.format(same_id=same_id, either_id=either_id))
        return pa.RecordBatchReader.from_stream(moves)


def _cast(rows: pa.Table | pa.RecordBatch, schema: pa.Schema) -> pa.Table:
    columns = list(map(as_type, rows.columns, schema.types, strict=True))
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
            raise _no_room(error) from None


def _no_room(error: Exception) -> TryAgain:
    cause = str(error).partition("\n")[0]
    return TryAgain(
        f"The join ran out of room in {tempfile.gettempdir()}: {cause}. "
        "Free some space, or point TMPDIR at a larger disk."
    )
