"""`publish`: make a run that is already written the one that readers get."""

import logging
from contextlib import suppress

from scalable_hc.commands.steps.publishing import publish_run
from scalable_hc.engine import Engine
from scalable_hc.errors import ConfigError, StoreError
from scalable_hc.result import Path, Run, load, store_at
from scalable_hc.store import integrity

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
