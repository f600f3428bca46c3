"""Makes a written run the one that readers get, in the store and in its exports."""

import logging
import re

from scalable_hc import files, identity
from scalable_hc.config.settings import OutputConfig
from scalable_hc.engine import Engine
from scalable_hc.model import UsedIds
from scalable_hc.result import Run
from scalable_hc.store.export import exporting
from scalable_hc.store.folders import History
from scalable_hc.store.run_labels import check_present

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
    check_present(run.path, run.saved.table.label_files)
    history = _history_with_ids_of(run, instead_of)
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


def _history_with_ids_of(run: Run, instead_of: str | None) -> History:
    """Return the store's history with the run's segment ids, unless others took them meanwhile."""
    history = run.store.history()
    if run.store.current() != instead_of:
        raise run.store.overtaken()
    in_store = UsedIds(history.next_id, history.births)
    used = identity.at_publishing(run.model, in_store, run.store.path, run.run_id)
    return History(history.published, used.next_id, used.births)
