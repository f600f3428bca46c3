"""Picks the first rows of some segments. A sample would miss segments of a few rows."""

from functools import partial

import numpy as np
import pyarrow as pa

from scalable_hc import files
from scalable_hc.arrays import to_arrow, to_numpy, undictionary, without_views
from scalable_hc.describe.kept_sample import EXAMPLES
from scalable_hc.describe.tree_top import SegmentSizes
from scalable_hc.engine import Engine
from scalable_hc.passes.label import tags_of
from scalable_hc.passes.sample import Collector
from scalable_hc.store.model_folder import parquet_table
from scalable_hc.store.saved import Saved
from scalable_hc.tables.source import Piece, Reader
from scalable_hc.tables.table import Table

# Some rows: their segments, and their ids and any texts.
type Members = tuple[np.ndarray, pa.Table]


def pick_members(folder: str, saved: Saved, table: Table | None, engine: Engine) -> Members:
    """Return a few rows of each listed segment, from the label files in `folder`.

    Texts come only from the `table` that was labelled, and none of its other columns is read.
    """
    sizes, reader = SegmentSizes.of(saved.model), table.reader if table else None
    texts = tuple(saved.row_stats.text_names) if table else ()
    task = partial(_of_piece, sizes.ids[sizes.listed()], saved.ids, texts, reader)
    paths = [f"{folder}/{name}" for name in saved.table.label_files]
    pieces = table.pieces if table else [None] * len(paths)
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

    collector = Collector(rows, kinds={})
    if reader and piece and texts and len(rows):
        for _, batch in reader.batches(piece, texts):
            collector.add(batch, None)
    picked = tags_of(collector, (), texts)
    columns += picked.columns if picked else [pa.nulls(0, pa.large_string()) for _ in texts]
    return segment_of_row[rows], pa.Table.from_arrays(columns, [*ids, *texts])


def _combined(parts: list[Members]) -> Members:
    of_parts, tags = zip(*parts, strict=True)
    segments = np.concatenate(of_parts)
    rows = _first_of_each(segments)
    return segments[rows], pa.concat_tables(tags).take(to_arrow(rows))


def _first_of_each(segments: np.ndarray) -> np.ndarray:
    """Return the places of each segment's first few rows, by segment."""
    order = np.argsort(segments, kind="stable")
    ascending = segments[order]
    return order[np.arange(len(order)) - np.searchsorted(ascending, ascending) < EXAMPLES]
