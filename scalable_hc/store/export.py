"""Folders outside the store that receive labels: exports, predictions and moves.

Such a folder holds numbered parts, a marker with the id of the run that they are from, and
_SUCCESS while the parts are all there.
"""

import re
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from scalable_hc.errors import ConfigError, ScalableHCError, TryAgain, listing
from scalable_hc.sources import files
from scalable_hc.sources.own_output import EXPORT_MARKER
from scalable_hc.store.lock import LOCK, locked

_SUCCESS = "_SUCCESS"
_WAITING = ".new"
_PART = re.compile(r"part-\d{6,}\.parquet")
_DRAFT = re.compile(r"\..+\.[0-9a-f]{32}\.tmp")  # as `sources.disk` names an unfinished file


def check_free(folder: str, setting: str, replace: bool = False) -> None:
    """Refuse a folder that holds what others wrote or, unless `replace`, a finished result."""
    with files.explained(f"read {folder}"):
        if files.info(folder).is_file:
            raise ConfigError(f"{setting}: {folder} is a file. Name a new or empty folder.")
        entries = files.entries(folder)
    names = [name for name in entries if not _is_preparation(name)]
    foreign = names
    if EXPORT_MARKER in names:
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


def scratch_in(folder: str) -> str:
    """Return a free name for scratch files in a folder, which `check_free` and readers skip."""
    return _hidden_in(folder, ".scratch")


@contextmanager
def exporting(folder: str, run_id: str, setting: str, replace: bool = False) -> Iterator[str]:
    """Hold a folder that `check_free` accepts, and yield the folder to write the parts in.

    If the block ends well, `folder` gets those parts alone, and then _SUCCESS. If it fails, the
    parts are deleted, and an earlier result stays as it was.
    """
    check_free(folder, setting, replace)  # before the lock leaves a trace in it
    with locked(folder), files.explained(f"write in {folder}"):
        check_free(folder, setting, replace)
        for name in files.entries(folder):
            if _is_preparation(name) and name.endswith(_WAITING):  # A killed job has left it.
                _remove_waiting(f"{folder}/{name}")
        if files.exists(f"{folder}/{_SUCCESS}"):
            with _replacing(folder, run_id) as waiting:
                yield waiting
        else:
            with _filling(folder, run_id):
                yield folder


@contextmanager
def _filling(folder: str, run_id: str) -> Iterator[None]:
    """Empty the folder for parts that are put in it, and write _SUCCESS when they are there."""
    # This goes first, so that no reader takes a folder with parts missing for a whole one.
    files.remove(f"{folder}/{_SUCCESS}")
    files.sync_folder(folder)
    _clear(folder)
    try:
        files.write(f"{folder}/{EXPORT_MARKER}", run_id + "\n")
        yield
        with files.syncing(folder):
            files.sync_folder(folder)
    except BaseException:
        # The marker stays, so that a part from a task that is still running is known as ours.
        with suppress(OSError, ScalableHCError):
            if _marked_run(folder) == run_id:
                _clear(folder)
        raise
    if _marked_run(folder) != run_id:
        raise _taken_over(folder)
    files.write(f"{folder}/{_SUCCESS}", "")


@contextmanager
def _replacing(folder: str, run_id: str) -> Iterator[str]:
    """Yield a hidden folder in which new parts wait, until all can take the old ones' place."""
    waiting = _hidden_in(folder, _WAITING)
    try:
        files.make_folder(waiting)
        files.write(f"{waiting}/{EXPORT_MARKER}", run_id + "\n")
        yield waiting
        parts = list(filter(_PART.fullmatch, files.entries(waiting)))
        if _marked_run(waiting) != run_id:
            raise _taken_over(folder)
        with _filling(folder, run_id):
            files.move_all(parts, waiting, folder)
    finally:
        with suppress(OSError, ScalableHCError):  # The job's own outcome is the one to report.
            _remove_waiting(waiting)


def _remove_waiting(waiting: str) -> None:
    # The marker goes first: if its job is alive after all, that tells it that parts are missing.
    files.remove(f"{waiting}/{EXPORT_MARKER}")
    files.remove(waiting)


def _taken_over(folder: str) -> TryAgain:
    """Where there is no lock, another job can start on the same folder."""
    return TryAgain(f"Another job is writing to {folder}. Give each job a folder of its own.")


def _hidden_in(folder: str, suffix: str) -> str:
    return f"{folder}/.{EXPORT_MARKER}.{uuid.uuid4().hex}{suffix}"


def _has_our_name(name: str) -> bool:
    return name in (EXPORT_MARKER, _SUCCESS) or _is_part_or_draft(name)


def _is_part_or_draft(name: str) -> bool:
    return bool(_PART.fullmatch(name) or _DRAFT.fullmatch(name))


def _is_preparation(name: str) -> bool:
    """Whether it is the lock, the marker's draft or a hidden folder, which a crash can leave."""
    return name == LOCK or name.startswith(f".{EXPORT_MARKER}.")


def _clear(folder: str) -> None:
    for name in filter(_is_part_or_draft, files.entries(folder)):
        files.remove(f"{folder}/{name}")


def exported_run(folder: str) -> str | None:
    """Return the id of the run whose labels the folder holds in full."""
    return _marked_run(folder) if files.exists(f"{folder}/{_SUCCESS}") else None


def _marked_run(folder: str) -> str | None:
    marker = f"{folder}/{EXPORT_MARKER}"
    return files.read(marker).decode(errors="replace").strip() if files.exists(marker) else None


def copy_part(source_folder: str, folder: str, name: str) -> None:
    with (
        files.open_file(f"{source_folder}/{name}") as source,
        files.writing(f"{folder}/{name}", durable=False) as sink,
    ):
        shutil.copyfileobj(source, sink, 1 << 20)
