"""The checks that stand between a finished run and publishing it."""

from typing import Any, NamedTuple

from scalable_hc.config.settings import ChecksConfig


class Check(NamedTuple):
    name: str
    value: float
    limit: float
    passed: bool
    holds: bool  # whether failing keeps the run from being published
    subject: str

    def __str__(self) -> str:
        side = "below" if self.name == "kept" else "above"
        found = f"{self.subject} is {self.value:.4g}"
        return f"checks.{self.name}: {found}, {side} the limit of {self.limit:g}"


def run_checks(
    limits: ChecksConfig,
    duplicate_share: float | None,
    changes: dict[str, Any] | None,
    *,
    id_is_set: bool,
    is_update: bool,
) -> list[Check]:
    """Return the checks that are on and have something to measure.

    A fresh tree is expected to move rows, so only duplicate ids can hold back a `run`.
    """
    changes = changes or {}
    drift = changes.get("drift") or {}
    worst = max(drift, key=drift.__getitem__, default=None)
    measured = {
        "duplicate_ids": (duplicate_share, "the share of rows whose id repeats"),
        "row_change": (changes.get("row_change"), "the relative change in rows"),
        "drift": (drift.get(worst), f"the population stability index of {worst!r}"),
        "kept": (changes.get("kept"), "the share of ids that stay in their segment"),
    }
    checks = []
    for name, (value, subject) in measured.items():
        if value is not None and (limit := getattr(limits, name)) is not None:
            passed = value >= limit if name == "kept" else value <= limit
            holds = id_is_set if name == "duplicate_ids" else is_update
            checks.append(Check(name, value, limit, passed, holds, subject))
    return checks
