"""Opens the input: picks its source, and counts the rows that pass the filter."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from scalable_hc.arrays import to_arrow, undictionary
from scalable_hc.config.settings import InputConfig
from scalable_hc.engine import Engine
from scalable_hc.errors import ConfigError, InputError
from scalable_hc.sources.filters import Condition
from scalable_hc.sources.formats import open_source
from scalable_hc.sources.pieces import Reader
from scalable_hc.sources.schema import Schema
from scalable_hc.sources.scratch import Scratch
from scalable_hc.sources.selection import Selection, newest
from scalable_hc.sources.source import Piece, Source

# The settings that say how to read the input at a path.
OPENING_KEYS = (
    *("input.version", "input.latest"),
    *("input.csv", "input.csv.delimiter", "input.csv.decimal", "input.csv.encoding"),
)


@dataclass(frozen=True)
class Table:
    """A source under the filter and the weight of a config: all that a pass knows of the input."""

    source: Source
    reader: Reader
    pieces: list[Piece]  # those with rows that pass the filter
    rows: np.ndarray  # per piece, the rows that pass
    weighted_rows: np.ndarray  # of those, the ones that weigh more than zero
    stored_rows: int  # in all the source's pieces, before the filter
    latest: str | None  # the value that `input.latest` chose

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
        digest = self.source.fingerprint()
        return digest if self.latest is None else f"{digest} {self.latest}"


def open_table(
    settings: InputConfig, engine: Engine, scratch: str | None = None, data: Any = None
) -> Table:
    """Open `input.path`, or the frame `data`, for as long as the engine lasts.

    `scratch` is where a copy of the rows can go, if the source needs one. See `Scratch`.
    """
    conditions = [Condition(*condition) for condition in settings.filter]
    selection = Selection(conditions, settings.latest)
    source = open_source(settings, data, selection, Scratch(engine, scratch), engine)
    schema = source.schema
    conditions = [_as_the_table_spells_it(condition, schema) for condition in conditions]
    pieces, latest = source.pieces(), source.latest
    if settings.latest is not None and latest is None:
        column = schema.named(settings.latest, "input.latest").name
        value = _newest_in_rows(Selection(conditions, column), pieces, engine)
        conditions, latest = [*conditions, Condition(column, "==", value)], str(value)
    weight = None if settings.weight is None else _weight_column(schema, settings.weight)
    reader = Reader(tuple(conditions), weight)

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
    return Table(source, reader, pieces, rows[filled], weighted_rows[filled], stored_rows, latest)


def _as_the_table_spells_it(condition: Condition, schema: Schema) -> Condition:
    return condition._replace(column=schema.named(condition.column, "input.filter").name)


def _newest_in_rows(selection: Selection, pieces: list[Piece], engine: Engine) -> str | int | float:
    """Find the value of `input.latest` where no partition shows it, in a pass over its column."""
    name = str(selection.latest)
    task = partial(_latest_candidates, Reader(tuple(selection.on_latest)), name)
    found = [values for of_piece in engine.map("latest", task, pieces) for values in of_piece]
    if not found:
        raise InputError(f"input.latest: {name!r} has no values that pass input.filter.")
    return newest(pa.concat_arrays([values.cast(found[0].type) for values in found]), name)


def _latest_candidates(reader: Reader, name: str, piece: Piece) -> list[pa.Array]:
    """Return the newest value of each batch."""
    found = []
    for _, batch in reader.batches(piece, [name]):
        values = undictionary(batch[name]).drop_null().unique()
        if len(values):
            is_newest = Condition(name, "==", newest(values, name)).holds_for_rows(values)
            found.append(values.filter(to_arrow(is_newest)))
    return found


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
