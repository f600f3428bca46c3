"""`segments.parquet`, `profiles.parquet` and `examples.parquet`: the tables that users read."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from scalable_hc.arrays import null_where, texts, to_arrow, to_numpy
from scalable_hc.segments.largest import THE_REST, Sizes
from scalable_hc.segments.overview import Overview
from scalable_hc.segments.row_stats import RowStats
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
    "name": str,
    "rule": str,
    "rule_precision": np.float64,
    "rule_recall": np.float64,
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


def write_segment_tables(folder: str, tables: dict[str, pa.Table]) -> None:
    for name, table in tables.items():
        files.write(f"{folder}/{name}.parquet", parquet_bytes(table))


def tables_of(overview: Overview, ids: tuple[str, ...]) -> dict[str, pa.Table]:
    return {
        "segments": _segments(overview.segments, overview.row_stats),
        "profiles": _profiles(overview),
        "examples": _examples(overview, ids),
    }


def tables_of_many(
    sizes: Sizes,
    largest: list[dict[str, Any]],
    overview: Overview,
    example_segments: np.ndarray,
    examples: pa.Table,
) -> dict[str, pa.Table]:
    """Return tables in which only the `largest` segments have more than their size.

    `overview` is that of `overview_of_largest`.
    """
    k = len(sizes.ids)
    described = _segments({k: largest}, overview.row_stats)
    others = np.delete(np.arange(k), sizes.largest())
    columns = {"segment": sizes.ids, "rows": sizes.rows, "share": sizes.shares}
    only_sized = _with_k(k, {name: values[others] for name, values in columns.items()})
    segments = pa.concat_tables([described, only_sized], promote_options="default")

    profiles = _profiles(overview)
    profiles = profiles.filter(to_arrow(to_numpy(profiles["segment"], np.int32) != THE_REST))
    return {
        "segments": segments.sort_by("segment"),
        "profiles": profiles.set_column(0, "k", to_arrow(np.full(len(profiles), k, np.int32))),
        "examples": _with_input_columns(
            _with_k(k, {"segment": example_segments}),
            dict(zip(examples.column_names, examples.columns, strict=True)),
        ),
    }


def _with_k(k: int, columns: dict[str, np.ndarray]) -> pa.Table:
    columns = {"k": np.full(len(columns["segment"]), k, np.int32), **columns}
    return pa.Table.from_arrays([to_arrow(values) for values in columns.values()], list(columns))


def _segments(records_by_k: dict[int, list[dict[str, Any]]], row_stats: RowStats) -> pa.Table:
    segments: list[dict[str, Any]] = [
        segment | {"k": k, "segment": segment["id"]}
        for k, level in records_by_k.items()
        for segment in level
    ]
    table = _table(segments, _SEGMENT_TYPES)
    if row_stats.sample_texts is None:
        return table
    keywords = [segment["keywords"] for segment in segments]
    words = texts(word for of_segment in keywords for word in of_segment)
    table = table.append_column("keywords", _lists(keywords, words))
    return table.append_column("central_text", texts(s["central_text"] for s in segments))


def _examples(overview: Overview, ids: tuple[str, ...]) -> pa.Table:
    """Return the typical rows of each segment, with every column kept of them but vectors."""
    row_stats = overview.row_stats
    records = [
        {"k": level.k, "segment": segment, "row": row}
        for level in overview.model.levels
        for segment, node in zip(np.sort(level.ids), overview.nodes_by_id(level), strict=True)
        for row in overview.portrait(node).examples
    ]
    rows = _column([record["row"] for record in records], np.int64)

    # Where the store has kept no ids, they are null.
    columns = dict.fromkeys(ids, pa.nulls(len(rows)))
    plain = [column.name for column in row_stats.encoder.columns if column.kind != "vector"]
    for kept in (row_stats.sample.select(plain), row_stats.sample_texts, row_stats.sample_ids):
        if kept is not None:
            columns |= {name: kept[name].take(rows) for name in kept.column_names}

    return _with_input_columns(_table(records, {"k": np.int32, "segment": np.int32}), columns)


def _with_input_columns(table: pa.Table, columns: dict[str, Any]) -> pa.Table:
    for name, values in columns.items():
        free_name = name
        while free_name in table.column_names:
            free_name += "_input"
        table = table.append_column(free_name, values)
    return table


def _profiles(overview: Overview) -> pa.Table:
    profiles = _profile_records(overview)
    table = _table(profiles, _PROFILE_TYPES).append_column("shares", _shares(profiles))
    shares_of_total = [record.get("share_of_total") for record in profiles]
    return table.append_column("share_of_total", _column(shares_of_total, np.float64))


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
                        "share_of_total": profiles.shares_of_total[node, at],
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
    return _lists(lists, pa.StructArray.from_arrays(fields, ["value", "share"]))


def _lists(lists: list[list[Any]], items: pa.Array) -> pa.Array:
    """Return `items` in lists that are as long as `lists`."""
    offsets = to_arrow(np.cumsum([0, *map(len, lists)], dtype=np.int32))
    return pa.ListArray.from_arrays(offsets, items)


def _table(records: list[dict[str, Any]], types: dict[str, Any]) -> pa.Table:
    columns = [_column([record.get(name) for record in records], t) for name, t in types.items()]
    return pa.Table.from_arrays(columns, list(types))


def _column(values: Sequence[Any], dtype: type) -> pa.Array:
    if dtype is str:
        return texts(values)
    numbers = np.array(values, np.float64)
    return null_where(to_arrow(np.nan_to_num(numbers).astype(dtype)), np.isnan(numbers))
