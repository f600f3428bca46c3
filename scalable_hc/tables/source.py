"""What a format must provide to be read. `formats.open_source` is the only place that picks one."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple, Protocol

import pyarrow as pa

from scalable_hc.tables.schema import Schema

# Columns that every source gives: the name of the shard, and the number of the row in it.
FILE, ROW = "_file", "_row"


_FEWEST_PIECE_ROWS, _MOST_PIECE_ROWS = 32_768, 500_000
_PIECES_WANTED = 40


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


class Source(ABC):
    """One fixed version of a table, opened and checked but not yet read."""

    format: str  # its name in the summary
    version: int | None = None  # in a format that numbers them
    latest: str | None = None  # the value of `input.latest`, if only its partitions were kept
    schema: Schema
    shards: list[str]  # the names of its files, empty ones included
    ignored: Sequence[str] = ()  # files that lie among them and are not read
    skipped: Sequence[str] = ()  # lines of its files that are no rows, in words

    @abstractmethod
    def pieces(self) -> list[Piece]:
        """Return pieces that hold every row once, in order, numbered from 0."""

    @abstractmethod
    def fingerprint(self) -> str:
        """Return a digest that changes whenever the rows may have."""
