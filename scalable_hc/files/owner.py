"""The folders that are ours: how they are known, which process works in one, and scratch.

No job clears a folder while its process lives. A lock cannot see to that: object stores have none,
and on some network disks it binds only one host.
"""

import os
import posixpath
import re
import shutil
import socket
import tempfile
import time
from collections.abc import Iterable
from contextlib import suppress
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING

from scalable_hc import files
from scalable_hc.errors import ScalableHCError

if TYPE_CHECKING:  # The store imports this file, and listing its runs needs no Dask.
    from scalable_hc.engine import Engine

RUN_ID = r"\d{8}T\d{6}\.\d{3}Z-[0-9a-f]{4}"
EXPORT_MARKER = "_SCALABLE_HC"  # a file in the folder of each export, prediction and list of moves
UNFINISHED = "_UNFINISHED"
_BOOT_ID = Path("/proc/sys/kernel/random/boot_id")
# Only long silence shows that a job on another host is dead.
_DEAD_AFTER_SECONDS = 24 * 3600
_PREFIX = "scalable-hc-"


def store_prefixes(root: str, paths: Iterable[str]) -> set[str]:
    """Return how the paths begin that are of a store below `root`, and so are no input."""
    prefixes = set()
    for folder in {posixpath.dirname(path) for path in paths} - {root}:
        run = re.search(rf"/runs/{RUN_ID}(/|$)", folder)
        if run and run.start() >= len(root):
            store = folder[: run.start()]
            prefixes |= {f"{store}/runs/", f"{store}/latest/", f"{store}/CURRENT"}
    return prefixes


def mark(folder: str) -> None:
    """Note in a folder that this process is at work on it."""
    files.write(f"{folder}/{UNFINISHED}", _this_process())


def is_abandoned(folder: str) -> bool:
    """Return whether nobody is left to finish a folder that is marked, or was about to be."""
    try:
        markers = [name for name in files.entries(folder) if UNFINISHED in name]  # or its draft
        owners = [files.read(f"{folder}/{name}").decode(errors="replace") for name in markers]
        alive = set(map(_is_alive, owners))
        # A long job only reads its copy of the input, so silence counts only where none can ask.
        return alive == {False} or (True not in alive and is_long_silent(folder))
    except FileNotFoundError:  # Its job is at work on it right now.
        return False


def is_long_silent(folder: str) -> bool:
    entries = [files.info(folder), *files.entries(folder, recursive=True).values()]
    changes = [entry.mtime_ns / 1e9 for entry in entries if entry.mtime_ns is not None]
    return time.time() - max(changes, default=time.time()) > _DEAD_AFTER_SECONDS


def _this_process() -> str:
    return f"{os.getpid()} {_this_host()}"


def _is_alive(process: str) -> bool | None:
    """Return whether a process still runs; None on any host but its own."""
    pid, _, host = process.partition(" ")
    if host != _this_host() or not pid.isdecimal():
        return None
    try:
        os.kill(int(pid), 0)  # Signal 0 only asks.
    except OSError as error:
        return not isinstance(error, ProcessLookupError)
    return True


def _this_host() -> str:
    """Name the space in which a pid means one process. Hosts and containers can share a name."""
    parts = [socket.gethostname()]
    with suppress(OSError):  # Only Linux has these.
        parts += [_BOOT_ID.read_text().strip(), os.readlink("/proc/self/ns/pid")]
    return " ".join(parts)


class Scratch:
    """Folders that are made on first use, and deleted when the engine closes.

    `folder` is a name that is free, in a place that a cluster's workers can reach. Without it,
    the system's temporary folder serves.
    """

    def __init__(self, engine: Engine, folder: str | None) -> None:
        self._engine = engine
        self._folder = folder

    @cached_property
    def shared(self) -> str:
        """A folder for this process and all workers."""
        folder = self._folder
        if folder is None or (files.is_remote(folder) and not self._engine.is_cluster):
            return self._temporary()
        with files.explained(f"make {folder}"):
            files.make_folder(folder)
        self._engine.on_close(partial(_remove, folder))
        return folder

    @cached_property
    def local(self) -> str:
        """A folder on this machine's disk: `shared`, if that is one."""
        return self._temporary() if files.is_remote(self.shared) else self.shared

    def share(self, name: str) -> str:
        """Return where workers can read a file that was written in `local`."""
        path = f"{self.shared}/{name}"
        if self.local != self.shared:
            with files.explained(f"write {path}"):
                files.copy(f"{self.local}/{name}", path)
                files.remove(f"{self.local}/{name}")
        return path

    def _temporary(self) -> str:
        with files.explained("make a temporary folder"):
            folder = tempfile.mkdtemp(prefix=_PREFIX)
        self._engine.on_close(partial(_remove, folder))
        mark(folder)
        return folder


def clear_abandoned_scratch() -> None:
    """Delete the temporary folders of jobs that were killed."""
    with suppress(OSError):  # There may be no temporary folder, and other users' are closed.
        for marker in Path(tempfile.gettempdir()).glob(f"{_PREFIX}*/{UNFINISHED}"):
            with suppress(OSError):
                if is_abandoned(str(marker.parent)):
                    shutil.rmtree(marker.parent)  # It follows no link.


def _remove(folder: str) -> None:
    with suppress(OSError, ScalableHCError):  # The job's own outcome is the one to report.
        files.remove(folder)
