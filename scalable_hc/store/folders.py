"""Run folders and CURRENT. Writing CURRENT is the commit.

A folder is marked unfinished before anything goes into it and before anything is deleted from it.
Only a marked folder is ever cleared, and never the one that CURRENT names.
"""

import json
import os
import re
import secrets
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from scalable_hc.errors import ScalableHCError, StoreError, TryAgain, listing
from scalable_hc.sources import files
from scalable_hc.sources.parquet.discover import RUN_ID
from scalable_hc.store.lock import locked

SUMMARY = "summary.json"
WORK = "_work"
_UNFINISHED = "_UNFINISHED"
# With no lock on S3, only long silence shows that a run is dead.
_DEAD_AFTER_SECONDS = 24 * 3600


@dataclass(frozen=True)
class Store:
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
        if not (known := self.finished()) and current is None:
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
            if isinstance(summary, dict) and {"status", "rows", "k", "next_id"} <= summary.keys():
                # A store can be moved or mounted elsewhere.
                return summary | self.places(run_id)
        raise StoreError(f"{path} is damaged.")

    def places(self, run_id: str) -> dict[str, str]:
        folder = self.folder(run_id)
        return {"labels_path": f"{folder}/labels", "report_path": f"{folder}/report.html"}

    def write_summary(self, summary: dict[str, Any]) -> None:
        text = json.dumps(summary, indent=2, ensure_ascii=False, allow_nan=False)
        files.write(f"{self.folder(summary['run_id'])}/{SUMMARY}", text + "\n")

    def summaries(self) -> Iterator[dict[str, Any]]:
        """Yield the readable summaries, newest first."""
        current = self.current()
        for run_id in reversed(self._run_ids()):
            with suppress(StoreError):
                if self._is_whole(run_id, current):
                    yield self.summary(run_id)

    def unused_id(self) -> int:
        """Return a segment id above all that the store has used. Each run passes it on."""
        return next((summary["next_id"] for summary in self.summaries()), 0)

    @contextmanager
    def writing(self) -> Iterator[None]:
        """Hold the store, and clear what dead runs left."""
        with locked(self.path), files.explained(f"write in {self.path}"):
            for run_id in self._run_ids():
                self._tidy(run_id, known_dead=not files.is_remote(self.path))
            self._link_latest()
            yield

    @contextmanager
    def new_run(self) -> Iterator[str]:
        """Yield the id of a new folder. Unless it is published or kept, it is cleared again."""
        now = f"{datetime.now(UTC):%Y%m%dT%H%M%S.%f}"[:-3]
        run_id = f"{now}Z-{secrets.token_hex(2)}"
        try:
            files.make_folder(self.folder(run_id))
            files.write(self._marker(run_id), "")
            for name in ("labels", "model", WORK):
                files.make_folder(f"{self.folder(run_id)}/{name}")
            yield run_id
        finally:
            # Whatever cannot be cleared now, the next job clears.
            with suppress(OSError, ScalableHCError):
                self._tidy(run_id, known_dead=True)
                if not files.is_remote(self.path):
                    os.rmdir(f"{self.path}/runs")

    def seal(self, summary: dict[str, Any]) -> None:
        """Write a run's last file, and make all of it survive a power cut."""
        folder = self.folder(summary["run_id"])
        files.remove(f"{folder}/{WORK}")
        for name in files.entries(f"{folder}/labels").keys() - summary["label_files"]:
            files.remove(f"{folder}/labels/{name}")  # half a file, from a worker that was killed
        self.write_summary(summary)
        for path in (f"{folder}/labels", f"{folder}/model", folder, f"{self.path}/runs"):
            files.sync_folder(path)

    def keep_unpublished(self, run_id: str) -> None:
        files.remove(self._marker(run_id))

    def publish(self, run_id: str, instead_of: str | None) -> None:
        """Move CURRENT, unless it has moved since `instead_of` was read.

        On S3 the look and the write are two requests, and between them the last writer wins.
        """
        if self.current() != instead_of:
            raise TryAgain(f"Another job published to {self.path} meanwhile. Run this one again.")
        files.write(f"{self.path}/CURRENT", run_id + "\n")
        files.sync_folder(self.path)
        self._tidy(run_id, known_dead=False)
        self._link_latest()

    def prune(self, keep: int) -> None:
        """Delete the runs that were once published, but for `keep` with the current one."""
        current = self.current()
        published = [s["run_id"] for s in self.summaries() if s["status"] == "published"]
        for run_id in [run_id for run_id in published if run_id != current][keep - 1 :]:
            files.write(self._marker(run_id), "")
            self._tidy(run_id, known_dead=True)

    def _run_ids(self) -> list[str]:
        return [name for name in files.entries(f"{self.path}/runs") if re.fullmatch(RUN_ID, name)]

    def _marker(self, run_id: str) -> str:
        return f"{self.folder(run_id)}/{_UNFINISHED}"

    def _is_whole(self, run_id: str, current: str | None) -> bool:
        has_summary = files.exists(f"{self.folder(run_id)}/{SUMMARY}")
        return has_summary and (run_id == current or not files.exists(self._marker(run_id)))

    def _tidy(self, run_id: str, known_dead: bool) -> None:
        folder = self.folder(run_id)
        inside = files.entries(folder)
        if _UNFINISHED not in inside and any(not name.endswith(".tmp") for name in inside):
            return
        if run_id == self.current():
            files.remove(self._marker(run_id))
            return
        if not known_dead:
            times = [e.mtime_ns for e in files.entries(folder, True).values() if e.is_file]
            if time.time() - max(times, default=time.time_ns()) / 1e9 < _DEAD_AFTER_SECONDS:
                return
        for name in inside.keys() - {_UNFINISHED}:
            files.remove(f"{folder}/{name}")
        files.remove(folder)

    def _link_latest(self) -> None:
        link, spare = f"{self.path}/latest", f"{self.path}/.latest.tmp"
        if files.is_remote(self.path) or not re.fullmatch(RUN_ID, run_id := self.current() or ""):
            return
        # Only a convenience: the filesystem may have no links, or the name may be the user's.
        with suppress(OSError):
            if not os.path.lexists(link) or os.readlink(link) != f"runs/{run_id}":
                with suppress(FileNotFoundError):
                    os.remove(spare)
                os.symlink(f"runs/{run_id}", spare)
                os.replace(spare, link)
