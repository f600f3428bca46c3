"""Makes a written run the one that readers get, in the store and in its exports."""

import logging
import re
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial

from scalable_hc import files, identity
from scalable_hc.config.settings import OutputConfig
from scalable_hc.engine import Engine
from scalable_hc.model import UsedIds
from scalable_hc.result import Run
from scalable_hc.store import fixed_export, integrity
from scalable_hc.store.export import ResultFolder, copy_part
from scalable_hc.store.fixed_export import FixedExport
from scalable_hc.store.folders import Store
from scalable_hc.store.history import History
from scalable_hc.store.old_exports import unrecorded_export

log = logging.getLogger(__name__)

# Users' text is escaped, so it can neither begin nor end a match. The second form is format 1's.
_PAGE_NOTICE = re.compile(
    rb'<aside id="status">.*?</aside>|<p class="note">This run was (held|staged).*?</p>', re.DOTALL
)


def publish_run(run: Run, instead_of: str | None, output: OutputConfig, engine: Engine) -> None:
    """Commit a run, export its labels, and delete the runs beyond `output.keep`.

    The caller holds the store, and `instead_of` is the run that was published when it took it.
    """
    store = run.store
    integrity.check_present(run.path, run.saved.table.label_files)
    history = _history_with_ids_of(run, instead_of)
    with _exporting(run, output, engine):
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
    with _exporting(run, output, engine):
        if run.store.current() != run.run_id:
            raise run.store.overtaken()
    run.store.prune(output.keep)


def _history_with_ids_of(run: Run, instead_of: str | None) -> History:
    """Return the store's history with the run's segment ids, unless others took them meanwhile."""
    history = run.store.history()
    if run.store.current() != instead_of:
        raise run.store.overtaken()
    in_store = UsedIds(history.next_id, history.births)
    used = identity.at_publishing(run.model, in_store, run.store.path, run.run_id)
    return History(history.published, used.next_id, used.births)


def named_export(output: OutputConfig) -> ResultFolder | None:
    """Return the folder of `output.export`. With `output.replace` it is the fixed export."""
    if output.export is None:
        return None
    store = files.real(output.path) if output.replace else None
    return ResultFolder(output.export, "export", output.replace, store, "output.export")


def exports_of(output: OutputConfig) -> list[ResultFolder]:
    """Return the folders that get the labels when a run is published with these settings."""
    named = named_export(output)
    exports = [named] if named else []
    if named and named.replace:  # It takes the place of an earlier fixed export.
        return exports
    fixed = _fixed_export(Store(output.path))
    if fixed and fixed.belongs_to(output.path):
        way_out = f"end this export by deleting {fixed_export.record_path(output.path)}"
        address = files.real(output.path)
        exports.append(
            ResultFolder(fixed.folder, "export", True, address, "The fixed export", way_out)
        )
    return exports


def _fixed_export(store: Store) -> FixedExport | None:
    with files.explained(f"read the fixed export of {store.path}"):
        return fixed_export.recorded(store.path) or unrecorded_export(store)


@contextmanager
def _exporting(run: Run, output: OutputConfig, engine: Engine) -> Iterator[None]:
    """Copy the labels before the block, and put them in place after it.

    So a run whose labels cannot be exported is not published either.
    """
    # Where `output.export` names the fixed export, that comes last and counts.
    exports = list({files.real(export.path): export for export in exports_of(output)}.values())
    with ExitStack() as afterwards:
        for export in exports:
            if not export.holds(run.run_id):
                waiting = afterwards.enter_context(export.writing(run.run_id))
                copy = partial(copy_part, run.labels_path, waiting)
                list(engine.map("export", copy, run.saved.table.label_files))
        _record_fixed_export(run.store, exports)
        yield


def _record_fixed_export(store: Store, exports: Sequence[ResultFolder]) -> None:
    for export in exports:
        if export.store is not None:
            fixed_export.record(FixedExport(export.path, export.store))
            return
    if other := _fixed_export(store):
        log.warning(
            f"{other.folder} is left alone, since it is the export of the store at {other.store}. "
            "If that store has moved here, give output.export and output.replace once more."
        )
