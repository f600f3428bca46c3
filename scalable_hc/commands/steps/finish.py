"""The end of every job: describe the segments, check, write the run, and publish it."""

import logging
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any

from scalable_hc import identity
from scalable_hc.commands.steps import summary as parts
from scalable_hc.commands.steps.accounts import Account, account_of
from scalable_hc.commands.steps.changes import compare
from scalable_hc.commands.steps.notes import notes, segments_under_min_share
from scalable_hc.commands.steps.outcome import Outcome
from scalable_hc.commands.steps.publishing import exports_of, publish_run
from scalable_hc.config import yaml_text
from scalable_hc.config.settings import Config
from scalable_hc.errors import HeldBack, shell_command
from scalable_hc.passes.job import Job
from scalable_hc.result import Run
from scalable_hc.segments.checks import Changes, Check, Memory, run_checks
from scalable_hc.sources import files
from scalable_hc.store.model_folder import save_model
from scalable_hc.store.saved import Saved
from scalable_hc.store.segment_tables import write_segment_tables

log = logging.getLogger(__name__)


def check_export(config: Config) -> None:
    """Refuse at the start a job whose labels could not be exported at its end."""
    for export in exports_of(config.output):
        export.check_free()


def finish(job: Job, outcome: Outcome, publish: bool) -> Run:
    """Return the finished run, or raise `HeldBack` with it."""
    store, output = job.store, job.config.output
    model = identity.with_used_ids(outcome.saved.model, job.used_ids)
    outcome = replace(outcome, saved=replace(outcome.saved, model=model))
    with files.syncing(f"{job.folder}/labels"):
        with job.engine.timing("profiles"):
            changes, memory = None, Memory()
            if job.previous is not None:
                changes, memory = compare(job.previous, outcome)
            checks = _checks(job, outcome, changes)
            holding = [check for check in checks if check.holds and not check.passed]
            status = "held" if holding else "published" if publish else "staged"
            if outcome.command == "update" and status != "published":
                # Only a person can publish it now, which makes it the baseline.
                memory = replace(memory, baseline=None)
            account = account_of(job, outcome)
            summary = _summary(job, outcome, account, changes, checks, status)
        descriptions = {segment["id"]: segment["description"] for segment in summary["segments"]}
        saved = replace(
            outcome.saved, memory=memory, descriptions=descriptions, held_by=tuple(holding)
        )
        _write_files(job, saved, account, summary)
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


def _write_files(job: Job, saved: Saved, account: Account, summary: dict[str, Any]) -> None:
    with job.engine.timing("save"), ThreadPoolExecutor(1) as background:
        settings = saved.resolved_settings()
        # Saving is mostly Arrow and waiting for the disk, so the page is made meanwhile.
        saving = [
            background.submit(save_model, job.folder, saved),
            background.submit(write_segment_tables, job.folder, account.tables()),
            background.submit(files.write, f"{job.folder}/config.yaml", yaml_text.dump(settings)),
        ]
        with job.engine.timing("report"):
            page = account.page(summary | {"timings": _timings(job)}, settings)
            files.write(summary["report_path"], page)
        for step in saving:
            step.result()


def _checks(job: Job, outcome: Outcome, changes: Changes | None) -> list[Check]:
    if outcome.sample is None:  # These are an earlier run's rows, which were checked then.
        return list(outcome.saved.held_by)
    panel = outcome.saved.panel
    return run_checks(
        job.config.checks,
        panel.duplicate_share if panel else None,
        changes,
        id_is_set=job.config.input.id != "auto",
        is_update=outcome.command == "update",
    )


def _summary(
    job: Job,
    outcome: Outcome,
    account: Account,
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
        **parts.about_segments(saved, account.described, job.recipe, is_update),
        "next_id": saved.model.lineage.used.next_id,
        "changes": None,
        "checks": [check._asdict() for check in checks],
        "versions": parts.versions(),
    }
    if previous is not None and changes is not None:
        summary["changes"] = parts.about_changes(changes, previous.model, saved.model)
    reported = [f"{check}." for check in checks if not check.passed and not check.holds]
    too_small = segments_under_min_share(saved.model, job.config.cut.min_share, job.store.path)
    return summary | {"notes": [*outcome.notes, *too_small, *notes(summary), *reported]}


def _timings(job: Job) -> dict[str, float]:
    timings = job.engine.timings | {"total": time.perf_counter() - job.began}
    return {name: round(seconds, 3) for name, seconds in timings.items()}
