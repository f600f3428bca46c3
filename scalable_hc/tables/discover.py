"""Finds the shards behind files, folders and globs, and nothing that only looks like one.

Files that cannot be read as they lie, such as a Delta table's, are refused with what to do instead.
"""

import posixpath
import re
import shlex
from collections.abc import Iterable
from contextlib import suppress
from typing import NamedTuple
from urllib.parse import unquote

from pyarrow.fs import FileInfo, FileType

from scalable_hc import files
from scalable_hc.config.values import CATALOG
from scalable_hc.errors import InputError, TryAgain, listing
from scalable_hc.files.owner import EXPORT_MARKER, store_prefixes

_PARQUET_SUFFIXES = (".parquet", ".parq", ".pq")
_CSV_SUFFIXES = (".csv", ".tsv")
_JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")
METADATA_SUFFIXES = (".metadata.json", ".metadata.json.gz")
_UNFINISHED = re.compile(r"(\.(tmp|temp|crc|bak|part|partial|inprogress|crdownload)|_copying_|~)$")
_NULL_KEY = "__HIVE_DEFAULT_PARTITION__"


class Found(NamedTuple):
    """A shard as the listing shows it."""

    path: str
    size: int
    modified_ns: int
    keys: dict[str, str | None]  # from key=value folders below the path that the user gave
    is_csv: bool = False
    copy_of: str | None = None  # for a scratch file, what its rows came from
    first_row: int = 0  # and the number that its first row has there

    @property
    def name(self) -> str:
        """What messages and the column `_file` call it."""
        return self.copy_of or self.path


def find_shards(paths: Iterable[str], require: str | None = None) -> tuple[list[Found], list[str]]:
    """Return the shards in natural order, each once, and the other files that were ignored.

    CSV files are shards where a path leads to no Parquet file. `require` is `input.require`.
    """
    shards: dict[str, Found] = {}
    ignored: list[str] = []
    for path in paths:
        with files.explained(f"read {path}", InputError):
            root, matches = files.expand(path)
            if require is not None:
                folders = {posixpath.dirname(p) if e.is_file else p for p, e in matches.items()}
                check_marker(require, root, folders)
            if not matches:
                raise InputError(f"The input {path} does not exist, or matches no file.")
            found, others = _shards_among(_files_below(root, matches), root, path)
        if not found:
            instead = f" Found instead: {listing(others, 3)}." if others else ""
            advice = conversion_advice(others) or instead
            raise InputError(f"{path} holds no Parquet or CSV file.{advice}")
        for shard in found:
            shards.setdefault(files.real(shard.path), shard)
        ignored += others
    return sorted(shards.values(), key=lambda shard: _natural(shard.path)), ignored


def _natural(path: str) -> tuple[list[str | int], str]:
    """Return a key by which part-2 sorts before part-10."""
    words = re.split(r"([0-9]+)", path)
    return [int(word) if n % 2 else word for n, word in enumerate(words)], path


def check_marker(marker: str, root: str, folders: Iterable[str] = ()) -> None:
    """Wait for a marker file in `root`, or else in each of the `folders` below it."""
    wanted = [posixpath.join(folder, marker) for folder in sorted(folders) or [root]]
    absent = [path for path in wanted if not files.exists(path)]
    if absent and not files.exists(posixpath.join(root, marker)):
        raise TryAgain(f"The input is not ready: input.require waits for {listing(absent)}.")


def _files_below(root: str, matches: dict[str, FileInfo]) -> dict[str, FileInfo]:
    """Return the matched files and those in the matched folders, if not hidden and not ours."""
    below: dict[str, FileInfo] = {}
    exports: set[str] = set()
    for path, entry in matches.items():
        if entry.type != FileType.Directory:
            below[path] = entry
            continue
        for name, inner in files.entries(path, recursive=True).items():
            inner_path = posixpath.join(path, name)
            is_hidden = any(map(files.is_hidden, name.split("/")))
            if posixpath.basename(name) == EXPORT_MARKER:
                exports.add(posixpath.dirname(inner_path))
            elif inner.type != FileType.Directory and not is_hidden:
                below[inner_path] = inner
    # A glob can match the files of an export, and not its marker.
    unlisted = {posixpath.dirname(path) for path in matches if path in below} - {root}
    exports |= {folder for folder in unlisted if files.exists(f"{folder}/{EXPORT_MARKER}")}
    ours = (*store_prefixes(root, below), *(f"{folder}/" for folder in exports - {root}))
    # In an object store, an empty object can stand for a folder.
    placeholders = {path for path in _folders_above(below) & below.keys() if not below[path].size}
    return {
        path: entry
        for path, entry in below.items()
        if not path.startswith(ours) and path not in placeholders
    }


def _shards_among(
    below: dict[str, FileInfo], root: str, given: str
) -> tuple[list[Found], list[str]]:
    """Return the Parquet files or else the CSV files, and the paths of all others.

    `given` is the path as the user wrote it.
    """
    parquet_files, csv_files, others = [], [], []
    # A .txt file is a table only if the user says so.
    asks_for_txt = ".txt" in given.lower()[-len(".txt.gz") :]
    csv_suffixes = (*_CSV_SUFFIXES, ".txt") if asks_for_txt else _CSV_SUFFIXES
    for path, entry in below.items():
        is_csv = path.lower().removesuffix(".gz").endswith(csv_suffixes)
        has_table_name = is_csv or path.lower().endswith(_PARQUET_SUFFIXES)
        if entry.type == FileType.NotFound and has_table_name:
            raise InputError(f"{path} is a link to a file that does not exist.")
        found = Found(path, entry.size, entry.mtime_ns, _keys(path[len(root) :]))
        if (path == given and not is_csv) or _is_parquet(path, entry):
            parquet_files.append(found)
        elif is_csv:
            csv_files.append(found._replace(is_csv=True))
        else:
            others.append(path)
    if not parquet_files:
        return csv_files, others
    _refuse_table_formats(root, [file.path for file in parquet_files])
    return parquet_files, sorted([*others, *(file.path for file in csv_files)])


def _folders_above(paths: Iterable[str]) -> set[str]:
    folders: set[str] = set()
    for path in paths:
        folder = files.parent(path)
        while folder is not None and folder not in folders:
            folders.add(folder)
            folder = files.parent(folder)
    return folders


def _is_parquet(path: str, entry: FileInfo) -> bool:
    name = path.lower()
    if name.endswith(_PARQUET_SUFFIXES):
        return True
    if _UNFINISHED.search(name) or not entry.size:
        return False
    # Hive and Athena write no suffix, and pandas suggests .parquet.gzip.
    with files.open_file(path) as file:
        return file.read(4) == b"PAR1"


def _keys(relative: str) -> dict[str, str | None]:
    """Return the keys and values of the key=value folders in a path."""
    pairs = [folder.split("=", 1) for folder in relative.split("/")[:-1] if "=" in folder]
    return {unquote(key): None if value == _NULL_KEY else unquote(value) for key, value in pairs}


def _refuse_table_formats(root: str, shards: list[str]) -> None:
    """Refuse shards in or below the folder of a Delta, Iceberg or Hudi table."""
    folders, shards_folders = _folders_above(shards), set(map(posixpath.dirname, shards))
    for folder in sorted(folders, reverse=True):
        # A table's own folder is not a partition, and a cloud charges for each look.
        is_partition = len(folder) > len(root) and "=" in posixpath.basename(folder)
        name = None if is_partition else format_at(folder)
        holds_shards = f"{folder}/data" in folders or folder in shards_folders
        if name is None or (name == "Iceberg" and not holds_shards):  # Others may lie beside it.
            continue
        way_out = (
            "Name that folder alone as the input. input.filter can choose among its partitions."
        )
        if name == "Hudi":
            export = f"spark.read.format('hudi').load('{folder}').write.parquet('table')"
            way_out = f"Export the current rows first, for example with Spark: {export}"
        raise InputError(
            f"{folder} is a table in {name} format. Its Parquet files include rows that were "
            f"deleted or replaced, so they cannot be read as they lie. {way_out}"
        )


def conversion_advice(paths: list[str]) -> str:
    """Return how to convert any JSON among these files, after a space; or else nothing."""
    for path in paths:
        if path.lower().removesuffix(".gz").endswith(_JSON_SUFFIXES):
            source = path
            if len(paths) > 1:
                folder, _, name = path.rpartition("/")
                source = f"{folder}/*.{name.partition('.')[2]}"
            query = "COPY (FROM '{}') TO 'table.parquet'".format(source.replace("'", "''"))
            quoted = shlex.quote(query) if set(query) & set('"$`\\!') else f'"{query}"'
            return f" Convert JSON to Parquet first:\n  duckdb -c {quoted}"
    return ""


def format_at(path: str) -> str | None:
    """Return "Delta", "Iceberg" or "Hudi" if `path` names such a table."""
    if path.startswith(CATALOG) or path.endswith(METADATA_SUFFIXES):
        return "Iceberg"
    # The folder may be closed to this user. A fault that can pass is no answer.
    with suppress(InputError), files.explained(f"look for a table's log in {path}", InputError):
        if files.is_folder(f"{path}/_delta_log"):
            return "Delta"
        if files.is_folder(f"{path}/.hoodie"):
            return "Hudi"
        has_metadata = files.is_folder(f"{path}/metadata")
        if has_metadata and metadata_files(path):
            return "Iceberg"
    return None


def metadata_files(folder: str) -> dict[str, FileInfo]:
    """Return an Iceberg table's metadata files, by name."""
    entries = files.entries(f"{folder}/metadata").items()
    return {name: e for name, e in entries if name.endswith(METADATA_SUFFIXES) and name[0] != "."}
