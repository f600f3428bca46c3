"""Reads some row groups of one shard, in batches, however large a row group is."""

from collections.abc import Iterator
from typing import NamedTuple

import pyarrow as pa

from scalable_hc.sources.columns import Columns, Counter, blank_batch
from scalable_hc.sources.parquet.intervals import as_duration, interval_columns
from scalable_hc.sources.parquet.shards import Shard, open_shard
from scalable_hc.sources.source import FILE, ROW, Request


class RowGroups(NamedTuple):
    """Consecutive row groups of one shard: the `Part` of a Parquet folder."""

    stored_in: Shard
    first_group: int
    first_row: int
    group_rows: tuple[int, ...]

    @property
    def shard(self) -> str:
        return self.stored_in.file.name

    @property
    def keys(self) -> dict[str, str | None]:
        return self.stored_in.keys

    def batches(self, request: Request) -> Iterator[pa.RecordBatch]:
        groups = range(self.first_group, self.first_group + len(self.group_rows))
        with open_shard(self.stored_in, groups, request.few_values) as parquet:
            columns = Columns(request.names, parquet.schema_arrow, _implied(self.stored_in))
            intervals = [name for name in interval_columns(parquet) if name in columns.to_read]
            row = self.first_row
            for group, n_rows in zip(groups, self.group_rows, strict=True):
                end = row + n_rows
                if columns.to_read:
                    batches = parquet.iter_batches(
                        request.batch_rows, [group], columns.to_read, use_threads=False
                    )
                else:
                    batches = _blank_batches(n_rows, request.batch_rows)
                for batch in batches:
                    yield _with_durations(columns.complete(batch, row), intervals)
                    row += batch.num_rows
                if row != end:
                    raise OSError("a row group does not hold the rows that the footer states")


def _implied(shard: Shard) -> dict[str, str | Counter | None]:
    implied: dict[str, str | Counter | None] = {FILE: shard.file.name, **shard.keys}
    implied.setdefault(ROW, Counter(shard.file.first_row))
    index = shard.range_index
    if index:
        implied[index.name] = Counter(index.start, index.step)
    return implied


def _with_durations(batch: pa.RecordBatch, intervals: list[str]) -> pa.RecordBatch:
    for name in intervals:
        batch = batch.set_column(batch.schema.get_field_index(name), name, as_duration(batch[name]))
    return batch


def _blank_batches(n_rows: int, batch_rows: int) -> Iterator[pa.RecordBatch]:
    for start in range(0, n_rows, batch_rows):
        yield blank_batch(min(batch_rows, n_rows - start))
