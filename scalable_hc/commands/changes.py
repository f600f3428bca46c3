"""A run beside the published one, and the checks that stand between it and publishing.

Each looks at the worst case of what it is named for, and one that can no longer be made has failed.
"""

import numpy as np
import pyarrow as pa

from scalable_hc.arrays import as_type, to_numpy, whole
from scalable_hc.checks import Check
from scalable_hc.checks.drift import Baseline, CheckHistory, FeatureHistograms, rows_for_drift
from scalable_hc.checks.panel import Panel, PanelMoves, PanelPicker, moves
from scalable_hc.errors import ConfigError, did_you_mean, listing
from scalable_hc.passes.sample import TableSample
from scalable_hc.result import Run
from scalable_hc.store.run_labels import RunLabels
from scalable_hc.store.saved import Saved

# Under this part of the usual share of ids found again, too few are left to judge by.
_LEAST_PART_OF_USUAL_IDS = 0.5
# Seasons and ageing add up over the months, so the baseline may be this many limits away.
_BASELINE_SLACK = 2.0
_MOST_NAMED = 30


class Changes:
    """A run beside the published one. `history` is for the next run, if this one passes."""

    def __init__(
        self, previous: Run, now: Saved, sample: TableSample | None, is_update: bool
    ) -> None:
        """`sample` is of today's table, and None where the rows are an earlier run's own."""
        before = previous.saved
        self.before, self.now = before, now
        self.row_change = abs(now.table.rows - before.table.rows) / before.table.rows
        self.drift: dict[str, float] = {}  # by feature
        self.baseline: Baseline | None = None  # if that is older than the published run
        self.baseline_drift: dict[str, float] | None = None
        self.history = now.check_history

        self._panel = before.panel if sample is None else _panel_in_todays_types(previous, now)
        self.moves: PanelMoves | None = None  # unless both runs have the same id columns
        if self._panel and now.panel and before.ids == now.ids:
            segments_before, segments = before.model.segments_at(), now.model.segments_at()
            self.moves = moves(self._panel, segments_before, now.panel, segments)
        if sample is None:
            return

        kept = before.row_stats
        histograms = FeatureHistograms.of(kept.encoder, kept.sample, kept.sample_weights)
        today = sample.thinned(rows_for_drift(kept.encoder))
        self.drift = histograms.drift(kept.encoder, today.rows, today.weights)
        self.history = CheckHistory()
        if is_update:
            if baseline := before.check_history.baseline:
                self.baseline = baseline
                self.baseline_drift = baseline.spread.drift(kept.encoder, today.rows, today.weights)
            baseline = baseline or Baseline(previous.run_id, before.table.rows, histograms)
            self.history = CheckHistory(baseline, self._ids_found)

    @property
    def _ids_found(self) -> float:
        """The share of the earlier ids that are here again, of as many as there is room for."""
        if self._panel is None or not len(self._panel.hashes):
            return 1.0
        if self.moves is None or self.moves.kept is None:
            return 0.0
        found = self.moves.ids.sum() / (self.moves.ids.sum() + self.moves.left)
        return float(min(1, found * max(1, self.before.table.rows / self.now.table.rows)))

    def ids_began_to_repeat(self, limit: float) -> bool:
        before, now = self._panel, self.now.panel
        if not (before and now and self.moves):
            return False
        return before.own_duplicate_share <= limit < now.own_duplicate_share

    def checks(self) -> list[Check]:
        """Return those that are on and apply."""
        found = self._check_rows(), self._check_drift(), self._check_kept(), self._check_as_of()
        return [check for check in found if check is not None]

    def _check_rows(self) -> Check | None:
        limit, baseline = self.now.settings.checks.row_change, self.baseline
        if limit is None:
            return None
        # Tables grow for good reasons, but one that keeps shrinking is losing rows.
        if baseline and (lost := 1 - self.now.table.rows / baseline.rows) > self.row_change:
            subject = f"the share of rows lost since run {baseline.run_id}"
            return Check.of("row_change", lost, limit, subject)
        return Check.of("row_change", self.row_change, limit, "the relative change in rows")

    def _check_drift(self) -> Check | None:
        """Check the feature that is worst for its limit, and name others that are past theirs."""
        findings = []
        for name, index in self.drift.items():
            limit = self.now.settings.checks.drift_of(name)
            if limit is None:
                continue
            slow = (self.baseline_drift or {}).get(name, 0)
            if self.baseline and slow / _BASELINE_SLACK > index:
                since = f"{name!r} since run {self.baseline.run_id}"
                findings.append((slow, since, limit * _BASELINE_SLACK))
            else:
                findings.append((index, repr(name), limit))
        if not findings:
            return None
        findings.sort(key=lambda one: -one[0] / (one[2] or 1e-300))
        (index, name, limit), *rest = findings
        over = [f"that of {other} is {value:.4g}" for value, other, own in rest if value > own]
        subject = f"the population stability index of {name}"
        return Check.of("drift", index, limit, subject, others=listing(over, _MOST_NAMED))

    def _check_kept(self) -> Check | None:
        limit = self.now.settings.checks.kept
        if limit is None:
            return None
        if self._ids_found < _LEAST_PART_OF_USUAL_IDS * self.before.check_history.ids_found:
            why = (
                f"it cannot be measured, since only {self._ids_found:.0%} of the published run's "
                "ids are in this table. Were they given another type, other values or nulls? "
                "If each table brings new rows, as with tickets, add --set checks.kept=null"
            )
            return Check("kept", 0.0, limit, passed=False, holds=True, subject=why, measured=False)
        if self.moves is None or self.moves.kept is None:
            return None
        subject = "the share of ids that stay in their segment"
        return Check.of("kept", self.moves.kept, limit, subject)

    def _check_as_of(self) -> Check | None:
        published, own = self.before.table.as_of, self.now.table.as_of
        limit = self.now.settings.checks.as_of
        if limit is None or own >= published:
            return None
        subject = f"the number of days from this run's as_of, {own}, to the published {published}"
        return Check.of("as_of", (published - own).days, limit, subject)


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
        ids = [
            as_type(column, pa.string()) if name in retyped else column for name, column in pairs
        ]
        picker.add(ids, to_numpy(leaves, np.int32))
    return picker.panel()


def run_checks(saved: Saved, changes: Changes | None, is_update: bool) -> list[Check]:
    """Return the checks that are on and apply.

    A fresh tree is expected to move rows, so only duplicate ids can hold back a `run`.
    """
    limits, names = saved.settings.checks, ["*", *(column.name for column in saved.table.columns)]
    for name in limits.drift if isinstance(limits.drift, dict) else ():
        if name not in names:
            raise ConfigError(
                f"checks.drift names no column: {name!r}. {did_you_mean(name, names)}"
            )
    checks = [check._replace(holds=is_update) for check in changes.checks()] if changes else []
    share, limit = saved.panel.duplicate_share if saved.panel else None, limits.duplicate_ids
    if share is None or limit is None:
        return checks
    # A column that `auto` took for the id may always have repeated. It may not begin to.
    began = is_update and changes is not None and changes.ids_began_to_repeat(limit)
    duplicates = Check.of("duplicate_ids", share, limit, "the share of rows whose id repeats")
    return [duplicates._replace(holds=saved.settings.input.id != "auto" or began), *checks]
