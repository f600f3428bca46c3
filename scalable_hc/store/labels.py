"""The label files: ids beside segments, one file for each piece."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from scalable_hc.arrays import to_arrow, to_numpy
from scalable_hc.core.micro.lookup import looked_up
from scalable_hc.errors import StoreError
from scalable_hc.sources import files
from scalable_hc.sources.pieces import FILE

_GROUP_ROWS = 1 << 18
_LEAF, _DISTANCE = "micro_cluster", "distance"


class Labelled(NamedTuple):
    ids: list[pa.Array]
    leaves: np.ndarray
    distances: np.ndarray | None


def part_name(number: int) -> str:
    return f"part-{number:06}.parquet"


@dataclass(frozen=True)
class LabelFormat:
    ids: tuple[tuple[str, pa.DataType], ...]
    segments: dict[int, np.ndarray]  # by k, each leaf's segment
    with_distance: bool

    @cached_property
    def _schema(self) -> pa.Schema:
        levels = [f"segment_k{k}" for k in self.segments if len(self.segments) > 1]
        ours = [pa.field(name, pa.int32(), False) for name in ("segment", *levels, _LEAF)]
        distance = [pa.field(_DISTANCE, pa.float32(), False)] * self.with_distance
        return pa.schema([*(pa.field(*column) for column in self.ids), *ours, *distance])

    def write(self, path: str, batches: Iterable[Labelled]) -> None:
        """Write one file. The caller syncs the folder, once all its files are there."""
        schema = self._schema
        # Integers pack tightest and fastest as differences; a dictionary of ids is only slow.
        integers = [field.name for field in schema if pa.types.is_integer(field.type)]
        others = [field.name for field in schema if field.name not in integers]
        with (
            files.writing(path, durable=False) as sink,
            pq.ParquetWriter(
                sink,
                schema,
                use_dictionary=[
                    field.name for field in schema if pa.types.is_dictionary(field.type)
                ],
                column_encoding=dict.fromkeys(integers, "DELTA_BINARY_PACKED"),
                compression=dict.fromkeys(others, "snappy") or "none",
                write_statistics=[name for name, _ in self.ids],
                write_batch_size=16_384,
                write_page_checksum=True,
                # Without Arrow's schema, every reader sees the paths as plain text.
                store_schema=schema.names[0] != FILE,
            ) as writer,
        ):
            waiting, n_rows = [], 0
            for batch in batches:
                waiting.append(self._rows(batch))
                n_rows += len(batch.leaves)
                if n_rows >= _GROUP_ROWS:
                    writer.write_table(pa.Table.from_batches(waiting))
                    waiting, n_rows = [], 0
            if waiting:
                writer.write_table(pa.Table.from_batches(waiting))

    def _rows(self, batch: Labelled) -> pa.RecordBatch:
        ids = [
            column if column.type == kind else column.cast(kind)
            for column, (_, kind) in zip(batch.ids, self.ids, strict=True)
        ]
        levels = [looked_up(segments, batch.leaves) for segments in self.segments.values()]
        ours = [levels[0], *(levels if len(levels) > 1 else []), batch.leaves]
        if batch.distances is not None:
            ours.append(batch.distances)
        return pa.RecordBatch.from_arrays([*ids, *map(to_arrow, ours)], schema=self._schema)


def relabel(
    source_folder: str,
    folder: str,
    ids: tuple[str, ...],
    segments: dict[int, np.ndarray],
    name: str,
) -> int:
    """Write a label file again under other segments; return its rows."""
    path = f"{source_folder}/{name}"
    try:
        with files.explained(f"read {path}"), files.open_file(path) as source:
            parquet = pq.ParquetFile(
                source,
                read_dictionary=[FILE] * (FILE in ids),
                pre_buffer=files.is_remote(path),
                page_checksum_verification=True,
            )
            schema = parquet.schema_arrow
            with_distance = _DISTANCE in schema.names
            typed = tuple((column, schema.field(column).type) for column in ids)
            batches = _read(parquet, ids, with_distance)
            LabelFormat(typed, segments, with_distance).write(f"{folder}/{name}", batches)
            return parquet.metadata.num_rows
    except (pa.ArrowInvalid, KeyError, IndexError) as error:
        raise StoreError(f"{path} is damaged: {error}") from None


def _read(parquet: pq.ParquetFile, ids: tuple[str, ...], with_distance: bool) -> Iterator[Labelled]:
    columns = [*ids, _LEAF, *[_DISTANCE] * with_distance]
    for group in range(parquet.num_row_groups):
        for batch in parquet.iter_batches(_GROUP_ROWS // 2, [group], columns, use_threads=False):
            distances = to_numpy(batch[_DISTANCE], np.float32) if with_distance else None
            yield Labelled([batch[n] for n in ids], to_numpy(batch[_LEAF], np.int32), distances)
