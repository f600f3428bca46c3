"""Reads some row groups of one shard, in batches, however large a row group is."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from scalable_hc.arrays import texts, to_arrow
from scalable_hc.sources.parquet.intervals import as_duration, interval_columns
from scalable_hc.sources.parquet.shards import Shard, open_shard
from scalable_hc.sources.source import FILE, ROW, Request
from scalable_hc.sources.structs import nested_fields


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
            columns = _Columns(self.stored_in, parquet, request.names)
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
                    yield columns.complete(batch, row)
                    row += batch.num_rows
                if row != end:
                    raise OSError("a row group does not hold the rows that the footer states")


class _Columns:
    """Where each wanted column of a shard comes from: the file, a struct in it, or neither."""

    def __init__(self, shard: Shard, parquet: Any, names: list[str]) -> None:
        schema = parquet.schema_arrow
        in_file, in_structs = set(schema.names), nested_fields(schema)
        self._shard = shard
        self._plain = [name for name in names if name in in_file]
        self._nested = {name: in_structs[name] for name in names if name in in_structs}
        self._implied = [name for name in names if name not in in_file and name not in in_structs]
        self.to_read = [*self._plain, *self._nested]
        self._intervals = [name for name in interval_columns(parquet) if name in self.to_read]

    def complete(self, read: pa.RecordBatch, first_row: int) -> pa.RecordBatch:
        """Return a batch of `to_read` with all the wanted columns, and no others."""
        batch = read
        # Asking for a column a.b also returns a struct a, if there is one.
        if self._nested or read.num_columns != len(self._plain):
            batch = read.select(self._plain)
        for name, nested in self._nested.items():
            batch = batch.append_column(name, nested.values(read))
        for name in self._intervals:
            place = batch.schema.get_field_index(name)
            batch = batch.set_column(place, name, as_duration(batch[name]))
        for name in self._implied:
            batch = batch.append_column(name, self._implied_values(name, first_row, read.num_rows))
        return batch

    def _implied_values(self, name: str, first_row: int, n_rows: int) -> pa.Array:
        rows = np.arange(first_row, first_row + n_rows)
        index = self._shard.range_index
        if index and name == index.name:
            return to_arrow(index.start + index.step * rows)
        constant = ({FILE: self._shard.file.name} | self._shard.keys).get(name)
        if constant is not None:
            codes = to_arrow(np.zeros(n_rows, np.int32))
            return pa.DictionaryArray.from_arrays(codes, texts([constant]))
        return to_arrow(self._shard.file.first_row + rows) if name == ROW else pa.nulls(n_rows)


def _blank_batches(n_rows: int, batch_rows: int) -> Iterator[pa.RecordBatch]:
    for start in range(0, n_rows, batch_rows):
        yield pa.RecordBatch.from_arrays([pa.nulls(min(batch_rows, n_rows - start))], [""])
