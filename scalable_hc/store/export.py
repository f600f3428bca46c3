"""Folders outside the store that receive labels: exports, predictions and moves."""

import re
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from scalable_hc.errors import ConfigError, ScalableHCError, TryAgain, listing
from scalable_hc.sources import files
from scalable_hc.sources.parquet.discover import DELIVERY_MARKER
from scalable_hc.store.lock import LOCK, locked

_SUCCESS = "_SUCCESS"
# A part, or the draft that a part or _SUCCESS is written under.
_OURS = re.compile(r"part-\d{6,}\.parquet|\..+\.[0-9a-f]{32}\.tmp")


def check_free(folder: str, setting: str, replace: bool = False) -> None:
    """Refuse a folder that holds anything but a delivery of ours, unfinished unless `replace`."""
    with files.explained(f"read {folder}"):
        if files.info(folder).is_file:
            raise ConfigError(f"{setting}: {folder} is a file. Name a new or empty folder.")
        entries = files.entries(folder)
    names = [name for name in entries if not _is_preparation(name)]
    foreign = names
    if DELIVERY_MARKER in names:
        foreign = [name for name in names if not (_has_our_name(name) and entries[name].is_file)]
    if foreign:
        raise ConfigError(
            f"{setting}: {folder} already holds {listing(foreign, 3)}, which scalable-hc did not "
            "write and never replaces. Name a new or empty folder."
        )
    if _SUCCESS in names and not replace:
        raise ConfigError(
            f"{setting}: {folder} already holds an earlier result. Name a new or empty folder, "
            "or replace it with --set output.replace=true."
        )


def _has_our_name(name: str) -> bool:
    return name in (DELIVERY_MARKER, _SUCCESS) or _OURS.fullmatch(name) is not None


def scratch_in(folder: str) -> str:
    """Return a free name for scratch files in a folder, which `check_free` and readers skip."""
    return f"{folder}/.{DELIVERY_MARKER}.{uuid.uuid4().hex}.scratch"


def _is_preparation(name: str) -> bool:
    """The lock and the marker's draft come before the marker, and a crash can leave them."""
    return name == LOCK or name.startswith(f".{DELIVERY_MARKER}.")


@contextmanager
def delivering(folder: str, run_id: str, setting: str, replace: bool = False) -> Iterator[None]:
    """Hold a folder that `check_free` accepts while parts are written, then write _SUCCESS."""
    check_free(folder, setting, replace)
    with locked(folder), files.explained(f"write in {folder}"):
        check_free(folder, setting, replace)
        # This goes first, so that no reader takes a folder with parts missing for a whole one.
        files.remove(f"{folder}/{_SUCCESS}")
        files.sync_folder(folder)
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
