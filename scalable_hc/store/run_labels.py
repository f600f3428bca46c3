"""Reads the ids and segments of finished runs: by row group, or in portions that can be joined.

Many small joins stay in the processor's cache and spill nothing. On 100 million sorted ids, one
large join in DuckDB takes six times as long and four times the memory. Where each row group holds
a narrow range of ids, which the footers show, a portion is such a range. Any other labels are
first copied into buckets, by a hash of the id.
"""

import tempfile
from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from scalable_hc.arrays import to_arrow, whole
from scalable_hc.engine import Engine
from scalable_hc.errors import StoreError, TryAgain
from scalable_hc.files.owner import Scratch
from scalable_hc.store.integrity import opened_table
from scalable_hc.tables.schema import plain
from scalable_hc.tables.source import FILE, ROW, gathered

# A row group is read once for each range that it reaches into.
_MOST_READS_PER_ROW = 4
_MOST_BUCKETS = 256  # A bucket's number is one byte, which NumPy sorts in linear time.


class RowGroup(NamedTuple):
    """A row group of a label file, and what its footer says of the first id column.

    `low` and `high` are None unless that column holds integers or text, and none is null.
    """

    path: str
    number: int
    rows: int
    low: Any
    high: Any

    def read(self, columns: list[str]) -> pa.Table:
        with opened_table(self.path) as parquet:
            return parquet.read_row_group(self.number, columns, use_threads=False).select(columns)


@dataclass(frozen=True)
class RunLabels:
    """The label files of one run, as its summary and their footers describe them."""

    ids: pa.Schema  # of the id columns, with no dictionary type
    groups: list[RowGroup]

    @classmethod
    def of_run(cls, summary: dict[str, Any]) -> Self:
        folder = summary["labels_path"]
        groups: list[RowGroup] = []
        for name in summary["label_files"]:
            with opened_table(f"{folder}/{name}") as parquet:
                schema = parquet.schema_arrow
                ids = pa.schema({id_: plain(schema.field(id_).type) for id_ in id_names(summary)})
                groups += _groups_of(f"{folder}/{name}", parquet.metadata, ids.types[0])
        n_rows = sum(group.rows for group in groups)
        if n_rows != summary["rows"]:
            raise StoreError(f"{folder} is damaged: {n_rows:,} rows for {summary['rows']:,}.")
        return cls(ids, groups)


def id_names(summary: dict[str, Any]) -> list[str]:
    return list(summary["input"]["id"])


def has_own_id(summary: dict[str, Any]) -> bool:
    """Return whether a run's labels carry more than each row's position."""
    return id_names(summary) != [FILE, ROW]


def segment_names(summary: dict[str, Any]) -> dict[int, str]:
    return {one["id"]: one["name"] for one in summary["segments"] if one.get("name")}


def _groups_of(path: str, footer: pq.FileMetaData, id_type: pa.DataType) -> Iterator[RowGroup]:
    # Python orders the bounds of these types exactly as Arrow and Parquet order the values.
    is_ordered = pa.types.is_integer(id_type) or id_type in (pa.string(), pa.large_string())
    for number in range(footer.num_row_groups):
        group = footer.row_group(number)
        known = group.column(0).statistics
        if is_ordered and known is not None and known.has_min_max and known.null_count == 0:
            yield RowGroup(path, number, group.num_rows, known.min, known.max)
        elif group.num_rows:
            yield RowGroup(path, number, group.num_rows, None, None)


type Reader = Callable[[], Iterator[pa.Table]]


class Portion(NamedTuple):
    """All the rows of some ids, which no other portion has. So it is joined by itself."""

    rows: int  # at most, of all runs together
    readers: list[Reader]  # one for each run


@dataclass(frozen=True)
class Portioner:
    """Divides several runs' labels by id. `read` gives a row group's ids and one more column."""

    read: Callable[[RowGroup], pa.Table]
    usual_rows: int = 400_000  # in a portion; more once there are the most buckets
    most_rows: int = 4_000_000  # in a portion that is to fit in memory
    file_rows: int = 1_000_000  # in a scratch file

    def portions(self, runs: Sequence[RunLabels], engine: Engine) -> list[Portion]:
        """Return portions that cover all ids. They can be read until the engine closes."""
        ranges = self._ranges(runs)
        if ranges and max(portion.rows for portion in ranges) <= self.most_rows:
            return ranges
        everything = self._range([run.groups for run in runs], None, None)
        if everything.rows <= self.most_rows:
            return [everything]
        n_buckets = min(1 + everything.rows // self.usual_rows, _MOST_BUCKETS)
        return self._buckets(runs, n_buckets, engine)

    def _ranges(self, runs: Sequence[RunLabels]) -> list[Portion] | None:
        """Return narrow ranges, or None if the row groups overlap so much that it does not pay."""
        groups = [group for run in runs for group in run.groups]
        if any(group.low is None for group in groups):
            return None
        borders = self._borders(groups)

        def reach(group: RowGroup) -> range:
            return range(bisect_right(borders, group.low), bisect_right(borders, group.high) + 1)

        rows_read = sum(group.rows * len(reach(group)) for group in groups)
        if rows_read > _MOST_READS_PER_ROW * sum(group.rows for group in groups):
            return None
        lows, highs = [None, *borders], [*borders, None]
        by_range: list[list[list[RowGroup]]] = [[[] for _ in runs] for _ in lows]
        for place, run in enumerate(runs):
            for group in run.groups:
                for number in reach(group):
                    by_range[number][place].append(group)
        return list(map(self._range, by_range, lows, highs, strict=True))

    def _borders(self, groups: list[RowGroup]) -> list[Any]:
        """Return some of the groups' lowest ids, with about the usual rows between two."""
        borders, rows, last_low = [], 0, None
        for group in sorted(groups, key=lambda group: group.low):
            if rows >= self.usual_rows and group.low != last_low:
                borders.append(group.low)
                rows = 0
            rows += group.rows
            last_low = group.low
        return borders

    def _range(self, by_run: list[list[RowGroup]], low: Any, high: Any) -> Portion:
        """The first id column goes from `low` up to but without `high`. None leaves an end open."""

        def rows_within(groups: list[RowGroup]) -> Iterator[pa.Table]:
            for group in groups:
                rows = self.read(group)
                kind = rows.schema.types[0]
                if low is not None and group.low < low:
                    rows = rows.filter(pc.greater_equal(rows[0], pa.scalar(low, kind)))
                if high is not None and group.high >= high:
                    rows = rows.filter(pc.less(rows[0], pa.scalar(high, kind)))
                yield rows

        n_rows = sum(group.rows for groups in by_run for group in groups)
        return Portion(n_rows, [partial(rows_within, groups) for groups in by_run])

    def _buckets(self, runs: Sequence[RunLabels], n_buckets: int, engine: Engine) -> list[Portion]:
        """Copy the rows into scratch files. Bucket n of a run is batch n of each of its files."""
        folder = Scratch(engine, None).local
        by_run = []
        for place, run in enumerate(runs):
            by_file = gathered(run.groups, lambda group: group.rows, self.file_rows)
            by_run.append({f"{folder}/{place}-{n}.arrow": some for n, some in enumerate(by_file)})
        files = [file for of_run in by_run for file in of_run.items()]
        counts = engine.map("buckets", partial(self._write_by_bucket, n_buckets), files)
        return [
            Portion(int(n_rows), [partial(_read_bucket, list(paths), bucket) for paths in by_run])
            for bucket, n_rows in enumerate(np.sum(list(counts), axis=0))
        ]

    def _write_by_bucket(self, n_buckets: int, file: tuple[str, list[RowGroup]]) -> np.ndarray:
        """Write one scratch file, and return the number of its rows in each bucket."""
        from scalable_hc.tables.ids import hash_ids

        path, groups = file
        table = pa.concat_tables([self.read(group) for group in groups])
        rows = pa.record_batch([whole(column) for column in table.columns], schema=table.schema)
        hashes = hash_ids(rows.columns[:-1])
        buckets = (hashes.astype(np.uint16) % n_buckets).astype(np.uint8)
        rows = rows.take(to_arrow(np.argsort(buckets, kind="stable")))
        counts = np.bincount(buckets, minlength=n_buckets)
        starts = np.cumsum(counts) - counts
        try:
            with pa.OSFile(path, "wb") as sink, pa.ipc.new_file(sink, rows.schema) as writer:
                for start, count in zip(starts.tolist(), counts.tolist(), strict=True):
                    writer.write_batch(rows.slice(start, count))
        except OSError as error:
            raise no_room(error) from None
        return counts


def _read_bucket(paths: list[str], bucket: int) -> Iterator[pa.Table]:
    options = pa.ipc.IpcReadOptions(use_threads=False)
    for path in paths:
        with pa.OSFile(path) as source:
            batch = pa.ipc.open_file(source, options=options).get_batch(bucket)
        yield pa.Table.from_batches([batch])


def no_room(error: Exception) -> TryAgain:
    cause = str(error).partition("\n")[0]
    return TryAgain(
        f"The join ran out of room in {tempfile.gettempdir()}: {cause}. "
        "Free some space, or point TMPDIR at a larger disk."
    )
