"""Plans the reading of an Iceberg table, with `pyiceberg`.

The table is named by a catalog, a metadata file or its folder.
"""

import posixpath
import re
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from pyiceberg.catalog import load_catalog
from pyiceberg.catalog.noop import NoopCatalog
from pyiceberg.io import PY_IO_IMPL, FileIO
from pyiceberg.io.pyarrow import PyArrowFile, schema_to_pyarrow
from pyiceberg.manifest import DataFileContent, FileFormat
from pyiceberg.serializers import FromInputFile
from pyiceberg.table import Table
from pyiceberg.table.deletion_vector import deletion_vectors_from_puffin_file
from pyiceberg.table.metadata import TableMetadata
from pyiceberg.table.puffin import PuffinFile
from pyiceberg.transforms import DayTransform, IdentityTransform
from pyiceberg.types import NestedField, StructType

from scalable_hc import files
from scalable_hc.arrays import to_numpy
from scalable_hc.config.values import CATALOG
from scalable_hc.errors import InputError, listing
from scalable_hc.tables.discover import METADATA_SUFFIXES, metadata_files
from scalable_hc.tables.lake import DataFile, Field, Plan, file_path, schema_of


class OurFiles(FileIO):
    """Lets pyiceberg read with the credentials that the workers read with, and never write.

    Iceberg names files by their full address, so a table that was copied needs `moved`.
    """

    moved: tuple[str, str] | None = None  # the folder that the metadata names, and the true one

    def path_of(self, address: str) -> str:
        if self.moved and address.startswith(f"{self.moved[0]}/"):
            return self.moved[1] + address.removeprefix(self.moved[0])
        return file_path(address)

    def new_input(self, location: str) -> PyArrowFile:
        filesystem, name = files.locate(self.path_of(location))
        # pyiceberg knows gzipped metadata by only one of its two suffixes.
        known_as = location.replace(".metadata.json.gz", ".gz.metadata.json")
        return PyArrowFile(known_as, name, filesystem)

    def new_output(self, location: str) -> PyArrowFile:
        raise PermissionError(f"{location} is only read")

    def delete(self, location: object) -> None:
        raise PermissionError(f"{location} is only read")


def plan(path: str, version: int | None) -> Plan:
    table, io = _load_table(path)
    snapshot = table.current_snapshot() if version is None else table.snapshot_by_id(version)
    if snapshot is None:
        if version is None:
            raise InputError(f"The table has no rows: {path} is empty.")
        known = listing(str(snapshot.snapshot_id) for snapshot in reversed(table.snapshots()))
        raise InputError(f"input.version: {path} has no snapshot {version}. It has {known}.")
    ages = _checked_ages(snapshot, io, path)
    scan = table.scan(snapshot_id=version)
    schema = scan.projection()  # today's, unless a snapshot is named
    tasks = sorted(scan.plan_files(), key=lambda task: ages[task.file.file_path])
    mapping = table.name_mapping()
    fields = _fields(schema.fields, mapping.root if mapping else [])
    deleted = _deleted_rows(tasks, io)
    data_files = []
    for task in tasks:
        name, partition = task.file.file_path, _partition(task.file, table, fields)
        data_files.append(DataFile(io.path_of(name), partition, deleted.get(name)))
    identity = f"{table.metadata.table_uuid} {schema}"
    return Plan("iceberg", path, snapshot.snapshot_id, identity, fields, data_files)


def _load_table(path: str) -> tuple[Table, OurFiles]:
    """Return the table as it is now. It will not ask its catalog again."""
    io = OurFiles()
    if path.startswith(CATALOG):
        catalog_name, _, name = path.removeprefix(CATALOG).partition("/")
        catalog = load_catalog(catalog_name, **{PY_IO_IMPL: f"{__name__}.{OurFiles.__name__}"})
        metadata = catalog.load_table(name).metadata
    else:
        file = path if path.endswith(METADATA_SUFFIXES) else _current_metadata(path)
        metadata = _read(file)
        io.moved = _move(metadata, file)
    return Table(("table",), metadata, path, io, NoopCatalog("fixed")), io


def _read(file: str) -> TableMetadata:
    return FromInputFile.table_metadata(OurFiles().new_input(file))


def _move(metadata: TableMetadata, file: str) -> tuple[str, str] | None:
    """Return the folder that a table names and the one that it is in, if it keeps to one."""
    location = metadata.location.rstrip("/")
    folder, below = posixpath.split(posixpath.dirname(file))
    lists = [snapshot.manifest_list for snapshot in metadata.snapshots]
    if below == "metadata" and lists and lists[-1].startswith(f"{location}/metadata/"):
        return location, folder
    return None


def _current_metadata(folder: str) -> str:
    """Return the metadata file that the folder's version hint names, or else the newest."""
    hint_file = f"{folder}/metadata/version-hint.text"
    if not files.exists(hint_file):
        return _newest_metadata(folder)
    hint = files.read(hint_file).decode(errors="replace").strip()
    stem = f"v{hint}" if hint.isdigit() else hint
    for name in metadata_files(folder):
        if name == hint or re.sub(r"(\.gz)?\.metadata\.json(\.gz)?$", "", name) == stem:
            return f"{folder}/metadata/{name}"
    raise InputError(
        f"{hint_file} names {hint!r}, but there is no such metadata file. Name the current one."
    )


def _newest_metadata(folder: str) -> str:
    """Return the metadata file with the highest number, unless another could be the current one."""
    entries = metadata_files(folder)
    numbers = {name: _number_of(name) for name in entries}
    highest = max(numbers.values())
    newest, *rivals = (name for name in entries if numbers[name] == highest)
    # A table that is dropped and made again in one folder starts again at 0.
    last_written = max(entries, key=lambda name: (entries[name].mtime_ns, numbers[name]))
    if last_written != newest:
        tables = {_read(f"{folder}/metadata/{name}").table_uuid for name in (newest, last_written)}
        if len(tables) > 1:
            rivals.append(last_written)
    if rivals:
        raise InputError(
            f"Only its catalog knows which metadata file of {folder} is the current one: "
            f"{listing([newest, *rivals])}. Name that file, or {CATALOG}catalog/namespace.table."
        )
    return f"{folder}/metadata/{newest}"


def _number_of(name: str) -> int:
    """Return 12 for v12.metadata.json or 00012-UUID.metadata.json, and 0 if there is no number."""
    match = re.match(r"v?(\d+)[-.](?![0-9a-f]{4}-)", name)  # A bare UUID may begin with digits.
    return int(match[1]) if match else 0


def _checked_ages(snapshot: Any, io: OurFiles, path: str) -> dict[str, tuple[int, str]]:
    """Return a key for each live file that puts the oldest first. Refuse any that is unreadable."""
    ages = {}
    for manifest in snapshot.manifests(io):
        for entry in manifest.fetch_manifest_entry(io):
            file = entry.data_file
            if feature := _unreadable(file):
                raise InputError(
                    f"The Iceberg table {path} has {feature}, which cannot be read here. Rewrite "
                    "its data files as plain Parquet with the engine that wrote it, or export its "
                    "rows."
                )
            ages[file.file_path] = (entry.sequence_number or 0, file.file_path)
    return ages


def _unreadable(file: Any) -> str | None:
    if file.content == DataFileContent.EQUALITY_DELETES:
        return "equality deletes"
    if file.file_format not in (FileFormat.PARQUET, FileFormat.PUFFIN):
        return f"{file.file_format.name} files"
    return "encrypted files" if file.key_metadata else None


def _fields(fields: tuple[NestedField, ...], mapping: list[Any]) -> list[Field]:
    """Return fields that are found by id, or by the name mapping in imported files."""
    mapped = {entry.field_id: entry for entry in mapping}
    found = []
    for field in fields:
        entry, children = mapped.get(field.field_id), []
        names, inner_mapping = ([], []) if entry is None else (entry.names, entry.fields)
        if isinstance(field.field_type, StructType):
            children = _fields(field.field_type.fields, inner_mapping)
            kind = pa.struct(schema_of(children))
        else:
            kind = schema_to_pyarrow(field.field_type, include_field_ids=False)
        if kind == pa.large_string():
            kind = pa.string()  # as Parquet gives text, so that it need not be cast
        default = None if field.initial_default is None else _one_value(field.initial_default, kind)
        found.append(Field(field.name, kind, field.field_id, names, children, default))
    return found


def _partition(file: Any, table: Table, fields: list[Field]) -> dict[str, pa.Array]:
    """Return the columns whose one value in a file is its partition's."""
    by_id = {field.id: field for field in fields}
    partition = {}
    for at, key in enumerate(table.specs()[file.spec_id].fields):
        if column := by_id.get(key.source_id):
            is_day = isinstance(key.transform, DayTransform) and column.type == pa.date32()
            if is_day or isinstance(key.transform, IdentityTransform):
                partition[column.name] = _one_value(file.partition[at], column.type)
    return partition


def _one_value(value: Any, kind: pa.DataType) -> pa.Array:
    return pa.array([getattr(value, "bytes", value)], kind)  # A UUID has bytes.


def _deleted_rows(tasks: list[Any], io: OurFiles) -> dict[str, np.ndarray]:
    """Return the packed bits of each data file that has positional deletes or a deletion vector."""
    rows_of = {task.file.file_path: task.file.record_count for task in tasks}
    # For each delete file, the data files that it applies to.
    applies_to: dict[tuple[str, FileFormat], set[str]] = defaultdict(set)
    for task in tasks:
        for file in task.delete_files:
            applies_to[file.file_path, file.file_format].add(task.file.file_path)
    deleted: dict[str, np.ndarray] = {}
    for (delete_file, file_format), names in applies_to.items():
        for name, positions in _positions(io.path_of(delete_file), file_format):
            if name in names:
                bits = np.zeros(rows_of[name], bool)
                bits[to_numpy(positions, np.int64)] = True
                deleted[name] = np.packbits(bits) | deleted.get(name, np.uint8(0))
    return deleted


def _positions(path: str, file_format: FileFormat) -> Iterator[tuple[str, pa.ChunkedArray]]:
    """Yield each data file that a delete file names, with the numbers of its deleted rows."""
    if file_format == FileFormat.PUFFIN:
        for vector in deletion_vectors_from_puffin_file(PuffinFile(files.read(path))):
            yield vector.referenced_data_file, vector.to_vector()
        return
    with files.open_file(path) as source:
        parquet = pq.ParquetFile(source, read_dictionary=["file_path"])
        for batch in parquet.iter_batches(1 << 20, columns=["file_path", "pos"]):
            names = batch["file_path"]
            for code in names.indices.unique():
                name = names.dictionary[code.as_py()].as_py()
                yield name, batch["pos"].filter(pc.equal(names.indices, code))
