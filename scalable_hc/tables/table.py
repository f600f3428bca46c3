"""Opens the input: picks its source, counts the rows that pass the filter, and types its text.

A format's library is imported only when it is needed.
"""

import posixpath
import re
import sys
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa

from scalable_hc import files
from scalable_hc.arrays import texts, to_arrow, to_numpy, to_strings, undictionary
from scalable_hc.config.settings import InputConfig
from scalable_hc.config.values import CATALOG, FRAME
from scalable_hc.engine import Engine
from scalable_hc.errors import ConfigError, InputError, ScalableHCError, listing
from scalable_hc.files.owner import Scratch
from scalable_hc.tables import names as column_names
from scalable_hc.tables.discover import Found, check_marker, find_shards, format_at
from scalable_hc.tables.filters import Condition, Selection, newest
from scalable_hc.tables.frames import open_frame
from scalable_hc.tables.ids import hash_ids
from scalable_hc.tables.lake import Plan, open_lake
from scalable_hc.tables.parquet import open_parquet, read_footers
from scalable_hc.tables.schema import Column, Kind, Schema
from scalable_hc.tables.source import Piece, Reader, Source
from scalable_hc.tables.text_format import TEXT, TextFormat
from scalable_hc.tables.text_rules import Known, are_words, stored_text_format
from scalable_hc.tables.values import standardised

# The settings that say how to read the input at a path.
OPENING_KEYS = (
    *("input.version", "input.latest"),
    *("input.csv", "input.csv.delimiter", "input.csv.decimal", "input.csv.encoding"),
    "input.csv.skip",
)
_COLOURED_ARROW = re.compile(r"\s*\x1b\[31m.\x1b\[0m\s*")  # between the causes of an error in Rust
_HEAD_ROWS = 10_000
_HEAD_PIECES, _SPREAD_PARTS = 4, 32
_HEAD_BATCH_ROWS = 2_000  # Few, since a row can hold a long vector.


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


def open_table(
    settings: InputConfig,
    engine: Engine,
    scratch: str | None = None,
    data: Any = None,
    known: Known | None = None,
) -> Table:
    """Open `input.path`, or the frame `data`, for as long as the engine lasts.

    `scratch` is where a copy of the rows can go, if the source needs one. See `Scratch`.
    Text is read as a model has it in `known`, and otherwise as its values show.
    """
    conditions = [Condition(*condition) for condition in settings.filter]
    selection = Selection(conditions, settings.latest)
    known = known or Known()
    ids = known.ids if isinstance(settings.id, str) else settings.id
    compared = filter(None, [settings.latest, *(condition.column for condition in conditions)])
    known = replace(known, ids=ids, compared=tuple(compared))
    source = open_source(settings, data, selection, known, Scratch(engine, scratch), engine)
    schema = source.schema
    conditions = [
        c._replace(column=schema.named(c.column, "input.filter").name) for c in conditions
    ]
    pieces, latest = source.pieces, source.latest
    if settings.latest is not None and latest is None:
        column = schema.named(settings.latest, "input.latest").name
        value = _newest_in_rows(Selection(conditions, column), pieces, engine)
        conditions, latest = [*conditions, Condition(column, "==", value)], str(value)
    if latest is not None:
        source = replace(source, latest=latest, fingerprint=f"{source.fingerprint} {latest}")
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
    table = Table(source, reader, pieces, rows[filled], weighted_rows[filled], stored_rows)
    return _with_text_formats(table, known, engine)


def open_source(
    settings: InputConfig,
    data: Any,
    selection: Selection,
    known: Known,
    scratch: Scratch,
    engine: Engine,
) -> Source:
    if data is None and FRAME in settings.path:
        raise ConfigError(f"input.path: {FRAME} stands for a frame. Pass it again, as data=.")
    table_format = format_at(settings.path[0]) if data is None else None
    if table_format in ("Delta", "Iceberg"):
        return open_lake(_plan_lake(table_format, settings), selection, engine)
    if settings.version is not None:
        raise ConfigError("input.version is for a Delta or Iceberg table, and the input is none.")
    if data is not None:
        return open_frame(data, scratch, engine)
    return _open_files(settings, selection, known, scratch, engine)


def _plan_lake(table_format: str, settings: InputConfig) -> Plan:
    path, *others = settings.path
    if others:
        raise ConfigError(
            f"{path} is a table in {table_format} format, so it must be the only path."
        )
    if settings.require is not None:
        if path.startswith(CATALOG):
            raise ConfigError("input.require names a file, and a catalog's table has no folder.")
        with files.explained(f"read {path}", InputError):
            check_marker(settings.require, path)
    try:
        if table_format == "Delta":
            from scalable_hc.tables.delta import plan
        else:
            from scalable_hc.tables.iceberg import plan
    except ImportError as error:
        package, install = "deltalake" if table_format == "Delta" else "pyiceberg", "Install it"
        if package == "pyiceberg" and sys.version_info >= (3, 15):
            install = "Beyond Python 3.14 it may need a C compiler. Install it"
        raise ConfigError(
            f"This table needs {package} ({error}). "
            f"{install} with: pip install 'scalable-hc[{table_format.lower()}]'"
        ) from None
    with files.explained(f"read the {table_format} table {path}", InputError):
        try:
            return plan(path, settings.version)
        except Exception as error:  # The errors of these libraries and catalogs share no base.
            if isinstance(error, ScalableHCError | MemoryError) or getattr(error, "errno", None):
                raise
            cause = str(error) if isinstance(error, OSError) else f"{type(error).__name__}: {error}"
            raise OSError(_COLOURED_ARROW.sub(": ", cause)) from None


def _open_files(
    settings: InputConfig, selection: Selection, known: Known, scratch: Scratch, engine: Engine
) -> Source:
    # With input.latest, the marker to wait for is that of the newest folder.
    found, ignored = find_shards(settings.path, None if selection.latest else settings.require)
    found, latest = _newest_folders(found, selection)
    if selection.latest and settings.require:
        _check_marker_above(settings.require, found)
    if latest is not None or selection.latest is None:
        found = _skip_folders(found, selection.conditions)
    if any(file.is_csv for file in found):
        from scalable_hc.tables.csv_file import open_csv

        source = open_csv(found, settings.csv, known, scratch, engine)
    else:
        source = open_parquet(found, engine)
    return replace(source, ignored=ignored, latest=latest)


def _newest_folders(found: list[Found], selection: Selection) -> tuple[list[Found], str | None]:
    """Return the shards in the newest folders of `input.latest`, and their key, if it is one."""
    name = selection.latest
    if name is None or not any(name in file.keys for file in found):
        return found, None
    for file in found:
        if name not in file.keys:
            raise InputError(
                f"input.latest: {file.path} is in no {name}= folder. Move it into one."
            )
    found = _skip_folders(found, selection.on_latest)
    key = str(newest(texts({file.keys[name] for file in found}), name))
    return [file for file in found if file.keys[name] == key], key


def _skip_folders(found: list[Found], conditions: list[Condition]) -> list[Found]:
    """Drop the shards whose folder keys fail the filter, without opening them."""
    for condition in conditions:
        name = condition.column
        keyed = [file for file in found if name in file.keys]
        if not keyed:
            continue
        failing = {file.path for file in keyed if not condition.holds_for_key(file.keys[name])}
        witness = next((file for file in keyed if file.path not in failing), keyed[0])
        if not witness.is_csv and name not in read_footers([witness])[0].shard.keys:
            continue  # The column inside the files wins, so the folders prove nothing.
        condition.check_keys({file.keys[name] for file in keyed})
        if len(failing) == len(found):
            keys = listing(dict.fromkeys(str(file.keys[name]) for file in keyed))
            raise InputError(f"No folder passes input.filter {list(condition)}. They hold: {keys}.")
        found = [file for file in found if file.path not in failing]
    return found


def _check_marker_above(marker: str, found: list[Found]) -> None:
    """Wait for a marker in each shard's folder, or above it as far as the table's own folder."""
    for folder in dict.fromkeys(posixpath.dirname(file.path) for file in found):
        places = [folder]
        while "=" in posixpath.basename(places[-1]):
            places.append(posixpath.dirname(places[-1]))
        with files.explained(f"read {folder}", InputError):
            if not any(files.exists(f"{place}/{marker}") for place in places[1:]):
                check_marker(marker, folder)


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


def _with_text_formats(table: Table, known: Known, engine: Engine) -> Table:
    """Give each column that is stored as text its format, and have the reader apply it."""
    labels = (*known.ids, *known.labels)
    names = [name for name, column in table.schema.items() if _may_spell_more(column, labels)]
    if known.used:
        used = [name for name in names if name in known.used]
        found = {name: known.formats[name] for name in used if name in known.formats}
        found |= _formats_by_values(table, [n for n in names if n in known.added], engine)
    else:
        found = _formats_by_values(table, names, engine)
    formats = []
    for name, format_ in found.items():
        table.schema[name].format = format_
        # Whole numbers may yet prove to be the id, so they stay text until they are encoded.
        if format_.kind in ("number", "vector") and format_.type != "whole":
            formats.append((name, format_))
    return replace(table, reader=replace(table.reader, formats=tuple(formats)))


def _formats_by_values(table: Table, names: list[str], engine: Engine) -> dict[str, TextFormat]:
    """Words in the first rows settle it. Any other column is judged on rows from all over."""
    head = Head(table, names, engine)
    doubtful = [name for name in names if not are_words(name, head.values(name, "text"))]
    if table.rows.sum() > _HEAD_ROWS:
        head = Head(table, doubtful, engine, from_all_over=True)
    found = {name: stored_text_format(name, head.values(name, "text")) for name in doubtful}
    return dict.fromkeys(names, TEXT) | found


def _may_spell_more(column: Column, labels: tuple[str, ...]) -> bool:
    name = column.name
    if name in labels or column_names.is_id(name) or column_names.is_code(name):
        return False
    is_label = column.is_category or column.is_folder_key or column.is_index
    return column.is_stored_as_text and column.format is None and not is_label


class Head:
    """Some columns of a table's first rows: enough to see what kind of values they hold."""

    def __init__(
        self, table: Table, names: list[str], engine: Engine, from_all_over: bool = False
    ) -> None:
        runs = [(table.pieces[:_HEAD_PIECES], _HEAD_ROWS)]
        if from_all_over:
            runs += [([piece], _HEAD_BATCH_ROWS) for piece in _spread(table.pieces)]
        task = partial(_first_batches, table.reader, names)
        self._batches = list(chain(*engine.map("head", task, runs))) if names else []

    def values(self, name: str, kind: Kind) -> pa.Array:
        """Return a column, standardised."""
        return pa.concat_arrays([standardised(batch[name], name, kind) for batch in self._batches])

    def order(self, name: str) -> tuple[str, ...]:
        """Return the values of a column that `is_ordered`, from low to high."""
        parts = [batch[name] for batch in self._batches]
        dictionaries = [part.dictionary for part in parts if pa.types.is_dictionary(part.type)]
        if dictionaries:
            order = max(dictionaries, key=len)
        else:
            order = self.values(name, "number").drop_null().unique().sort()
        return tuple(map(str, to_strings(standardised(order, name, "text"))))

    def hashes(self, name: str) -> np.ndarray:
        """Return a uint64 for each value, whatever its type."""
        return np.concatenate([hash_ids([batch[name]]) for batch in self._batches])

    def present(self, name: str) -> np.ndarray:
        return np.concatenate([to_numpy(batch[name].is_valid(), bool) for batch in self._batches])


def _spread(pieces: list[Piece]) -> list[Piece]:
    """Return some of the later parts, evenly spaced up to the last, each as a piece."""
    later = [piece._replace(parts=(part,)) for piece in pieces for part in piece.parts][1:]
    return later[:: -(1 + len(later) // _SPREAD_PARTS)]


def _first_batches(
    reader: Reader, names: list[str], run: tuple[list[Piece], int]
) -> list[pa.RecordBatch]:
    (pieces, wanted), batches = run, []
    for piece in pieces:
        for _, batch in reader.batches(piece, names, most_rows=_HEAD_BATCH_ROWS):
            batches.append(batch.slice(0, wanted))
            wanted -= batch.num_rows
            if wanted <= 0:
                return batches
    return batches
