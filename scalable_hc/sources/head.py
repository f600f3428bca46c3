"""The first rows of a table."""

from functools import partial

import numpy as np
import pyarrow as pa

from scalable_hc.arrays import to_numpy
from scalable_hc.engine import Engine
from scalable_hc.sources.ids import hash_ids
from scalable_hc.sources.pieces import Piece, Reader
from scalable_hc.sources.schema import Kind
from scalable_hc.sources.table import Table
from scalable_hc.sources.values import standardised

_HEAD_ROWS = 10_000
_HEAD_PIECES = 4
# Few, since a row can hold a long vector.
_BATCH_ROWS = 2_000


class Head:
    """Some columns of a table's first rows: enough to see what kind of values they hold."""

    def __init__(self, table: Table, names: list[str], engine: Engine) -> None:
        task = partial(_first_batches, table.reader, names)
        pieces = table.pieces[:_HEAD_PIECES]
        self._batches = next(engine.map("head", task, [pieces])) if names else []

    def values(self, name: str, kind: Kind) -> pa.Array:
        """Return a column, standardised."""
        return pa.concat_arrays([standardised(batch[name], name, kind) for batch in self._batches])

    def hashes(self, name: str) -> np.ndarray:
        """Return a uint64 for each value, whatever its type."""
        return np.concatenate([hash_ids([batch[name]]) for batch in self._batches])

    def present(self, name: str) -> np.ndarray:
        return np.concatenate([to_numpy(batch[name].is_valid(), bool) for batch in self._batches])


def _first_batches(reader: Reader, names: list[str], pieces: list[Piece]) -> list[pa.RecordBatch]:
    batches, wanted = [], _HEAD_ROWS
    for piece in pieces:
        for _, batch in reader.batches(piece, names, needed_rows=_BATCH_ROWS):
            batches.append(batch.slice(0, wanted))
            wanted -= batch.num_rows
            if wanted <= 0:
                return batches
    return batches
