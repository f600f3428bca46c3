"""Delta and Iceberg tables. Their library makes a `Plan` of the live rows, and we read them.

Files keep the names and types that they were written with. So each field of the table says how it
is stored: by a field id, by some names, or both.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple, cast

import numpy as np
import pyarrow as pa

from scalable_hc import files
from scalable_hc.arrays import to_arrow
from scalable_hc.config.values import path as checked_path
from scalable_hc.engine import Engine
from scalable_hc.errors import InputError, listing
from scalable_hc.tables.discover import Found
from scalable_hc.tables.filters import Condition, Selection, newest
from scalable_hc.tables.parquet import Footer, RowGroups, all_footers, pieces_of, read_footers
from scalable_hc.tables.schema import Layout, names_and_types, unify
from scalable_hc.tables.source import (
    COUNTING,
    FILE,
    ROW,
    Piece,
    Request,
    Source,
    WantedColumns,
    fingerprint_of,
)

_ID = b"PARQUET:field_id"


class Field(NamedTuple):
    """A column of the table or a field of a struct, and how files store it."""

    name: str
    type: pa.DataType
    id: int | None
    stored_names: Sequence[str]  # These serve in files without ids. For one file, at most one.
    children: Sequence[Field]
    default: pa.Array | None = None  # one value, for files that lack the field

    def read(self, stored: pa.StructArray) -> pa.Array:
        """Return its values among a file's, in the table's type and with the table's names."""
        if not self.stored_names:
            if self.default is None:
                return pa.nulls(len(stored), self.type)
            return self.default.take(to_arrow(np.zeros(len(stored), np.int32)))
        values = stored.field(self.stored_names[0])
        if self.children:
            children = [child.read(values) for child in self.children]
            return pa.StructArray.from_arrays(children, self.type.names, mask=values.is_null())
        # Vectors and dictionaries of text are understood as they come, and a cast would copy them.
        kind = values.type
        if kind == self.type or pa.types.is_nested(kind) or pa.types.is_dictionary(kind):
            return values
        return values.cast(self.type, safe=False)


def schema_of(fields: Sequence[Field]) -> pa.Schema:
    return pa.schema([(field.name, field.type) for field in fields])


class DataFile(NamedTuple):
    """A live file, as the table's log describes it."""

    path: str
    partition: Mapping[str, pa.Array]  # columns that have this one value throughout
    deleted: np.ndarray | None  # a bit for each row, packed; it may end before the file


class Plan(NamedTuple):
    """What a format's library says of one version of a table."""

    format: str
    name: str
    version: int
    identity: str  # with the version, it stands for these rows and no others
    fields: list[Field]
    files: list[DataFile]  # the oldest first


def file_path(address: str) -> str:
    """Return our path for a file that a table's log names by its full address."""
    local = re.sub(r"^file:(//)?", "", address)
    try:
        return checked_path(local)
    except ValueError as error:
        raise InputError(
            f"The table has files at an address that cannot be read: {error}"
        ) from None


def open_lake(plan: Plan, selection: Selection, engine: Engine) -> Source:
    """Open the rows of a plan. Files are never changed in place, so later commits do not matter."""
    no_rows = InputError(f"The table has no rows: {plan.name} is empty.")
    if not plan.files:
        raise no_rows
    chosen, latest = _choose_partitions(plan, selection)
    by_path = {file.path: file for file in chosen}
    footers = all_footers(_look_up_footers, list(by_path), engine)
    fields, columns = _fields_by_file(plan, footers), schema_of(plan.fields)
    pieces = []
    for piece in pieces_of(footers):
        parts = []
        for groups in cast(tuple[RowGroups, ...], piece.parts):
            file = by_path[groups.shard]
            live = None if file.deleted is None else _live_rows(groups, file.deleted)
            parts.append(LiveRows(groups, columns, fields[file.path], file.partition, live))
        pieces.append(Piece(piece.number, tuple(parts), sum(part.n_rows for part in parts)))
    if not any(piece.stored_rows for piece in pieces):
        raise no_rows
    schema = unify([(plan.name, Layout(names_and_types(columns)))])
    fingerprint = fingerprint_of((plan.identity, plan.version))
    return Source(plan.format, schema, list(by_path), pieces, fingerprint, plan.version, latest)


def _fields_by_file(plan: Plan, footers: list[Footer]) -> dict[str, list[Field]]:
    by_file, previous = {}, None
    for footer in footers:
        path = footer.shard.file.path
        if footer.schema is not previous:
            fields, previous = _as_stored(plan.fields, list(footer.schema)), footer.schema
            is_known = any(field.stored_names for field in fields) or _by_id(list(footer.schema))
            if not is_known and plan.format == "iceberg":
                raise InputError(
                    f"{path} has no field ids, and {plan.name} has no name mapping, so its "
                    "columns cannot be told. Set schema.name-mapping.default on the table."
                )
        by_file[path] = fields
    return by_file


def _as_stored(fields: Sequence[Field], stored: list[pa.Field]) -> list[Field]:
    """Return each field with the one name that it has in a file, or with none."""
    by_id = _by_id(stored)
    by_name = {field.name.lower(): field for field in stored}  # Spark ignores the case.
    by_name |= {field.name: field for field in stored}
    found = []
    for field in fields:
        candidates = [by_name.get(name) or by_name.get(name.lower()) for name in field.stored_names]
        if by_id and field.id is not None:
            candidates = [by_id.get(field.id)]
        match = next(filter(None, candidates), None)
        children = _as_stored(field.children, list(match.type)) if match and field.children else []
        found.append(field._replace(stored_names=[match.name] if match else [], children=children))
    return found


def _by_id(stored: list[pa.Field]) -> dict[int, pa.Field]:
    return {int(field.metadata[_ID]): field for field in stored if _ID in (field.metadata or {})}


def _live_rows(groups: RowGroups, deleted: np.ndarray) -> pa.BooleanArray | None:
    first_byte, skipped = divmod(groups.first_row, 8)
    if first_byte >= len(deleted):
        return None
    bits = np.unpackbits(deleted[first_byte:], count=skipped + sum(groups.group_rows))
    return to_arrow(bits[skipped:] == 0)


class LiveRows(NamedTuple):
    """Consecutive row groups of a data file: the `Part` of a table."""

    groups: RowGroups
    columns: pa.Schema  # the table's
    fields: list[Field]  # the same, as this file stores them
    partition: Mapping[str, pa.Array]  # as in `DataFile`
    live: pa.BooleanArray | None  # for each of the groups' rows, unless all are
    keys: Mapping[str, str | None] = {}

    @property
    def shard(self) -> str:
        return self.groups.shard

    @property
    def n_rows(self) -> int:
        return sum(self.groups.group_rows) if self.live is None else self.live.true_count

    def batches(self, request: Request) -> Iterator[pa.RecordBatch]:
        numbers = COUNTING[self.groups.first_row :]
        columns = WantedColumns(request.names, self.columns, {FILE: self.shard, ROW: numbers})
        fields = list(map(self._field, columns.whole_columns))
        to_read = {name: field.name for field in fields for name in field.stored_names}
        few_values = frozenset(name for name in to_read if to_read[name] in request.few_values)
        row = 0
        for read in self.groups.batches(Request(list(to_read), request.batch_rows, few_values)):
            if fields:
                stored = read.to_struct_array()
                read = pa.record_batch({field.name: field.read(stored) for field in fields})
            batch = columns.complete(read, row)
            yield batch if self.live is None else batch.filter(self.live.slice(row, len(read)))
            row += len(read)

    def _field(self, name: str) -> Field:
        field = self.fields[self.columns.get_field_index(name)]
        if name in self.partition:  # The log's value wins over the file's.
            return field._replace(stored_names=[], default=self.partition[name])
        return field


def _look_up_footers(paths: Sequence[str]) -> list[Footer]:
    found = []
    for path in paths:
        with files.explained(f"read {path}", InputError):
            entry = files.info(path)
        if not entry.is_file:
            raise InputError(
                f"{path} belongs to this version of the table, but is gone. If old files were "
                "cleared away, read a newer version."
            )
        found.append(Found(path, entry.size, entry.mtime_ns, {}))
    return read_footers(found)


def _choose_partitions(plan: Plan, selection: Selection) -> tuple[list[DataFile], str | None]:
    """Return the files that can hold wanted rows, and any newest value that they show."""
    chosen, latest = plan.files, None
    # The newest snapshot is the newest of all, whatever the conditions on other columns leave.
    for condition in selection.on_latest:
        chosen = _passing(chosen, condition)
    name = selection.latest
    if name is not None:
        if not all(name in file.partition for file in chosen):
            return chosen, None  # A pass over the rows must find it, in all these files.
        value = newest(pa.concat_arrays([file.partition[name] for file in chosen]), name)
        chosen, latest = _passing(chosen, Condition(name, "==", value)), str(value)
    for condition in selection.conditions:
        chosen = _passing(chosen, condition)
    return chosen, latest


def _passing(data_files: list[DataFile], condition: Condition) -> list[DataFile]:
    """Return the files but for those whose partition fails the condition."""
    keyed = [file for file in data_files if condition.column in file.partition]
    if not keyed:
        return data_files
    values = pa.concat_arrays([file.partition[condition.column] for file in keyed])
    holds = condition.holds_for_rows(values)
    failing = {file.path for file, passes in zip(keyed, holds, strict=True) if not passes}
    if len(failing) == len(data_files):
        held = listing(map(str, values.unique().to_pylist()))
        raise InputError(f"No partition passes input.filter {list(condition)}. They hold: {held}.")
    return [file for file in data_files if file.path not in failing]
