"""Delta and Iceberg tables. Their library makes a `Plan` of the live rows, and we read them.

Files keep the names and types that they were written with. So each field of the table says how it
is stored: by a field id, by some names, or both.
"""

import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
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

_ID, _NAMES = b"PARQUET:field_id", b"stored_names"


class DataFile(NamedTuple):
    """A live file, as the table's log describes it."""

    path: str
    partition: Mapping[str, pa.Array]  # columns that have this one value throughout
    deleted: np.ndarray | None = None  # a bit for each row, packed; it may end before the file


class Plan(NamedTuple):
    """What a format's library says of one version of a table."""

    format: str
    name: str
    version: int
    identity: str  # with the version, it stands for these rows and no others
    columns: pa.Schema  # of fields from `stored_as`
    files: list[DataFile]  # the oldest first
    defaults: Mapping[int, pa.Array] = {}  # by field id, for files that are older than the field


def stored_as(field: pa.Field, field_id: int | None, names: Sequence[str]) -> pa.Field:
    """Return a table's field with what identifies it. The names serve in files without ids."""
    metadata = {_NAMES: json.dumps(list(names))}
    if field_id is not None:
        metadata[_ID] = str(field_id)
    return field.with_metadata(metadata).with_nullable(True)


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
    stored = _stored_names(plan, footers)
    pieces = []
    for piece in pieces_of(footers):
        parts = tuple(
            _live_rows(plan, groups, by_path[groups.shard], stored[groups.shard])
            for groups in cast(tuple[RowGroups, ...], piece.parts)
        )
        pieces.append(Piece(piece.number, parts, sum(part.n_rows for part in parts)))
    if not any(piece.stored_rows for piece in pieces):
        raise no_rows
    schema = unify([(plan.name, Layout(names_and_types(plan.columns)))])
    fingerprint = fingerprint_of((plan.identity, plan.version))
    return Source(plan.format, schema, list(by_path), pieces, fingerprint, plan.version, latest)


def _stored_names(plan: Plan, footers: list[Footer]) -> dict[str, dict[str, str]]:
    """Return, by file, the names that the columns have in it."""
    by_file, names, previous = {}, dict[str, str](), None
    for footer in footers:
        path = footer.shard.file.path
        if footer.schema is not previous:
            names, previous = _names_in_file(plan.columns, footer.schema), footer.schema
            has_ids = any(_id_of(field) is not None for field in footer.schema)
            if not names and not has_ids and plan.format == "iceberg":
                raise InputError(
                    f"{path} has no field ids, and {plan.name} has no name mapping, so its "
                    "columns cannot be told. Set schema.name-mapping.default on the table."
                )
        by_file[path] = names
    return by_file


def _live_rows(plan: Plan, groups: RowGroups, file: DataFile, stored: dict[str, str]) -> LiveRows:
    if not stored.keys().isdisjoint(file.partition):  # The log's value wins over the file's.
        stored = {name: stored[name] for name in stored if name not in file.partition}
    deleted = None
    if file.deleted is not None:
        deleted = np.packbits(_bits(file.deleted, groups.first_row, sum(groups.group_rows)))
    return LiveRows(groups, plan.columns, stored, file.partition, plan.defaults, deleted)


class LiveRows(NamedTuple):
    """Consecutive row groups of a data file: the `Part` of a table."""

    groups: RowGroups
    columns: pa.Schema  # the table's
    stored: Mapping[str, str]  # by column, its name in the file
    partition: Mapping[str, pa.Array]  # as in `DataFile`
    defaults: Mapping[int, pa.Array]  # as in `Plan`
    deleted: np.ndarray | None  # packed bits, for these groups' rows
    keys: Mapping[str, str | None] = {}

    @property
    def shard(self) -> str:
        return self.groups.shard

    @property
    def n_rows(self) -> int:
        n_deleted = 0 if self.deleted is None else int(np.bitwise_count(self.deleted).sum())
        return sum(self.groups.group_rows) - n_deleted

    def batches(self, request: Request) -> Iterator[pa.RecordBatch]:
        numbers = COUNTING[self.groups.first_row :]
        columns = WantedColumns(request.names, self.columns, {FILE: self.shard, ROW: numbers})
        fields = [self.columns.field(name) for name in columns.whole_columns]
        to_read = [self.stored[field.name] for field in fields if field.name in self.stored]
        few_values = frozenset(self.stored[n] for n in request.few_values if n in self.stored)
        row = 0
        for read in self.groups.batches(Request(to_read, request.batch_rows, few_values)):
            if fields:
                arrays = [self._values(field, read) for field in fields]
                read = pa.RecordBatch.from_arrays(arrays, columns.whole_columns)
            batch = columns.complete(read, row)
            if self.deleted is not None:
                batch = batch.filter(to_arrow(~_bits(self.deleted, row, len(read))))
            row += len(read)
            yield batch

    def _values(self, field: pa.Field, read: pa.RecordBatch) -> pa.Array:
        if field.name in self.stored:
            return self._conformed(read[self.stored[field.name]], field.type)
        if field.name in self.partition:
            return _repeated(self.partition[field.name], len(read))
        return self._default(field, len(read))

    def _conformed(self, values: pa.Array, kind: pa.DataType) -> pa.Array:
        """Return stored values in the table's type, with its names for the fields of structs."""
        if pa.types.is_struct(kind):
            names = _names_in_file(kind, values.type)
            children = [
                self._conformed(values.field(names[field.name]), field.type)
                if field.name in names
                else self._default(field, len(values))
                for field in kind
            ]
            fields = [f.with_type(child.type) for f, child in zip(kind, children, strict=True)]
            return pa.StructArray.from_arrays(children, fields=fields, mask=values.is_null())
        # Vectors and dictionaries of text are understood as they come, and a cast would copy them.
        if values.type == kind or pa.types.is_nested(kind) or pa.types.is_dictionary(values.type):
            return values
        return values.cast(kind, safe=False)

    def _default(self, field: pa.Field, n_rows: int) -> pa.Array:
        """Return the values of a field that the file lacks."""
        field_id = _id_of(field)
        if field_id is not None and field_id in self.defaults:
            return _repeated(self.defaults[field_id], n_rows)
        return pa.nulls(n_rows, field.type)


def _repeated(value: pa.Array, n_rows: int) -> pa.Array:
    return value.take(to_arrow(np.zeros(n_rows, np.int32)))


def _bits(packed: np.ndarray, start: int, count: int) -> np.ndarray:
    """Return `count` of the bits as booleans. Those past the end are false."""
    first_byte, skipped = divmod(start, 8)
    if first_byte >= len(packed):  # NumPy pads only what is not empty.
        return np.zeros(count, bool)
    return np.unpackbits(packed[first_byte:], count=skipped + count)[skipped:].view(bool)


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


def _id_of(field: pa.Field) -> int | None:
    text = (field.metadata or {}).get(_ID)
    return None if text is None else int(text)


def _names_in_file(wanted: Iterable[pa.Field], stored: Iterable[pa.Field]) -> dict[str, str]:
    """Return the name in a file of each wanted field that the file has."""
    stored = list(stored)
    by_id = {_id_of(field): field.name for field in stored if _id_of(field) is not None}
    by_name = {field.name.lower(): field.name for field in stored}  # Spark ignores the case.
    by_name |= {field.name: field.name for field in stored}
    found = {}
    for field in wanted:
        if by_id and _id_of(field) is not None:
            candidates = [by_id.get(_id_of(field))]
        else:
            names = json.loads(field.metadata[_NAMES])
            candidates = [by_name.get(name) or by_name.get(name.lower()) for name in names]
        name = next(filter(None, candidates), None)
        if name is not None:
            found[field.name] = name
    return found
