"""Publishing: the last step of a job, and the command that does it for a run already written."""

import logging
from contextlib import suppress
from functools import partial

from scalable_hc.config.settings import OutputConfig
from scalable_hc.core.lineage import UsedIds
from scalable_hc.engine import Engine
from scalable_hc.errors import ConfigError, StoreError, listing, shell_command
from scalable_hc.report.status import mark_published
from scalable_hc.result import Path, Run, load, store_at
from scalable_hc.store import export, integrity
from scalable_hc.store.history import History

log = logging.getLogger(__name__)


def publish(store: Path, run_id: str) -> Run:
    """Accept a held or staged run, or go back to an earlier one, if it is whole."""
    opened = store_at(store)
    opened.resolve(run_id)  # so that a wrong path is not created
    with opened.writing(), Engine() as engine:
        current = opened.current()
        run = load(store, run_id)
        _check_readable(run, engine)
        output = run.saved.settings.output
        if current is not None and current > run_id:
            # Going back must not revive an old, lower `keep`, which would delete later runs.
            keep: int | str = "all"
            with suppress(StoreError):
                keep = load(store, current).saved.settings.output.keep
            output = output.model_copy(update={"keep": keep})
        try:
            publish_run(run, current, output, engine)
        except ConfigError as occupied:
            log.warning(f"Published, but not exported. {occupied}")
    return run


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
    history, model = run.store.history(), run.model
    if run.store.current() != instead_of:
        raise run.store.overtaken()
    in_store, own = UsedIds(history.next_id, history.births), model.lineage.used
    disputed = in_store.disputed(own)
    in_labels = [str(id_) for id_ in disputed if any(id_ in level.ids for level in model.levels)]
    if in_labels:
        ks = ",".join(str(level.k) for level in model.levels)
        command = shell_command("cut", run.store.path, "--run", run.run_id, "-k", ks)
        raise StoreError(
            f"Since run {run.run_id} was written, other segments have been published under its "
            f"ids: {listing(in_labels)}. `{command}` gives the same segments unused ids."
        )
    used = in_store.joined(own)
    return History(history.published, used.next_id, used.births)


def export_labels(run: Run, output: OutputConfig, engine: Engine) -> None:
    """Copy a run's labels to `output.export`, unless they are there already."""
    folder = output.export
    if folder is None or export.delivered_run(folder) == run.run_id:
        return
    with export.delivering(folder, run.run_id, "output.export", output.replace):
        copy = partial(export.copy_part, run.labels_path, folder)
        list(engine.map("export", copy, run.saved.table.label_files))


def _check_readable(run: Run, engine: Engine) -> None:
    """Read all of a run's tables: anything may have happened to them since they were written."""
    label_files, expected_rows = run.saved.table.label_files, run.saved.table.rows
    integrity.check_present(run.path, label_files)
    for name in integrity.TABLES:
        integrity.readable_rows(f"{run.path}/{name}")
    paths = [f"{run.labels_path}/{name}" for name in label_files]
    n_rows = sum(engine.map("verify", integrity.readable_rows, paths))
    if n_rows != expected_rows:
        raise StoreError(f"{run.labels_path} is damaged: {n_rows:,} rows for {expected_rows:,}.")
