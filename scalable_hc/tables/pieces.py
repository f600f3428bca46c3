"""Streams the rows of a piece that pass the filter.

A piece is read in small batches, which keeps memory flat and the values in the processor's cache.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby

import numpy as np
import pyarrow as pa

from scalable_hc.arrays import to_arrow, to_numpy, without_views
from scalable_hc.errors import InputError
from scalable_hc.tables.filters import Condition
from scalable_hc.tables.joining import Located, join_small
from scalable_hc.tables.source import FILE, ROW, Part, Piece, Request
from scalable_hc.tables.text_format import TextFormat
from scalable_hc.tables.values import standardised

__all__ = ["FILE", "ROW", "Piece", "Reader"]

_MANY_SHARDS = 8
# Each batch costs some Python for each column, and each thread holds two batches at a time.
# Arrow rounds a column's buffer up to a power of two, so these sizes lie just under one.
_BATCH_ROWS = (64_000, 32_000, 16_000, 8_000, 4_000, 2_000)
_MOST_VALUES_WITH_VECTORS = 4_150_000
_MOST_ENTRIES = 2_000_000  # rows times columns
_LARGEST_WEIGHT = 1e30


@dataclass(frozen=True)
class Reader:
    """Reads the rows that pass the filter. `FILE` and `ROW` can be asked for like columns."""

    conditions: tuple[Condition, ...] = ()
    weight: str | None = None
    formats: tuple[tuple[str, TextFormat], ...] = ()  # of text that is read after the filter

    def batches(
        self,
        piece: Piece,
        names: Iterable[str],
        width: int = 0,
        few_values: frozenset[str] = frozenset(),
        needed_rows: int = _BATCH_ROWS[0],
    ) -> Iterator[Located]:
        """Yield each batch with where it is from. A column that a shard lacks is all null.

        `width` is the values in a row, where vectors make that more than the columns. Text
        columns in `few_values` come as dictionaries, which are quicker to read. A caller that will
        stop after `needed_rows` gets batches that are not much larger.
        """
        names = list(dict.fromkeys([*names, *(c.column for c in self.conditions)]))
        batch_rows = _batch_rows(len(names), width, needed_rows)
        request = Request(names, batch_rows, few_values)
        # Joining across shards blurs which one a message names, so only many are joined.
        together = len(piece.parts) > _MANY_SHARDS
        for parts in [piece.parts] if together else [(part,) for part in piece.parts]:
            yield from join_small(self._filtered(parts, request), batch_rows // 2)

    def _filtered(self, parts: Sequence[Part], request: Request) -> Iterator[Located]:
        for part in parts:
            for batch in _without_views(part.batches(request)):
                if self.conditions:
                    batch = batch.filter(to_arrow(self._passing(batch, part)))
                yield part.shard, self._with_text_read(batch)

    def _with_text_read(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        for name, format_ in self.formats:
            at = batch.schema.get_field_index(name)
            if at >= 0:
                batch = batch.set_column(
                    at, name, format_.read(standardised(batch[at], name, "text"))
                )
        return batch

    def _passing(self, batch: pa.RecordBatch, part: Part) -> np.ndarray:
        passing = np.ones(batch.num_rows, bool)
        for condition in self.conditions:
            if condition.column in part.keys:
                passing &= condition.holds_for_key(part.keys[condition.column])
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
        bad = weights[~((weights >= 0) & (weights <= _LARGEST_WEIGHT))]
        if len(bad):
            raise InputError(
                f"input.weight: {self.weight!r} holds {'a null' if np.isnan(bad[0]) else bad[0]} "
                f"in {path}. A weight must be finite and at least 0; input.filter can drop rows."
            )
        return weights


def _batch_rows(n_columns: int, width: int, needed_rows: int) -> int:
    fewest = _BATCH_ROWS[-1]
    by_columns = next((rows for rows in _BATCH_ROWS if rows * n_columns <= _MOST_ENTRIES), fewest)
    by_vectors = _MOST_VALUES_WITH_VECTORS // max(1, width)
    return max(fewest, min(by_columns, by_vectors, needed_rows))


def _without_views(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    for schema, alike in groupby(batches, key=lambda batch: batch.schema):
        plain = without_views(schema)
        has_views = plain != schema
        for batch in alike:
            yield batch.cast(plain) if has_views else batch
