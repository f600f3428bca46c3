"""A new run's summary.json, and its notes: what a reader of the segments should know.

A new key is a field of `Summary`, and a line of `summarise`. docs/store.md explains the keys.
"""

import platform
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from datetime import UTC, datetime
from typing import Any, NamedTuple

import numba
import numpy as np
import pyarrow as pa

from scalable_hc import __version__
from scalable_hc.checks import Check
from scalable_hc.checks.changes import Changes
from scalable_hc.cluster.min_share import small_segments
from scalable_hc.cluster.oddness import OUTLIER
from scalable_hc.cluster.recipe import Recipe
from scalable_hc.cluster.tree.cut import count_inversions, is_tied
from scalable_hc.commands.job import Job
from scalable_hc.describe.odd_groups import MovedMean
from scalable_hc.describe.overview import Overview
from scalable_hc.describe.quality import STALE_RATIO, CutScores, is_outgrown, staleness
from scalable_hc.describe.tree_top import SegmentSizes
from scalable_hc.engine import DASK_VERSION
from scalable_hc.errors import counted, listing, shell_command
from scalable_hc.model import Model
from scalable_hc.store.saved import ColumnFacts, InputFacts, Saved, as_json
from scalable_hc.wording import amount

type Record = dict[str, Any]

_LOW_RECALL = 0.9
_NOTABLE_GAIN = 0.02  # in the silhouette, or in the variance explained
_MOST_LISTED = 30


class Origin(NamedTuple):
    """How a run came to be."""

    command: str
    source_run: str | None = None  # the run whose labels `cut` or `edit` started from
    arguments: Sequence[str] = ()  # the options by which they would do the same to another run


class Quality(NamedTuple):
    """How well the first level's segments fit the rows."""

    scores: CutScores
    squared_error: float
    staleness: float | None  # after an update: the error, as a multiple of a fresh model's
    stale: bool


@dataclass(kw_only=True)
class Summary:
    """The keys of summary.json, in its order."""

    run_id: str
    parent_run: str | None
    source_run: str | None
    arguments: list[str]
    command: str
    status: str
    finished_at: str
    labels_path: str
    report_path: str
    as_of: str
    input: InputFacts
    rows: int
    features: list[str]
    left_out: dict[str, str]
    columns: tuple[ColumnFacts, ...]
    label_files: list[str]
    k: int
    segments: list[Record]
    levels: list[Record]
    outliers: int
    odd_groups: list[Record]
    duplicates: int | None = None
    outcomes: list[Record]
    influence: dict[str, float]
    alike_columns: list[list[str]]
    tree: Record
    quality: Quality
    suggestion: Record
    candidates: list[Record]
    next_id: int
    changes: Record | None
    checks: list[Check]
    versions: dict[str, str]
    notes: list[str] = field(default_factory=list)

    def as_json(self) -> Record:
        quality = self.quality._asdict()
        scores = {
            name: value for name, value in asdict(quality.pop("scores")).items() if name != "k"
        }
        columns = as_json(self.columns)
        return vars(self) | {
            "input": as_json(self.input),
            "columns": [{key: v for key, v in one.items() if v is not None} for one in columns],
            "quality": scores | quality,
            "checks": [check._asdict() for check in self.checks],
        }


def summarise(
    job: Job,
    origin: Origin,
    saved: Saved,
    overview: Overview,
    changes: Changes | None,
    checks: list[Check],
    status: str,
) -> Summary:
    model, table, stats, previous = saved.model, saved.table, saved.row_stats, job.previous
    k, recipe = model.levels[0].k, job.recipe(saved.settings)
    levels = {n: [one.as_json() for one in overview.listed(n)] for n in overview.segments}
    odd_groups = overview.odd_rows.groups(overview.profiles.medians[-1])
    influence = {}
    if overview.tree_top.largest is None:
        influence = dict(zip(stats.encoder.spans, overview.influence(k).tolist(), strict=True))
    versions = {"scalable_hc": __version__, "python": platform.python_version()}
    versions |= {module.__name__: module.__version__ for module in (np, numba, pa)}
    return Summary(
        run_id=job.run_id,
        parent_run=previous.run_id if previous else None,
        source_run=origin.source_run,
        arguments=list(origin.arguments),
        command=origin.command,
        status=status,
        finished_at=f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}",
        labels_path=job.labels_path,
        report_path=f"{job.folder}/report.html",
        as_of=table.as_of.isoformat(),
        input=table.input,
        rows=table.rows,
        features=[column.name for column in stats.encoder.features],
        left_out={c.name: c.reason for c in table.columns if c.role != "feature"},
        columns=table.columns,
        label_files=list(table.label_files),
        k=k,
        segments=levels[k],
        levels=[{"k": n, "segments": segments} for n, segments in levels.items()],
        outliers=saved.outliers.rows,
        odd_groups=[group._asdict() for group in odd_groups],
        outcomes=[outcome.overall(k) for outcome in overview.outcomes],
        influence=influence,
        alike_columns=[list(group) for group in overview.row_stats.alike],
        tree=_about_tree(model),
        quality=_quality(overview, recipe, origin.command == "update"),
        suggestion=_about_suggestion(overview, recipe),
        candidates=[
            {
                key: value
                for key, value in one._asdict().items()
                if key != "point" and value is not None
            }
            for one in saved.candidates
        ],
        next_id=model.lineage.used.next_id,
        changes=_about_changes(changes, previous.saved, saved) if previous and changes else None,
        checks=checks,
        versions=versions | {"dask": DASK_VERSION},
    )


def _quality(overview: Overview, recipe: Recipe, is_update: bool) -> Quality:
    model, k = overview.model, overview.model.levels[0].k
    stale_by = staleness(model, recipe) if is_update else None
    outgrown = is_update and is_outgrown(model, overview.row_stats)
    is_stale = outgrown or (stale_by or 0) > STALE_RATIO
    return Quality(overview.scores[k], overview.tree_top.sq_error(k), stale_by, is_stale)


def _about_suggestion(overview: Overview, recipe: Recipe) -> Record:
    suggestion = overview.model.suggestion
    assert suggestion is not None
    scores = {k: asdict(of_k) for k, of_k in overview.scores.items()}
    return {
        **scores.get(suggestion.k, {"k": suggestion.k}),
        "chosen": recipe.chooses_k,
        "clear": suggestion.clear,
        "reason": suggestion.reason,
        "rule": suggestion.rule,
        "measure": suggestion.measure,
        "curve": [{"k": k, "value": value} for k, value in suggestion.curve],
        "runners_up": [scores.get(other, {"k": other}) for other in suggestion.runners_up],
    }


def _about_tree(model: Model) -> Record:
    leaves, is_genie = model.leaves, model.method.traits.evens_sizes
    return {
        "linkage": model.method.linkage,
        "linkage_reason": model.why_linkage,
        "gini_threshold": model.method.gini_threshold if is_genie else None,
        "smoothing": model.method.smoothing if is_genie else None,
        "metric": model.method.metric,
        "neighbors": model.method.neighbors,
        "search": "exact" if model.tree.recall is None else "approximate",
        "recall": model.tree.recall,
        "leaves": len(leaves),
        "cells": model.n_cells,
        # An update brings rows that are not the leaves themselves.
        "exact": leaves.centres.exact and not leaves.sq_errors.any(),
        "graph_parts": model.tree.parts if model.method.neighbors else None,
        "inversions": count_inversions(model.tree.matrix),
        "cut_on_tie": _is_cut_on_tie(model),
    }


def _is_cut_on_tie(model: Model) -> bool:
    # Cells are joined no lower than any merge inside one, which is no true tie.
    k = model.levels[0].k
    return is_tied(model.tree.matrix, k) and k > (model.n_cells or 0)


def _about_changes(changes: Changes, before: Saved, now: Saved) -> Record:
    old, new = SegmentSizes.of(before.model), SegmentSizes.of(now.model)
    listed = np.union1d(old.ids[old.listed()], new.ids[new.listed()])
    if before.outliers.rows or now.outliers.rows:
        listed = np.append(listed, OUTLIER)
    (rows_before, shares_before), (rows, shares) = _sizes(before, listed), _sizes(now, listed)
    record: Record = {
        "rows_before": changes.before.rows,
        "row_change": changes.row_change,
        "sizes": [
            {
                "id": segment,
                "rows_before": rows_before.get(segment),
                "rows": rows.get(segment),
                "share_before": shares_before.get(segment),
                "share": shares.get(segment),
            }
            for segment in listed.tolist()
        ],
        "drift": changes.drift,
        "baseline_run": changes.baseline and changes.baseline.run_id,
        "baseline_drift": changes.baseline_drift,
        "kept": None,
        "moves": None,
    }
    moved = changes.moves
    if moved is None:
        return record
    total, from_listed = int(moved.ids.sum()), np.isin(moved.pairs[:, 0], listed)
    counts = zip(moved.pairs[from_listed].tolist(), moved.ids[from_listed].tolist(), strict=True)
    return record | {
        "kept": moved.kept,
        "sampled_share": moved.sampled_share,
        "ids_compared": total,
        "ids_arrived": moved.arrived,
        "ids_left": moved.left,
        "moves": [
            {"from": source, "to": target, "ids": ids, "share": ids / total}
            for (source, target), ids in counts
        ],
    }


def _sizes(saved: Saved, ids: np.ndarray) -> tuple[dict[int, int], dict[int, float]]:
    """Return the rows and the shares of the outliers, and of those `ids` that are segments."""
    outliers = saved.outliers
    sizes = SegmentSizes.of(saved.model, outliers.weight)
    places = {int(sizes.ids[at]): at for at in np.flatnonzero(np.isin(sizes.ids, ids))}
    rows = {id_: int(sizes.rows[at]) for id_, at in places.items()}
    shares = {id_: float(sizes.shares[at]) for id_, at in places.items()}
    return rows | {OUTLIER: outliers.rows}, shares | {OUTLIER: outliers.share}


def notes_on(summary: Summary, saved: Saved, overview: Overview) -> list[str]:
    settings = saved.settings
    return [
        *_notes_on_small_segments(saved.model, settings.cut.min_share, settings.output.path),
        *_notes_on_model(saved.model, summary.quality, summary.status),
        *_notes_on_fresh_run(summary, saved),
        *_notes_on_moved_means(overview.odd_rows.moved_means(), settings.cut.outliers),
        *_notes_on_columns(summary.columns),
        *_notes_on_rows(summary.input),
        *(f"{check}." for check in summary.checks if not check.passed and not check.holds),
    ]


def _notes_on_small_segments(model: Model, share: float, store: str) -> list[str]:
    """Rows move over time, and only a person should decide that segments change for that."""
    small = small_segments(model.finest, model.leaves.weights, share)
    if not small:
        return []
    found = listing((f"segment {id_} ({own:.2%})" for id_, own in small.items()), _MOST_LISTED)
    ks = ",".join(str(level.k) for level in model.levels)
    command = shell_command("cut", store, "-k", ks, "--set", f"cut.min_share={share:g}")
    if model.finest.k != model.levels[0].k:  # `edit` would take these ids for the first level's.
        return [f"Under cut.min_share in segment_k{model.finest.k}: {found}. To mend it: {command}"]
    return [f"Under cut.min_share: {found}. `edit --merge` can mend that, or `{command}`."]


def _notes_on_model(model: Model, quality: Quality, status: str) -> list[str]:
    recall, found = model.tree.recall, []
    # A faulty table makes the model look stale, and `run` would publish it past the checks.
    if quality.stale and status != "held":
        cause = f"it was built on only {counted(len(model.leaves), 'distinct row')}"
        if (quality.staleness or 0) > STALE_RATIO:
            cause = f"its squared error is {quality.staleness:.2f} times that of one built today"
        found.append(f"The model has gone stale: {cause}. `scalable-hc run` builds a fresh one.")
    if model.method.neighbors and (parts := model.tree.parts) > 1:
        note = f"The graph has {parts:,} parts, which were joined last."
        if parts > model.levels[0].k:
            note += " That is more than k, so a segment spans several; raise tree.neighbors or k."
        found.append(note)
    if recall is not None and recall < _LOW_RECALL:
        found.append(
            f"The approximate search found {recall:.0%} of the nearest neighbours, since "
            "these rows have little structure. Very close pairs are still found. tree.search: "
            "exact finds all, in time that grows with the square of the rows."
        )
    if _is_cut_on_tie(model):
        found.append("The cut falls on a tie between merges, so another cut is just as good.")
    if inversions := count_inversions(model.tree.matrix):
        found.append(
            f"The tree has {counted(inversions, 'inversion')}, where a merge lies below "
            "one inside it. Cuts follow the order of merges."
        )
    return found


def _notes_on_fresh_run(summary: Summary, saved: Saved) -> list[str]:
    """A cut keeps the borders that were settled for another k."""
    of = summary.quality.scores
    scores = of.fresh_silhouette, of.silhouette, of.fresh_variance_explained, of.variance_explained
    is_plain_cut = summary.command == "cut" and not saved.settings.cut.min_share
    if not is_plain_cut or of.k != saved.model.finest.k or None in scores:
        return []
    fresh_silhouette, silhouette, fresh_explained, explained = np.array(scores)
    if max(fresh_silhouette - silhouette, fresh_explained - explained) < _NOTABLE_GAIN:
        return []
    return [
        f"This cut has a silhouette of {silhouette:.2f} and explains {explained:.0%} of the "
        f"variance. A fresh `scalable-hc run` with -k {of.k} would fit better, and score about "
        f"{fresh_silhouette:.2f} and {fresh_explained:.0%}."
    ]


def _notes_on_moved_means(moved: list[MovedMean], outliers: float | str) -> list[str]:
    if not moved:
        return []
    worst = moved[0]
    means = [
        f"{one.column!r} from {amount(one.without)} to {amount(one.mean)}"
        for one in moved
        if one.segment == worst.segment
    ]
    others = sorted({one.segment for one in moved} - {worst.segment})
    elsewhere = f" Likewise in segment {listing(map(str, others))}." if others else ""
    setting = "a larger share in cut.outliers" if outliers else "cut.outliers: auto"
    return [
        f"With about {counted(worst.odd_rows, 'odd row')}, the means of segment {worst.segment} "
        f"move: {listing(means, 3)}.{elsewhere} A run with {setting} sets odd rows apart."
    ]


def _notes_on_columns(columns: Sequence[ColumnFacts]) -> list[str]:
    found = []
    wild = [f"{column.name} ({column.wild:,})" for column in columns if column.wild]
    if wild:
        found.append(f"Wild values, far outside the rest, count as missing in: {listing(wild)}.")
    for column in columns:
        if column.placeholders:
            values = listing(
                f"{v:.15g}" if isinstance(v, float) else repr(v) for v in column.placeholders
            )
            found.append(
                f"In {column.name!r}, {values} is taken to mean missing; "
                "features.missing_values decides that."
            )
        if column.absent_from:
            shards = listing(column.absent_from, 3)
            found.append(f"{column.name!r} counts as missing in {shards}.")
    return found


def _notes_on_rows(table: InputFacts) -> list[str]:
    found = []
    if table.rows_all_missing:
        rows = counted(table.rows_all_missing, "row")
        found.append(f"Labelled at the medians: {rows} with every feature missing.")
    if table.null_ids:
        found.append(f"Labelled with a null id: {counted(table.null_ids, 'row')}.")
    if table.ignored_files:
        found.append(f"No part of the table, so not read: {listing(table.ignored_files, 3)}.")
    if table.skipped_lines:
        found.append(f"Skipped: {listing(table.skipped_lines, 3)}.")
    return found
