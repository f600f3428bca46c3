"""Plans the reading of a Delta table, with `deltalake`."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from urllib.parse import unquote

import numpy as np
import pyarrow as pa
from deltalake import DeltaTable
from deltalake.exceptions import DeltaError

from scalable_hc.arrays import to_numpy, whole
from scalable_hc.errors import InputError, listing
from scalable_hc.sources import files
from scalable_hc.sources.lake import file_path
from scalable_hc.sources.lake.snapshot import DataFile, Plan, stored_as

_COLOURED_ARROW = re.compile(r"\s*\x1b\[31m.\x1b\[0m\s*")  # between the causes of an error
_NEWEST_READER = 3
_HONOURED_FEATURES = {
    *("columnMapping", "deletionVectors", "timestampNtz", "v2Checkpoint", "vacuumProtocolCheck"),
    *("typeWidening", "typeWidening-preview"),
    *("variantType", "variantType-preview"),  # A variant is of a type that is not used.
}


def plan_delta(path: str, version: int | None) -> Plan:
    with _explained(path):
        address, options = files.storage_address(path)
        table = DeltaTable(address, version, options)
        _check_protocol(table.protocol(), path)
        metadata = table.metadata()
        mapping = metadata.configuration.get("delta.columnMapping.mode", "none").lower()
        columns = pa.schema([_field(field, mapping) for field in pa.schema(table.schema())])
        added = pa.RecordBatchReader.from_stream(table.get_add_actions(flatten=True)).read_all()
        deleted = _deleted_rows(table, path)
    added = added.sort_by([("modification_time", "ascending"), ("path", "ascending")])
    partitions = {
        name: whole(added[f"partition.{name}"]).cast(columns.field(name).type)
        for name in metadata.partition_columns
        if len(added)
    }
    data_files = []
    for at, logged in enumerate(added["path"].to_pylist()):
        file = _logged_file(path, logged)
        partition = {column: values.slice(at, 1) for column, values in partitions.items()}
        data_files.append(DataFile(file, partition, deleted.pop(files.real(file), None)))
    if deleted:
        raise InputError(f"{path} has deletion vectors for unknown files: {listing(deleted, 3)}.")
    return Plan("delta", path, table.version(), f"{path} {metadata.id}", columns, data_files)


def _logged_file(table_path: str, logged: str) -> str:
    """Return the path of a file that the log names, relative to the table or in full."""
    name = unquote(logged)
    is_absolute = name.startswith(("/", "file:")) or "://" in name
    return file_path(name) if is_absolute else f"{table_path}/{name}"


def _check_protocol(protocol: Any, path: str) -> None:
    unknown = sorted(set(protocol.reader_features or ()) - _HONOURED_FEATURES)
    if protocol.min_reader_version > _NEWEST_READER:
        unknown.append(f"reader version {protocol.min_reader_version}")
    if unknown:
        raise InputError(
            f"The Delta table {path} uses {listing(unknown)}, which cannot be honoured here. "
            "Export its rows to Parquet with the engine that wrote it."
        )


def _field(field: pa.Field, mapping: str) -> pa.Field:
    """Return a column with how files store it, under the table's mode of column mapping."""
    if pa.types.is_struct(field.type):
        field = field.with_type(pa.struct([_field(child, mapping) for child in field.type]))
    if mapping == "none":
        return stored_as(field, None, [field.name])
    field_id = int(field.metadata[b"delta.columnMapping.id"]) if mapping == "id" else None
    physical_name = field.metadata[b"delta.columnMapping.physicalName"].decode()
    return stored_as(field, field_id, [physical_name])


def _deleted_rows(table: DeltaTable, path: str) -> dict[str, np.ndarray]:
    """Return the packed bits of each file that has a deletion vector."""
    if "deletionVectors" not in (table.protocol().reader_features or ()):
        return {}
    root = unquote(table.table_uri).rstrip("/") + "/"
    deleted = {}
    for batch in pa.RecordBatchReader.from_stream(table.deletion_vectors()):
        for address, kept in zip(batch["filepath"], batch["selection_vector"], strict=True):
            name = unquote(address.as_py())
            file = f"{path}/{name.removeprefix(root)}" if name.startswith(root) else file_path(name)
            deleted[files.real(file)] = np.packbits(~to_numpy(kept.values, bool))
    return deleted


@contextmanager
def _explained(path: str) -> Iterator[None]:
    with files.explained(f"read the Delta table {path}", InputError):
        try:
            yield
        except (DeltaError, OSError, pa.ArrowException) as error:
            raise OSError(_COLOURED_ARROW.sub(": ", str(error))) from None
