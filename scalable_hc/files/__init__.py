"""One way to list, read and write files, on a local disk or in an object store.

A path is a plain string: absolute, or scheme://bucket/key with one of `clouds.PREFIXES`. On a
disk, a file is written under a draft's name, and renamed when it is whole. An object store has no
folders or links, and nothing to sync, so there those functions do nothing.
"""

import errno
import fnmatch
import os
import posixpath
import re
import shutil
import sys
import uuid
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import pyarrow as pa
from pyarrow import fs

from scalable_hc.errors import ScalableHCError, StoreError, TryAgain
from scalable_hc.files import clouds
from scalable_hc.files.clouds import bucket_of

_PASSING_ERRNOS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.ESTALE)
_COPY_BYTES, _WRITE_BUFFER_BYTES = 8 << 20, 1 << 18
REQUESTS_AT_ONCE = 16


def is_remote(path: str) -> bool:
    return path.startswith(clouds.PREFIXES)


def locate(path: str) -> tuple[fs.FileSystem, str]:
    """Return the file system that holds `path`, and its name there."""
    return bucket_of(path).locate(path) if is_remote(path) else (fs.LocalFileSystem(), path)


def storage_address(path: str) -> tuple[str, dict[str, str]]:
    """Return the address and the options by which deltalake reaches `path`."""
    if not is_remote(path):
        return path, {}
    return clouds.as_url(path), bucket_of(path).options_for_delta()


def is_from_a_server(error: BaseException) -> bool:
    """Return whether an object store, or the way to it, has failed, and not a file's content."""
    return bool(clouds.FROM_A_SERVER.search(str(error)))


@contextmanager
def explained(action: str, lasting: type[ScalableHCError] = StoreError) -> Iterator[None]:
    """Turn an I/O failure into `TryAgain` if it can pass, or else into `lasting`."""
    try:
        yield
    except OSError as error:
        cause = str(error).strip()
        if error.errno and not is_from_a_server(error):
            cause = os.strerror(error.errno)
        can_pass = error.errno in _PASSING_ERRNOS or clouds.CAN_PASS.search(cause)
        kind = TryAgain if can_pass else lasting
        raise kind(f"Cannot {action}: {cause}") from None


def info(path: str) -> fs.FileInfo:
    filesystem, name = locate(path)
    return filesystem.get_file_info(name)


def exists(path: str) -> bool:
    return info(path).type != fs.FileType.NotFound


def is_folder(path: str) -> bool:
    return info(path).type == fs.FileType.Directory


def entries(folder: str, recursive: bool = False) -> dict[str, fs.FileInfo]:
    """Return what a folder holds, by path below it, sorted. An absent folder holds nothing."""
    filesystem, name = locate(folder)
    selector = fs.FileSelector(name, allow_not_found=True, recursive=recursive)
    found = filesystem.get_file_info(selector)
    if not is_remote(folder):
        found = list(filter(_has_utf8_name, found))
        found += _broken_links(name, found, recursive)
    elif not recursive:
        found += bucket_of(folder).unlisted_folders(folder)
    found.sort(key=lambda entry: entry.path)
    start = len(name.rstrip("/")) + 1
    return {entry.path[start:].rstrip("/"): entry for entry in found}


def _has_utf8_name(entry: fs.FileInfo) -> bool:
    """Arrow cannot open any other local file. Skipping one is safe unless it holds rows."""
    try:
        return bool(entry.path)
    except UnicodeDecodeError as error:
        path = error.object
    if entry.is_file:
        with suppress(PermissionError), open(path, "rb") as file:
            if file.read(4) == b"PAR1":
                shown = path.decode(errors="backslashreplace")
                raise OSError(f"the name of {shown} is not UTF-8. Rename it.")
    return False


def _broken_links(folder: str, found: list[fs.FileInfo], recursive: bool) -> list[fs.FileInfo]:
    """Arrow passes over links that lead nowhere, and a shard must not vanish unnoticed."""
    folders = [folder]
    if recursive:
        folders += [entry.path for entry in found if entry.type == fs.FileType.Directory]
    seen = {entry.path for entry in found}
    broken = []
    for above in filter(os.path.isdir, folders):
        for child in os.listdir(above):
            path = posixpath.join(above, child)
            if path not in seen and child.isprintable() and os.path.islink(path):
                broken.append(fs.FileInfo(path, fs.FileType.NotFound))
    return broken


def expand(path: str) -> tuple[str, dict[str, fs.FileInfo]]:
    """Return the folder before a path's wildcards, and the files or folders that it names."""
    entry = _folder_if_placeholder(path, info(path))
    if entry.type != fs.FileType.NotFound:
        return (posixpath.dirname(path) if entry.is_file else path), {path: entry}
    root, patterns = path, list[str]()
    while re.search(r"[*?[]", root) and not exists(root):
        root, pattern = posixpath.split(root)
        patterns.insert(0, pattern)
    if patterns and _folder_if_placeholder(root, info(root)).type == fs.FileType.Directory:
        return root, dict(_glob(root, patterns))
    return root, {}


def _folder_if_placeholder(path: str, entry: fs.FileInfo) -> fs.FileInfo:
    """Return a folder in place of an empty object `u` beside `u/...`, as some writers leave."""
    if entry.is_file and not entry.size and is_remote(path) and entries(path):
        return fs.FileInfo(entry.path, fs.FileType.Directory)
    return entry


def _glob(folder: str, patterns: list[str]) -> Iterator[tuple[str, fs.FileInfo]]:
    pattern, *rest = patterns
    if pattern == "**" and rest:
        yield from _glob(folder, rest)
    for name, entry in entries(folder).items():
        path = posixpath.join(folder, name)
        if not fnmatch.fnmatchcase(name, pattern):
            continue
        if is_hidden(name) and pattern[0] != name[0]:  # As in a shell, * passes over it.
            continue
        entry = _folder_if_placeholder(path, entry)
        if not rest:
            yield path, entry
        elif entry.type == fs.FileType.Directory:
            yield from _glob(path, patterns if pattern == "**" else rest)


def is_hidden(name: str) -> bool:
    """Return whether readers skip this name, as they do _temporary, but not the folder _k=1."""
    return name.startswith(".") or (name.startswith("_") and "=" not in name)


def parent(path: str) -> str | None:
    """Return the folder above `path`, or None at the root or the bucket."""
    above = posixpath.dirname(path)
    is_top = above == path or is_remote(above) != is_remote(path)
    return None if is_top else above


def real(path: str) -> str:
    """Return the one spelling of a path, with links followed."""
    return path if is_remote(path) else os.path.realpath(path)


def open_file(path: str) -> pa.NativeFile:
    filesystem, name = locate(path)
    return filesystem.open_input_file(name)


def read(path: str) -> bytes:
    return bucket_of(path).read(path) if is_remote(path) else Path(path).read_bytes()


@contextmanager
def writing(path: str, durable: bool = True) -> Iterator[Any]:
    """Yield a stream whose bytes appear at `path` all at once, into a folder that exists.

    Two tasks may write one path at the same time, as when a cluster repeats a task. Unless it is
    `durable`, the file survives a power cut only after `syncing` its folder.
    """
    with explained(f"write {path}"):
        if is_remote(path):
            with pa.BufferOutputStream() as buffer:
                yield buffer
                data = buffer.getvalue()
            bucket_of(path).upload(path, data)
            return
        with _draft_of(path) as draft:
            with fs.LocalFileSystem().open_output_stream(draft, None, _WRITE_BUFFER_BYTES) as file:
                yield file
            if durable:
                _sync(draft)
            else:
                _start_writeback(draft)
            os.replace(draft, path)


@contextmanager
def _draft_of(path: str) -> Iterator[str]:
    """Yield a name beside `path` that readers skip and no other writer takes. Leave no file."""
    folder, name = posixpath.split(path)
    draft = f"{folder}/.{name}.{uuid.uuid4().hex}.tmp"
    try:
        yield draft
    finally:
        Path(draft).unlink(missing_ok=True)


def _sync(path: str) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _start_writeback(path: str) -> None:
    """Have Linux send the file to the disk now, so that syncing it later need not wait."""
    if sys.platform == "linux":
        with open(path, "rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def write(path: str, data: Any) -> None:
    with writing(path) as stream:
        stream.write(data.encode(errors="replace") if isinstance(data, str) else data)


def swap(path: str, old: str | None, new: str) -> bool:
    """Replace a file of one line if it holds `old`, or for None is absent. Return whether it did.

    Of several processes that do so at once, on any hosts, at most one succeeds.
    """
    with explained(f"write {path}"):
        swap_there = bucket_of(path).swap if is_remote(path) else _swap_on_disk
        return swap_there(path, old, new)


def _swap_on_disk(path: str, old: str | None, new: str) -> bool:
    """Swap with no lock: each writer deletes the others' drafts before it renames its own.

    So if two have both seen `old`, the later one has deleted the draft that the earlier renames.
    """
    folder, name = posixpath.split(path)
    with _draft_of(path) as draft, suppress(FileNotFoundError):
        Path(draft).write_text(f"{new}\n")
        _sync(draft)
        for other in set(Path(folder).glob(f".{name}.*.tmp")) - {Path(draft)}:
            other.unlink(missing_ok=True)
        line = Path(path).read_text("utf-8", "replace").strip() if os.path.exists(path) else None
        if line == old:
            os.replace(draft, path)
            return True
    return False


def copy(source: str, target: str) -> None:
    """Copy a file of any size in flat memory. Unlike `write`, a failure can leave half of it."""
    filesystem, name = locate(target)
    with open_file(source) as file, filesystem.open_output_stream(name, None) as sink:
        shutil.copyfileobj(file, sink, _COPY_BYTES)


def move_all(names: list[str], folder: str, new_folder: str) -> None:
    """Move files to another folder of the same disk or bucket."""
    filesystem, source = locate(folder)
    _, target = locate(new_folder)

    def move(name: str) -> None:
        if is_remote(folder):  # Its server copies, since an object cannot be renamed.
            filesystem.copy_file(f"{source}/{name}", f"{target}/{name}")
            filesystem.delete_file(f"{source}/{name}")
        else:
            os.replace(f"{source}/{name}", f"{target}/{name}")

    with ThreadPoolExecutor(REQUESTS_AT_ONCE) as threads:
        list(threads.map(move, names))


def sync_folder(folder: str) -> None:
    """Make the names in a local folder survive a power cut."""
    if not is_remote(folder):
        _sync(folder)


@contextmanager
def syncing(folder: str) -> Iterator[None]:
    """Make a folder's files survive a power cut, waiting for the disk while other work goes on."""
    names = [] if is_remote(folder) else list(entries(folder))
    paths = [f"{folder}/{name}" for name in names if not name.startswith(".")]
    with ThreadPoolExecutor(1) as background:
        waits = background.map(_sync, paths)
        yield
        list(waits)


def make_folder(folder: str) -> None:
    if not is_remote(folder):
        os.makedirs(folder, exist_ok=True)


def remove_if_empty(folder: str) -> None:
    if not is_remote(folder):
        with suppress(OSError):
            os.rmdir(folder)


def link(path: str, target: str) -> None:
    """Make or move a link in one step. Where links cannot be made, leave none."""
    if is_remote(path):
        return
    with _draft_of(path) as draft:
        try:
            os.symlink(target, draft)
            os.replace(draft, path)
        except OSError:  # An old link would lead to the wrong place.
            Path(path).unlink(missing_ok=True)


def remove(path: str) -> None:
    """Delete a file or a folder with all in it, if it is there."""
    filesystem, name = locate(path)
    with suppress(FileNotFoundError):
        kind = info(path).type
        if kind == fs.FileType.Directory:
            filesystem.delete_dir(name)
        elif kind != fs.FileType.NotFound or not is_remote(path):  # A broken link is not found.
            filesystem.delete_file(name)
