"""The parts of summary.json, and its notes: what a reader of the segments should know."""

import platform
from dataclasses import asdict
from typing import Any

import numba
import numpy as np
import pyarrow as pa

from scalable_hc import __version__
from scalable_hc.checks.changes import Changes
from scalable_hc.cluster.min_share import small_segments
from scalable_hc.cluster.recipe import Recipe
from scalable_hc.cluster.tree.cut import count_inversions, is_tied
from scalable_hc.columns.importance import alike_columns
from scalable_hc.describe.overview import Overview
from scalable_hc.describe.quality import STALE_RATIO, is_outgrown, staleness
from scalable_hc.describe.tree_top import SegmentSizes
from scalable_hc.engine import DASK_VERSION
from scalable_hc.errors import counted, listing, shell_command
from scalable_hc.model import Model
from scalable_hc.store.manifest import as_json
from scalable_hc.store.saved import Saved

type Record = dict[str, Any]

_LOW_RECALL = 0.9
_MOST_LISTED = 30


def about_table(saved: Saved) -> Record:
    table = saved.table
    columns = [as_json(column) for column in table.columns]
    return {
        "as_of": table.as_of.isoformat(),
        "input": as_json(table.input),
        "rows": table.rows,
        "features": [column.name for column in saved.row_stats.encoder.features],
        "left_out": {c.name: c.reason for c in table.columns if c.role != "feature"},
        "columns": [{key: v for key, v in column.items() if v is not None} for column in columns],
        "label_files": list(table.label_files),
    }


def about_segments(overview: Overview, recipe: Recipe, is_update: bool) -> Record:
    model, suggestion, stats = overview.model, overview.model.suggestion, overview.row_stats
    assert suggestion is not None
    k, scores = model.levels[0].k, {k: asdict(of_k) for k, of_k in overview.scores.items()}
    levels = [
        {"k": n, "segments": [segment.as_json() for segment in segments]}
        for n, segments in overview.segments.items()
    ]
    influence = {}
    if overview.tree_top.largest is None:
        influence = dict(zip(stats.encoder.spans, overview.influence(k).tolist(), strict=True))
    alike = alike_columns(stats.encoder, stats.sample, stats.sample_weights)
    stale_by = staleness(model, recipe) if is_update else None
    outgrown = is_update and is_outgrown(model, stats)
    return {
        "k": k,
        "segments": levels[0]["segments"],
        "levels": levels,
        "influence": influence,
        "alike_columns": [list(group) for group in alike],
        "tree": _about_tree(model),
        "quality": {
            **{name: value for name, value in scores[k].items() if name != "k"},
            "squared_error": overview.tree_top.sq_error(k),
            "staleness": stale_by,
            "stale": outgrown or (stale_by or 0) > STALE_RATIO,
        },
        "suggestion": {
            **scores.get(suggestion.k, {"k": suggestion.k}),
            "chosen": recipe.chooses_k,
            "clear": suggestion.clear,
            "reason": suggestion.reason,
            "runners_up": [scores.get(other, {"k": other}) for other in suggestion.runners_up],
        },
    }


def _about_tree(model: Model) -> Record:
    k, matrix, leaves = model.levels[0].k, model.tree.matrix, model.leaves
    is_genie = model.method.traits.evens_sizes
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
        "inversions": count_inversions(matrix),
        # Cells are joined no lower than any merge inside one, which is no true tie.
        "cut_on_tie": is_tied(matrix, k) and k > (model.n_cells or 0),
    }


def about_changes(changes: Changes, before: Model, now: Model) -> Record:
    old, new = SegmentSizes.of(before), SegmentSizes.of(now)
    listed = np.union1d(old.ids[old.listed()], new.ids[new.listed()])
    (rows_before, shares_before), (rows, shares) = _sizes(old, listed), _sizes(new, listed)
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
        "ids_compared": total,
        "ids_arrived": moved.arrived,
        "ids_left": moved.left,
        "moves": [
            {"from": source, "to": target, "ids": ids, "share": ids / total}
            for (source, target), ids in counts
        ],
    }


def _sizes(sizes: SegmentSizes, ids: np.ndarray) -> tuple[dict[int, int], dict[int, float]]:
    """Return the rows and the shares of those `ids` that are segments."""
    places = {int(sizes.ids[at]): at for at in np.flatnonzero(np.isin(sizes.ids, ids))}
    rows = {id_: int(sizes.rows[at]) for id_, at in places.items()}
    return rows, {id_: float(sizes.shares[at]) for id_, at in places.items()}


def versions() -> dict[str, str]:
    libraries = {module.__name__: module.__version__ for module in (np, numba, pa)}
    libraries["dask"] = DASK_VERSION
    return {"scalable_hc": __version__, "python": platform.python_version(), **libraries}


def notes(summary: Record) -> list[str]:
    return [*_about_model(summary), *_about_columns(summary["columns"]), *_about_rows(summary)]


def segments_under_min_share(model: Model, share: float, store: str) -> list[str]:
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


def _about_model(summary: Record) -> list[str]:
    tree, quality, found = summary["tree"], summary["quality"], []
    # A faulty table makes the model look stale, and `run` would publish it past the checks.
    if quality["stale"] and summary["status"] != "held":
        cause = f"it was built on only {counted(tree['leaves'], 'distinct row')}"
        if (quality["staleness"] or 0) > STALE_RATIO:
            cause = f"its squared error is {quality['staleness']:.2f} times that of one built today"
        found.append(f"The model has gone stale: {cause}. `scalable-hc run` builds a fresh one.")
    parts = tree["graph_parts"] or 1
    if parts > 1:
        note = f"The graph has {parts:,} parts, which were joined last."
        if parts > summary["k"]:
            note += " That is more than k, so a segment spans several; raise tree.neighbors or k."
        found.append(note)
    if tree["recall"] is not None and tree["recall"] < _LOW_RECALL:
        found.append(
            f"The approximate search found {tree['recall']:.0%} of the nearest neighbours, since "
            "these rows have little structure. Very close pairs are still found. tree.search: "
            "exact finds all, in time that grows with the square of the rows."
        )
    if tree["cut_on_tie"]:
        found.append("The cut falls on a tie between merges, so another cut is just as good.")
    if tree["inversions"]:
        found.append(
            f"The tree has {counted(tree['inversions'], 'inversion')}, where a merge lies below "
            "one inside it. Cuts follow the order of merges."
        )
    return found


def _about_columns(columns: list[Record]) -> list[str]:
    found = []
    wild = [f"{column['name']} ({column['wild']:,})" for column in columns if column.get("wild")]
    if wild:
        found.append(f"Wild values, far outside the rest, count as missing in: {listing(wild)}.")
    for column in columns:
        if "placeholders" in column:
            values = listing(
                f"{v:.15g}" if isinstance(v, float) else repr(v) for v in column["placeholders"]
            )
            found.append(
                f"In {column['name']!r}, {values} is taken to mean missing; "
                "features.missing_values decides that."
            )
        if "absent_from" in column:
            shards = listing(column["absent_from"], 3)
            found.append(f"{column['name']!r} counts as missing in {shards}.")
    return found


def _about_rows(summary: Record) -> list[str]:
    table, found = summary["input"], []
    if table["rows_all_missing"]:
        rows = counted(table["rows_all_missing"], "row")
        found.append(f"Labelled at the medians: {rows} with every feature missing.")
    if table["null_ids"]:
        found.append(f"Labelled with a null id: {counted(table['null_ids'], 'row')}.")
    if table["ignored_files"]:
        found.append(f"No part of the table, so not read: {listing(table['ignored_files'], 3)}.")
    if table["skipped_lines"]:
        found.append(f"Skipped: {listing(table['skipped_lines'], 3)}.")
    return found
