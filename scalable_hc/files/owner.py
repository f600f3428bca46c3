"""Which process works in a folder, so that no other job clears it while that process lives.

A lock cannot say so: object stores have none, and on some network disks it binds only one host.
"""

import os
import socket
import time
from contextlib import suppress
from pathlib import Path

from scalable_hc import files

UNFINISHED = "_UNFINISHED"
_BOOT_ID = Path("/proc/sys/kernel/random/boot_id")
# Only long silence shows that a job on another host is dead.
_DEAD_AFTER_SECONDS = 24 * 3600


def mark(folder: str) -> None:
    """Note in a folder that this process is at work on it."""
    files.write(f"{folder}/{UNFINISHED}", _this_process())


def is_abandoned(folder: str) -> bool:
    """Return whether nobody is left to finish a folder that is marked, or was about to be."""
    try:
        markers = [name for name in files.entries(folder) if UNFINISHED in name]  # or its draft
        owners = [files.read(f"{folder}/{name}").decode(errors="replace") for name in markers]
        return (bool(owners) and all(map(_has_died, owners))) or is_long_silent(folder)
    except FileNotFoundError:  # Its job is at work on it right now.
        return False


def is_long_silent(folder: str) -> bool:
    entries = [files.info(folder), *files.entries(folder, recursive=True).values()]
    changes = [entry.mtime_ns / 1e9 for entry in entries if entry.mtime_ns is not None]
    return time.time() - max(changes, default=time.time()) > _DEAD_AFTER_SECONDS


def _this_process() -> str:
    return f"{os.getpid()} {_this_host()}"


def _has_died(process: str) -> bool:
    """Return whether a process is known to have ended, which only its own host can know."""
    pid, _, host = process.partition(" ")
    if host != _this_host() or not pid.isdecimal():
        return False
    try:
        os.kill(int(pid), 0)  # Signal 0 only asks.
    except OSError as error:
        return isinstance(error, ProcessLookupError)
    return False


def _this_host() -> str:
    """Name the space in which a pid means one process. Hosts and containers can share a name."""
    parts = [socket.gethostname()]
    with suppress(OSError):  # Only Linux has these.
        parts += [_BOOT_ID.read_text().strip(), os.readlink("/proc/self/ns/pid")]
    return " ".join(parts)
