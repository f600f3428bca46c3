"""The first pass: reads the rows that a model is fitted on.

Rows are chosen by their numbers, and picked out of the batches as those go by.
"""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from itertools import groupby
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa

from scalable_hc.arrays import to_arrow
from scalable_hc.cluster.micro.row_index import as_points, concatenated
from scalable_hc.cluster.micro.sample import Sample
from scalable_hc.cluster.recipe import Recipe
from scalable_hc.columns.encoder import Encoder
from scalable_hc.engine import Engine
from scalable_hc.tables.schema import Kind
from scalable_hc.tables.source import USUAL_BATCH_ROWS, Piece, Reader
from scalable_hc.tables.table import Table
from scalable_hc.tables.values import standardised

type Kinds = Mapping[str, Kind]

_MOST_CHUNKS = 32


@dataclass(frozen=True)
class SamplePlan:
    """Which sample of a table is wanted."""

    table: Table
    kinds: Kinds  # the columns, and what each is read as
    width: int  # about how many values a row holds
    size: int
    seed: int

    @classmethod
    def for_fitting(
        cls, table: Table, kinds: Kinds, width: int, recipe: Recipe, wanted: int | str = "auto"
    ) -> Self:
        n_rows = int(table.weighted_rows.sum())
        size = recipe.sample_size(n_rows, width, wanted if isinstance(wanted, int) else None)
        with_weight: Kinds = {**kinds, **dict.fromkeys(table.reader.weight_columns, "number")}
        return cls(table, with_weight, width, size, recipe.seed)


@dataclass(frozen=True)
class TableSample:
    """Some rows of a table, in the table's order, with standardised columns."""

    table: Table
    rows: pa.Table
    seed: int

    @property
    def weights(self) -> np.ndarray:
        return self.table.reader.weights(self.rows)

    def thinned(self, size: int) -> Self:
        """Return at most `size` of the rows, chosen at random."""
        chosen = np.random.default_rng(self.seed).permutation(self.rows.num_rows)[:size]
        return replace(self, rows=self.rows.take(to_arrow(np.sort(chosen))))

    def encoded(self, encoder: Encoder) -> Sample:
        """Return the rows scaled, and weighted to stand for all: Ward's heights go by weight."""
        n_rows = self.table.weighted_rows.sum()
        block = encoder.encode(self.rows).block_to_fit_on()
        weights = self.weights * (n_rows / self.rows.num_rows)
        return Sample(block, weights, whole=bool(self.rows.num_rows == n_rows))


class Draw(NamedTuple):
    """The rows wanted from a piece, counted among those that pass the filter and have weight."""

    piece: Piece
    positions: np.ndarray  # ascending


def draw_uniform(plan: SamplePlan, engine: Engine) -> TableSample:
    """Return a sample in which every row has the same chance. This reads the whole table."""
    rows = read_draws(plan, uniform_draws(plan.table, plan.size, plan.seed), engine)
    return TableSample(plan.table, rows, plan.seed)


def uniform_draws(table: Table, size: int, seed: int) -> list[Draw]:
    """Choose up to `size` rows of the table. How it is sharded makes no difference."""
    starts = np.append(0, np.cumsum(table.weighted_rows))
    n_rows = int(starts[-1])
    positions = _chosen(n_rows, size, seed) if 0 < size < n_rows else np.arange(min(size, n_rows))
    by_piece = np.split(positions, np.searchsorted(positions, starts[1:-1]))
    return [Draw(piece, by_piece[n] - starts[n]) for n, piece in enumerate(table.pieces)]


@lru_cache(maxsize=1)  # The labelling pass asks for the same rows as the sample.
def _chosen(n_rows: int, size: int, seed: int) -> np.ndarray:
    return np.sort(np.random.default_rng(seed).choice(n_rows, size, replace=False))


def read_draws(plan: SamplePlan, draws: list[Draw], engine: Engine) -> pa.Table:
    task = partial(_sample_piece, plan.table.reader, plan.kinds, plan.width)
    with_rows = [draw for draw in draws if len(draw.positions)]
    rows: pa.Table = engine.reduce("survey", task, with_rows, joined)
    return rows.combine_chunks()


def _sample_piece(reader: Reader, kinds: Kinds, width: int, draw: Draw) -> pa.Table | None:
    collector = Collector(draw.positions, kinds)
    needed = min(int(draw.positions[-1]) + 1, USUAL_BATCH_ROWS)
    for path, batch in reader.batches(draw.piece, kinds, width, text_names(kinds), needed):
        collector.add(batch, None if reader.weight is None else reader.weights(batch, path))
        if collector.has_all:
            break
    return collector.table()


def gather_rows(
    table: Table, encoder: Encoder, dtype: type, engine: Engine
) -> tuple[np.ndarray, np.ndarray]:
    """Return the scaled rows that have weight (rows, features), and their weights.

    This is for a tree with every row as a leaf, where they are too many to keep as a sample too.
    """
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

    def as_they_are(self) -> list[pa.RecordBatch]:
        """Return the rows as they were read: a batch for each stretch with one schema."""
        stretches = groupby(self._taken, key=lambda batch: batch.schema)
        return [pa.concat_batches(list(alike)) for _, alike in stretches]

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
