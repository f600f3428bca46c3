"""Reads what earlier versions wrote, as if this one had written it. Nothing on disk changes.

Format 1 kept scalings and column sums by position, segment ids in the order of the tree's nodes,
and the facts about its table in summary.json. Its models have no cells: with `refine`, the
segments themselves are the leaves.

Up to version 0.3.0, an export's marker held only a run's id, and a store had no record of its
fixed export.
"""

import json
import re
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from scalable_hc import files
from scalable_hc.errors import StoreError
from scalable_hc.files.owner import EXPORT_MARKER
from scalable_hc.store.folders import Store, day_begun

type Arrays = dict[str, np.ndarray]  # the columns of one of a model's tables

_SCALING = ("low", "high", "median", "origin", "knee", "factor", "shift", "cap", "importance")
_SUMS = ("totals", "squares", "missing_weights", "missing_rows")
_PART = re.compile(r"part-0\d{5}\.parquet")  # The zero tells a part's number from a date.


def upgraded_manifest(old: dict[str, Any], summary: dict[str, Any]) -> dict[str, Any]:
    columns = [_named_scalings(column) for column in old["encoder"]["columns"]]
    table = {key: summary[key] for key in ("input", "rows", "columns", "label_files")}
    return {
        "format_version": 2,
        "written_by": old["written_by"],
        "settings": old["settings"],
        "table": table | {"as_of": day_begun(summary["run_id"])},
        "encoder": old["encoder"] | {"columns": columns},
        "summed_columns": [column["name"] for column in columns if column["kind"] != "text"],
        "method": old["method"],
        "exact": old["exact"],
        "graph_parts": old["graph_parts"],
        "levels": [len(ids) for ids in old["levels"]],
        "names": {},
        "descriptions": {segment["id"]: segment["description"] for segment in summary["segments"]},
        "suggestion": old["suggestion"],
        "panel_threshold": old["panel"] and old["panel"]["threshold"],
        "memory": {},
        "lineage": {"used": {"next_id": summary["next_id"]}},
        "held_by": [check for check in summary["checks"] if check["holds"] and not check["passed"]],
    }


def upgraded_tables(old: dict[str, Any], tables: dict[str, Arrays]) -> dict[str, Arrays]:
    from scalable_hc.cluster.tree.cut import segment_of_leaf  # It imports numba.

    leaves, matrix = dict(tables["leaves"]), np.column_stack(list(tables["tree"].values()))
    sums = leaves.pop("column_sums")
    for at, name in enumerate(_SUMS):
        leaves[name] = sums[:, at :: len(_SUMS)]
    for ids in old["levels"]:
        leaves[f"segment_k{len(ids)}"] = np.array(ids, np.int32)[segment_of_leaf(matrix, len(ids))]
    return tables | {"leaves": leaves}


def _named_scalings(column: dict[str, Any]) -> dict[str, Any]:
    def named(scaling: list[float]) -> dict[str, float]:
        return dict(zip(_SCALING, scaling, strict=True))

    profile = column["profile"] and named(column["profile"])
    return column | {"scalings": list(map(named, column["scalings"])), "profile": profile}


def parts_in(folder: str, run_id: str, store_path: str | None) -> dict[str, int]:
    """Return the size of each file that has both a part's name and its columns."""
    entries = files.entries(folder)
    names = {name for name, entry in entries.items() if entry.is_file and _PART.fullmatch(name)}
    if store_path is not None:
        with suppress(StoreError):  # The run may be gone, or another store's.
            names &= set(Store(store_path).summary(run_id)["label_files"])
    return {name: entries[name].size for name in names if _has_our_columns(f"{folder}/{name}")}


def _has_our_columns(path: str) -> bool:
    with suppress(pa.ArrowInvalid), files.open_file(path) as file:
        columns = set(pq.read_schema(file).names)
        return "segment" in columns and bool(columns & {"micro_cluster", "segment_before"})
    return False


def unrecorded_export(store: Store) -> tuple[str, str] | None:
    """Return the folder and store of the last `run` or `update`, if it left an old fixed export."""
    published = store.history().published
    for run_id in reversed(published):
        with suppress(FileNotFoundError, StoreError, ValueError, TypeError, KeyError):
            manifest = json.loads(files.read(f"{store.folder(run_id)}/model/model.json"))
            output = manifest["settings"]["output"]
            if output["export"] and output.get("replace"):
                export = output["export"], output["path"]
                if files.real(output["path"]) != files.real(store.path):
                    return export  # A copy need not be able to reach it.
                marker = files.read(f"{output['export']}/{EXPORT_MARKER}").decode().strip()
                return export if marker in published else None
            if store.summary(run_id)["command"] in ("cut", "edit"):
                continue  # These did not take the export over.
        break
    return None
