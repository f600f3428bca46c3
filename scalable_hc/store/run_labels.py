"""Reads a finished run's labels and other tables, and says where they are damaged."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import pyarrow as pa
import pyarrow.parquet as pq

from scalable_hc import files
from scalable_hc.errors import StoreError, listing
from scalable_hc.tables.schema import plain
from scalable_hc.tables.source import FILE, ROW

TABLES = ("segments.parquet", "profiles.parquet")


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


def check_present(folder: str, label_files: Iterable[str]) -> None:
    """Refuse a run that lacks a file, or whose labels hold one that readers would count too."""
    with files.explained(f"read {folder}"):
        beside_labels = files.entries(folder)
        labels = {name for name in files.entries(f"{folder}/labels") if name[0] not in "._"}
    absent_labels = sorted(set(label_files) - labels)
    strays = sorted(labels - set(label_files))
    absent = [name for name in (*TABLES, "model") if name not in beside_labels]
    if absent_labels:
        raise StoreError(f"{folder} is damaged: its labels lack {listing(absent_labels)}.")
    if strays:
        raise StoreError(f"{folder} is damaged: {listing(strays)} is not one of its label files.")
    if absent:
        raise StoreError(f"{folder} is damaged: it lacks {listing(absent)}.")


@contextmanager
def opened_table(path: str, as_dictionary: Sequence[str] = ()) -> Iterator[pq.ParquetFile]:
    """Yield a run's Parquet file, with checksums verified and any damage named."""
    try:
        with files.explained(f"read {path}"), files.open_file(path) as source:
            yield pq.ParquetFile(
                source,
                read_dictionary=list(as_dictionary),
                pre_buffer=files.is_remote(path),
                page_checksum_verification=True,
            )
    except (pa.ArrowInvalid, KeyError, IndexError) as error:
        raise StoreError(f"{path} is damaged: {error}") from None


def readable_rows(path: str) -> int:
    """Read a Parquet file to its end, and return the number of its rows."""
    with opened_table(path) as parquet:
        groups = range(parquet.num_row_groups)
        return sum(parquet.read_row_group(group, use_threads=False).num_rows for group in groups)
