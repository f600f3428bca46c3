"""An id as a user gives it, brought to the types of a table's ids and looked for among them."""

import uuid
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from scalable_hc.arrays import texts, to_numpy, undictionary
from scalable_hc.errors import ConfigError, counted, listing
from scalable_hc.tables.schema import Schema, plain
from scalable_hc.tables.source import FILE, ROW


def id_types(schema: Schema, names: Sequence[str]) -> pa.Schema:
    """Return a table's id columns, in types that hold the values of all its shards."""
    types = {FILE: pa.string(), ROW: pa.int64()}
    types |= {name: plain(schema[name].lossless_type) for name in names if name in schema}
    return pa.schema((name, types[name]) for name in names)


def id_by_column(id_: Any, names: list[str]) -> list[Any]:
    """Return the id's value for each of these columns."""
    if isinstance(id_, Mapping) and set(id_) == set(names):
        return [id_[name] for name in names]
    values = list(id_) if isinstance(id_, list | tuple) else [id_]
    if len(values) != len(names):
        raise ConfigError(
            f"The id has {counted(len(names), 'column')}: {listing(names)}. "
            "Give one --id for each, in that order."
        )
    return values


def typed_id(values: list[Any], ids: pa.Schema) -> pa.Table:
    """Return the id as a table of one row."""
    columns = []
    for value, column in zip(values, ids, strict=True):
        try:
            columns.append(_as_type(value, column.type))
        except ValueError, TypeError, OverflowError, NotImplementedError:
            raise ConfigError(
                f"The id {column.name!r} is of type {column.type}, which {value!r} is not."
            ) from None
    return pa.Table.from_arrays(columns, schema=ids)


def _as_type(value: Any, kind: pa.DataType) -> pa.Array:
    """Return a value, or its text from a command line, as an array of one. It never rounds."""
    is_text_type = kind in (pa.string(), pa.large_string(), pa.string_view())
    if isinstance(value, int | uuid.UUID) or (is_text_type and value is not None):
        value = str(value)
    if isinstance(value, float):  # Made in that type at once, 1.5 would become 1.
        return pa.array([value]).cast(kind)
    if not isinstance(value, str):
        return pa.array([value], kind)
    if kind in (pa.uuid(), pa.binary(16)):
        return pa.array([uuid.UUID(value).bytes], pa.binary(16)).cast(kind)
    text, has_zone = texts([value]), any(mark in value[len("2025-03-31") :] for mark in "Z+-")
    if pa.types.is_timestamp(kind) and kind.tz and not has_zone:
        text = text.cast(pa.timestamp(kind.unit))  # read as UTC, as in a filter
    return text.cast(kind)


def has_id(rows: pa.Table | pa.RecordBatch, wanted: pa.Table) -> np.ndarray:
    """Return for each row whether it has the id that `typed_id` gave."""
    ids = _flat(pa.table(rows.select(wanted.column_names)))
    pairs = zip(ids.columns, _flat(wanted).columns, strict=True)
    same = [pc.is_in(column.cast(value.type), value) for column, value in pairs]
    return np.all([to_numpy(in_column, bool) for in_column in same], axis=0)


def _flat(rows: pa.Table) -> pa.Table:
    """Return the rows in types that Arrow can compare: a struct becomes its fields."""
    while any(map(pa.types.is_struct, rows.schema.types)):
        rows = rows.flatten()
    columns = []
    for column in map(undictionary, rows.columns):
        if isinstance(column, pa.ExtensionArray):
            column = column.storage
        is_view = pa.types.is_string_view(column.type)
        columns.append(column.cast(pa.large_string()) if is_view else column)
    return pa.Table.from_arrays(columns, rows.column_names)
