"""Folders outside the store that receive a result: exports, predictions and moves.

Such a folder holds numbered parts, a marker that lists them, and _SUCCESS while they are all there.
Only the parts that the marker lists are ever deleted.
"""

import json
import re
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Literal, NamedTuple

from scalable_hc import files
from scalable_hc.errors import ConfigError, ScalableHCError, TryAgain, listing
from scalable_hc.files.owner import EXPORT_MARKER, clear_abandoned_scratch
from scalable_hc.store import fixed_export, old_exports
from scalable_hc.store.lock import LOCK, locked
from scalable_hc.store.run_files import DRAFT, PART

_SUCCESS = "_SUCCESS"
# The hidden folders in which jobs work. Version 0.3.0 had a second kind.
_WORK_FOLDER = re.compile(rf"\.{EXPORT_MARKER}\.[0-9a-f]{{32}}\.(new|scratch)")


class _Marker(NamedTuple):
    """What a folder holds. Its file has `run` on the first line, and then the rest as JSON."""

    run: str
    kind: str
    store: str | None  # the address of the store whose fixed export this is
    parts: dict[str, int]  # the size in bytes, by name


@dataclass(frozen=True)
class ResultFolder:
    """A folder that is to get a result. `setting` and `way_out` are for messages."""

    path: str
    kind: Literal["export", "prediction", "moves"]
    replace: bool = False
    store: str | None = None  # for a fixed export, the address of its store
    setting: str = "--output"
    way_out: str = "name a new or empty folder"

    def check_free(self) -> None:
        """Refuse a folder with anything in it that this result may not take the place of."""
        with files.explained(f"read {self.path}"):
            if files.info(self.path).is_file:
                raise self._refusal("is a file. Move it")
            marker = self._marker()
            foreign = self._foreign(marker)
            is_finished = files.exists(f"{self.path}/{_SUCCESS}")
        if foreign:
            raise self._refusal(
                f"already holds {listing(foreign, 3)}, which scalable-hc did not write and never "
                "replaces. Move that elsewhere"
            )
        if is_finished and not self.replace:
            raise self._refusal(
                "already holds an earlier result. Replace it with --set output.replace=true"
            )
        owner = marker.store if marker else None
        if owner and files.real(owner) != self.store and fixed_export.owns(owner, self.path):
            raise self._refusal(
                f"is the fixed export of the store {owner}. End that by deleting "
                f"{fixed_export.record_path(owner)}"
            )

    def holds(self, run_id: str) -> bool:
        """Return whether this result of the run is all there already."""
        with files.explained(f"read {self.path}"):
            marker = self._marker()
            if marker is None or not files.exists(f"{self.path}/{_SUCCESS}"):
                return False
            is_same = (marker.run, marker.kind) == (run_id, self.kind)
            is_whole = marker.parts.items() <= _sizes(self.path).items()
        return is_same and is_whole and self.store in (None, marker.store)

    @contextmanager
    def writing(self, run_id: str) -> Iterator[str]:
        """Hold the folder, and yield a hidden one inside it to write the parts in.

        If the block ends well, they take the place of the earlier result, which otherwise stays.
        """
        self.check_free()  # before the lock leaves a trace in it
        with files.explained(f"make {self.path}"):
            files.make_folder(self.path)  # Unlike one that the lock makes, it outlasts a failure.
        with locked(self.path), files.explained(f"write in {self.path}"):
            self.check_free()
            self._clear_leftovers()
            waiting = f"{self.path}/.{EXPORT_MARKER}.{uuid.uuid4().hex}.new"
            try:
                files.make_folder(waiting)
                files.write(f"{waiting}/{EXPORT_MARKER}", "")
                yield waiting
                parts = {name: n for name, n in _sizes(waiting).items() if PART.fullmatch(name)}
                if not files.exists(f"{waiting}/{EXPORT_MARKER}"):
                    raise self._taken_over()
                self._exchange(waiting, _Marker(run_id, self.kind, self.store, parts))
            finally:
                with suppress(OSError, ScalableHCError):  # The job's outcome is the one to report.
                    _remove_work_folder(waiting)

    def _exchange(self, waiting: str, new: _Marker) -> None:
        """Put the waiting parts in place. At every moment, the marker lists all that are there."""
        with files.syncing(waiting):
            old = self._marker()
            if new.parts.keys() & self._foreign(old):  # A file with a part's name has just come.
                self.check_free()
        # This goes first, so that no reader takes a folder with parts missing for a whole one.
        files.remove(f"{self.path}/{_SUCCESS}")
        files.sync_folder(self.path)
        for name in self._own_parts(old):
            files.remove(f"{self.path}/{name}")
        about = {"kind": new.kind, "store": new.store, "parts": new.parts}
        files.write(f"{self.path}/{EXPORT_MARKER}", f"{new.run}\n{json.dumps(about, indent=2)}\n")
        files.sync_folder(self.path)
        files.move_all(list(new.parts), waiting, self.path)
        files.sync_folder(self.path)
        if self._marker() != new:
            raise self._taken_over()
        files.write(f"{self.path}/{_SUCCESS}", "")

    def _marker(self) -> _Marker | None:
        path = f"{self.path}/{EXPORT_MARKER}"
        if not files.info(path).is_file:
            return None
        run, _, about = files.read(path).decode(errors="replace").partition("\n")
        if not about:
            return _Marker(run, "export", None, old_exports.parts_in(self.path, run, self.store))
        try:
            fields = json.loads(about)
            return _Marker(run, fields["kind"], fields["store"], dict(fields["parts"]))
        except ValueError, TypeError, KeyError:
            return None  # Nothing is then known to be ours.

    def _own_parts(self, marker: _Marker | None) -> list[str]:
        """Return the listed parts that are there. One of another size is somebody else's."""
        listed = marker.parts if marker else {}
        return [name for name, size in _sizes(self.path).items() if listed.get(name) == size]

    def _foreign(self, marker: _Marker | None) -> list[str]:
        own = {LOCK, EXPORT_MARKER, _SUCCESS, *self._own_parts(marker)} if marker else {LOCK}
        return [n for n in files.entries(self.path) if n not in own and not _is_leftover(n)]

    def _clear_leftovers(self) -> None:
        clear_abandoned_scratch()
        for name in filter(_is_leftover, files.entries(self.path)):
            remove = _remove_work_folder if _WORK_FOLDER.fullmatch(name) else files.remove
            remove(f"{self.path}/{name}")

    def _refusal(self, problem_and_remedy: str) -> ConfigError:
        return ConfigError(f"{self.setting}: {self.path} {problem_and_remedy}, or {self.way_out}.")

    def _taken_over(self) -> TryAgain:
        """Where there is no lock, another job can start on the same folder."""
        return TryAgain(f"Another job is writing to {self.path}. Give each a folder of its own.")


def _sizes(folder: str) -> dict[str, int]:
    return {name: entry.size for name, entry in files.entries(folder).items() if entry.is_file}


def _is_leftover(name: str) -> bool:
    """Return whether a killed job has left it."""
    return bool(_WORK_FOLDER.fullmatch(name) or DRAFT.fullmatch(name))


def _remove_work_folder(folder: str) -> None:
    # The marker goes first: if its job is alive after all, that tells it that parts are missing.
    files.remove(f"{folder}/{EXPORT_MARKER}")
    files.remove(folder)


def copy_part(source_folder: str, folder: str, name: str) -> None:
    with (
        files.open_file(f"{source_folder}/{name}") as source,
        files.writing(f"{folder}/{name}", durable=False) as sink,
    ):
        shutil.copyfileobj(source, sink, 1 << 20)
