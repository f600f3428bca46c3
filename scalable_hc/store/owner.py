"""Which process is writing a run, so that no other job clears it while that process lives.

A lock cannot say so: object stores have none, and on some network disks it binds only one host.
"""

import os
import socket
from contextlib import suppress
from pathlib import Path

_BOOT_ID = Path("/proc/sys/kernel/random/boot_id")


def this_process() -> str:
    return f"{os.getpid()} {_this_host()}"


def has_died(process: str) -> bool:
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
