"""Compares a new run with the published one."""

from scalable_hc.commands.steps.outcome import Outcome
from scalable_hc.result import Run
from scalable_hc.segments.checks import Baseline, Changes, Memory
from scalable_hc.segments.drift import Spread
from scalable_hc.segments.panel import moves

# More of today's rows than this would not make the drift any more precise.
_DRIFT_VALUES = 2 << 20
_FEWEST_DRIFT_ROWS = 8_192


def compare(previous: Run, outcome: Outcome) -> tuple[Changes, Memory]:
    """Return what changed, and what the next run's checks will need if this one passes its own."""
    before, saved = previous.saved, outcome.saved
    moved, duplicates = None, None
    if before.panel and saved.panel and before.ids == saved.ids:
        segments_before, segments = before.model.segments_at(), saved.model.segments_at()
        moved = moves(before.panel, segments_before, saved.panel, segments)
        duplicates = (before.panel.own_duplicate_share, saved.panel.own_duplicate_share)
    had_ids = before.panel is not None and len(before.panel.hashes) > 0
    if outcome.sample is None:  # The rows are an earlier run's own.
        changes = Changes(before.table.rows, saved.table.rows, had_ids, moved, drift={})
        return changes, saved.memory

    encoder, spread = before.row_stats.encoder, Spread.of(before.row_stats)
    today = outcome.sample.thinned(max(_FEWEST_DRIFT_ROWS, _DRIFT_VALUES // encoder.width))
    baseline = before.memory.baseline if outcome.command == "update" else None
    baseline_drift = None
    if baseline is not None:
        baseline_drift = baseline.spread.drift(encoder, today.rows, today.weights)
    changes = Changes(
        rows_before=before.table.rows,
        rows=saved.table.rows,
        had_ids=had_ids,
        moves=moved,
        drift=spread.drift(encoder, today.rows, today.weights),
        baseline=baseline,
        baseline_drift=baseline_drift,
        usual_ids_found=before.memory.ids_found,
        as_of=(before.table.as_of, saved.table.as_of),
        duplicates=duplicates,
    )
    if outcome.command != "update":
        return changes, Memory()
    baseline = baseline or Baseline(previous.run_id, before.table.rows, spread)
    return changes, Memory(baseline, changes.ids_found if had_ids else 1.0)
