"""Finds the shards behind files, folders and globs, and nothing that only looks like one."""

import fnmatch
import posixpath
import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple
from urllib.parse import unquote

from pyarrow.fs import FileInfo, FileType

from scalable_hc.errors import InputError, TryAgain, listing
from scalable_hc.sources import files
from scalable_hc.sources.parquet.unsupported import conversion_advice, refuse_table_formats

# What our own output looks like, so that it is never read back by accident.
RUN_ID = r"\d{8}T\d{6}\.\d{3}Z-[0-9a-f]{4}"
EXPORT_MARKER = "_SCALABLE_HC"

_PARQUET_SUFFIXES = (".parquet", ".parq", ".pq")
_CSV_SUFFIXES = (".csv", ".tsv")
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

    CSV files are shards where a path leads to no Parquet file.
    """
    shards: dict[str, Found] = {}
    ignored: list[str] = []
    for path in paths:
        with files.explained(f"read {path}", InputError):
            root, matches = _expand(path)
            if require is not None:
                folders = {posixpath.dirname(p) if e.is_file else p for p, e in matches.items()}
                check_marker(require, root, folders)
            if not matches:
                raise InputError(f"The input {path} does not exist, or matches no file.")
            found, others = _shards_below(root, matches, path)
        if not found:
            raise InputError(f"{path} holds no Parquet or CSV file.{conversion_advice(others)}")
        for shard in found:
            shards.setdefault(files.real(shard.path), shard)
        ignored += others
    return sorted(shards.values(), key=lambda shard: _natural(shard.path)), ignored


def _natural(path: str) -> tuple[list[str | int], str]:
    words = re.split(r"([0-9]+)", path)
    return [int(word) if n % 2 else word for n, word in enumerate(words)], path


def _expand(path: str) -> tuple[str, dict[str, FileInfo]]:
    """Return the folder where the path's fixed part ends, and the files or folders it names."""
    entry = _past_marker(path, files.info(path))
    if entry.type != FileType.NotFound:
        return (posixpath.dirname(path) if entry.is_file else path), {path: entry}
    root, patterns = path, list[str]()
    while re.search(r"[*?[]", root) and not files.exists(root):
        root, pattern = posixpath.split(root)
        patterns.insert(0, pattern)
    if patterns and _past_marker(root, files.info(root)).type == FileType.Directory:
        return root, dict(_glob(root, patterns))
    return root, {}


def _past_marker(path: str, entry: FileInfo) -> FileInfo:
    """Return a folder in place of an empty object `u` beside `u/...`, as some writers leave."""
    if entry.is_file and not entry.size and files.is_remote(path) and files.entries(path):
        return FileInfo(entry.path, FileType.Directory)
    return entry


def _glob(folder: str, patterns: list[str]) -> Iterator[tuple[str, FileInfo]]:
    pattern, *rest = patterns
    if pattern == "**" and rest:
        yield from _glob(folder, rest)
    for name, entry in files.entries(folder).items():
        path = posixpath.join(folder, name)
        if not fnmatch.fnmatchcase(name, pattern) or (_is_hidden(name) and pattern[0] != name[0]):
            continue
        entry = _past_marker(path, entry)
        if not rest:
            yield path, entry
        elif entry.type == FileType.Directory:
            yield from _glob(path, patterns if pattern == "**" else rest)


def check_marker(marker: str, root: str, folders: Iterable[str] = ()) -> None:
    """Wait for a marker file in `root`, or else in each of the `folders` below it."""
    wanted = [posixpath.join(folder, marker) for folder in sorted(folders) or [root]]
    absent = [path for path in wanted if not files.exists(path)]
    if absent and not files.exists(posixpath.join(root, marker)):
        raise TryAgain(f"The input is not ready: input.require waits for {listing(absent)}.")


def _is_hidden(name: str) -> bool:
    return name.startswith(".") or (name.startswith("_") and "=" not in name)


def _shards_below(
    root: str, matches: dict[str, FileInfo], given: str
) -> tuple[list[Found], list[str]]:
    below: dict[str, FileInfo] = {}
    marked: set[str] = set()  # the folders of exports and predictions
    for path, entry in matches.items():
        if entry.type != FileType.Directory:
            below[path] = entry
            continue
        for name, inner in files.entries(path, True).items():
            inner_path = posixpath.join(path, name)
            if posixpath.basename(name) == EXPORT_MARKER:
                marked.add(posixpath.dirname(inner_path))
            elif inner.type != FileType.Directory and not any(map(_is_hidden, name.split("/"))):
                below[inner_path] = inner
    unlisted = {posixpath.dirname(path) for path in matches if path in below} - {root}
    marked |= {folder for folder in unlisted if files.exists(f"{folder}/{EXPORT_MARKER}")}
    ours = (*_stores(root, below), *(f"{folder}/" for folder in marked - {root}))
    folders = _folders_above(below)

    shards, texts, others = [], [], []
    # A .txt file is a table only if the user says so.
    csv_suffixes = (*_CSV_SUFFIXES, ".txt") if ".txt" in given.lower()[-7:] else _CSV_SUFFIXES
    for path, entry in below.items():
        if path.startswith(ours) or (path in folders and not entry.size):
            continue
        is_csv = path.lower().removesuffix(".gz").endswith(csv_suffixes)
        has_table_name = is_csv or path.lower().endswith(_PARQUET_SUFFIXES)
        if entry.type == FileType.NotFound and has_table_name:
            raise InputError(f"{path} is a link to a file that does not exist.")
        found = Found(path, entry.size, entry.mtime_ns, _keys(path[len(root) :]))
        if (path == given and not is_csv) or _is_parquet(path, entry):
            shards.append(found)
        elif is_csv:
            texts.append(found._replace(is_csv=True))
        else:
            others.append(path)
    if not shards:
        return texts, others
    refuse_table_formats(root, {posixpath.dirname(shard.path) for shard in shards})
    return shards, sorted([*others, *(text.path for text in texts)])


def _folders_above(paths: Iterable[str]) -> set[str]:
    folders: set[str] = set()
    for path in paths:
        folder = files.parent(path)
        while folder is not None and folder not in folders:
            folders.add(folder)
            folder = files.parent(folder)
    return folders


def _stores(root: str, paths: Iterable[str]) -> set[str]:
    """Return the prefixes of what belongs to the stores below `root`."""
    prefixes = set()
    for folder in {posixpath.dirname(path) for path in paths} - {root}:
        run = re.search(rf"/runs/{RUN_ID}(/|$)", folder)
        if run and run.start() >= len(root):
            store = folder[: run.start()]
            prefixes |= {f"{store}/runs/", f"{store}/latest/", f"{store}/CURRENT"}
    return prefixes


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
    pairs = [folder.split("=", 1) for folder in relative.split("/")[:-1] if "=" in folder]
    return {unquote(key): None if value == _NULL_KEY else unquote(value) for key, value in pairs}
