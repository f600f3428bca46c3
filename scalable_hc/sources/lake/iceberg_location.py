"""Finds an Iceberg table by a catalog, a metadata file or a folder, and the files that it names."""

import posixpath
import re

from pyiceberg.catalog import load_catalog
from pyiceberg.catalog.noop import NoopCatalog
from pyiceberg.io import PY_IO_IMPL, FileIO
from pyiceberg.io.pyarrow import PyArrowFile
from pyiceberg.serializers import FromInputFile
from pyiceberg.table import Table
from pyiceberg.table.metadata import TableMetadata

from scalable_hc.config.values import CATALOG
from scalable_hc.errors import InputError, listing
from scalable_hc.sources import files
from scalable_hc.sources.lake import METADATA_SUFFIXES, file_path, metadata_files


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
        return PyArrowFile(location, name, filesystem)

    def new_output(self, location: str) -> PyArrowFile:
        raise PermissionError(f"{location} is only read")

    def delete(self, location: object) -> None:
        raise PermissionError(f"{location} is only read")


def load_table(path: str) -> tuple[Table, OurFiles]:
    """Return the table as it is now. It will not ask its catalog again."""
    io = OurFiles()
    if path.startswith(CATALOG):
        catalog_name, _, name = path.removeprefix(CATALOG).partition("/")
        catalog = load_catalog(catalog_name, **{PY_IO_IMPL: f"{__name__}.{OurFiles.__name__}"})
        metadata = catalog.load_table(name).metadata
    else:
        file = path if path.endswith(METADATA_SUFFIXES) else _newest_metadata(path)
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


def _newest_metadata(folder: str) -> str:
    """Return the metadata file with the highest number, unless another could be the current one."""
    names = metadata_files(folder)
    numbers = {name: _number_of(name) for name in names}
    highest = max(numbers.values())
    newest, *rivals = (name for name in names if numbers[name] == highest)
    # A table that is dropped and made again in one folder starts again at 0.
    entries = files.entries(f"{folder}/metadata")
    last_written = max(names, key=lambda name: (entries[name].mtime_ns, numbers[name]))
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
    match = re.match(r"v?(\d+)", name)
    return int(match[1]) if match else 0
