"""What a local disk needs besides Arrow: writes that survive a crash, links, and odd names.

Only `files` calls this. A file is written under a draft's name, and renamed when it is whole.
"""

import os
import posixpath
import sys
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import pyarrow as pa
from pyarrow import fs

_WRITE_BUFFER_BYTES = 1 << 18


@contextmanager
def writing(path: str, durable: bool) -> Iterator[pa.NativeFile]:
    draft = _draft_of(path)
    try:
        with fs.LocalFileSystem().open_output_stream(draft, None, _WRITE_BUFFER_BYTES) as stream:
            yield stream
        if durable:
            sync(draft)
        else:
            _start_writeback(draft)
        os.replace(draft, path)
    finally:
        Path(draft).unlink(missing_ok=True)


def swap(path: str, old: str | None, new: str) -> bool:
    """Do `files.swap` with no lock.

    Each writer deletes the others' drafts between writing and renaming its own. So if two have
    both seen `old`, the later one has deleted the draft that the earlier renames.
    """
    folder, name = posixpath.split(path)
    draft = _draft_of(path)
    try:
        Path(draft).write_text(f"{new}\n")
        sync(draft)
        for other in set(Path(folder).glob(f".{name}.*.tmp")) - {Path(draft)}:
            other.unlink(missing_ok=True)
        line = Path(path).read_text("utf-8", "replace").strip() if os.path.exists(path) else None
        if line == old:
            os.replace(draft, path)
        return line == old
    except FileNotFoundError:
        return False
    finally:
        Path(draft).unlink(missing_ok=True)


def link(path: str, target: str) -> None:
    draft = _draft_of(path)
    try:
        os.symlink(target, draft)
        os.replace(draft, path)
    except OSError:  # An old link would lead to the wrong place.
        Path(draft).unlink(missing_ok=True)
        Path(path).unlink(missing_ok=True)


def _draft_of(path: str) -> str:
    """Return a name beside `path` that readers skip and no other writer takes."""
    folder, name = posixpath.split(path)
    return f"{folder}/.{name}.{uuid.uuid4().hex}.tmp"


def sync(path: str) -> None:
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


def broken_links(folder: str, found: list[fs.FileInfo], recursive: bool) -> list[fs.FileInfo]:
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


def has_utf8_name(entry: fs.FileInfo) -> bool:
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
