"""`publish`, and the last step of other commands: make a written run the one that readers get."""

import logging
import re
from contextlib import suppress
from typing import Any

from scalable_hc import files
from scalable_hc.config.settings import OutputConfig
from scalable_hc.config.values import FRAME
from scalable_hc.engine import Engine
from scalable_hc.errors import ConfigError, StoreError, shell_command
from scalable_hc.identity import memory
from scalable_hc.model import UsedIds
from scalable_hc.result import Path, Run, load, store_at
from scalable_hc.store.export import exporting, named_export
from scalable_hc.store.folders import History, Store
from scalable_hc.store.run_labels import TABLES, check_present, readable_rows

type Summary = dict[str, Any]

# Users' text is escaped, so it can neither begin nor end a match. The second form is format 1's.
_PAGE_NOTICE = re.compile(
    rb'<aside id="status">.*?</aside>|<p class="note">This run was (held|staged).*?</p>', re.DOTALL
)

log = logging.getLogger(__name__)


def publish(store: Path, run_id: str) -> Run:
    """Accept a held or staged run, or go back to an earlier one, if it is whole."""
    opened = store_at(store)
    opened.resolve(run_id)  # so that a wrong path is not created
    with opened.writing(), Engine() as engine:
        current = opened.current()
        run = load(store, run_id)
        is_going_back = run_id in opened.history().published
        if not is_going_back:
            _check_not_outdated(run, _summary_if_any(opened, current))
        _check_readable(run, engine)
        publish_run(run, current, _output(run, is_going_back), engine)
    return run


def publish_run(run: Run, instead_of: str | None, output: OutputConfig, engine: Engine) -> None:
    """Commit a run, export its labels, and delete the runs beyond `output.keep`.

    The caller holds the store, and `instead_of` is the run that was published when it took it.
    """
    store = run.store
    check_present(run.path, run.saved.table.label_files)
    history = store.history()
    if store.current() != instead_of:  # That history may then hold another job's segment ids.
        raise store.overtaken()
    in_store = UsedIds(history.next_id, history.births)
    used = memory.at_publishing(run.model, in_store, store.path, run.run_id)
    history = History(history.published, used.next_id, used.births)
    with exporting(run.run_id, run.saved.table.label_files, output, engine):
        store.publish(run.run_id, instead_of, history)
    if run.status != "published":
        run.status = run.summary["status"] = "published"
        store.write_summary(run.summary)
        if files.exists(run.report_path):  # It still says that the run is not published.
            page = files.read(run.report_path)
            files.write(run.report_path, _PAGE_NOTICE.sub(b"", page, count=1))
    store.prune(output.keep)


def stay_published(run: Run, output: OutputConfig, engine: Engine) -> None:
    """Apply `output` to the published run. That also finishes what a killed job left undone."""
    with exporting(run.run_id, run.saved.table.label_files, output, engine):
        if run.store.current() != run.run_id:
            raise run.store.overtaken()
    run.store.prune(output.keep)


def _output(run: Run, is_going_back: bool) -> OutputConfig:
    """Return what still holds of the run's `output`. Its `keep` never does."""
    then, plain = run.saved.settings.output, OutputConfig(path=run.store.path)
    export = named_export(then)
    # The store knows its fixed export better than an earlier run does.
    if export is None or (export.replace and is_going_back):
        return plain
    if files.real(then.path) != files.real(run.store.path):
        log.warning(f"{export.path} is left alone, since this run was made in {then.path}.")
        return plain
    if not export.replace and not export.holds(run.run_id):
        try:
            export.check_free()
        except ConfigError as occupied:
            log.warning(f"The run's own export is left out. {occupied}")
            return plain
    return plain.model_copy(update={"export": then.export, "replace": then.replace})


def _check_not_outdated(run: Run, published: Summary | None) -> None:
    """Refuse a held or staged run that would undo the rows published since it was made."""
    if published is None or not _has_older_rows(run, published):
        return
    ks = ",".join(str(level.k) for level in run.model.levels)
    same_cut = shell_command("cut", run.store.path, "--run", run.run_id, "-k", ks)
    commands = _commands_behind(run)
    remedy = "Make it again from today's rows."
    if commands:
        remedy = f"To make the same change on today's run: `{' && '.join(commands)}`."
    raise StoreError(
        f"Since run {run.run_id} was made from the rows of {run.summary['as_of']}, other rows "
        f"have been published, those of {published['as_of']}. It would put the older ones back. "
        f"{remedy} If you do want the older rows: `{same_cut}`."
    )


def _has_older_rows(run: Run, published: Summary) -> bool:
    own = run.summary
    published_then = _summary_if_any(run.store, own["parent_run"]) or own
    if _rows(published) in (_rows(own), _rows(published_then)):
        return False
    if own["command"] in ("cut", "edit"):
        return True
    if own["as_of"] != published["as_of"]:
        return own["as_of"] < published["as_of"]
    # Nothing shows whether two frames of one day hold the same rows.
    return own["run_id"] < published["run_id"] and own["input"]["path"] != [FRAME]


def _rows(summary: Summary) -> tuple[str, str, int]:
    return summary["input"]["fingerprint"], summary["as_of"], summary["rows"]


def _commands_behind(run: Run) -> list[str]:
    """Return the cuts and edits that led from a published run to this one, if any did."""
    store, published = run.store, run.store.history().published
    commands: list[str] = []
    step: Summary | None = run.summary
    while step and step.get("arguments"):
        commands.insert(0, shell_command(step["command"], store.path, *step["arguments"]))
        if step["source_run"] in published:
            return commands
        step = _summary_if_any(store, step["source_run"])
    return []


def _summary_if_any(store: Store, run_id: str | None) -> Summary | None:
    if run_id is not None:
        with suppress(StoreError):  # `publish` is also the way out of a damaged run.
            return store.summary(run_id)
    return None


def _check_readable(run: Run, engine: Engine) -> None:
    """Read all of a run's tables: anything may have happened to them since they were written."""
    label_files, expected_rows = run.saved.table.label_files, run.saved.table.rows
    check_present(run.path, label_files)
    for name in TABLES:
        readable_rows(f"{run.path}/{name}")
    paths = [f"{run.labels_path}/{name}" for name in label_files]
    n_rows = sum(engine.map("verify", readable_rows, paths))
    if n_rows != expected_rows:
        raise StoreError(f"{run.labels_path} is damaged: {n_rows:,} rows for {expected_rows:,}.")
