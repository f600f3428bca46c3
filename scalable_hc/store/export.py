"""Folders outside the store that receive a result: exports, predictions and moves.

Such a folder holds numbered parts, a marker that lists them, and _SUCCESS while they are all there.
Only the parts that the marker lists are ever deleted.
"""

import json
import logging
import re
import shutil
import uuid
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from typing import Literal, NamedTuple

from scalable_hc import files
from scalable_hc.config.settings import OutputConfig
from scalable_hc.engine import Engine
from scalable_hc.errors import ConfigError, ScalableHCError, TryAgain, listing
from scalable_hc.files.owner import EXPORT_MARKER, clear_abandoned_scratch
from scalable_hc.store import old_formats
from scalable_hc.store.folders import DRAFT, LOCK, PART, Store, locked, read_record, write_record

_SUCCESS = "_SUCCESS"
# The hidden folders in which jobs work. Version 0.3.0 had a second kind.
_WORK_FOLDER = re.compile(rf"\.{EXPORT_MARKER}\.[0-9a-f]{{32}}\.(new|scratch)")

log = logging.getLogger(__name__)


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
        if owner and files.real(owner) != self.store and _exports_to(owner, self.path):
            raise self._refusal(
                f"is the fixed export of the store {owner}. End that by deleting "
                f"{_record_path(owner)}"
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
            return _Marker(run, "export", None, old_formats.parts_in(self.path, run, self.store))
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


@dataclass(frozen=True)
class _FixedExport:
    """export.json: the folder that a store keeps equal to its published labels.

    It holds the store's own address too. So a copy of the store, which nothing else tells from the
    original, knows that the export is not its own.
    """

    folder: str
    store: str

    def belongs_to(self, store_path: str) -> bool:
        return files.real(self.store) == files.real(store_path)


def _record_path(store_path: str) -> str:
    return f"{store_path}/export.json"


def _recorded(store_path: str) -> _FixedExport | None:
    return read_record(_record_path(store_path), _FixedExport, "give output.export again")


def _exports_to(store_path: str, folder: str) -> bool:
    export = _recorded(store_path)
    if export is None or not export.belongs_to(store_path):
        return False
    return files.real(export.folder) == files.real(folder)


def _fixed_export(store_path: str) -> _FixedExport | None:
    with files.explained(f"read the fixed export of {store_path}"):
        if recorded := _recorded(store_path):
            return recorded
        found = old_formats.unrecorded_export(Store(store_path))
    return _FixedExport(*found) if found else None


def named_export(output: OutputConfig) -> ResultFolder | None:
    """Return the folder of `output.export`. With `output.replace` it is the fixed export."""
    if output.export is None:
        return None
    store = files.real(output.path) if output.replace else None
    return ResultFolder(output.export, "export", output.replace, store, "output.export")


def _exports_of(output: OutputConfig) -> list[ResultFolder]:
    """Return the folders that get the labels when a run is published with these settings."""
    named = named_export(output)
    exports = [named] if named else []
    if named and named.replace:  # It takes the place of an earlier fixed export.
        return exports
    fixed = _fixed_export(output.path)
    if fixed and fixed.belongs_to(output.path):
        way_out = f"end this export by deleting {_record_path(output.path)}"
        address = files.real(output.path)
        exports.append(
            ResultFolder(fixed.folder, "export", True, address, "The fixed export", way_out)
        )
    return exports


def check_exports(output: OutputConfig) -> None:
    """Refuse at the start a job whose labels could not be exported at its end."""
    for export in _exports_of(output):
        export.check_free()


@contextmanager
def exporting(
    run_id: str, label_files: Sequence[str], output: OutputConfig, engine: Engine
) -> Iterator[None]:
    """Copy a run's labels before the block, and put them in place after it.

    So a run whose labels cannot be exported is not published either.
    """
    labels = f"{Store(output.path).folder(run_id)}/labels"
    # Where `output.export` names the fixed export, that comes last and counts.
    exports = {files.real(export.path): export for export in _exports_of(output)}.values()
    with ExitStack() as afterwards:
        for export in exports:
            if not export.holds(run_id):
                waiting = afterwards.enter_context(export.writing(run_id))
                list(engine.map("export", partial(_copy_part, labels, waiting), label_files))
        fixed = next((_FixedExport(one.path, one.store) for one in exports if one.store), None)
        if fixed and fixed != _recorded(fixed.store):
            write_record(_record_path(fixed.store), fixed)
        if not fixed and (other := _fixed_export(output.path)):
            log.warning(
                f"{other.folder} is left alone, since it is the export of the store at "
                f"{other.store}. If that store has moved here, give output.export and "
                "output.replace once more."
            )
        yield


def _copy_part(source_folder: str, folder: str, name: str) -> None:
    with (
        files.open_file(f"{source_folder}/{name}") as source,
        files.writing(f"{folder}/{name}", durable=False) as sink,
    ):
        shutil.copyfileobj(source, sink, 1 << 20)
