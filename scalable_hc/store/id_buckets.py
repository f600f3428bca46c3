"""Divides two runs' labels by a hash of the id, for labels in which the ids are in no order.

Each task reads some row groups, sorts their rows by bucket, and writes a scratch file with a batch
for each bucket. Bucket n of a run is then batch n of each of that run's files.
"""

from collections.abc import Iterator
from functools import partial

import numpy as np
import pyarrow as pa

from scalable_hc.arrays import to_arrow, whole
from scalable_hc.engine import Engine
from scalable_hc.sources.gathering import gathered
from scalable_hc.sources.ids import hash_ids
from scalable_hc.sources.scratch import Scratch
from scalable_hc.store.label_join import LabelJoin, Portion, no_room
from scalable_hc.store.run_labels import RowGroup

_ROWS_PER_FILE = 1_000_000
# Of both runs together. Beyond the most buckets, each gets larger.
_ROWS_PER_BUCKET = 400_000
_MOST_BUCKETS = 256  # A bucket's number is one byte, which NumPy sorts in linear time.


def id_buckets(
    join: LabelJoin, before: list[RowGroup], after: list[RowGroup], engine: Engine
) -> list[Portion]:
    """Return a portion for each bucket. Their files last until the engine closes."""
    n_rows = sum(group.rows for group in (*before, *after))
    n_buckets = min(1 + n_rows // _ROWS_PER_BUCKET, _MOST_BUCKETS)
    folder = Scratch(engine, None).local
    files_before = _scratch_files(f"{folder}/before", before)
    files_after = _scratch_files(f"{folder}/after", after)

    write = partial(_write_by_bucket, join, n_buckets)
    rows_by_bucket = np.zeros(n_buckets, np.int64)
    for counts in engine.map("buckets", write, [*files_before.items(), *files_after.items()]):
        rows_by_bucket += counts
    return [
        Portion(
            rows=int(rows_by_bucket[bucket]),
            read_before=partial(_read_bucket, list(files_before), bucket),
            read_after=partial(_read_bucket, list(files_after), bucket),
        )
        for bucket in range(n_buckets)
    ]


def _scratch_files(stem: str, groups: list[RowGroup]) -> dict[str, list[RowGroup]]:
    """Return the row groups that go into each file, by its path."""
    by_file = gathered(groups, lambda group: group.rows, _ROWS_PER_FILE)
    return {f"{stem}-{number}.arrow": of_file for number, of_file in enumerate(by_file)}


def _write_by_bucket(
    join: LabelJoin, n_buckets: int, file: tuple[str, list[RowGroup]]
) -> np.ndarray:
    """Write one scratch file, and return the number of its rows in each bucket."""
    path, groups = file
    table = pa.concat_tables([join.read(group) for group in groups])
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
