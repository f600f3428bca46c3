"""Opens the input: picks its source, and counts the rows that pass the filter."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from scalable_hc.config.settings import InputConfig
from scalable_hc.engine import Engine
from scalable_hc.errors import ConfigError, InputError
from scalable_hc.sources.filters import Condition
from scalable_hc.sources.formats import open_source
from scalable_hc.sources.pieces import Reader
from scalable_hc.sources.schema import Schema
from scalable_hc.sources.scratch import Scratch
from scalable_hc.sources.source import Piece, Source


@dataclass(frozen=True)
class Table:
    """A source under the filter and the weight of a config: all that a pass knows of the input."""

    source: Source
    reader: Reader
    pieces: list[Piece]  # those with rows that pass the filter
    rows: np.ndarray  # per piece, the rows that pass
    weighted_rows: np.ndarray  # of those, the ones that weigh more than zero
    stored_rows: int  # in all the source's pieces, before the filter

    @property
    def schema(self) -> Schema:
        return self.source.schema

    @property
    def shards(self) -> list[str]:
        return self.source.shards

    @property
    def ignored(self) -> list[str]:
        return list(self.source.ignored)

    @property
    def fingerprint(self) -> str:
        return self.source.fingerprint()


def open_table(
    settings: InputConfig, engine: Engine, scratch: str | None = None, data: Any = None
) -> Table:
    """Open `input.path`, or the frame `data`, for as long as the engine lasts.

    `scratch` is the folder of a `Scratch`.
    """
    conditions = [Condition(*condition) for condition in settings.filter]
    source = open_source(settings, data, conditions, Scratch(engine, scratch), engine)
    schema = source.schema
    reader = Reader(
        tuple(c._replace(column=schema.named(c.column, "input.filter").name) for c in conditions),
        settings.weight and _weight_column(schema, settings.weight),
    )

    pieces = source.pieces()
    stored_rows = sum(piece.stored_rows for piece in pieces)
    if reader.conditions or reader.weight:
        counts = list(engine.map("count", partial(_count, reader), pieces))
    else:
        counts = [(piece.stored_rows, piece.stored_rows) for piece in pieces]
    rows, weighted_rows = np.array(counts).T
    if not rows.any():
        raise InputError(f"No row passes input.filter: {[list(c) for c in conditions]}.")
    if not weighted_rows.any():
        raise InputError(f"input.weight: {reader.weight!r} is 0 in every row.")
    filled = np.flatnonzero(rows)
    pieces = [pieces[number] for number in filled]
    return Table(source, reader, pieces, rows[filled], weighted_rows[filled], stored_rows)


def _weight_column(schema: Schema, name: str) -> str:
    column = schema.named(name, "input.weight")
    if column.kind != "number" or column.is_duration:
        raise ConfigError(f"input.weight: {name!r} is not numeric: {column.types_in_words()}.")
    return column.name


def _count(reader: Reader, piece: Piece) -> tuple[int, int]:
    rows = weighted = 0
    for path, batch in reader.batches(piece, reader.weight_columns):
        rows += batch.num_rows
        weighted += int(np.count_nonzero(reader.weights(batch, path)))
    return rows, weighted
