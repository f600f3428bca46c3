"""Whether a run's files are all there and readable, checked before it is published."""

from collections.abc import Iterable

import pyarrow as pa
import pyarrow.parquet as pq

from scalable_hc.errors import StoreError, listing
from scalable_hc.sources import files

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


def readable_rows(path: str) -> int:
    """Read a Parquet file to its end, with its checksums, and return the number of its rows."""
    n_rows = 0
    try:
        with files.explained(f"read {path}"), files.open_file(path) as source:
            parquet = pq.ParquetFile(
                source, pre_buffer=files.is_remote(path), page_checksum_verification=True
            )
            for group in range(parquet.num_row_groups):
                n_rows += parquet.read_row_group(group, use_threads=False).num_rows
    except pa.ArrowInvalid as error:
        raise StoreError(f"{path} is damaged: {error}") from None
    return n_rows
