"""The end of every job: describe the segments, check, write the run, and publish it."""

import logging
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Any

from scalable_hc import files
from scalable_hc.checks.drift import CheckHistory
from scalable_hc.commands.changes import Changes, run_checks
from scalable_hc.commands.job import Job
from scalable_hc.commands.publish import publish_run
from scalable_hc.commands.summary import Origin, Summary, notes_on
from scalable_hc.config import yaml_text
from scalable_hc.describe.overview import Overview
from scalable_hc.describe.tree_top import has_many_segments
from scalable_hc.errors import HeldBack, shell_command
from scalable_hc.identity import memory
from scalable_hc.passes import duplicates
from scalable_hc.passes.members import pick_members
from scalable_hc.passes.sample import TableSample
from scalable_hc.report.html import render_report
from scalable_hc.result import Run
from scalable_hc.store.model_folder import save_model
from scalable_hc.store.saved import Saved
from scalable_hc.store.segment_tables import tables_of, write_segment_tables

log = logging.getLogger(__name__)


def finish(
    job: Job,
    origin: Origin,
    saved: Saved,
    sample: TableSample | None,
    notes: Sequence[str],
    publish: bool,
) -> Run:
    """Finish a run whose labels are written. Return it, or raise `HeldBack` with it.

    `sample` is of today's table, and None where the rows are an earlier run's own.
    """
    store, previous, is_update = job.store, job.previous, origin.command == "update"
    saved = replace(saved, model=memory.with_used_ids(saved.model, job.used_ids))
    n_duplicates = None
    if duplicates.are_sought(saved):
        if is_update or not duplicates.rows_are_leaves(saved):
            notes = [*notes, duplicates.LEFT_OUT]
        else:
            with job.engine.timing("duplicates"):
                n_duplicates = duplicates.mark(job.labels_path, saved, job.engine.threads)
    with files.syncing(job.labels_path):
        with job.engine.timing("profiles"):
            changes = Changes(previous, saved, sample, is_update) if previous else None
            history = changes.history if changes else CheckHistory()
            checks = run_checks(saved, changes, is_update) if sample else list(saved.held_by)
            holding = tuple(check for check in checks if check.holds and not check.passed)
            status = "held" if holding else "published" if publish else "staged"
            if is_update and status != "published":
                # Only a person can publish it now, which makes it the baseline.
                history = replace(history, baseline=None)
            overview = _overview(job, saved, sample)
            summary = Summary(job, origin, saved, overview, changes, checks, status)
            summary.duplicates = n_duplicates
            summary.notes = [*notes, *notes_on(summary, saved, overview)]
        described = {segment.id: segment.description for segment in overview.segments[summary.k]}
        saved = replace(saved, check_history=history, descriptions=described, held_by=holding)
        _write_files(job, saved, overview, summary)
    run = Run(store, _with_timings(summary, job))
    run.saved = saved
    store.seal(run.summary)

    for note in summary.notes:
        log.warning(note)
    if status == "published":
        publish_run(run, previous.run_id if previous else None, saved.settings.output, job.engine)
    else:
        store.keep_unpublished(run.run_id)
    if holding:
        raise HeldBack(
            f"Run {run.run_id} is written but not published:\n"
            + "".join(f"  {check}\n" for check in holding)
            + f"To accept it: {shell_command('publish', store.path, run.run_id)}",
            run,
        )
    return run


def _overview(job: Job, saved: Saved, sample: TableSample | None) -> Overview:
    first_rows = None
    if has_many_segments(saved.model):
        table = sample.table if sample else None
        first_rows = pick_members(job.labels_path, saved, table, job.engine)
    recipe, stability = job.recipe(saved.settings), saved.settings.cut.stability
    return Overview(saved.model, saved.row_stats, saved.outliers, recipe, stability, first_rows)


def _write_files(job: Job, saved: Saved, overview: Overview, summary: Summary) -> None:
    with job.engine.timing("save"), ThreadPoolExecutor(1) as background:
        settings = saved.resolved_settings()
        # Saving is mostly Arrow and waiting for the disk, so the page is made meanwhile.
        saving = [
            background.submit(save_model, job.folder, saved),
            background.submit(write_segment_tables, job.folder, tables_of(overview, saved.ids)),
            background.submit(files.write, f"{job.folder}/config.yaml", yaml_text.dump(settings)),
        ]
        with job.engine.timing("report"):
            page = render_report(overview, _with_timings(summary, job), settings)
            files.write(summary.report_path, page)
        for step in saving:
            step.result()


def _with_timings(summary: Summary, job: Job) -> dict[str, Any]:
    timings = job.engine.timings | {"total": time.perf_counter() - job.began}
    return summary.as_json() | {"timings": {name: round(s, 3) for name, s in timings.items()}}
