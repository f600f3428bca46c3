"""The end of every job: describe the segments, check, write the run, and publish it."""

import logging
import time
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from scalable_hc import limits
from scalable_hc.commands import summary as parts
from scalable_hc.commands.publish import export_labels
from scalable_hc.config import yaml_text
from scalable_hc.core.model import Model
from scalable_hc.errors import ConfigError, HeldBack, shell_command
from scalable_hc.passes.job import Job
from scalable_hc.passes.survey import Survey
from scalable_hc.report.html import render_report
from scalable_hc.result import Run
from scalable_hc.segments.checks import Check, run_checks
from scalable_hc.segments.overview import Overview
from scalable_hc.segments.stability import MOST_LEAVES_BY_DEFAULT, stability, staleness
from scalable_hc.sources import files
from scalable_hc.store.saved_model import Saved, save_model
from scalable_hc.store.segment_tables import write_segment_tables

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Labelled:
    """A run whose labels are written."""

    command: str
    saved: Saved
    about_table: dict[str, Any]
    survey: Survey | None


def check_segment_count(model: Model) -> None:
    if (k := model.levels[0].k) > limits.SEGMENTS:
        raise ConfigError(
            f"cut.height gives {k:,} segments, over the limit of {limits.SEGMENTS:,}. Raise it: "
            f"the last merge is at {model.tree.matrix[-1, 2]:.4g}."
        )


def finish(job: Job, labelled: Labelled, publish: bool) -> Run:
    """Return the finished run, or raise `HeldBack` with it."""
    saved, store, output = labelled.saved, job.store, job.config.output
    with files.syncing(f"{job.folder}/labels"):
        with job.engine.timing("profiles"):
            overview = _overview(job, saved)
            summary, checks = _summary(job, labelled, overview)
        holding = [check for check in checks if check.holds and not check.passed]
        summary["status"] = "held" if holding else "published" if publish else "staged"
        _write_files(job, saved, overview, summary)
    summary["timings"] = _timings(job)
    store.seal(summary)

    run = Run(store, summary)
    run.saved = saved
    for note in summary["notes"]:
        log.warning(note)
    if run.status == "published":
        store.publish(run.run_id, instead_of=summary["parent_run"])
        if isinstance(output.keep, int):
            store.prune(output.keep)
        export_labels(run, output.export, job.engine)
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


def _write_files(job: Job, saved: Saved, overview: Overview, summary: dict[str, Any]) -> None:
    with job.engine.timing("save"):
        settings = saved.resolved_settings()
        files.write(f"{job.folder}/config.yaml", yaml_text.dump(settings))
        save_model(f"{job.folder}/model", saved)
        write_segment_tables(job.folder, overview)
    with job.engine.timing("report"):
        page = render_report(overview, summary | {"timings": _timings(job)}, settings)
        files.write(summary["report_path"], page)


def _overview(job: Job, saved: Saved) -> Overview:
    wanted = job.config.cut.stability
    if wanted is None:
        wanted = len(saved.model.leaves) <= MOST_LEAVES_BY_DEFAULT
    found = stability(saved.model, saved.row_stats, job.plan) if wanted else {}
    return Overview(saved.model, saved.row_stats, saved.suggestion, found)


def _summary(
    job: Job, labelled: Labelled, overview: Overview
) -> tuple[dict[str, Any], list[Check]]:
    saved, previous, is_update = labelled.saved, job.previous, labelled.command == "update"
    highest_id = max(int(level.ids.max()) for level in saved.model.levels)
    stale = staleness(overview.tree_top, job.engine.threads) if is_update else None
    summary = {
        "run_id": job.run_id,
        "parent_run": previous and previous.run_id,
        "command": labelled.command,
        "status": None,
        "finished_at": f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}",
        **job.store.places(job.run_id),
        **labelled.about_table,
        **parts.about_segments(overview, stale, job.plan.k is None and job.plan.height is None),
        "next_id": max(job.unused_id, highest_id + 1),
    }
    changes = parts.about_changes(previous, saved, summary, labelled.survey) if previous else None
    checks = []
    if labelled.survey is not None:  # A cut has the published run's rows, which were accepted.
        duplicates = saved.panel.duplicate_share if saved.panel else None
        id_is_set = job.config.input.id != "auto"
        checks = run_checks(
            job.config.checks, duplicates, changes, id_is_set=id_is_set, is_update=is_update
        )
    reported = [f"{check}." for check in checks if not check.passed and not check.holds]
    summary |= {
        "changes": changes,
        "checks": [check._asdict() for check in checks],
        "notes": parts.notes(summary) + reported,
        "versions": parts.versions(),
    }
    return summary, checks


def _timings(job: Job) -> dict[str, float]:
    timings = job.engine.timings | {"total": time.perf_counter() - job.began}
    return {name: round(seconds, 3) for name, seconds in timings.items()}
