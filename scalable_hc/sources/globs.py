"""Expands a path with wildcards, alike on a disk and in an object store."""

import fnmatch
import posixpath
import re
from collections.abc import Iterator

from pyarrow.fs import FileInfo, FileType

from scalable_hc.sources import files


def expand(path: str) -> tuple[str, dict[str, FileInfo]]:
    """Return the folder where the path's fixed part ends, and the files or folders it names."""
    entry = _folder_if_placeholder(path, files.info(path))
    if entry.type != FileType.NotFound:
        return (posixpath.dirname(path) if entry.is_file else path), {path: entry}
    root, patterns = path, list[str]()
    while re.search(r"[*?[]", root) and not files.exists(root):
        root, pattern = posixpath.split(root)
        patterns.insert(0, pattern)
    if patterns and _folder_if_placeholder(root, files.info(root)).type == FileType.Directory:
        return root, dict(_glob(root, patterns))
    return root, {}


def _folder_if_placeholder(path: str, entry: FileInfo) -> FileInfo:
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
        if not fnmatch.fnmatchcase(name, pattern):
            continue
        if is_hidden(name) and pattern[0] != name[0]:  # As in a shell, * passes over it.
            continue
        entry = _folder_if_placeholder(path, entry)
        if not rest:
            yield path, entry
        elif entry.type == FileType.Directory:
            yield from _glob(path, patterns if pattern == "**" else rest)


def is_hidden(name: str) -> bool:
    """Return whether readers skip this name, as they do _temporary, but not the folder _k=1."""
    return name.startswith(".") or (name.startswith("_") and "=" not in name)
