"""Parquet files, folders and globs as a `Source`. Every footer is checked before any row."""

import hashlib
from collections.abc import Sequence

import numpy as np

from scalable_hc.engine import Engine
from scalable_hc.errors import InputError, listing
from scalable_hc.sources.filters import Condition
from scalable_hc.sources.parquet.discover import Found, find_shards
from scalable_hc.sources.parquet.footers import read_footers
from scalable_hc.sources.parquet.row_groups import RowGroups
from scalable_hc.sources.schema import unify
from scalable_hc.sources.source import Piece, Source

_FOOTERS_PER_TASK = 64
_PIECE_ROWS = (32_768, 500_000)
_PIECES_WANTED = 40


class ParquetFolder(Source):
    """The shards below some paths, but for those in key=value folders that fail `conditions`."""

    def __init__(
        self, paths: Sequence[str], require: str | None, conditions: list[Condition], engine: Engine
    ) -> None:
        found, self.ignored = find_shards(paths, require)
        found = _skip_folders(found, conditions)
        self.shards = [file.path for file in found]
        starts = range(0, len(found), _FOOTERS_PER_TASK)
        tasks = [found[start : start + _FOOTERS_PER_TASK] for start in starts]
        results = engine.map("footers", read_footers, tasks)
        self._footers = [footer for footers in results for footer in footers]
        self._filled = [footer for footer in self._footers if any(footer.group_rows)]
        if not self._filled:
            raise InputError(f"The table has no rows: {listing(paths)} holds empty shards only.")
        self.schema = unify((footer.shard.file.path, footer.layout) for footer in self._filled)

    def pieces(self) -> list[Piece]:
        """Group whole row groups into pieces. pyarrow cannot start reading inside one."""
        total = sum(sum(footer.group_rows) for footer in self._filled)
        wanted = np.clip(total // _PIECES_WANTED, *_PIECE_ROWS)
        pieces: list[Piece] = []
        parts, piece_rows = [], 0
        for footer in self._filled:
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

    def fingerprint(self) -> str:
        """Return a digest that changes when a shard is added, removed or written again."""
        shards = [footer.shard for footer in self._footers]
        stamps = [(s.file.path, s.file.size, s.file.modified_ns, s.footer_digest) for s in shards]
        return hashlib.sha256(ascii(stamps).encode()).hexdigest()


def _skip_folders(found: list[Found], conditions: list[Condition]) -> list[Found]:
    """Drop the shards whose folder keys fail the filter, without opening them."""
    for condition in conditions:
        name = condition.column
        keyed = [file for file in found if name in file.keys]
        if not keyed:
            continue
        failing = {file.path for file in keyed if not condition.holds_for_key(file.keys[name])}
        witness = next((file for file in keyed if file.path not in failing), keyed[0])
        if name not in read_footers([witness])[0].shard.keys:
            continue  # The column inside the files wins, so the folders prove nothing.
        condition.check_keys({file.keys[name] for file in keyed})
        if len(failing) == len(found):
            keys = listing(dict.fromkeys(str(file.keys[name]) for file in keyed))
            raise InputError(f"No folder passes input.filter {list(condition)}. They hold: {keys}.")
        found = [file for file in found if file.path not in failing]
    return found
