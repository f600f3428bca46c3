"""What every format gives, a `Source` of pieces, and the `Reader` that streams a piece's rows.

A piece is read in small batches, which keeps memory flat and the values in the processor's cache.
"""

import hashlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import groupby
from typing import NamedTuple, Protocol

import numpy as np
import pyarrow as pa

from scalable_hc.arrays import texts, to_arrow, to_numpy, without_views
from scalable_hc.errors import InputError
from scalable_hc.tables.filters import Condition
from scalable_hc.tables.schema import Schema, nested_fields
from scalable_hc.tables.text_format import TextFormat
from scalable_hc.tables.values import standardised

# Columns that every source gives: the name of the shard, and the number of the row in it.
FILE, ROW = "_file", "_row"
COUNTING = range(1 << 62)

_FEWEST_PIECE_ROWS, _MOST_PIECE_ROWS = 32_768, 500_000
_PIECES_WANTED = 40


_MANY_SHARDS = 8
# Each batch costs some Python for each column, and each thread holds two batches at a time.
# Arrow rounds a column's buffer up to a power of two, so these sizes lie just under one.
_BATCH_ROWS = (256_000, 128_000, 64_000, 32_000, 16_000, 8_000, 4_000, 2_000)
_MOST_VALUES_WITH_VECTORS = 4_150_000
USUAL_BATCH_ROWS, LONGEST_BATCH_ROWS = 64_000, _BATCH_ROWS[0]
# Rows times columns. Each column also takes about 3 MB to read, which leaves less for many.
_FEW_COLUMNS, _MOST_ENTRIES_OF_FEW, _MOST_ENTRIES = 32, 4_700_000, 2_000_000
_LARGEST_WEIGHT = 1e30


# Columns that are stored nowhere: one text throughout, or a number for each row.
type Implied = Mapping[str, str | range | None]
# A batch, after the words that say where it is from.
type Located = tuple[str, pa.RecordBatch]


class Request(NamedTuple):
    """What to read from a part."""

    names: list[str]
    batch_rows: int  # the most rows in a batch
    few_values: frozenset[str]  # text columns that may come as dictionaries


class Part(Protocol):
    """Consecutive rows of one shard. It travels to workers, so it is small and can be pickled."""

    @property
    def shard(self) -> str:
        """The shard's name in messages and in the column `FILE`."""

    @property
    def keys(self) -> Mapping[str, str | None]:
        """The columns that are one text throughout, as a key=value folder gives them."""

    def batches(self, request: Request) -> Iterator[pa.RecordBatch]:
        """Yield all the rows, the same ones in the same order each time, or raise `TryAgain`.

        Each batch has every column asked for: `FILE`, `ROW` and the fields of structs too. A
        column that the shard lacks is all null.
        """


class Piece(NamedTuple):
    """One task's rows. Pieces follow from the data alone, never from the workers."""

    number: int
    parts: tuple[Part, ...]
    stored_rows: int  # before any filter


def rows_in_a_piece(table_rows: int) -> int:
    """Return how many rows a piece should have."""
    return min(max(table_rows // _PIECES_WANTED, _FEWEST_PIECE_ROWS), _MOST_PIECE_ROWS)


@dataclass(frozen=True)
class Source:
    """One fixed version of a table, opened and checked but not yet read."""

    format: str  # its name in the summary
    schema: Schema
    shards: list[str]  # the names of its files, empty ones included
    pieces: list[Piece]  # which hold every row once, in order, and are numbered from 0
    fingerprint: str  # It changes whenever the rows may have.
    version: int | None = None  # in a format that numbers them
    latest: str | None = None  # the value that `input.latest` chose; a format sets it if it can
    ignored: Sequence[str] = ()  # files that lie among them and are not read
    skipped: Sequence[str] = ()  # lines of its files that are no rows, in words


def fingerprint_of(stamps: object) -> str:
    return hashlib.sha256(ascii(stamps).encode()).hexdigest()


class WantedColumns:
    """Where each column comes from: `stored`, a struct in it, or `implied`. Else it is null."""

    def __init__(self, names: list[str], stored: pa.Schema, implied: Implied) -> None:
        at_top, in_structs = set(stored.names), nested_fields(stored)
        self._plain = [name for name in names if name in at_top]
        self._nested = {name: in_structs[name] for name in names if name in in_structs}
        rest = [name for name in names if name not in at_top and name not in in_structs]
        self._implied = {name: implied.get(name) for name in rest}
        self.to_read = [*self._plain, *self._nested]

    @property
    def whole_columns(self) -> list[str]:
        """`to_read`, for a reader that cannot read one field of a struct alone."""
        structs = [nested.path[0] for nested in self._nested.values()]
        return list(dict.fromkeys([*self._plain, *structs]))

    def complete(self, read: pa.RecordBatch, first_row: int) -> pa.RecordBatch:
        """Return a batch of `to_read` with all the wanted columns, and no others."""
        batch = read
        # Asking for a column a.b also returns a struct a, if there is one.
        if self._nested or read.num_columns != len(self._plain):
            batch = read.select(self._plain)
        for name, nested in self._nested.items():
            batch = batch.append_column(name, nested.values(read))
        for name, implied in self._implied.items():
            batch = batch.append_column(name, _implied_values(implied, first_row, read.num_rows))
        return batch


def _implied_values(implied: str | range | None, first_row: int, n_rows: int) -> pa.Array:
    if isinstance(implied, range):
        return to_arrow(implied.start + implied.step * np.arange(first_row, first_row + n_rows))
    if implied is None:
        return pa.nulls(n_rows)
    return pa.DictionaryArray.from_arrays(to_arrow(np.zeros(n_rows, np.int32)), texts([implied]))


def blank_batch(n_rows: int) -> pa.RecordBatch:
    """Return rows to complete when no stored column is wanted."""
    return pa.RecordBatch.from_arrays([pa.nulls(n_rows)], [""])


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
        most_rows: int = USUAL_BATCH_ROWS,
    ) -> Iterator[Located]:
        """Yield each batch with where it is from. A column that a shard lacks is all null.

        `width` is the values in a row, where vectors make that more than the columns. Text
        columns in `few_values` come as dictionaries, which are quicker to read. Batches are not
        much larger than `most_rows`.
        """
        names = list(dict.fromkeys([*names, *(c.column for c in self.conditions)]))
        batch_rows = _batch_rows(len(names), width, most_rows)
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
                for name, format_ in self.formats:
                    if name in request.names:
                        values = format_.read(standardised(batch[name], name, "text"))
                        batch = batch.set_column(batch.schema.get_field_index(name), name, values)
                yield part.shard, batch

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
            return _ones(batch.num_rows)
        weights = to_numpy(batch[self.weight], np.float64, np.nan).copy()
        bad = weights[~((weights >= 0) & (weights <= _LARGEST_WEIGHT))]
        if len(bad):
            raise InputError(
                f"input.weight: {self.weight!r} holds {'a null' if np.isnan(bad[0]) else bad[0]} "
                f"in {path}. A weight must be finite and at least 0; input.filter can drop rows."
            )
        return weights


@lru_cache(maxsize=4)
def _ones(n_rows: int) -> np.ndarray:
    """Most batches are of a few sizes, and nobody changes their weights."""
    return np.ones(n_rows)


def _batch_rows(n_columns: int, width: int, most_rows: int) -> int:
    fewest = _BATCH_ROWS[-1]
    entries = _MOST_ENTRIES_OF_FEW if n_columns <= _FEW_COLUMNS else _MOST_ENTRIES
    by_columns = next((rows for rows in _BATCH_ROWS if rows * n_columns <= entries), fewest)
    by_vectors = _MOST_VALUES_WITH_VECTORS // max(1, width)
    return max(fewest, min(by_columns, by_vectors, most_rows))


def _without_views(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    for schema, alike in groupby(batches, key=lambda batch: batch.schema):
        plain = without_views(schema)
        has_views = plain != schema
        yield from (batch.cast(plain) if has_views else batch for batch in alike)


def join_small(batches: Iterable[Located], enough_rows: int) -> Iterator[Located]:
    """Join neighbours of one schema until they are enough, since each batch has a fixed cost."""
    filled = (located for located in batches if located[1].num_rows)
    for _, alike in groupby(filled, key=lambda located: located[1].schema):
        for some in gathered(alike, lambda located: located[1].num_rows, enough_rows):
            first, last = some[0][0], some[-1][0]
            where = first if first == last else f"a shard from {first} to {last}"
            yield some[0] if len(some) == 1 else (where, pa.concat_batches([b for _, b in some]))


def gathered[Item](
    items: Iterable[Item], size_of: Callable[[Item], int], enough: int
) -> Iterator[list[Item]]:
    """Yield the items in order, in lists whose sizes add up to `enough`. The last may have less."""
    waiting: list[Item] = []
    size = 0
    for item in items:
        waiting.append(item)
        size += size_of(item)
        if size >= enough:
            yield waiting
            waiting, size = [], 0
    if waiting:
        yield waiting
