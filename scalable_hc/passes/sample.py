"""Uniform samples, drawn by row number so that sharding does not change them."""

from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from itertools import groupby
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from scalable_hc.arrays import to_arrow
from scalable_hc.engine import Engine
from scalable_hc.sources.pieces import Piece, Reader
from scalable_hc.sources.schema import Kind
from scalable_hc.sources.table import Table
from scalable_hc.sources.values import standardised

Kinds = Mapping[str, Kind]


class Draw(NamedTuple):
    """The rows wanted from a piece, counted among those that pass the filter and have weight."""

    piece: Piece
    positions: np.ndarray


def draw(table: Table, size: int, seed: int, among: Sequence[int] | None = None) -> list[Draw]:
    """Choose up to `size` rows from all pieces, or from those at the positions `among`."""
    chosen = list(range(len(table.pieces)) if among is None else among)
    starts = np.append(0, np.cumsum(table.weighted_rows[chosen]))
    positions = np.arange(min(size, starts[-1]))
    if size < starts[-1]:
        positions = np.sort(np.random.default_rng(seed).choice(starts[-1], size, replace=False))
    by_piece = np.split(positions, np.searchsorted(positions, starts[1:-1]))
    return [Draw(table.pieces[n], by_piece[at] - starts[at]) for at, n in enumerate(chosen)]


class Collector:
    """Picks a draw's rows out of a piece's batches as they go by."""

    def __init__(self, positions: np.ndarray, kinds: Kinds) -> None:
        self._positions, self._kinds = positions, kinds
        self._seen = 0
        self._taken: list[pa.RecordBatch] = []

    def add(self, batch: pa.RecordBatch, weights: np.ndarray | None) -> None:
        weighted = None if weights is None else np.flatnonzero(weights)
        count = batch.num_rows if weighted is None else len(weighted)
        first, last = self._positions.searchsorted([self._seen, self._seen + count])
        if first < last:
            rows = self._positions[first:last] - self._seen
            self._taken.append(batch.take(to_arrow(rows if weighted is None else weighted[rows])))
        self._seen += count

    def table(self) -> pa.Table | None:
        parts = []
        for _, alike in groupby(self._taken, key=lambda batch: batch.schema):
            rows = pa.Table.from_batches(list(alike))
            columns = [standardised(rows[name], name, kind) for name, kind in self._kinds.items()]
            parts.append(pa.Table.from_arrays(columns, list(self._kinds)))
        return joined(parts) if parts else None


def joined(parts: Iterable[pa.Table | None]) -> pa.Table:
    return pa.concat_tables([part for part in parts if part is not None]).combine_chunks()


def text_names(kinds: Kinds) -> frozenset[str]:
    return frozenset(name for name, kind in kinds.items() if kind == "text")


def read_sample(
    table: Table, draws: list[Draw], kinds: Kinds, width: int, engine: Engine
) -> pa.Table:
    """Return the drawn rows in table order, with the columns in `kinds`, standardised."""
    task = partial(_sample_piece, table.reader, kinds, width)
    return joined(engine.map("survey", task, [draw for draw in draws if len(draw.positions)]))


def _sample_piece(reader: Reader, kinds: Kinds, width: int, draw: Draw) -> pa.Table | None:
    collector = Collector(draw.positions, kinds)
    for path, batch in reader.batches(draw.piece, kinds, width, text_names(kinds)):
        collector.add(batch, None if reader.weight is None else reader.weights(batch, path))
    return collector.table()
