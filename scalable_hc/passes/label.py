"""Pass 3: ids and segments go to Parquet. Only the id columns are read."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import pyarrow as pa

from scalable_hc.core.micro.lookup import looked_up
from scalable_hc.core.model import Model
from scalable_hc.errors import StoreError
from scalable_hc.features.roles import POSITION
from scalable_hc.passes.assign import Spill
from scalable_hc.passes.job import Job
from scalable_hc.segments.panel import Panel, threshold_for
from scalable_hc.sources import files
from scalable_hc.sources.pieces import FILE, ROW, Piece, Reader
from scalable_hc.sources.table import Table
from scalable_hc.store.labels import LabelFormat, Labelled, part_name

_POSITION_TYPES = {FILE: pa.dictionary(pa.int32(), pa.string()), ROW: pa.int64()}


def label_format(table: Table, ids: tuple[str, ...], model: Model, distance: bool) -> LabelFormat:
    schema = table.schema
    types = [schema[n].lossless_type if n in schema else _POSITION_TYPES[n] for n in ids]
    return LabelFormat(tuple(zip(ids, types, strict=True)), model.segments, distance)


def label_table(
    job: Job, table: Table, ids: tuple[str, ...], model: Model, spill: Spill
) -> Panel | None:
    """Write the run's labels; return the panel of ids, if rows have ids of their own."""
    task = partial(
        _label_piece,
        table.reader,
        spill,
        model.leaves.leaf_of_centre,
        label_format(table, ids, model, spill.with_distance),
        None if ids == POSITION else threshold_for(int(table.rows.sum())),
        f"{job.folder}/labels",
    )
    panels = [panel for part in job.engine.map("label", task, table.pieces) for panel in part]
    return Panel.merged(panels) if panels else None


def _label_piece(
    reader: Reader,
    spill: Spill,
    leaf_of_centre: np.ndarray,
    labels: LabelFormat,
    threshold: int | None,
    folder: str,
    piece: Piece,
) -> list[Panel]:
    names, record, panels = [name for name, _ in labels.ids], spill.record, []

    def batches(source: pa.NativeFile) -> Iterator[Labelled]:
        for _, batch in reader.batches(piece, names):
            records = np.frombuffer(source.read_buffer(batch.num_rows * record.itemsize), record)
            if len(records) != batch.num_rows:
                raise StoreError(f"{spill.path(piece)} was cut short while the run was using it.")
            ids = [batch[name] for name in names]
            leaves = looked_up(leaf_of_centre, records["centre"])
            if threshold is not None:
                panels.append(Panel.of(ids, leaves, threshold))
            yield Labelled(ids, leaves, records["distance"] if spill.with_distance else None)

    path = spill.path(piece)
    with files.explained(f"read {path}"), files.open_file(path) as source:
        # One request for S3, however small the batches are.
        whole = pa.BufferReader(source.read_buffer()) if files.is_remote(path) else source
        labels.write(f"{folder}/{part_name(piece.number)}", batches(whole))
    return [Panel.merged(panels)] if panels else []
