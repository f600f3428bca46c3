"""The pass that reads every row as a leaf, where they are too many to keep as a sample too."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from scalable_hc.core.micro.row_index import as_points, concatenated
from scalable_hc.engine import Engine
from scalable_hc.features.encoder import Encoder
from scalable_hc.passes.draws import text_names
from scalable_hc.sources.pieces import Piece, Reader
from scalable_hc.sources.table import Table


def gather_rows(
    table: Table, encoder: Encoder, dtype: type, engine: Engine
) -> tuple[np.ndarray, np.ndarray]:
    """Return the scaled rows that have weight (rows, features), and their weights."""
    task = partial(_rows_of_piece, table.reader, encoder, dtype)
    all_weights = []

    def parts() -> Iterator[np.ndarray]:
        for batches in engine.map("gather", task, table.pieces):
            for points, weights in batches:
                all_weights.append(weights)
                yield points

    points = concatenated(parts(), (int(table.weighted_rows.sum()), encoder.width), dtype)
    return points, np.concatenate(all_weights)


def _rows_of_piece(
    reader: Reader, encoder: Encoder, dtype: type, piece: Piece
) -> list[tuple[np.ndarray, np.ndarray]]:
    kinds = {column.name: column.kind for column in encoder.features}
    names, batches = list(dict.fromkeys([*kinds, *reader.weight_columns])), []
    for where, batch in reader.batches(piece, names, encoder.width, text_names(kinds)):
        block = encoder.encode(batch, where).block_to_fit_on()
        weights = reader.weights(batch, where)
        batches.append((as_points(block.T, dtype)[weights > 0], weights[weights > 0]))
    return batches
