"""One writer at a time in a local folder. The system frees the lock when its holder dies."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from scalable_hc.errors import TryAgain
from scalable_hc.sources import files

LOCK = ".lock"


@contextmanager
def locked(folder: str) -> Iterator[None]:
    """Create and hold a folder. What was created goes again if nothing was put in it."""
    if files.is_remote(folder):  # S3 offers no lock; see `Store.publish`.
        yield
        return
    path, created, above = f"{folder}/{LOCK}", [], folder
    while not os.path.lexists(above):
        created.append(above)
        above = os.path.dirname(above)
    with files.explained(f"write in {folder}"):
        os.makedirs(folder, exist_ok=True)
        descriptor = os.open(path, os.O_CREAT | os.O_RDWR, 0o666)
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            # The last holder removes the file, perhaps just after it was opened here.
            held = os.path.samestat(os.fstat(descriptor), os.stat(path))
        except (BlockingIOError, FileNotFoundError):
            held = False
        if not held:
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
