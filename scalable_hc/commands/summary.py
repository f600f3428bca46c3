"""The parts of summary.json."""

import platform
from collections.abc import Mapping
from typing import Any

import numba
import numpy as np
import pyarrow as pa

from scalable_hc import __version__
from scalable_hc.core.tree.cut import count_inversions, is_tied
from scalable_hc.engine import DASK_VERSION
from scalable_hc.errors import counted, listing
from scalable_hc.features.column_sums import MISSING_ROWS
from scalable_hc.features.encoder import Encoder
from scalable_hc.features.roles import Role
from scalable_hc.passes.assign import Assigned
from scalable_hc.passes.survey import Survey
from scalable_hc.result import Run
from scalable_hc.segments.drift import drift
from scalable_hc.segments.overview import Overview
from scalable_hc.segments.panel import moves
from scalable_hc.segments.stability import STALE_RATIO
from scalable_hc.sources.table import Table
from scalable_hc.store.labels import part_name
from scalable_hc.store.saved_model import Saved

Record = dict[str, Any]
TABLE_KEYS = ("input", "rows", "features", "left_out", "columns", "label_files")
_MOST_PATHS = 20


def about_table(
    table: Table, paths: tuple[str, ...], roles: Mapping[str, Role], survey: Survey, saved: Saved
) -> Record:
    """Return the keys in `TABLE_KEYS`, which a later `cut` passes on unchanged."""
    encoder, rows = saved.row_stats.encoder, int(table.rows.sum())
    return {
        "input": {
            "path": list(paths),
            "shards": len(table.shards),
            "pieces": len(table.pieces),
            "fingerprint": table.fingerprint,
            "ignored_files": table.ignored[:_MOST_PATHS],
            "id": list(saved.ids),
            "null_ids": saved.panel.null_ids if saved.panel else 0,
            "rows_filtered_out": table.stored_rows - rows,
            "rows_without_weight": rows - int(table.weighted_rows.sum()),
            "rows_all_missing": survey.assigned.tally.blank_rows,
            "sample_rows": survey.rows.num_rows,
            "centres_from": "pilot" if survey.is_pilot else "all shards",
        },
        "rows": rows,
        "features": [column.name for column in encoder.features],
        "left_out": {n: role.reason for n, role in roles.items() if role.use != "feature"},
        "columns": _about_columns(table, roles, encoder, survey.assigned),
        "label_files": [part_name(piece.number) for piece in table.pieces],
    }


def _about_columns(
    table: Table, roles: Mapping[str, Role], encoder: Encoder, assigned: Assigned
) -> list[Record]:
    records = {n: {"name": n, "role": r.use, "reason": r.reason} for n, r in roles.items()}
    details: dict[str, Record] = {}
    missing_rows = assigned.column_sums.by_group()[..., MISSING_ROWS].sum(axis=0)
    for column, rows in zip(encoder.numbers, missing_rows, strict=True):
        details[column.name] = {"missing": int(rows)}
    for column in encoder.features:
        counts = assigned.tally.counts[encoder.spans[column.name]]
        # Each of a text column's 0/1 values is missing on the same rows.
        missing, wild, capped = (counts[0] if column.kind == "text" else counts.sum(0)).tolist()
        details[column.name] = {
            "transform": column.transform,
            "importance": column.scalings[0].importance,
            "missing": missing,
            "wild": wild,
            "capped": capped,
        }
    for name, found in details.items():
        if name in table.schema and (absent := table.schema[name].absent_from):
            found["absent_from"] = absent[:_MOST_PATHS]
    return [record | details.get(name, {}) for name, record in records.items()]


def about_segments(overview: Overview, staleness: float | None, k_is_auto: bool) -> Record:
    model, suggestion = overview.model, overview.suggestion
    k, matrix = model.levels[0].k, model.tree.matrix
    scores = overview.scores
    return {
        "k": k,
        "segments": overview.segments[k],
        "levels": [{"k": k, "segments": segments} for k, segments in overview.segments.items()],
        "tree": {
            "linkage": model.method.linkage,
            "metric": model.method.metric,
            "neighbors": model.method.neighbors,
            "leaves": len(model.leaves),
            "exact": model.leaves.centres.exact,
            "graph_parts": model.tree.parts if model.method.neighbors else None,
            "inversions": count_inversions(matrix),
            "cut_on_tie": is_tied(matrix, k),
        },
        "quality": {
            **{name: value for name, value in scores[k].items() if name != "k"},
            "squared_error": overview.tree_top.sq_error(k),
            "staleness": staleness,
            "stale": staleness is not None and staleness > STALE_RATIO,
        },
        "suggestion": {
            **scores.get(suggestion.k, {"k": suggestion.k}),
            "chosen": k_is_auto,
            "clear": suggestion.clear,
            "reason": suggestion.reason,
            "runners_up": [scores.get(k, {"k": k}) for k in suggestion.runners_up],
        },
    }


def about_changes(previous: Run, saved: Saved, summary: Record, survey: Survey | None) -> Record:
    """Return what changed since the published run. A `cut` has no survey, and no drift."""
    before, rows = previous.saved, summary["rows"]
    old, new = ({s["id"]: s for s in run["segments"]} for run in (previous.summary, summary))
    changes: Record = {
        "rows_before": previous.summary["rows"],
        "row_change": abs(rows - previous.summary["rows"]) / previous.summary["rows"],
        "sizes": [
            {
                "id": segment,
                "rows_before": old.get(segment, {}).get("rows"),
                "rows": new.get(segment, {}).get("rows"),
                "share_before": old.get(segment, {}).get("share"),
                "share": new.get(segment, {}).get("share"),
            }
            for segment in sorted(old.keys() | new.keys())
        ],
        "drift": {},
        "kept": None,
        "moves": None,
    }
    if survey is not None:
        changes["drift"] = drift(before.row_stats, survey.rows, survey.weights)
    if before.panel and saved.panel and before.ids == saved.ids:
        moved = moves(
            before.panel, before.model.segments_at(), saved.panel, saved.model.segments_at()
        )
        total = int(moved.ids.sum())
        changes |= {
            "kept": moved.kept,
            "ids_compared": total,
            "ids_arrived": moved.arrived,
            "ids_left": moved.left,
            "moves": [
                {"from": source, "to": target, "ids": ids, "share": ids / total}
                for (source, target), ids in zip(
                    moved.pairs.tolist(), moved.ids.tolist(), strict=True
                )
            ],
        }
    return changes


def notes(summary: Record) -> list[str]:
    """Return what a reader of the segments should know, in sentences."""
    tree, table, k = summary["tree"], summary["input"], summary["k"]
    found = []
    if summary["quality"]["stale"]:
        found.append(
            f"The model has gone stale: its squared error is {summary['quality']['staleness']:.2f} "
            "times that of a tree built today. `scalable-hc run` builds a fresh one."
        )
    if (parts := tree["graph_parts"] or 1) > 1:
        more = " That is more than k, so a segment spans several; raise tree.neighbors or k."
        found.append(f"The graph has {parts:,} parts, which were joined last.{more * (parts > k)}")
    if tree["cut_on_tie"]:
        found.append("The cut falls on a tie between merges, so another cut is just as good.")
    if tree["inversions"]:
        found.append(
            f"The tree has {counted(tree['inversions'], 'inversion')}, where a merge lies below "
            "one inside it. Cuts follow the order of merges."
        )
    if wild := [f"{c['name']} ({c['wild']:,})" for c in summary["columns"] if c.get("wild")]:
        found.append(f"Wild values, far outside the rest, count as missing in: {listing(wild)}.")
    for column in summary["columns"]:
        if absent := column.get("absent_from"):
            found.append(f"{column['name']!r} counts as missing in {listing(absent, 3)}.")
    if blank := table["rows_all_missing"]:
        found.append(
            f"Labelled at the medians: {counted(blank, 'row')} with every feature missing."
        )
    if table["null_ids"]:
        found.append(f"Labelled with a null id: {counted(table['null_ids'], 'row')}.")
    if table["ignored_files"]:
        found.append(f"Not Parquet, so not read: {listing(table['ignored_files'], 3)}.")
    return found


def versions() -> dict[str, str]:
    libraries = {module.__name__: module.__version__ for module in (np, numba, pa)}
    libraries["dask"] = DASK_VERSION
    return {"scalable_hc": __version__, "python": platform.python_version(), **libraries}
