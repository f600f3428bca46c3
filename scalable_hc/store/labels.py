"""The label files: ids beside segments, one file for each piece."""

import base64
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from scalable_hc import files
from scalable_hc.arrays import as_type, null_where, texts, to_arrow, to_numpy
from scalable_hc.cluster.groups import looked_up
from scalable_hc.config.settings import OutputConfig
from scalable_hc.model import Model
from scalable_hc.store.run_labels import opened_table
from scalable_hc.tables.source import FILE

GROUP_ROWS = 250_000  # A row group ends with the batch that gives it so many.
_LEAF, _NAME = "micro_cluster", "segment_name"
# What the labels can say of a row beyond its leaf.
SCORES = {"oddness": pa.float32(), "runner_up": pa.int32(), "margin": pa.float32()}
_MEASURES = {"distance": pa.float32()} | SCORES
# These hold only for the segments that the row was labelled under.
OF_BORDERS = ("runner_up", "margin")

type Columns = list[pa.Array] | list[pa.ChunkedArray]


def measures_for(output: OutputConfig) -> tuple[str, ...]:
    return ("distance",) * output.distance + tuple(SCORES) * output.scores


def part_name(number: int) -> str:
    return f"part-{number:06}.parquet"


@dataclass(frozen=True)
class SegmentColumns:
    """What the labels say of a leaf: its segment in each level, and the first one's name."""

    ids: dict[str, np.ndarray]  # by column, each leaf's segment
    names: Mapping[int, str]  # by id

    @classmethod
    def of(cls, model: Model) -> Self:
        return cls(model.segment_columns, model.levels[0].names)

    @cached_property
    def _place_of_name(self) -> np.ndarray:
        """By leaf, the place of its segment's name among `names`, or -1."""
        place_of_id = {id_: place for place, id_ in enumerate(self.names)}
        return np.array(
            [place_of_id.get(id_, -1) for id_ in self.ids["segment"].tolist()], np.int32
        )

    def names_of(self, leaves: np.ndarray) -> pa.Array:
        """Return each row's segment name, as codes: those are far quicker to write than text."""
        places = looked_up(self._place_of_name, leaves)
        codes = to_arrow(places)
        if places.min(initial=0) < 0:
            codes = null_where(codes, places < 0)
        return pa.DictionaryArray.from_arrays(codes, texts(self.names.values()), safe=False)


@dataclass(frozen=True)
class LabelFormat:
    """The columns of a run's label files."""

    ids: tuple[tuple[str, pa.DataType], ...]
    segments: SegmentColumns
    measures: tuple[str, ...]
    stale: tuple[str, ...] = ()  # the measures that are null

    @property
    def id_names(self) -> list[str]:
        return [name for name, _ in self.ids]

    @cached_property
    def _schema(self) -> pa.Schema:
        fields = [pa.field(name, kind) for name, kind in self.ids]
        fields += [pa.field(name, pa.int32(), False) for name in (*self.segments.ids, _LEAF)]
        fields += [pa.field(name, _MEASURES[name], name in self.stale) for name in self.measures]
        if self.segments.names:
            fields.append(pa.field(_NAME, pa.dictionary(pa.int32(), pa.string())))
        return pa.schema(fields)

    @cached_property
    def _schema_for_readers(self) -> dict[str, bytes]:
        """The file's note of its Arrow types, in which paths and names are plain text."""
        fields = [
            field.with_type(pa.string()) if field.name in (FILE, _NAME) else field
            for field in self._schema
        ]
        return {"ARROW:schema": base64.b64encode(pa.schema(fields).serialize())}

    def rows(self, ids: Columns, leaves: np.ndarray, measures: Columns) -> pa.Table:
        ids = [as_type(column, kind) for column, (_, kind) in zip(ids, self.ids, strict=True)]
        ours = [looked_up(segments, leaves) for segments in self.segments.ids.values()]
        names = [self.segments.names_of(leaves)] if self.segments.names else []
        columns = [*ids, *map(to_arrow, [*ours, leaves]), *measures, *names]
        return pa.Table.from_arrays(columns, schema=self._schema)

    @contextmanager
    def writer(self, path: str) -> Iterator[Callable[[pa.Table], None]]:
        """Yield what writes `rows` as a row group. The caller syncs the folder, after all files.

        Plain and dictionary encodings are the ones that every reader knows. Measures have no
        statistics, since their bounds are much the same in every row group.
        """
        schema = self._schema
        few_values = [*self.segments.ids, _LEAF, _NAME]
        few_values += [name for name, kind in self.ids if pa.types.is_dictionary(kind)]
        # Whole numbers cost more to compress than to write, and measures do not shrink.
        compressed = [field.name for field in schema if not pa.types.is_integer(field.type)]
        compressed = [name for name in compressed if name not in self.measures]
        with (
            files.writing(path, durable=False) as sink,
            pq.ParquetWriter(
                sink,
                schema,
                use_dictionary=few_values,
                compression=dict.fromkeys(compressed, "snappy") or "none",
                write_statistics=[name for name in schema.names if name not in self.measures],
                write_batch_size=16_384,
                max_rows_per_page=GROUP_ROWS,
                write_page_checksum=True,
                store_schema=False,
            ) as parquet,
        ):
            yield parquet.write_table
            parquet.add_key_value_metadata(self._schema_for_readers)


def relabel(
    source_folder: str,
    folder: str,
    ids: tuple[str, ...],
    segments: SegmentColumns,
    stale: tuple[str, ...],
    name: str,
) -> int:
    """Write a label file again under other segments, with null for `stale`; return its rows."""
    as_dictionary = [FILE] if FILE in ids else []
    with opened_table(f"{source_folder}/{name}", as_dictionary) as parquet:
        schema = parquet.schema_arrow
        typed = tuple((column, schema.field(column).type) for column in ids)
        measures = tuple(m for m in _MEASURES if m in schema.names and m not in ids)
        stale += tuple(m for m in measures if schema.field(m).nullable)
        _copy(parquet, LabelFormat(typed, segments, measures, stale), f"{folder}/{name}")
        return parquet.metadata.num_rows


def _copy(parquet: pq.ParquetFile, labels: LabelFormat, path: str) -> None:
    columns = [*labels.id_names, _LEAF, *labels.measures]
    with labels.writer(path) as write:
        for group in range(parquet.num_row_groups):
            for batch in parquet.iter_batches(2 * GROUP_ROWS, [group], columns, use_threads=False):
                ids = [batch[column] for column in labels.id_names]
                measures = [
                    pa.nulls(len(batch), batch[name].type) if name in labels.stale else batch[name]
                    for name in labels.measures
                ]
                write(labels.rows(ids, to_numpy(batch[_LEAF], np.int32), measures))
