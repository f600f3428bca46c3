"""Reads a run of format 1 as one of format 2. Nothing on disk changes.

Format 1 kept scalings and column sums by position, segment ids in the order of the tree's nodes,
and the facts about its table in summary.json. Its models have no cells: with `refine`, the
segments themselves are the leaves.
"""

from typing import Any

import numpy as np

from scalable_hc.cluster.tree.cut import segment_of_leaf
from scalable_hc.store.array_tables import Arrays
from scalable_hc.store.folders import day_begun

_SCALING = ("low", "high", "median", "origin", "knee", "factor", "shift", "cap", "importance")
_SUMS = ("totals", "squares", "missing_weights", "missing_rows")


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
