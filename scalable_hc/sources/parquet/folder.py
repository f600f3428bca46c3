"""Parquet files as a `Source`. Every footer is checked before any row."""

import hashlib
from collections.abc import Sequence

from scalable_hc.engine import Engine
from scalable_hc.errors import InputError, listing
from scalable_hc.sources.discover import Found
from scalable_hc.sources.parquet.footers import Footer, all_footers, read_footers
from scalable_hc.sources.parquet.row_groups import RowGroups
from scalable_hc.sources.schema import unify
from scalable_hc.sources.source import Piece, Source, rows_in_a_piece


class ParquetFiles(Source):
    """Some shards, in the order given."""

    format = "parquet"

    def __init__(self, found: Sequence[Found], engine: Engine) -> None:
        self.shards = list(dict.fromkeys(file.name for file in found))
        self._footers = all_footers(read_footers, found, engine)
        self._filled = [footer for footer in self._footers if any(footer.group_rows)]
        if not self._filled:
            raise InputError(f"The table has no rows: {listing(self.shards, 3)} holds none.")
        self.schema = unify((footer.shard.file.name, footer.layout) for footer in self._filled)

    def pieces(self) -> list[Piece]:
        return pieces_of(self._filled)

    def fingerprint(self) -> str:
        """Return a digest that changes when a shard is added, removed or written again."""
        shards = [footer.shard for footer in self._footers]
        stamps = [(s.file.path, s.file.size, s.file.modified_ns, s.footer_digest) for s in shards]
        return hashlib.sha256(ascii(stamps).encode()).hexdigest()


def pieces_of(footers: list[Footer]) -> list[Piece]:
    """Group whole row groups into pieces. pyarrow cannot start reading inside one."""
    total = sum(sum(footer.group_rows) for footer in footers)
    wanted = rows_in_a_piece(total)
    pieces: list[Piece] = []
    parts, piece_rows = [], 0
    for footer in footers:
        first_group = first_row = 0
        for stop, group_rows in enumerate(footer.group_rows, 1):
            piece_rows += group_rows
            if piece_rows >= wanted or stop == len(footer.group_rows):
                sizes = footer.group_rows[first_group:stop]
                parts.append(RowGroups(footer.shard, first_group, first_row, sizes))
                first_group, first_row = stop, first_row + sum(sizes)
            if piece_rows >= wanted:
                pieces.append(Piece(len(pieces), tuple(parts), piece_rows))
                parts, piece_rows = [], 0
    if piece_rows:
        pieces.append(Piece(len(pieces), tuple(parts), piece_rows))
    return pieces
