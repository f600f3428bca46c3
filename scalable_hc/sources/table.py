"""Opens a table: every footer is read and checked before any row."""

import hashlib
from dataclasses import dataclass
from functools import partial

import numpy as np

from scalable_hc.config.settings import InputConfig
from scalable_hc.engine import Engine
from scalable_hc.errors import ConfigError, InputError, listing
from scalable_hc.sources.filters import Condition
from scalable_hc.sources.parquet.discover import Found, find_shards
from scalable_hc.sources.parquet.footers import Shard, read_footers
from scalable_hc.sources.pieces import Piece, Reader, split
from scalable_hc.sources.schema import Schema, unify

_FOOTERS_PER_TASK = 64


@dataclass(frozen=True)
class Table:
    shards: list[Shard]
    ignored: list[str]
    schema: Schema
    reader: Reader
    pieces: list[Piece]  # those with rows that pass the filter
    rows: np.ndarray  # per piece, the rows that pass
    weighted_rows: np.ndarray  # of those, the ones that weigh more than zero

    @property
    def stored_rows(self) -> int:
        return sum(sum(shard.group_rows) for shard in self.shards)

    @property
    def fingerprint(self) -> str:
        """Return a digest that changes when a shard is added, removed or written again."""
        stamps = [(*shard.file[:3], shard.footer_digest) for shard in self.shards]
        return hashlib.sha256(ascii(stamps).encode()).hexdigest()


def open_table(settings: InputConfig, engine: Engine) -> Table:
    found, ignored = find_shards(settings.path, settings.require)
    conditions = [Condition(*condition) for condition in settings.filter]
    found = _skip_folders(found, conditions)
    tasks = [found[at : at + _FOOTERS_PER_TASK] for at in range(0, len(found), _FOOTERS_PER_TASK)]
    footers = [footer for task in engine.map("footers", read_footers, tasks) for footer in task]
    filled = [footer for footer in footers if any(footer.shard.group_rows)]
    if not filled:
        raise InputError(
            f"The table has no rows: {listing(settings.path)} holds empty shards only."
        )
    schema = unify(filled)
    reader = Reader(
        tuple(c._replace(column=schema.named(c.column, "input.filter").name) for c in conditions),
        settings.weight and _weight_column(schema, settings.weight),
    )
    pieces = split([footer.shard for footer in filled])
    counts = [(piece.stored_rows, piece.stored_rows) for piece in pieces]
    if reader != Reader():
        counts = list(engine.map("count", partial(_count, reader), pieces))
    rows, weighted_rows = np.array([count for count in counts if count[0]]).reshape(-1, 2).T
    if not rows.any():
        raise InputError(f"No row passes input.filter: {[list(c) for c in conditions]}.")
    if not weighted_rows.any():
        raise InputError(f"input.weight: {reader.weight!r} is 0 in every row.")
    pieces = [piece for piece, count in zip(pieces, counts, strict=True) if count[0]]
    shards = [footer.shard for footer in footers]
    return Table(shards, ignored, schema, reader, pieces, rows, weighted_rows)


def _weight_column(schema: Schema, name: str) -> str:
    column = schema.named(name, "input.weight")
    if column.kind != "number":
        raise ConfigError(f"input.weight: {name!r} is not numeric: {column.types_in_words()}.")
    return column.name


def _skip_folders(found: list[Found], conditions: list[Condition]) -> list[Found]:
    """Drop the shards whose folder keys fail the filter, without opening them."""
    for condition in conditions:
        name = condition.column
        keyed = [file for file in found if name in file.keys]
        if not keyed:
            continue
        failing = {file.path for file in keyed if not condition.holds_for_key(file.keys[name])}
        witness = next((file for file in keyed if file.path not in failing), keyed[0])
        if name in dict(read_footers([witness])[0].fields):
            continue  # The column inside the files wins, so the folders prove nothing.
        condition.check_keys({file.keys[name] for file in keyed})
        if len(failing) == len(found):
            keys = listing(dict.fromkeys(str(file.keys[name]) for file in keyed))
            raise InputError(f"No folder passes input.filter {list(condition)}. They hold: {keys}.")
        found = [file for file in found if file.path not in failing]
    return found


def _count(reader: Reader, piece: Piece) -> tuple[int, int]:
    rows = weighted = 0
    for path, batch in reader.batches(piece, reader.weight_columns):
        rows += batch.num_rows
        weighted += int(np.count_nonzero(reader.weights(batch, path)))
    return rows, weighted
