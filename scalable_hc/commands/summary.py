"""A new run's summary.json, and its notes: what a reader of the segments should know.

A new key is an attribute of `Summary` or of one of its parts. docs/store.md explains the keys.
"""

import platform
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any, NamedTuple, TypedDict, override

import numba
import numpy as np
import pyarrow as pa

from scalable_hc import __version__
from scalable_hc.checks import Check
from scalable_hc.cluster.min_share import small_segments
from scalable_hc.cluster.oddness import OUTLIER
from scalable_hc.cluster.recipe import Recipe
from scalable_hc.cluster.tree.cut import count_inversions, is_tied
from scalable_hc.commands.changes import Changes
from scalable_hc.commands.job import Job
from scalable_hc.describe.odd_groups import MovedMean
from scalable_hc.describe.overview import Overview
from scalable_hc.describe.quality import STALE_RATIO, is_outgrown, staleness
from scalable_hc.describe.tree_top import SegmentSizes
from scalable_hc.engine import DASK_VERSION
from scalable_hc.errors import counted, listing, shell_command
from scalable_hc.model import Model
from scalable_hc.store.saved import ColumnFacts, InputFacts, Saved, as_json
from scalable_hc.wording import amount

_LOW_RECALL = 0.9
_NOTABLE_GAIN = 0.02  # in the silhouette, or in the variance explained
_MOST_LISTED = 30


class Origin(NamedTuple):
    """How a run came to be."""

    command: str
    source_run: str | None = None  # the run whose labels `cut` or `edit` started from
    arguments: Sequence[str] = ()  # the options by which they would do the same to another run


class _Record:
    """A part of the summary. Its attributes are the keys, but `scores` stands for its own keys."""

    def _asdict(self) -> dict[str, Any]:
        own = dict(vars(self))
        return as_json(own.pop("scores", {})) | own


class Summary:
    """The keys of summary.json, in its order, but for the timings."""

    def __init__(
        self,
        job: Job,
        origin: Origin,
        saved: Saved,
        overview: Overview,
        changes: Changes | None,
        checks: list[Check],
        status: str,
    ) -> None:
        model, table, encoder = saved.model, saved.table, saved.row_stats.encoder
        k, recipe, previous = model.levels[0].k, job.recipe(saved.settings), job.previous
        self.run_id = job.run_id
        self.parent_run = previous.run_id if previous else None
        self.source_run = origin.source_run
        self.arguments = origin.arguments
        self.command = origin.command
        self.status = status
        self.finished_at = f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}"
        self.labels_path = job.labels_path
        self.report_path = f"{job.folder}/report.html"
        self.as_of = table.as_of
        self.input = table.input
        self.rows = table.rows
        self.features = [column.name for column in encoder.features]
        self.left_out = {c.name: c.reason for c in table.columns if c.role != "feature"}
        self.columns = table.columns
        self.label_files = table.label_files
        self.k = k
        self.segments = overview.listed(k)
        self.levels = {n: overview.listed(n) for n in overview.segments}
        self.outliers = saved.outliers.rows
        self.odd_groups = overview.odd_rows.groups(overview.profiles.medians[-1])
        self.duplicates: int | None = None
        self.outcomes = [outcome.overall(k) for outcome in overview.outcomes]
        self.influence: dict[str, float] = {}
        if overview.tree_top.largest is None:
            self.influence = dict(zip(encoder.spans, overview.influence(k).tolist(), strict=True))
        self.alike_columns = overview.row_stats.alike
        self.tree = AboutTree(model)
        self.quality = Quality(overview, recipe, origin.command == "update")
        self.suggestion = AboutSuggestion(overview, recipe)
        self.candidates = saved.candidates
        self.next_id = model.lineage.used.next_id
        self.changes = AboutChanges(changes) if changes else None
        self.checks = checks
        self.versions = {"scalable_hc": __version__, "python": platform.python_version()}
        self.versions |= {module.__name__: module.__version__ for module in (np, numba, pa)}
        self.versions["dask"] = DASK_VERSION
        self.notes: list[str] = []

    def as_json(self) -> dict[str, Any]:
        levels = {k: [one.as_json() for one in listed] for k, listed in self.levels.items()}
        candidates = [one | {"point": None} for one in as_json(self.candidates)]
        shaped = {
            "columns": list(map(_without_nulls, as_json(self.columns))),
            "segments": levels[self.k],
            "levels": [{"k": k, "segments": segments} for k, segments in levels.items()],
            "candidates": list(map(_without_nulls, candidates)),
        }
        return {key: shaped[key] if key in shaped else as_json(v) for key, v in vars(self).items()}


def _without_nulls(record: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in record.items() if value is not None}


class AboutTree(_Record):
    def __init__(self, model: Model) -> None:
        method, tree, leaves, k = model.method, model.tree, model.leaves, model.levels[0].k
        self.linkage = method.linkage
        self.linkage_reason = model.why_linkage
        self.gini_threshold = method.gini_threshold if method.traits.evens_sizes else None
        self.smoothing = method.smoothing if method.traits.evens_sizes else None
        self.metric = method.metric
        self.neighbors = method.neighbors
        self.search = "exact" if tree.recall is None else "approximate"
        self.recall = tree.recall
        self.leaves = len(leaves)
        self.cells = model.n_cells
        # An update brings rows that are not the leaves themselves.
        self.exact = leaves.centres.exact and not leaves.sq_errors.any()
        self.graph_parts = tree.parts if method.neighbors else None
        self.inversions = count_inversions(tree.matrix)
        # Cells are joined no lower than any merge inside one, which is no true tie.
        self.cut_on_tie = is_tied(tree.matrix, k) and k > (model.n_cells or 0)


class Quality(_Record):
    """How well the first level's segments fit the rows."""

    def __init__(self, overview: Overview, recipe: Recipe, is_update: bool) -> None:
        model, k = overview.model, overview.model.levels[0].k
        self.scores = overview.scores[k]
        self.squared_error = overview.tree_top.sq_error(k)
        # After an update: the error, as a multiple of a fresh model's.
        self.staleness = staleness(model, recipe) if is_update else None
        outgrown = is_update and is_outgrown(model, overview.row_stats)
        self.stale = outgrown or (self.staleness or 0) > STALE_RATIO

    @override
    def _asdict(self) -> dict[str, Any]:
        return {key: value for key, value in super()._asdict().items() if key != "k"}


class AboutSuggestion(_Record):
    """The k that `auto` takes. A k that the top of the tree does not reach has no scores."""

    def __init__(self, overview: Overview, recipe: Recipe) -> None:
        suggestion, scores = overview.model.suggestion, overview.scores
        assert suggestion is not None
        self.scores = scores.get(suggestion.k, {"k": suggestion.k})
        self.chosen = recipe.chooses_k
        self.clear = suggestion.clear
        self.reason = suggestion.reason
        self.rule = suggestion.rule
        self.measure = suggestion.measure
        self.curve = [{"k": k, "value": value} for k, value in suggestion.curve]
        self.runners_up = [scores.get(k, {"k": k}) for k in suggestion.runners_up]


class AboutChanges(_Record):
    """The run beside the published one. The keys after `moves` need ids in both."""

    def __init__(self, changes: Changes) -> None:
        before, now = changes.before, changes.now
        old, new = SegmentSizes.of(before.model), SegmentSizes.of(now.model)
        listed = np.union1d(old.ids[old.listed()], new.ids[new.listed()])
        if before.outliers.rows or now.outliers.rows:
            listed = np.append(listed, OUTLIER)
        (rows_before, shares_before), (rows, shares) = _sizes(before, listed), _sizes(now, listed)
        self.rows_before = before.table.rows
        self.row_change = changes.row_change
        self.sizes = [
            Sizes(id_, rows_before.get(id_), rows.get(id_), shares_before.get(id_), shares.get(id_))
            for id_ in listed.tolist()
        ]
        self.drift = changes.drift
        self.baseline_run = changes.baseline and changes.baseline.run_id
        self.baseline_drift = changes.baseline_drift
        self.kept = changes.moves and changes.moves.kept
        self.moves: list[Move] | None = None
        if moved := changes.moves:
            self.sampled_share = moved.sampled_share
            self.ids_compared = int(moved.ids.sum())
            self.ids_arrived = moved.arrived
            self.ids_left = moved.left
            shown = np.isin(moved.pairs[:, 0], listed)
            counts = zip(moved.pairs[shown].tolist(), moved.ids[shown].tolist(), strict=True)
            self.moves = [
                {"from": source, "to": target, "ids": ids, "share": ids / self.ids_compared}
                for (source, target), ids in counts
            ]


class Sizes(NamedTuple):
    """A segment in both runs. None where a run lacks it."""

    id: int
    rows_before: int | None
    rows: int | None
    share_before: float | None
    share: float | None


Move = TypedDict("Move", {"from": int, "to": int, "ids": int, "share": float})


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
        *_notes_on_model(summary),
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


def _notes_on_model(summary: Summary) -> list[str]:
    tree, quality, found = summary.tree, summary.quality, []
    # A faulty table makes the model look stale, and `run` would publish it past the checks.
    if quality.stale and summary.status != "held":
        cause = f"it was built on only {counted(tree.leaves, 'distinct row')}"
        if (quality.staleness or 0) > STALE_RATIO:
            cause = f"its squared error is {quality.staleness:.2f} times that of one built today"
        found.append(f"The model has gone stale: {cause}. `scalable-hc run` builds a fresh one.")
    if (parts := tree.graph_parts or 1) > 1:
        note = f"The graph has {parts:,} parts, which were joined last."
        if parts > summary.k:
            note += " That is more than k, so a segment spans several; raise tree.neighbors or k."
        found.append(note)
    if (recall := tree.recall) is not None and recall < _LOW_RECALL:
        found.append(
            f"The approximate search found {recall:.0%} of the nearest neighbours, since "
            "these rows have little structure. Very close pairs are still found. tree.search: "
            "exact finds all, in time that grows with the square of the rows."
        )
    if tree.cut_on_tie:
        found.append("The cut falls on a tie between merges, so another cut is just as good.")
    if tree.inversions:
        found.append(
            f"The tree has {counted(tree.inversions, 'inversion')}, where a merge lies below "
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
