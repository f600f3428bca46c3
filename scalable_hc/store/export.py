"""Folders outside the store that receive labels: exports and predictions."""

import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from scalable_hc.errors import ConfigError, ScalableHCError, TryAgain, listing
from scalable_hc.sources import files
from scalable_hc.sources.parquet.discover import DELIVERY_MARKER
from scalable_hc.store.lock import LOCK, locked

_SUCCESS = "_SUCCESS"
_OURS = re.compile(r"part-\d+\.parquet|\..*\.tmp")


def check_free(folder: str, setting: str) -> None:
    """Refuse a folder that holds anything but an unfinished delivery of ours."""
    with files.explained(f"read {folder}"):
        if files.info(folder).is_file:
            raise ConfigError(f"{setting}: {folder} is a file. Name a new or empty folder.")
        names = [name for name in files.entries(folder) if not _is_preparation(name)]
    is_marked = DELIVERY_MARKER in names
    only_parts = all(name == DELIVERY_MARKER or _OURS.fullmatch(name) for name in names)
    if names and not (is_marked and only_parts):
        raise ConfigError(
            f"{setting}: {folder} already holds {listing(names, 3)}, and nothing is ever "
            "overwritten. Name a new or empty folder."
        )


def _is_preparation(name: str) -> bool:
    """The lock and the marker's draft come before the marker, and a crash can leave them."""
    return name == LOCK or name.startswith(f".{DELIVERY_MARKER}.")


@contextmanager
def delivering(folder: str, run_id: str, setting: str) -> Iterator[None]:
    """Hold a new or empty folder while parts are written, then write _SUCCESS."""
    check_free(folder, setting)
    with locked(folder), files.explained(f"write in {folder}"):
        check_free(folder, setting)
        _clear(folder)
        try:
            files.write(f"{folder}/{DELIVERY_MARKER}", run_id + "\n")
            yield
            with files.syncing(folder):
                files.sync_folder(folder)
        except BaseException:
            # The marker stays, so that a part from a task that is still running is known as ours.
            with suppress(OSError, ScalableHCError):
                if _marked_run(folder) == run_id:
                    _clear(folder)
            raise
        if _marked_run(folder) != run_id:  # Where there is no lock, another job can take over.
            raise TryAgain(
                f"Another job is writing to {folder}. Give each job a folder of its own."
            )
        files.write(f"{folder}/{_SUCCESS}", "")


def _clear(folder: str) -> None:
    for name in filter(_OURS.fullmatch, files.entries(folder)):
        files.remove(f"{folder}/{name}")


def delivered_run(folder: str) -> str | None:
    """Return the id of the run whose labels the folder holds in full."""
    return _marked_run(folder) if files.exists(f"{folder}/{_SUCCESS}") else None


def _marked_run(folder: str) -> str | None:
    marker = f"{folder}/{DELIVERY_MARKER}"
    return files.read(marker).decode(errors="replace").strip() if files.exists(marker) else None


def copy_part(source_folder: str, folder: str, name: str) -> None:
    with (
        files.open_file(f"{source_folder}/{name}") as source,
        files.writing(f"{folder}/{name}", durable=False) as sink,
    ):
        shutil.copyfileobj(source, sink, 1 << 20)
