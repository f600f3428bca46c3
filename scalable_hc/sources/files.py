"""One way to list, read and write files, local or on S3.

A path is a plain string: absolute, or s3://bucket/key. Each process finds its own credentials,
so none travels with a task.
"""

import errno
import os
import posixpath
import uuid
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import cache
from typing import Any

import pyarrow as pa
from pyarrow import fs

from scalable_hc.errors import ScalableHCError, StoreError, TryAgain

_S3 = "s3://"
_S3_ATTEMPTS = 5
_PASSING_ERRNOS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.ESTALE)
_PASSING_S3_ERRORS = (
    *("NETWORK_CONNECTION", "SLOW_DOWN", "SERVICE_UNAVAILABLE", "INTERNAL_FAILURE"),
    *("REQUEST_TIMEOUT", "THROTTLING", "HTTP status 5"),
)


def is_remote(path: str) -> bool:
    return path.startswith(_S3)


def locate(path: str) -> tuple[fs.FileSystem, str]:
    """Return the filesystem that holds `path`, and its name there."""
    if not is_remote(path):
        return fs.LocalFileSystem(), path
    variable = os.environ.get
    endpoint = variable("AWS_ENDPOINT_URL_S3") or variable("AWS_ENDPOINT_URL")
    region = variable("AWS_REGION") or variable("AWS_DEFAULT_REGION")
    attempts = int(variable("AWS_MAX_ATTEMPTS") or _S3_ATTEMPTS)
    return _s3(endpoint, region, attempts), path.removeprefix(_S3)


@cache
def _s3(endpoint: str | None, region: str | None, attempts: int) -> fs.FileSystem:
    return fs.S3FileSystem(
        endpoint_override=endpoint,
        region=region,
        connect_timeout=10,
        retry_strategy=fs.AwsStandardS3RetryStrategy(attempts),
    )


@contextmanager
def explained(action: str, lasting: type[ScalableHCError] = StoreError) -> Iterator[None]:
    """Turn an I/O failure into `TryAgain` if it can pass, or else into `lasting`."""
    try:
        yield
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno else str(error).strip()
        passing = error.errno in _PASSING_ERRNOS or any(s in cause for s in _PASSING_S3_ERRORS)
        raise (TryAgain if passing else lasting)(f"Cannot {action}: {cause}") from None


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
    found = filesystem.get_file_info(fs.FileSelector(name, True, recursive))
    if not is_remote(folder):
        # Arrow passes over links that lead nowhere, and a shard must not vanish unnoticed.
        seen = {entry.path for entry in found}
        inner = [entry.path for entry in found if recursive and entry.type == fs.FileType.Directory]
        for above in filter(os.path.isdir, [name, *inner]):
            paths = {posixpath.join(above, child) for child in os.listdir(above)} - seen
            found += [
                fs.FileInfo(path, fs.FileType.NotFound) for path in filter(os.path.islink, paths)
            ]
    start = len(name.rstrip("/")) + 1
    return {entry.path[start:]: entry for entry in sorted(found, key=lambda entry: entry.path)}


def parent(path: str) -> str | None:
    """Return the folder above `path`, or None at the root or the bucket."""
    above = posixpath.dirname(path)
    return None if above in (path, "s3:") else above


def real(path: str) -> str:
    """Return the one spelling of a path, with links followed."""
    return path if is_remote(path) else os.path.realpath(path)


def open_file(path: str) -> pa.NativeFile:
    filesystem, name = locate(path)
    return filesystem.open_input_file(name)


def read(path: str) -> bytes:
    with open_file(path) as file:
        return file.read()


@contextmanager
def writing(path: str, durable: bool = True) -> Iterator[Any]:
    """Yield a stream whose bytes appear at `path` all at once, into a folder that exists.

    Two tasks may write one path at the same time, as when a cluster repeats a task.
    """
    filesystem, name = locate(path)
    folder, base = posixpath.split(name)
    hidden = f"{folder}/.{base}.{uuid.uuid4().hex}.tmp"
    with explained(f"write {path}"):
        if is_remote(path):
            # Arrow completes an upload even after an error, so upload finished bytes only.
            with pa.BufferOutputStream() as buffer:
                yield buffer
                data = buffer.getvalue()
            with filesystem.open_output_stream(name, compression=None) as stream:
                stream.write(data)
            return
        try:
            with filesystem.open_output_stream(hidden, None, 1 << 18) as stream:
                yield stream
            if durable:
                _sync(hidden)
            os.replace(hidden, name)
        finally:
            with suppress(FileNotFoundError):
                os.remove(hidden)


def write(path: str, data: Any) -> None:
    with writing(path) as stream:
        stream.write(data.encode(errors="replace") if isinstance(data, str) else data)


def _sync(path: str) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def sync_folder(folder: str) -> None:
    """Make the names in a local folder survive a power cut."""
    if not is_remote(folder):
        _sync(folder)


@contextmanager
def syncing(folder: str) -> Iterator[None]:
    """Make a folder's files survive a power cut, waiting for the disk while other work goes on."""
    names = [] if is_remote(folder) else entries(folder)
    with ThreadPoolExecutor(1) as background:
        waits = background.map(_sync, [f"{folder}/{name}" for name in names if name[0] != "."])
        yield
        list(waits)


def make_folder(folder: str) -> None:
    if not is_remote(folder):  # S3 has no folders, only names with slashes.
        os.makedirs(folder, exist_ok=True)


def remove(path: str) -> None:
    """Delete a file or a folder with all in it, if it is there."""
    filesystem, name = locate(path)
    with suppress(FileNotFoundError):
        (filesystem.delete_dir if is_folder(path) else filesystem.delete_file)(name)
