"""Reads the ids and segments of a finished run, one row group at a time."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import pyarrow as pa
import pyarrow.parquet as pq

from scalable_hc.errors import StoreError
from scalable_hc.sources.schema import plain
from scalable_hc.sources.source import FILE, ROW
from scalable_hc.store.integrity import opened_table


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
