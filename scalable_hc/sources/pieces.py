"""Pieces, each one task's rows, and how they are streamed.

Pieces follow from the files alone, never from the workers. A piece is read in small batches,
which keeps memory flat and the values in the processor's cache, however large a row group is.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from scalable_hc.arrays import texts, to_arrow, to_numpy
from scalable_hc.errors import InputError
from scalable_hc.sources.filters import Condition
from scalable_hc.sources.parquet.footers import Shard, open_shard

FILE, ROW = "_file", "_row"

_PIECE_ROWS = (32_768, 500_000)
_PIECES_WANTED = 40
_MANY_SHARDS = 8
# Not powers of two, at which the columns of a block would share cache sets.
_BATCH_VALUES = 1_024_000
_BATCH_ROWS = (2_000, 64_000)


class Part(NamedTuple):
    """Consecutive row groups of one shard."""

    shard: Shard
    groups: range


class Piece(NamedTuple):
    number: int
    parts: tuple[Part, ...]
    stored_rows: int


def split(shards: list[Shard]) -> list[Piece]:
    """Group whole row groups into pieces. pyarrow cannot start reading inside one."""
    total = sum(sum(shard.group_rows) for shard in shards)
    wanted = np.clip(total // _PIECES_WANTED, *_PIECE_ROWS)
    pieces: list[Piece] = []
    parts, rows = [], 0
    for shard in shards:
        first = 0
        for stop, group_rows in enumerate(shard.group_rows, 1):
            rows += group_rows
            if rows >= wanted or stop == len(shard.group_rows):
                parts.append(Part(shard, range(first, stop)))
                first = stop
            if rows >= wanted:
                pieces.append(Piece(len(pieces), tuple(parts), rows))
                parts, rows = [], 0
    return [*pieces, Piece(len(pieces), tuple(parts), rows)] if rows else pieces


@dataclass(frozen=True)
class Reader:
    """Reads the rows that pass the filter. `FILE` and `ROW` can be asked for like columns."""

    conditions: tuple[Condition, ...] = ()
    weight: str | None = None

    def batches(
        self,
        piece: Piece,
        names: Iterable[str],
        width: int = 0,
        few_values: frozenset[str] = frozenset(),
    ) -> Iterator[tuple[str, pa.RecordBatch]]:
        """Yield each batch with where it is from. A column that a shard lacks is all null.

        `width` is the values in a row, where vectors make that more than the columns. Text
        columns in `few_values` come as dictionaries, which are quicker to read.
        """
        names = list(dict.fromkeys([*names, *(c.column for c in self.conditions)]))
        batch_rows = int(np.clip(_BATCH_VALUES // max(width, len(names)), *_BATCH_ROWS))
        # Small batches are joined, as each has a fixed cost. Across shards that blurs which one
        # a message names, so it is done only where they are many.
        across_shards = len(piece.parts) > _MANY_SHARDS
        waiting: list[tuple[str, pa.RecordBatch]] = []
        n_rows = 0
        for part in piece.parts:
            path = part.shard.file.path
            for batch, stored in _part_batches(part, names, batch_rows, few_values):
                if self.conditions:
                    batch = batch.filter(to_arrow(self._passing(batch, part.shard, stored)))
                if waiting and not (
                    (across_shards or path == waiting[0][0])
                    and batch.schema == waiting[0][1].schema
                ):
                    yield _joined(waiting)
                    waiting, n_rows = [], 0
                if batch.num_rows:
                    waiting.append((path, batch))
                    n_rows += batch.num_rows
                if n_rows >= batch_rows // 2:
                    yield _joined(waiting)
                    waiting, n_rows = [], 0
        if waiting:
            yield _joined(waiting)

    def _passing(self, batch: pa.RecordBatch, shard: Shard, stored: set[str]) -> np.ndarray:
        keys, passing = shard.file.keys, np.ones(batch.num_rows, bool)
        for condition in self.conditions:
            if condition.column in keys and condition.column not in stored:
                passing &= condition.holds_for_key(keys[condition.column])
            else:
                passing &= condition.holds_for_rows(batch[condition.column])
        return passing

    @property
    def weight_columns(self) -> list[str]:
        return [] if self.weight is None else [self.weight]

    def weights(self, batch: pa.RecordBatch | pa.Table, path: str = "the input") -> np.ndarray:
        if self.weight is None:
            return np.ones(batch.num_rows)
        weights = to_numpy(batch[self.weight], np.float64, np.nan).copy()
        if len(bad := weights[~((weights >= 0) & (weights <= 1e30))]):
            raise InputError(
                f"input.weight: {self.weight!r} holds {'a null' if bad[0] != bad[0] else bad[0]} "
                f"in {path}. A weight must be finite and at least 0; input.filter can drop rows."
            )
        return weights


def _joined(batches: list[tuple[str, pa.RecordBatch]]) -> tuple[str, pa.RecordBatch]:
    if len(batches) == 1:
        return batches[0]
    first, last = batches[0][0], batches[-1][0]
    where = first if first == last else f"a shard from {first} to {last}"
    return where, pa.concat_batches([batch for _, batch in batches])


def _part_batches(
    part: Part, names: list[str], batch_rows: int, few_values: frozenset[str]
) -> Iterator[tuple[pa.RecordBatch, set[str]]]:
    shard, groups = part
    row = sum(shard.group_rows[: groups.start])
    with open_shard(shard, few_values) as parquet:
        stored = set(parquet.schema_arrow.names)
        wanted = [name for name in names if name in stored]
        for group in groups:
            end = row + shard.group_rows[group]
            if wanted:
                batches = parquet.iter_batches(batch_rows, [group], wanted, use_threads=False)
            else:
                batches = (_blank(min(batch_rows, end - at)) for at in range(row, end, batch_rows))
            for batch in batches:
                if batch.num_columns != len(wanted):  # Asking for a.b also returns a struct a.
                    batch = batch.select(wanted)
                for name in names:
                    if name not in stored:
                        batch = batch.append_column(name, _implied(shard, name, row, len(batch)))
                row += batch.num_rows
                yield batch, stored
            if row != end:
                raise OSError("a row group does not hold the rows that the footer states")


def _blank(n_rows: int) -> pa.RecordBatch:
    return pa.RecordBatch.from_arrays([pa.nulls(n_rows)], [""])


def _implied(shard: Shard, name: str, first_row: int, n_rows: int) -> pa.Array:
    """Return a column that the file does not store."""
    rows = np.arange(first_row, first_row + n_rows)
    if shard.range_index and name == shard.range_index.name:
        return to_arrow(shard.range_index.start + shard.range_index.step * rows)
    constants = {FILE: shard.file.path} | shard.file.keys
    if (value := constants.get(name)) is not None:
        return pa.DictionaryArray.from_arrays(to_arrow(np.zeros(n_rows, np.int32)), texts([value]))
    return to_arrow(rows) if name == ROW else pa.nulls(n_rows)
