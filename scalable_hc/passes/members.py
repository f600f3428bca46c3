"""Picks the first rows of some segments. A sample would miss segments of a few rows."""

from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from scalable_hc import files
from scalable_hc.arrays import to_arrow, to_numpy, undictionary, without_views
from scalable_hc.describe.kept_sample import EXAMPLES
from scalable_hc.engine import Engine
from scalable_hc.passes.label import tags_of
from scalable_hc.passes.sample import Collector
from scalable_hc.store.model_folder import parquet_table
from scalable_hc.store.saved import Saved
from scalable_hc.tables.source import Piece, Reader
from scalable_hc.tables.table import Table


class Members(NamedTuple):
    """Some rows: their segments, and their ids and any texts."""

    segments: np.ndarray
    tags: pa.Table

    def first_of_each(self) -> Members:
        rows = _first_of_each(self.segments)
        return Members(self.segments[rows], self.tags.take(to_arrow(rows)))


def pick_members(
    segments: np.ndarray, folder: str, saved: Saved, table: Table | None, engine: Engine
) -> Members:
    """Return a few rows of each of these segments, from the label files in `folder`.

    Texts come only from the `table` that was labelled, and none of its other columns is read.
    """
    texts = () if table is None else tuple(saved.row_stats.text_names)
    paths = [f"{folder}/{name}" for name in saved.table.label_files]
    pieces = [None] * len(paths) if table is None else table.pieces
    reader = None if table is None else table.reader
    task = partial(_of_piece, segments, saved.ids, texts, reader)
    return engine.reduce("members", task, list(zip(paths, pieces, strict=True)), _combined)


def _of_piece(
    segments: np.ndarray,
    ids: tuple[str, ...],
    texts: tuple[str, ...],
    reader: Reader | None,
    labelled: tuple[str, Piece | None],
) -> Members:
    path, piece = labelled
    labels = parquet_table(files.read(path))
    segment_of_row = to_numpy(labels["segment"], np.int32)
    rows = np.flatnonzero(np.isin(segment_of_row, segments))
    rows = np.sort(rows[_first_of_each(segment_of_row[rows])])
    id_columns = labels.select(ids)
    id_columns = id_columns.cast(without_views(id_columns.schema)).take(to_arrow(rows))
    columns = [undictionary(column) for column in id_columns.columns]

    if texts and len(rows):
        assert reader is not None and piece is not None
        collector = Collector(rows, kinds={})
        for _, batch in reader.batches(piece, texts):
            collector.add(batch, None)
        picked = tags_of(collector, (), texts)
        assert picked is not None
        columns += picked.columns
    else:
        columns += [pa.nulls(0, pa.large_string()) for _ in texts]
    return Members(segment_of_row[rows], pa.Table.from_arrays(columns, [*ids, *texts]))


def _combined(parts: list[Members]) -> Members:
    segments = np.concatenate([part.segments for part in parts])
    return Members(segments, pa.concat_tables([part.tags for part in parts])).first_of_each()


def _first_of_each(segments: np.ndarray) -> np.ndarray:
    """Return the places of each segment's first few rows, by segment."""
    order = np.argsort(segments, kind="stable")
    ascending = segments[order]
    return order[np.arange(len(order)) - np.searchsorted(ascending, ascending) < EXAMPLES]
