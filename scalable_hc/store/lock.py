"""One writer at a time in a local folder. The system frees the lock when its holder dies.

Object stores and some network disks have no locks, so nothing relies on one to keep data safe.
"""

import errno
import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from scalable_hc import files
from scalable_hc.errors import TryAgain

LOCK = ".lock"
_NO_LOCKS_HERE = (errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP)


@contextmanager
def locked(folder: str) -> Iterator[None]:
    """Create and hold a folder. What was created goes again if nothing was put in it."""
    if files.is_remote(folder):
        yield
        return
    path = f"{folder}/{LOCK}"
    created = _absent_folders(folder)
    with files.explained(f"write in {folder}"):
        os.makedirs(folder, exist_ok=True)
        descriptor = os.open(path, os.O_CREAT | os.O_RDWR, 0o666)
    try:
        with files.explained(f"lock {folder}"):
            is_ours = _take(descriptor, path)
        if not is_ours:
            raise TryAgain(f"Another job is writing to {folder}. Try again when it has finished.")
        try:
            yield
        finally:
            with suppress(OSError):
                os.remove(path)
                for empty in created:
                    os.rmdir(empty)
    finally:
        os.close(descriptor)


def _absent_folders(folder: str) -> list[str]:
    """Return `folder` and the folders above it that do not exist, the deepest first."""
    absent = []
    while not os.path.lexists(folder):
        absent.append(folder)
        folder = os.path.dirname(folder)
    return absent


def _take(descriptor: int, path: str) -> bool:
    """Lock the open file. Return False if another job holds it."""
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        # The last holder removes the file, perhaps just after it was opened here.
        return os.path.samestat(os.fstat(descriptor), os.stat(path))
    except BlockingIOError, FileNotFoundError:
        return False
    except OSError as error:
        if error.errno in _NO_LOCKS_HERE:
            return True
        raise
