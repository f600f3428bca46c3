"""`publish`: accept a held or staged run, or go back to an earlier one."""

import logging
from functools import partial

from scalable_hc.engine import Engine
from scalable_hc.errors import ConfigError, StoreError, listing
from scalable_hc.result import Path, Run, load, store_at
from scalable_hc.sources import files
from scalable_hc.store import export

log = logging.getLogger(__name__)


def publish(store: Path, run_id: str) -> Run:
    """Make a run the published one, if it is whole."""
    opened = store_at(store)
    opened.resolve(run_id)  # so that a wrong path is not created
    with opened.writing():
        current, run = opened.current(), load(store, run_id)
        if absent := set(run.summary["label_files"]) - files.entries(run.labels_path).keys():
            raise StoreError(f"Run {run_id} is damaged: its labels lack {listing(sorted(absent))}.")
        opened.publish(run_id, instead_of=current)
        run.status = run.summary["status"] = "published"
        opened.write_summary(run.summary)
        try:
            with Engine() as engine:
                export_labels(run, run.saved.settings["output"]["export"], engine)
        except ConfigError as occupied:
            log.warning(f"Published, but not exported. {occupied}")
    return run


def export_labels(run: Run, folder: str | None, engine: Engine) -> None:
    """Copy a run's labels to `output.export`, unless they are there already."""
    if folder is None or export.delivered_run(folder) == run.run_id:
        return
    with export.delivering(folder, run.run_id, "output.export"):
        copy = partial(export.copy_part, run.labels_path, folder)
        list(engine.map("export", copy, run.summary["label_files"]))
