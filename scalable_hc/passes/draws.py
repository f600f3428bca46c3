"""Chooses rows by their numbers, and picks them out of the batches as those go by."""

from collections.abc import Iterable, Mapping
from itertools import groupby
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from scalable_hc.arrays import to_arrow
from scalable_hc.sources.pieces import Piece
from scalable_hc.sources.schema import Kind
from scalable_hc.sources.table import Table
from scalable_hc.sources.values import standardised

Kinds = Mapping[str, Kind]

# A pilot takes one row in this many from the start of a piece.
_PILOT_THINNING = 2
_MOST_CHUNKS = 32


class Draw(NamedTuple):
    """The rows wanted from a piece, counted among those that pass the filter and have weight."""

    piece: Piece
    positions: np.ndarray  # ascending


def uniform_draws(table: Table, size: int, seed: int) -> list[Draw]:
    """Choose up to `size` rows of the table. How it is sharded makes no difference."""
    starts = np.append(0, np.cumsum(table.weighted_rows))
    positions = np.arange(min(size, starts[-1]))
    if 0 < size < starts[-1]:
        positions = np.sort(np.random.default_rng(seed).choice(starts[-1], size, replace=False))
    by_piece = np.split(positions, np.searchsorted(positions, starts[1:-1]))
    return [Draw(piece, by_piece[n] - starts[n]) for n, piece in enumerate(table.pieces)]


def pilot_draws(table: Table, size: int, n_pieces: int, seed: int) -> list[Draw]:
    """Choose about `size` rows from the starts of `n_pieces` pieces, first to last in the table."""
    rows = table.weighted_rows
    shares = rows / rows.sum()
    if len(rows) > n_pieces:
        marked = np.searchsorted(np.cumsum(rows), np.linspace(1, rows.sum(), n_pieces))
        shares = np.bincount(marked, minlength=len(rows)) / n_pieces
    counts = np.minimum(rows, np.round(shares * size).astype(np.int64))
    rng, draws = np.random.default_rng(seed), []
    for n in np.flatnonzero(counts):
        head = min(rows[n], _PILOT_THINNING * counts[n])
        draws.append(Draw(table.pieces[n], np.sort(rng.choice(head, counts[n], replace=False))))
    return draws


class Collector:
    """Picks a draw's rows out of a piece's batches."""

    def __init__(self, positions: np.ndarray, kinds: Kinds) -> None:
        self._positions, self._kinds = positions, kinds
        self._seen = 0
        self._taken: list[pa.RecordBatch] = []

    @property
    def has_all(self) -> bool:
        return not len(self._positions) or self._seen > self._positions[-1]

    def add(self, batch: pa.RecordBatch, weights: np.ndarray | None) -> None:
        weighted = None if weights is None else np.flatnonzero(weights)
        count = batch.num_rows if weighted is None else len(weighted)
        first, last = self._positions.searchsorted([self._seen, self._seen + count])
        if first < last:
            rows = self._positions[first:last] - self._seen
            self._taken.append(batch.take(to_arrow(rows if weighted is None else weighted[rows])))
        self._seen += count

    def as_they_are(self) -> list[pa.Table]:
        """Return the rows as they were read: a table for each stretch with one schema."""
        stretches = groupby(self._taken, key=lambda batch: batch.schema)
        return [pa.Table.from_batches(list(alike)) for _, alike in stretches]

    def table(self) -> pa.Table | None:
        """Return the rows with each column in the standard type of its kind."""
        parts = []
        for rows in self.as_they_are():
            columns = [standardised(rows[name], name, kind) for name, kind in self._kinds.items()]
            parts.append(pa.Table.from_arrays(columns, list(self._kinds)))
        return joined(parts)


def joined(parts: Iterable[pa.Table | None]) -> pa.Table | None:
    tables = [part for part in parts if part is not None]
    if not tables:
        return None
    # A vector can be float32 in one shard and float64 in another.
    table = pa.concat_tables(tables, promote_options="permissive")
    # Copying is put off, since it would come at the peak of a pass's memory.
    return table.combine_chunks() if len(table.to_batches()) > _MOST_CHUNKS else table


def text_names(kinds: Kinds) -> frozenset[str]:
    return frozenset(name for name, kind in kinds.items() if kind == "text")
