"""The parts of summary.json."""

import platform
from typing import Any, NamedTuple

import numba
import numpy as np
import pyarrow as pa

from scalable_hc import __version__
from scalable_hc.core.model import Model
from scalable_hc.core.recipe import Recipe
from scalable_hc.core.tree.cut import count_inversions, is_tied
from scalable_hc.engine import DASK_VERSION
from scalable_hc.features.redundancy import alike_columns
from scalable_hc.segments.checks import Changes
from scalable_hc.segments.largest import Sizes
from scalable_hc.segments.stability import STALE_RATIO, is_outgrown, staleness
from scalable_hc.store.manifest import as_json
from scalable_hc.store.saved import Saved

Record = dict[str, Any]


class Described(NamedTuple):
    """What has been worked out about a run's segments."""

    segments: dict[int, list[Record]]  # by k
    scores: dict[int, Record]  # by k, also of other cuts
    sq_error: float  # of the first level
    influence: dict[str, float]  # by feature column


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


def about_segments(saved: Saved, described: Described, recipe: Recipe, is_update: bool) -> Record:
    model, suggestion, scores = saved.model, saved.model.suggestion, described.scores
    assert suggestion is not None
    k, stats = model.levels[0].k, saved.row_stats
    alike = alike_columns(stats.encoder, stats.sample, stats.sample_weights)
    stale_by = staleness(model, recipe) if is_update else None
    outgrown = is_update and is_outgrown(model, stats)
    return {
        "k": k,
        "segments": described.segments[k],
        "levels": [{"k": n, "segments": records} for n, records in described.segments.items()],
        "influence": described.influence,
        "alike_columns": [list(group) for group in alike],
        "tree": _about_tree(model),
        "quality": {
            **{name: value for name, value in scores[k].items() if name != "k"},
            "squared_error": described.sq_error,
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
    listed = _listed_ids(before, now)
    old, new = _sizes(before, listed), _sizes(now, listed)
    record: Record = {
        "rows_before": changes.rows_before,
        "row_change": changes.row_change,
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


def _listed_ids(*models: Model) -> np.ndarray:
    all_sizes = [Sizes.of(model) for model in models]
    return np.concatenate([sizes.ids[sizes.listed()] for sizes in all_sizes])


def _sizes(model: Model, listed: np.ndarray) -> dict[int, Record]:
    ids, rows, shares = Sizes.of(model)
    return {
        int(ids[at]): {"rows": int(rows[at]), "share": float(shares[at])}
        for at in np.flatnonzero(np.isin(ids, listed))
    }


def versions() -> dict[str, str]:
    libraries = {module.__name__: module.__version__ for module in (np, numba, pa)}
    libraries["dask"] = DASK_VERSION
    return {"scalable_hc": __version__, "python": platform.python_version(), **libraries}
