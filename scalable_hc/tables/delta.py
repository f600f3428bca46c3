"""Plans the reading of a Delta table, with `deltalake`."""

import base64
import posixpath
import uuid
import zlib
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any
from urllib.parse import unquote

import numpy as np
import pyarrow as pa
from deltalake import DeltaTable
from pyroaring import BitMap64

from scalable_hc import files
from scalable_hc.arrays import whole
from scalable_hc.errors import InputError, listing
from scalable_hc.tables.lake import DataFile, Field, Plan, file_path, schema_of

_NEWEST_READER = 3
_VECTOR = "deletion_vector."  # begins the columns that say where a file's vector is
_BITMAP_MAGIC = (1681511377).to_bytes(4, "little")
_UUID_LETTERS = 20  # in Z85
_HONOURED_FEATURES = {
    *("columnMapping", "deletionVectors", "timestampNtz", "v2Checkpoint", "vacuumProtocolCheck"),
    *("typeWidening", "typeWidening-preview"),
    *("variantType", "variantType-preview"),  # A variant is of a type that is not used.
}


def plan(path: str, version: int | None) -> Plan:
    address, options = files.storage_address(path)
    table = DeltaTable(address, version, options)
    _check_protocol(table.protocol(), path)
    metadata, mapping = table.metadata(), _mapping_mode(table)
    fields = [_field(field, mapping) for field in pa.schema(table.schema())]
    added = pa.RecordBatchReader.from_stream(table.get_add_actions(flatten=True)).read_all()
    added = added.sort_by([("modification_time", "ascending"), ("path", "ascending")])
    partitions = {
        field.name: whole(added[f"partition.{field.name}"]).cast(field.type)
        for field in fields
        if field.name in metadata.partition_columns and len(added)
    }
    deleted = _deleted_rows(added, path)
    data_files = []
    for at, logged in enumerate(added["path"].to_pylist()):
        partition = {column: values.slice(at, 1) for column, values in partitions.items()}
        data_files.append(DataFile(_logged_file(path, logged), partition, deleted.get(at)))
    return Plan("delta", path, table.version(), f"{path} {metadata.id}", fields, data_files)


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


def _mapping_mode(table: DeltaTable) -> str:
    """Return how files name their columns. The setting counts only if the protocol has mapping."""
    protocol = table.protocol()
    if protocol.min_reader_version == 2 or "columnMapping" in (protocol.reader_features or ()):
        return table.metadata().configuration.get("delta.columnMapping.mode", "none").lower()
    return "none"


def _field(field: pa.Field, mapping: str) -> Field:
    """Return a column with how files store it, under the table's mode of column mapping."""
    kind, children = field.type, []
    if pa.types.is_struct(kind):
        children = [_field(child, mapping) for child in kind]
        kind = pa.struct(schema_of(children))
    if mapping == "none":
        return Field(field.name, kind, None, [field.name], children)
    field_id = int(field.metadata[b"delta.columnMapping.id"]) if mapping == "id" else None
    physical_name = field.metadata[b"delta.columnMapping.physicalName"].decode()
    return Field(field.name, kind, field_id, [physical_name], children)


def _deleted_rows(added: pa.Table, path: str) -> dict[int, np.ndarray]:
    """Return the packed bits of each file that has a deletion vector, by its row in `added`.

    deltalake will not decode the vectors of a table with widened types, so that is done here.
    """
    described = added.select([name for name in added.column_names if name.startswith(_VECTOR)])
    names = [name.removeprefix(_VECTOR) for name in described.column_names]
    rows = described.rename_columns(names).to_pylist()
    vectors = {at: vector for at, vector in enumerate(rows) if vector.get("storageType")}
    with ThreadPoolExecutor(files.REQUESTS_AT_ONCE) as threads:
        bits = threads.map(partial(_decoded, path), vectors.values())
        return dict(zip(vectors, bits, strict=True))


def _decoded(path: str, vector: dict[str, Any]) -> np.ndarray:
    """Return a deletion vector as packed bits. Its format is in Delta's PROTOCOL.md."""
    try:
        bitmap = _stored_bitmap(path, vector)
        if not bitmap.startswith(_BITMAP_MAGIC):
            raise ValueError("it is no Roaring bitmap")
        positions = np.asarray(BitMap64.deserialize(bitmap[len(_BITMAP_MAGIC) :]).to_array())
    except ValueError as error:
        raise InputError(f"The Delta table {path} has a bad deletion vector: {error}") from None
    bits = np.zeros(int(positions.max(initial=0)) + 1, bool)
    bits[positions] = True
    return np.packbits(bits)


def _stored_bitmap(path: str, vector: dict[str, Any]) -> bytes:
    place, size = vector["pathOrInlineDv"], vector["sizeInBytes"]
    match vector["storageType"]:
        case "i":  # in the log itself
            return base64.z85decode(place)[:size]
        case "u":  # in the table's folder, as an optional folder and then a UUID
            folder, letters = place[:-_UUID_LETTERS], place[-_UUID_LETTERS:]
            name = f"deletion_vector_{uuid.UUID(bytes=base64.z85decode(letters))}.bin"
            file = posixpath.join(path, folder, name)
        case _:
            file = _logged_file(path, place)
    # After a file's first byte, each vector has four bytes of length before it and of CRC after.
    with files.explained(f"read {file}", InputError), files.open_file(file) as source:
        stored = source.read_at(size + 4, (vector["offset"] or 1) + 4)
    if zlib.crc32(stored[:size]).to_bytes(4, "big") != stored[size:]:
        raise ValueError(f"{file} is truncated or damaged")
    return stored[:size]
