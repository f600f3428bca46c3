"""`history`: one id's segment in each published run."""

import logging
import uuid
from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from scalable_hc.arrays import texts, to_numpy, undictionary
from scalable_hc.engine import Engine
from scalable_hc.errors import ConfigError, StoreError, counted, listing
from scalable_hc.result import Path, store_at
from scalable_hc.store.run_labels import RowGroup, RunLabels, has_own_id, id_names, segment_names

log = logging.getLogger(__name__)


def history(store: Path, id: Any) -> list[dict[str, Any]]:
    """Return `as_of`, `run_id`, `command`, `segment` and `segment_name` by run, oldest rows first.

    `id` is a value or its text; for several id columns, a list in their order or a mapping.
    The segment is None in a run that lacks the id. An id on several rows of one run has a record
    for each of their segments.
    """
    opened = store_at(store)
    current = opened.summary(opened.resolve(None))
    if not has_own_id(current):
        raise StoreError(
            f"The labels in {opened.path} carry no id, only each row's position, so no row can be "
            "followed from run to run. Set input.id in future runs."
        )
    values = id_by_column(id, id_names(current))
    published = [opened.summary(run_id) for run_id in opened.published()]
    comparable = [run for run in published if id_names(run) == id_names(current)]
    if len(comparable) < len(published):
        log.warning(f"Left out {counted(len(published) - len(comparable), 'run')} with another id.")

    records = []
    with Engine() as engine:
        for run in sorted(comparable, key=lambda run: run["as_of"]):
            labels = RunLabels.of_run(run)
            try:
                wanted = typed_id(values, labels.ids)
            except ConfigError:
                if run["run_id"] == current["run_id"]:
                    raise
                segments = []  # The id had another type then, which cannot hold this value.
            else:
                segments = _segments_of(wanted, labels, engine)
            records += _records(run, segments)
    if all(record["segment"] is None for record in records):
        log.warning("No published run holds this id.")
    return records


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
    text = texts([value])
    if pa.types.is_timestamp(kind) and kind.tz and not _has_zone(value):
        text = text.cast(pa.timestamp(kind.unit))  # read as UTC, as in a filter
    return text.cast(kind)


def _has_zone(time: str) -> bool:
    return any(mark in time[len("2025-03-31") :] for mark in "Z+-")


def _segments_of(wanted: pa.Table, labels: RunLabels, engine: Engine) -> list[int]:
    def may_hold(group: RowGroup) -> bool:
        if group.low is None:
            return True
        first = wanted[0][0].as_py()
        return first is not None and group.low <= first <= group.high

    groups = list(filter(may_hold, labels.groups))
    found = engine.map("history", partial(_segments_in, wanted), groups)
    return sorted(set().union(*found))


def _segments_in(wanted: pa.Table, group: RowGroup) -> set[int]:
    rows = group.read([*wanted.column_names, "segment"])
    return set(to_numpy(rows["segment"], np.int32)[has_id(rows, wanted)].tolist())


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


def _records(run: dict[str, Any], segments: list[int]) -> list[dict[str, Any]]:
    about = {key: run[key] for key in ("as_of", "run_id", "command")}
    names = segment_names(run)
    found = [about | {"segment": one, "segment_name": names.get(one)} for one in segments]
    return found or [about | {"segment": None, "segment_name": None}]
