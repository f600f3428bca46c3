"""Makes a written run the one that readers get, at the end of a job or for `publish`."""

from functools import partial

from scalable_hc import identity
from scalable_hc.config.settings import OutputConfig
from scalable_hc.core.lineage import UsedIds
from scalable_hc.engine import Engine
from scalable_hc.report.status import mark_published
from scalable_hc.result import Run
from scalable_hc.store import export, integrity
from scalable_hc.store.history import History


def publish_run(run: Run, instead_of: str | None, output: OutputConfig, engine: Engine) -> None:
    """Commit a run, delete the runs beyond `output.keep`, and copy the labels to `output.export`.

    The caller holds the store, and `instead_of` is the run that was published when it took it.
    """
    store = run.store
    integrity.check_present(run.path, run.saved.table.label_files)
    store.publish(run.run_id, instead_of, _history_with_ids_of(run, instead_of))
    if run.status != "published":
        run.status = run.summary["status"] = "published"
        store.write_summary(run.summary)
        mark_published(run.report_path)
    if output.keep != "all":
        store.prune(output.keep)
    export_labels(run, output, engine)


def _history_with_ids_of(run: Run, instead_of: str | None) -> History:
    """Return the store's history with the run's segment ids, unless others took them meanwhile."""
    history = run.store.history()
    if run.store.current() != instead_of:
        raise run.store.overtaken()
    in_store = UsedIds(history.next_id, history.births)
    used = identity.at_publishing(run.model, in_store, run.store.path, run.run_id)
    return History(history.published, used.next_id, used.births)


def export_labels(run: Run, output: OutputConfig, engine: Engine) -> None:
    """Copy a run's labels to `output.export`, unless they are there already."""
    folder = output.export
    if folder is None or export.exported_run(folder) == run.run_id:
        return
    with export.exporting(folder, run.run_id, "output.export", output.replace) as parts_folder:
        copy = partial(export.copy_part, run.labels_path, parts_folder)
        list(engine.map("export", copy, run.saved.table.label_files))
