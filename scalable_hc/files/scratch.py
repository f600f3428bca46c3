"""Room for a Parquet copy of rows that cannot be read in parallel, or twice alike, as they are."""

import shutil
import tempfile
from contextlib import suppress
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING

from scalable_hc import files
from scalable_hc.errors import ScalableHCError
from scalable_hc.files import owner

if TYPE_CHECKING:  # The store imports this file, and listing its runs needs no Dask.
    from scalable_hc.engine import Engine

_PREFIX = "scalable-hc-"


class Scratch:
    """Folders that are made on first use, and deleted when the engine closes.

    `folder` is a name that is free, in a place that a cluster's workers can reach. Without it,
    the system's temporary folder serves.
    """

    def __init__(self, engine: Engine, folder: str | None) -> None:
        self._engine = engine
        self._folder = folder

    @cached_property
    def shared(self) -> str:
        """A folder for this process and all workers."""
        folder = self._folder
        if folder is None or (files.is_remote(folder) and not self._engine.is_cluster):
            return self._temporary()
        with files.explained(f"make {folder}"):
            files.make_folder(folder)
        self._engine.on_close(partial(_remove, folder))
        return folder

    @cached_property
    def local(self) -> str:
        """A folder on this machine's disk: `shared`, if that is one."""
        return self._temporary() if files.is_remote(self.shared) else self.shared

    def share(self, name: str) -> str:
        """Return where workers can read a file that was written in `local`."""
        path = f"{self.shared}/{name}"
        if self.local != self.shared:
            with files.explained(f"write {path}"):
                files.copy(f"{self.local}/{name}", path)
                files.remove(f"{self.local}/{name}")
        return path

    def _temporary(self) -> str:
        with files.explained("make a temporary folder"):
            folder = tempfile.mkdtemp(prefix=_PREFIX)
        self._engine.on_close(partial(_remove, folder))
        owner.mark(folder)
        return folder


def clear_abandoned_scratch() -> None:
    """Delete the temporary folders of jobs that were killed."""
    with suppress(OSError):  # There may be no temporary folder, and other users' are closed.
        for marker in Path(tempfile.gettempdir()).glob(f"{_PREFIX}*/{owner.UNFINISHED}"):
            with suppress(OSError):
                if owner.is_abandoned(str(marker.parent)):
                    shutil.rmtree(marker.parent)  # It follows no link.


def _remove(folder: str) -> None:
    with suppress(OSError, ScalableHCError):  # The job's own outcome is the one to report.
        files.remove(folder)
