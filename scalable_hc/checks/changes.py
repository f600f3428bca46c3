"""The checks that stand between a finished run and publishing it.

Each looks at the worst case of what it is named for, and one that can no longer be made has failed.
"""

from dataclasses import dataclass, field
from datetime import date
from functools import cached_property
from typing import NamedTuple

import numpy as np

from scalable_hc.checks import Check
from scalable_hc.checks.drift import FeatureHistograms
from scalable_hc.checks.panel import Panel, PanelMoves, moves
from scalable_hc.config.settings import ChecksConfig
from scalable_hc.errors import listing

# Under this part of the usual share of ids found again, too few are left to judge by.
_LEAST_PART_OF_USUAL_IDS = 0.5
# Seasons and ageing add up over the months, so the baseline may be this many limits away.
_BASELINE_SLACK = 2.0
_MOST_NAMED = 30


@dataclass(frozen=True)
class Baseline:
    """The last run that a person made or accepted. Slow decay shows only against that."""

    run_id: str
    rows: int
    spread: FeatureHistograms


@dataclass(frozen=True)
class CheckHistory:
    """What a run passes on to the checks of the next."""

    baseline: Baseline | None = None  # none where the run is itself the baseline
    ids_found: float = 1.0  # as in `Changes`


class RunFacts(NamedTuple):
    """What two runs are compared by."""

    rows: int
    as_of: date
    ids: tuple[str, ...]  # the id's columns
    panel: Panel | None
    segment_of_leaf: np.ndarray
    history: CheckHistory


@dataclass(frozen=True)
class Changes:
    """A run beside the published one."""

    before: RunFacts
    now: RunFacts
    drift: dict[str, float] = field(default_factory=dict)  # by feature
    baseline: Baseline | None = None  # if that is older than the published run
    baseline_drift: dict[str, float] | None = None

    @property
    def had_ids(self) -> bool:
        return self.before.panel is not None and len(self.before.panel.hashes) > 0

    @cached_property
    def moves(self) -> PanelMoves | None:
        """None unless both runs have the same id columns."""
        before, now = self.before, self.now
        if not (before.panel and now.panel and before.ids == now.ids):
            return None
        return moves(before.panel, before.segment_of_leaf, now.panel, now.segment_of_leaf)

    def ids_began_to_repeat(self, limit: float) -> bool:
        before, now = self.before.panel, self.now.panel
        if not (before and now and self.before.ids == self.now.ids):
            return False
        return before.own_duplicate_share <= limit < now.own_duplicate_share

    @property
    def row_change(self) -> float:
        return abs(self.now.rows - self.before.rows) / self.before.rows

    @property
    def ids_found(self) -> float:
        """The share of the earlier ids that are here again, of as many as there is room for."""
        if self.moves is None or self.moves.kept is None:
            return 0.0
        found = self.moves.ids.sum() / (self.moves.ids.sum() + self.moves.left)
        return float(min(1, found * max(1, self.before.rows / self.now.rows)))


class _Finding(NamedTuple):
    value: float
    subject: str
    limit: float | None = None  # in place of the setting
    measured: bool = True
    others: str = ""


def run_checks(
    limits: ChecksConfig,
    panel: Panel | None,
    changes: Changes | None,
    *,
    id_is_set: bool,
    is_update: bool,
) -> list[Check]:
    """Return the checks that are on and apply.

    A fresh tree is expected to move rows, so only duplicate ids can hold back a `run`.
    """
    findings = {"duplicate_ids": _duplicates(panel)}
    if changes is not None:
        findings["row_change"] = _row_change(changes)
        findings["drift"] = _drift(changes, limits)
        findings["kept"] = _kept(changes)
        findings["as_of"] = _older_rows(changes)
    checks = []
    for name, finding in findings.items():
        limit = getattr(limits, name)
        if finding is None or limit is None:
            continue
        value, subject, own_limit, measured, others = finding
        limit = limit if own_limit is None else own_limit
        passed = measured and (value >= limit if name == "kept" else value <= limit)
        holds = is_update
        if name == "duplicate_ids":
            # A column that `auto` took for the id may always have repeated. It may not begin to.
            began = is_update and changes is not None and changes.ids_began_to_repeat(limit)
            holds = id_is_set or began
        checks.append(Check(name, value, limit, passed, holds, subject, measured, others))
    return checks


def _duplicates(panel: Panel | None) -> _Finding | None:
    share = panel.duplicate_share if panel else None
    return None if share is None else _Finding(share, "the share of rows whose id repeats")


def _row_change(changes: Changes) -> _Finding:
    baseline = changes.baseline
    # Tables grow for good reasons, but one that keeps shrinking is losing rows.
    lost = 0.0 if baseline is None else 1 - changes.now.rows / baseline.rows
    if baseline is not None and lost > changes.row_change:
        return _Finding(lost, f"the share of rows lost since run {baseline.run_id}")
    return _Finding(changes.row_change, "the relative change in rows")


def _drift(changes: Changes, limits: ChecksConfig) -> _Finding | None:
    """Return the finding of the feature that is worst for its limit, with others past theirs."""
    findings = []
    for name, index in changes.drift.items():
        limit, slow = limits.drift_of(name), (changes.baseline_drift or {}).get(name, 0)
        if limit is None:
            continue
        if changes.baseline and slow / _BASELINE_SLACK > index:
            since = f"{name!r} since run {changes.baseline.run_id}"
            findings.append((slow, since, limit * _BASELINE_SLACK))
        else:
            findings.append((index, repr(name), limit))
    if not findings:
        return None
    (index, name, limit), *rest = sorted(findings, key=lambda one: -one[0] / (one[2] or 1e-300))
    over = [f"that of {other} is {value:.4g}" for value, other, own in rest if value > own]
    subject = f"the population stability index of {name}"
    return _Finding(index, subject, limit, others=listing(over, _MOST_NAMED))


def _older_rows(changes: Changes) -> _Finding | None:
    published, own = changes.before.as_of, changes.now.as_of
    if own >= published:
        return None
    subject = f"the number of days from this run's as_of, {own}, to the published {published}"
    return _Finding((published - own).days, subject)


def _kept(changes: Changes) -> _Finding | None:
    usual = changes.before.history.ids_found
    if changes.had_ids and changes.ids_found < _LEAST_PART_OF_USUAL_IDS * usual:
        return _Finding(
            0.0,
            f"it cannot be measured, since only {changes.ids_found:.0%} of the published run's "
            "ids are in this table. Were they given another type, other values or nulls? "
            "If each table brings new rows, as with tickets, add --set checks.kept=null",
            measured=False,
        )
    if changes.moves is None or changes.moves.kept is None:
        return None
    return _Finding(changes.moves.kept, "the share of ids that stay in their segment")
