"""Run folders and CURRENT. Writing CURRENT is the commit.

A folder is marked unfinished before anything goes into it and before anything is deleted from it.
Only a marked folder is ever cleared, never the one that CURRENT names, and never while the process
that marked it may be alive, or its write of CURRENT may still arrive.
"""

import errno
import fcntl
import json
import logging
import os
import re
import secrets
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Literal

from pydantic import TypeAdapter

from scalable_hc import files
from scalable_hc.errors import ScalableHCError, StoreError, TryAgain, listing
from scalable_hc.files import owner
from scalable_hc.files.owner import RUN_ID, UNFINISHED, clear_abandoned_scratch

SUMMARY = "summary.json"
_HISTORY = "history.json"
WORK = "_work"  # a folder for scratch copies of the input
# A run's own files. No other file is ever deleted from its folder.
_BESIDE_LABELS = {
    *("config.yaml", _HISTORY, "report.html", WORK),
    *("examples.parquet", "profiles.parquet", "sample_ids.parquet", "segments.parquet"),
}
_IN_MODEL = {
    *("model.json", "checksums.json"),
    *("cells.parquet", "centres.parquet", "leaves.parquet", "panel.parquet", "tree.parquet"),
    *("anchors.parquet", "sample.parquet", "sample_rows.parquet", "sample_texts.parquet"),
}
PART = re.compile(r"part-\d{6}\.parquet")
DRAFT = re.compile(r"\..+\.[0-9a-f]{32}\.tmp")  # as `files` names an unfinished file
LOCK = ".lock"
_NO_LOCKS_HERE = (errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP)

log = logging.getLogger(__name__)


def day_begun(run_id: str) -> str:
    """Return the day in UTC on which a run began, as 2025-03-31."""
    return f"{run_id[:4]}-{run_id[4:6]}-{run_id[6:8]}"


@dataclass(frozen=True)
class History:
    """The past of a store, written each time that CURRENT moves. It outlasts the runs.

    `next_id` and `births` are the fields of `model.UsedIds`. They cover the run that is
    about to be published, which `published` does not.
    """

    published: list[str]  # each run that CURRENT has named, oldest first; a run can repeat
    next_id: int  # above every segment id that those runs have used
    births: dict[int, str] = field(default_factory=dict)  # by id, a fingerprint of its segment


@dataclass(frozen=True)
class Store:
    """The runs under one path. Whatever changes them belongs inside `writing`."""

    path: str

    def folder(self, run_id: str) -> str:
        return f"{self.path}/runs/{run_id}"

    def current(self) -> str | None:
        """Return the id of the published run."""
        with files.explained(f"read {self.path}/CURRENT"):
            if not files.exists(f"{self.path}/CURRENT"):
                return None
            return files.read(f"{self.path}/CURRENT").decode(errors="replace").strip()

    def finished(self) -> list[str]:
        """Return the ids of the whole runs, oldest first."""
        current = self.current()
        with files.explained(f"read {self.path}"):
            return [run_id for run_id in self._run_ids() if self._is_whole(run_id, current)]

    def resolve(self, run_id: str | None) -> str:
        """Return `run_id`, or without one the published run's, if that run is whole."""
        current = self.current()
        wanted = current if run_id is None else run_id
        with files.explained(f"read {self.path}"):
            if wanted and re.fullmatch(RUN_ID, wanted) and self._is_whole(wanted, current):
                return wanted
        known = self.finished()
        if not known and current is None:
            raise StoreError(f"{self.path} is not a store, or holds no run yet.")
        others = f"Its runs, newest first: {listing(reversed(known)) or 'none'}."
        if run_id is not None:
            raise StoreError(f"{self.path} has no run {run_id!r}. {others}")
        problem = "has no published run" if current is None else "is damaged: CURRENT names no run"
        raise StoreError(f"{self.path} {problem}. {others} `scalable-hc publish` can publish one.")

    def summary(self, run_id: str) -> dict[str, Any]:
        path = f"{self.folder(run_id)}/{SUMMARY}"
        with files.explained(f"read {path}"), suppress(ValueError):
            summary = json.loads(files.read(path))
            if isinstance(summary, dict) and {"status", "rows", "k"} <= summary.keys():
                summary.setdefault("as_of", day_begun(run_id))  # Format 1 did not record it.
                # A store can be moved or mounted elsewhere.
                return summary | {
                    "labels_path": f"{self.folder(run_id)}/labels",
                    "report_path": f"{self.folder(run_id)}/report.html",
                }
        raise StoreError(f"{path} is damaged.")

    def write_summary(self, summary: dict[str, Any]) -> None:
        text = json.dumps(summary, indent=2, ensure_ascii=False, allow_nan=False)
        files.write(f"{self.folder(summary['run_id'])}/{SUMMARY}", text + "\n")

    def summaries(self) -> Iterator[dict[str, Any]]:
        """Yield the readable summaries, newest first."""
        for run_id in reversed(self.finished()):
            with suppress(StoreError):
                yield self.summary(run_id)

    def published(self) -> list[str]:
        """Return the whole runs that have been published, in the order of their last publishing."""
        whole = set(self.finished())
        newest_first = dict.fromkeys(reversed(self.history().published))
        return [run_id for run_id in reversed(newest_first) if run_id in whole]

    def history(self) -> History:
        """Return the history up to now."""
        current = self.current()
        # A job that died just after moving CURRENT has left the newest one in its run's folder.
        just_published = _read_history(self.folder(current)) if current else None
        history = just_published or _read_history(self.path) or self._unrecorded_history()
        if current and history.published[-1:] != [current]:
            return replace(history, published=[*history.published, current])
        return history

    def _unrecorded_history(self) -> History:
        """Format 1 had no history.json, and kept the same facts in its summaries."""
        runs = list(self.summaries())[::-1]
        published = [run for run in runs if run["status"] == "published"]
        # In format 1 a run that was never published used up its ids too.
        counted = [run for run in runs if run["status"] == "published" or "source_run" not in run]
        next_id = max((run.get("next_id", 0) for run in counted), default=0)
        return History([run["run_id"] for run in published], next_id)

    @contextmanager
    def writing(self) -> Iterator[None]:
        """Hold the store, and finish or clear what dead jobs left."""
        with locked(self.path), files.explained(f"write in {self.path}"):
            clear_abandoned_scratch()
            current = self.current()
            for run_id in filter(self._is_unfinished, self._run_ids()):
                if run_id == current or owner.is_abandoned(self.folder(run_id)):
                    self._keep_or_clear(run_id)
            if current and re.fullmatch(RUN_ID, current):
                _point_latest_at(self.path, current)
            yield

    @contextmanager
    def new_run(self) -> Iterator[str]:
        """Yield the id of a new folder. Unless it is published or kept, it is cleared again."""
        now = f"{datetime.now(UTC):%Y%m%dT%H%M%S.%f}"[:-3]
        run_id = f"{now}Z-{secrets.token_hex(2)}"
        try:
            files.make_folder(self.folder(run_id))
            owner.mark(self.folder(run_id))
            for name in ("labels", "model"):
                files.make_folder(f"{self.folder(run_id)}/{name}")
            yield run_id
        finally:
            # Whatever cannot be cleared now, a later job clears.
            with suppress(OSError, ScalableHCError):
                if self._is_unfinished(run_id):
                    self._keep_or_clear(run_id)
                files.remove_if_empty(f"{self.path}/runs")

    def seal(self, summary: dict[str, Any]) -> None:
        """Write a run's last file, and make all of it survive a power cut."""
        folder = self.folder(summary["run_id"])
        if not files.exists(self._marker(summary["run_id"])):
            raise TryAgain(f"{folder} was deleted while it was being written. Run this job again.")
        files.remove(f"{folder}/{WORK}")
        for name in filter(DRAFT.fullmatch, files.entries(f"{folder}/labels")):
            files.remove(f"{folder}/labels/{name}")  # half a file, from a worker that was killed
        self.write_summary(summary)
        for path in (f"{folder}/labels", f"{folder}/model", folder, f"{self.path}/runs"):
            files.sync_folder(path)

    def keep_unpublished(self, run_id: str) -> None:
        """Finish a held or staged run, so that no job clears it."""
        files.remove(self._marker(run_id))

    def publish(self, run_id: str, instead_of: str | None, history: History) -> None:
        """Move CURRENT, unless it has moved since `instead_of` was read.

        The history waits in the run's folder, so that it counts from the instant that CURRENT
        names the run, and a job that loses changes nothing.
        """
        waiting = f"{self.folder(run_id)}/{_HISTORY}"
        write_record(waiting, history)
        if not files.swap(f"{self.path}/CURRENT", instead_of, run_id):
            if self.current() not in (instead_of, run_id):  # No repeat of the write can land now.
                files.remove(waiting)
            raise self.overtaken()
        files.sync_folder(self.path)
        write_record(f"{self.path}/{_HISTORY}", history)
        files.remove(waiting)
        files.remove(self._marker(run_id))
        if not _point_latest_at(self.path, run_id) and not files.is_remote(self.path):
            log.warning(
                f"{self.path}/latest holds files that scalable-hc did not write. It cannot lead "
                "to the published run until they are moved."
            )

    def overtaken(self) -> TryAgain:
        """Return the error for a job that has lost the race to publish."""
        return TryAgain(f"Another job published to {self.path} meanwhile. Run this one again.")

    def prune(self, keep: int | Literal["all"]) -> None:
        """Delete the runs that were once published, but for the `keep` that were so last."""
        for run_id in [] if keep == "all" else self.published()[:-keep]:
            files.remove(f"{self.folder(run_id)}/{_HISTORY}")
            owner.mark(self.folder(run_id))
            self._keep_or_clear(run_id)

    def _run_ids(self) -> list[str]:
        return [name for name in files.entries(f"{self.path}/runs") if re.fullmatch(RUN_ID, name)]

    def _marker(self, run_id: str) -> str:
        return f"{self.folder(run_id)}/{UNFINISHED}"

    def _is_whole(self, run_id: str, current: str | None) -> bool:
        has_summary = files.exists(f"{self.folder(run_id)}/{SUMMARY}")
        return has_summary and (run_id == current or not files.exists(self._marker(run_id)))

    def _is_unfinished(self, run_id: str) -> bool:
        """Return whether a folder is marked, or was about to be."""
        names = files.entries(self.folder(run_id))
        return UNFINISHED in names or all(map(DRAFT.fullmatch, names))

    def _keep_or_clear(self, run_id: str) -> None:
        """Keep an unfinished folder if it was committed, and delete it if it never will be."""
        folder = self.folder(run_id)
        # A write of CURRENT that got no answer can land later, even after its job has ended.
        is_unanswered = files.is_remote(folder) and _read_history(folder) is not None
        if run_id == self.current() or (is_unanswered and run_id in self.history().published):
            files.remove(self._marker(run_id))
        elif not is_unanswered or owner.is_long_silent(folder):
            _remove_run(folder)


def read_record[R](path: str, kind: type[R], once_deleted: str) -> R | None:
    """Return the dataclass in a JSON file, or None without the file."""
    with files.explained(f"read {path}"):
        try:
            return TypeAdapter(kind).validate_python(json.loads(files.read(path)))
        except FileNotFoundError, NotADirectoryError:
            return None
        except ValueError:
            raise StoreError(f"{path} is damaged. Delete it, and {once_deleted}.") from None


def write_record(path: str, record: Any) -> None:
    files.write(path, json.dumps(asdict(record), indent=2) + "\n")
    files.sync_folder(os.path.dirname(path))


def _read_history(folder: str) -> History | None:
    once_deleted = "runs count as published in the order they began"
    return read_record(f"{folder}/{_HISTORY}", History, once_deleted)


def _point_latest_at(store_path: str, run_id: str) -> bool:
    """Leave the link `latest` leading to this run, or else to no run at all.

    It is for readers: the product reads CURRENT. Return False if others' files have the name.
    """
    latest, target = f"{store_path}/latest", f"runs/{run_id}"
    if os.path.islink(latest):
        if os.readlink(latest) == target:
            return True
    elif files.exists(latest):
        # Copying a store with its links followed, or to an object store, leaves a run here.
        if re.fullmatch(RUN_ID, str(_from_summary(latest, "run_id"))):
            _remove_run(latest)
        files.remove_if_empty(latest)
        if files.exists(latest):
            return False
    files.link(latest, target)
    return True


def _from_summary(folder: str, key: str) -> Any:
    """Return a value in a folder's summary, or None where that is absent or damaged."""
    with suppress(FileNotFoundError, NotADirectoryError, ValueError, TypeError, KeyError):
        return json.loads(files.read(f"{folder}/{SUMMARY}"))[key]
    return None


def _remove_run(folder: str) -> None:
    """Delete a run's files, and its folder unless somebody has put another file there."""
    labels = _from_summary(folder, "label_files")
    if not isinstance(labels, list):  # Only a finished run has a list of them.
        labels = filter(PART.fullmatch, files.entries(f"{folder}/labels"))
    _remove_own(f"{folder}/labels", set(labels))
    _remove_own(f"{folder}/model", _IN_MODEL)
    _remove_own(folder, _BESIDE_LABELS)
    # These go last, so that a job after a crash still knows what the folder is.
    files.remove(f"{folder}/{SUMMARY}")
    _remove_own(folder, {UNFINISHED})


def _remove_own(folder: str, listed: Collection[str]) -> None:
    names = files.entries(folder)
    own = [name for name in names if name in listed or DRAFT.fullmatch(name)]
    if files.is_remote(folder) and len(own) == len(names):
        files.remove(folder)  # One request then deletes many objects.
        return
    for name in own:
        files.remove(f"{folder}/{name}")
    files.remove_if_empty(folder)


@contextmanager
def locked(folder: str) -> Iterator[None]:
    """Create and hold a folder. What was created goes again if nothing was put in it.

    The system frees the lock when its holder dies. Object stores and some network disks have no
    locks, so nothing relies on one to keep data safe.
    """
    if files.is_remote(folder):
        yield
        return
    path = Path(folder, LOCK)
    created = [above for above in path.parents if not os.path.lexists(above)]
    with files.explained(f"write in {folder}"):
        os.makedirs(folder, exist_ok=True)
        file = path.open("a+")
    with file:
        with files.explained(f"lock {folder}"):
            is_ours = _take(file.fileno(), path)
        if not is_ours:
            raise TryAgain(f"Another job is writing to {folder}. Try again when it has finished.")
        try:
            yield
        finally:
            with suppress(OSError):
                os.remove(path)
                for empty in created:
                    os.rmdir(empty)


def _take(descriptor: int, path: Path) -> bool:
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
