"""`segments.parquet` and `profiles.parquet`: the tables that users join to."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from scalable_hc.arrays import null_where, texts, to_arrow
from scalable_hc.segments.overview import Overview
from scalable_hc.sources import files
from scalable_hc.store.array_tables import parquet_bytes

_SEGMENT_TYPES = {
    "k": np.int32,
    "segment": np.int32,
    "parent": np.int32,
    "rows": np.int64,
    "share": np.float64,
    "description": str,
    "stability": np.float64,
}
_PROFILE_TYPES = {
    "k": np.int32,
    "segment": np.int32,
    "column": str,
    "kind": str,
    "role": str,
    "rows": np.int64,
    "missing": np.int64,
    **dict.fromkeys(("mean", "std", "median", "overall_mean", "overall_median"), np.float64),
    "top_value": str,
    "top_share": np.float64,
}


def write_segment_tables(folder: str, overview: Overview) -> None:
    segments = [
        segment | {"k": k, "segment": segment["id"]}
        for k, level in overview.segments.items()
        for segment in level
    ]
    files.write(f"{folder}/segments.parquet", parquet_bytes(_table(segments, _SEGMENT_TYPES)))
    profiles = _profile_records(overview)
    table = _table(profiles, _PROFILE_TYPES).append_column("shares", _shares(profiles))
    files.write(f"{folder}/profiles.parquet", parquet_bytes(table))


def _profile_records(overview: Overview) -> list[dict[str, Any]]:
    profiles, tree_top, encoder = overview.profiles, overview.tree_top, overview.row_stats.encoder
    records = []
    for level in overview.model.levels:
        for segment, node in zip(np.sort(level.ids), overview.nodes_by_id(level), strict=True):
            for column in encoder.columns:
                role = "feature" if column.scalings else "profile"
                record = {"k": level.k, "segment": segment, "rows": tree_top.rows[node]}
                record |= {"column": column.name, "kind": column.kind, "role": role}
                if column.kind == "text":
                    record |= _text_record(
                        column.categories, profiles.text_shares[column.name][node]
                    )
                else:
                    at = encoder.place_of_number[column.name]
                    record |= {
                        "missing": profiles.missing[node, at],
                        "mean": profiles.means[node, at],
                        "std": profiles.deviations[node, at],
                        "median": profiles.medians[node, at],
                        "overall_mean": profiles.means[tree_top.root, at],
                        "overall_median": profiles.medians[tree_top.root, at],
                    }
                records.append(record)
    return records


def _text_record(categories: tuple[str, ...], shares: np.ndarray) -> dict[str, Any]:
    """Return the values' shares of the segment, largest first; null stands for missing."""
    values = [*zip(categories, shares, strict=False), (None, shares[-1])]
    ranked = sorted((pair for pair in values if pair[1] > 0), key=lambda pair: -pair[1])
    top = next((pair for pair in ranked if pair[0] is not None), (None, None))
    return {"top_value": top[0], "top_share": top[1], "shares": ranked}


def _shares(records: list[dict[str, Any]]) -> pa.Array:
    lists = [record.get("shares", []) for record in records]
    pairs = [pair for pairs in lists for pair in pairs]
    fields = [
        texts(value for value, _ in pairs),
        _column([share for _, share in pairs], np.float64),
    ]
    offsets = to_arrow(np.cumsum([0, *map(len, lists)], dtype=np.int32))
    return pa.ListArray.from_arrays(offsets, pa.StructArray.from_arrays(fields, ["value", "share"]))


def _table(records: list[dict[str, Any]], types: dict[str, Any]) -> pa.Table:
    columns = [_column([record.get(name) for record in records], t) for name, t in types.items()]
    return pa.Table.from_arrays(columns, list(types))


def _column(values: Sequence[Any], dtype: type) -> pa.Array:
    if dtype is str:
        return texts(values)
    numbers = np.array(values, np.float64)
    return null_where(to_arrow(np.nan_to_num(numbers).astype(dtype)), np.isnan(numbers))
