"""The label files: ids beside segments, one file for each piece."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property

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


def part_name(number: int) -> str:
    return f"part-{number:06}.parquet"


@dataclass(frozen=True)
class LabelFormat:
    """The columns of a run's label files."""

    ids: tuple[tuple[str, pa.DataType], ...]
    segments: dict[int, np.ndarray]  # by k, each leaf's segment
    with_distance: bool

    @property
    def id_names(self) -> list[str]:
        return [name for name, _ in self.ids]

    @cached_property
    def _segment_columns(self) -> dict[str, np.ndarray]:
        columns = {"segment": next(iter(self.segments.values()))}
        if len(self.segments) > 1:
            columns |= {f"segment_k{k}": segments for k, segments in self.segments.items()}
        return columns

    @cached_property
    def _schema(self) -> pa.Schema:
        fields = [pa.field(name, kind) for name, kind in self.ids]
        fields += [pa.field(name, pa.int32(), False) for name in (*self._segment_columns, _LEAF)]
        if self.with_distance:
            fields.append(pa.field(_DISTANCE, pa.float32(), False))
        return pa.schema(fields)

    def rows(
        self, ids: list[pa.Array], leaves: np.ndarray, distances: np.ndarray | None
    ) -> pa.RecordBatch:
        ids = [
            column if column.type == kind else column.cast(kind)
            for column, (_, kind) in zip(ids, self.ids, strict=True)
        ]
        ours = [looked_up(segments, leaves) for segments in self._segment_columns.values()]
        ours += [leaves] if distances is None else [leaves, distances]
        return pa.RecordBatch.from_arrays([*ids, *map(to_arrow, ours)], schema=self._schema)

    @contextmanager
    def writer(self, path: str) -> Iterator["LabelWriter"]:
        """Write one file. The caller syncs the folder, once all its files are there.

        Plain and dictionary encodings, with statistics, are the ones that every reader knows.
        """
        schema = self._schema
        few_values = [*self._segment_columns, _LEAF]
        few_values += [name for name, kind in self.ids if pa.types.is_dictionary(kind)]
        # Whole numbers cost more to compress than to write.
        compressed = [field.name for field in schema if not pa.types.is_integer(field.type)]
        with (
            files.writing(path, durable=False) as sink,
            pq.ParquetWriter(
                sink,
                schema,
                use_dictionary=few_values,
                compression=dict.fromkeys(compressed, "snappy") or "none",
                write_batch_size=16_384,
                write_page_checksum=True,
                # Without Arrow's schema, every reader sees the paths as plain text.
                store_schema=schema.names[0] != FILE,
            ) as parquet,
        ):
            writer = LabelWriter(self, parquet)
            yield writer
            writer.flush()


class LabelWriter:
    """Gathers batches of labels into row groups."""

    def __init__(self, labels: LabelFormat, parquet: pq.ParquetWriter) -> None:
        self._labels, self._parquet = labels, parquet
        self._waiting: list[pa.RecordBatch] = []

    def write(self, ids: list[pa.Array], leaves: np.ndarray, distances: np.ndarray | None) -> None:
        self._waiting.append(self._labels.rows(ids, leaves, distances))
        if sum(map(len, self._waiting)) >= _GROUP_ROWS:
            self.flush()

    def flush(self) -> None:
        if self._waiting:
            self._parquet.write_table(pa.Table.from_batches(self._waiting))
        self._waiting = []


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
                read_dictionary=[FILE] if FILE in ids else None,
                pre_buffer=files.is_remote(path),
                page_checksum_verification=True,
            )
            schema = parquet.schema_arrow
            typed = tuple((column, schema.field(column).type) for column in ids)
            _copy(parquet, LabelFormat(typed, segments, _DISTANCE in schema.names), folder, name)
            return parquet.metadata.num_rows
    except (pa.ArrowInvalid, KeyError, IndexError) as error:
        raise StoreError(f"{path} is damaged: {error}") from None


def _copy(parquet: pq.ParquetFile, labels: LabelFormat, folder: str, name: str) -> None:
    columns = [*labels.id_names, _LEAF]
    if labels.with_distance:
        columns.append(_DISTANCE)
    with labels.writer(f"{folder}/{name}") as writer:
        for group in range(parquet.num_row_groups):
            for batch in parquet.iter_batches(_GROUP_ROWS, [group], columns, use_threads=False):
                distances = to_numpy(batch[_DISTANCE], np.float32) if labels.with_distance else None
                ids = [batch[column] for column in labels.id_names]
                writer.write(ids, to_numpy(batch[_LEAF], np.int32), distances)
