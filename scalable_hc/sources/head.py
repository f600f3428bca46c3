"""The first rows of a table."""

from functools import partial

import pyarrow as pa

from scalable_hc.engine import Engine
from scalable_hc.sources.pieces import Piece, Reader
from scalable_hc.sources.table import Table

_HEAD_ROWS = 10_000
_HEAD_PIECES = 4


def read_head(table: Table, names: list[str], engine: Engine) -> list[pa.RecordBatch]:
    """Return the table's first rows: enough to see that a text column has many values."""
    task = partial(_head, table.reader, names)
    return next(engine.map("head", task, [table.pieces[:_HEAD_PIECES]])) if names else []


def _head(reader: Reader, names: list[str], pieces: list[Piece]) -> list[pa.RecordBatch]:
    batches, wanted = [], _HEAD_ROWS
    for piece in pieces:
        for _, batch in reader.batches(piece, names, width=_HEAD_ROWS):
            batches.append(batch.slice(0, wanted))
            if (wanted := wanted - batch.num_rows) <= 0:
                return batches
    return batches
