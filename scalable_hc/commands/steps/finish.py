"""The end of every job: describe the segments, check, write the run, and publish it."""

import logging
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any

import numpy as np
import pyarrow as pa

from scalable_hc import files, identity
from scalable_hc.arrays import to_numpy, whole
from scalable_hc.checks import Check
from scalable_hc.checks.changes import Baseline, Changes, CheckHistory, RunFacts, run_checks
from scalable_hc.checks.drift import FeatureHistograms, rows_for_drift
from scalable_hc.checks.panel import Panel, PanelPicker
from scalable_hc.commands.steps import summary as parts
from scalable_hc.commands.steps.outcome import Outcome
from scalable_hc.commands.steps.publishing import publish_run
from scalable_hc.config import yaml_text
from scalable_hc.describe.overview import Overview
from scalable_hc.describe.tree_top import SegmentSizes, has_many_segments
from scalable_hc.errors import HeldBack, shell_command
from scalable_hc.passes.job import Job
from scalable_hc.passes.members import pick_members
from scalable_hc.report.html import render_report
from scalable_hc.result import Run
from scalable_hc.store.model_folder import save_model
from scalable_hc.store.run_labels import RunLabels
from scalable_hc.store.saved import Saved
from scalable_hc.store.segment_tables import tables_of, write_segment_tables

log = logging.getLogger(__name__)


def finish(job: Job, outcome: Outcome, publish: bool) -> Run:
    """Return the finished run, or raise `HeldBack` with it."""
    store, output = job.store, job.config.output
    model = identity.with_used_ids(outcome.saved.model, job.used_ids)
    outcome = replace(outcome, saved=replace(outcome.saved, model=model))
    with files.syncing(f"{job.folder}/labels"):
        with job.engine.timing("profiles"):
            changes, check_history = None, CheckHistory()
            if job.previous is not None:
                changes, check_history = _compare(job.previous, outcome)
            checks = _checks(job, outcome, changes)
            holding = [check for check in checks if check.holds and not check.passed]
            status = "held" if holding else "published" if publish else "staged"
            if outcome.command == "update" and status != "published":
                # Only a person can publish it now, which makes it the baseline.
                check_history = replace(check_history, baseline=None)
            overview = _overview(job, outcome)
            summary = _summary(job, outcome, overview, changes, checks, status)
        descriptions = {segment["id"]: segment["description"] for segment in summary["segments"]}
        saved = replace(
            outcome.saved,
            check_history=check_history,
            descriptions=descriptions,
            held_by=tuple(holding),
        )
        _write_files(job, saved, overview, summary)
    summary["timings"] = _timings(job)
    store.seal(summary)

    run = Run(store, summary)
    run.saved = saved
    for note in summary["notes"]:
        log.warning(note)
    if run.status == "published":
        publish_run(run, job.previous.run_id if job.previous else None, output, job.engine)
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


def _compare(previous: Run, outcome: Outcome) -> tuple[Changes, CheckHistory]:
    """Return what changed, and what the next run's checks will need if this one passes its own."""
    before, now = (
        RunFacts(
            s.table.rows, s.table.as_of, s.ids, s.panel, s.model.segments_at(), s.check_history
        )
        for s in (previous.saved, outcome.saved)
    )
    if outcome.sample is None:  # The rows are an earlier run's own.
        return Changes(before, now), now.history

    before = before._replace(panel=_panel_in_todays_types(previous, outcome.saved))
    kept = previous.saved.row_stats
    histograms = FeatureHistograms.of(kept.encoder, kept.sample, kept.sample_weights)
    today = outcome.sample.thinned(rows_for_drift(kept.encoder))
    drift = histograms.drift(kept.encoder, today.rows, today.weights)
    if outcome.command != "update":
        return Changes(before, now, drift), CheckHistory()
    baseline = before.history.baseline
    since = baseline.spread.drift(kept.encoder, today.rows, today.weights) if baseline else None
    changes = Changes(before, now, drift, baseline, since)
    baseline = baseline or Baseline(previous.run_id, before.rows, histograms)
    return changes, CheckHistory(baseline, changes.ids_found if changes.had_ids else 1.0)


def _overview(job: Job, outcome: Outcome) -> Overview:
    saved, first_rows = outcome.saved, None
    if has_many_segments(saved.model):
        sizes, labels = SegmentSizes.of(saved.model), f"{job.folder}/labels"
        table = None if outcome.sample is None else outcome.sample.table
        first_rows = pick_members(sizes.ids[sizes.listed()], labels, saved, table, job.engine)
    return Overview(saved.model, saved.row_stats, job.recipe, job.config.cut.stability, first_rows)


def _write_files(job: Job, saved: Saved, overview: Overview, summary: dict[str, Any]) -> None:
    with job.engine.timing("save"), ThreadPoolExecutor(1) as background:
        settings = saved.resolved_settings()
        # Saving is mostly Arrow and waiting for the disk, so the page is made meanwhile.
        saving = [
            background.submit(save_model, job.folder, saved),
            background.submit(write_segment_tables, job.folder, tables_of(overview, saved.ids)),
            background.submit(files.write, f"{job.folder}/config.yaml", yaml_text.dump(settings)),
        ]
        with job.engine.timing("report"):
            page = render_report(overview, summary | {"timings": _timings(job)}, settings)
            files.write(summary["report_path"], page)
        for step in saving:
            step.result()


def _panel_in_todays_types(previous: Run, saved: Saved) -> Panel | None:
    """Return the published run's panel. If its ids have since become text, it is picked anew.

    Whole numbers in a CSV file turn to text with the first A12, and text has other hashes.
    """
    before = previous.saved
    retyped = saved.table.text_ids.formats.keys() - before.table.text_ids.formats.keys()
    retyped &= saved.table.text_formats.keys()
    if before.panel is None or before.ids != saved.ids or not retyped:
        return before.panel
    picker = PanelPicker(before.panel.threshold, seed=0)
    for group in RunLabels.of_run(previous.summary).groups:
        *columns, leaves = map(whole, group.read([*before.ids, "micro_cluster"]).columns)
        pairs = zip(before.ids, columns, strict=True)
        ids = [column.cast(pa.string()) if name in retyped else column for name, column in pairs]
        picker.add(ids, to_numpy(leaves, np.int32))
    return picker.panel()


def _checks(job: Job, outcome: Outcome, changes: Changes | None) -> list[Check]:
    if outcome.sample is None:  # These are an earlier run's rows, which were checked then.
        return list(outcome.saved.held_by)
    return run_checks(
        job.config.checks,
        outcome.saved.panel,
        changes,
        id_is_set=job.config.input.id != "auto",
        is_update=outcome.command == "update",
    )


def _summary(
    job: Job,
    outcome: Outcome,
    overview: Overview,
    changes: Changes | None,
    checks: list[Check],
    status: str,
) -> dict[str, Any]:
    saved, previous = outcome.saved, job.previous
    is_update = outcome.command == "update"
    summary = {
        "run_id": job.run_id,
        "parent_run": previous and previous.run_id,
        "source_run": outcome.source_run,
        "arguments": list(outcome.arguments),
        "command": outcome.command,
        "status": status,
        "finished_at": f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}",
        **job.store.places(job.run_id),
        **parts.about_table(saved),
        **parts.about_segments(overview, job.recipe, is_update),
        "next_id": saved.model.lineage.used.next_id,
        "changes": None,
        "checks": [check._asdict() for check in checks],
        "versions": parts.versions(),
    }
    if previous is not None and changes is not None:
        summary["changes"] = parts.about_changes(changes, previous.model, saved.model)
    reported = [f"{check}." for check in checks if not check.passed and not check.holds]
    too_small = parts.segments_under_min_share(
        saved.model, job.config.cut.min_share, job.store.path
    )
    return summary | {"notes": [*outcome.notes, *too_small, *parts.notes(summary), *reported]}


def _timings(job: Job) -> dict[str, float]:
    timings = job.engine.timings | {"total": time.perf_counter() - job.began}
    return {name: round(seconds, 3) for name, seconds in timings.items()}
