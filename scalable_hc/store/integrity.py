"""Whether a run's files are all there and readable."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

import pyarrow as pa
import pyarrow.parquet as pq

from scalable_hc import files
from scalable_hc.errors import StoreError, listing

TABLES = ("segments.parquet", "profiles.parquet")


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
