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
    """Return a row for each segment and column. These can be millions, hence the arrays."""
    profiles, levels = overview.profiles, overview.model.levels
    columns = overview.row_stats.encoder.columns
    nodes = np.concatenate([overview.nodes_by_id(level) for level in levels])
    is_text = np.array([column.kind == "text" for column in columns])

    def by_segment(values: np.ndarray, dtype: type) -> pa.Array:
        return to_arrow(np.repeat(values, len(columns)).astype(dtype))

    def by_column(values: list[str]) -> pa.Array:
        return texts(values).take(to_arrow(np.tile(np.arange(len(columns)), len(nodes))))

    def of_numbers(values: np.ndarray, dtype: type = np.float64) -> pa.Array:
        cells = np.full((len(nodes), len(columns)), np.nan)
        cells[:, ~is_text] = values
        return _column(cells.ravel(), dtype)

    # The first of the text records is the empty one that every number gets.
    text_records: list[dict[str, Any]] = [{}]
    for node in nodes:
        for at in np.flatnonzero(is_text):
            shares = profiles.text_shares[columns[at].name][node]
            text_records.append(_text_record(columns[at].categories, shares))
    is_text_row = np.tile(is_text, len(nodes))
    record_of_row = to_arrow(np.cumsum(is_text_row) * is_text_row)
    top = _table(text_records, {"top_value": str, "top_share": np.float64}).take(record_of_row)

    fields = {
        "k": by_segment(np.concatenate([np.full(level.k, level.k) for level in levels]), np.int32),
        "segment": by_segment(np.concatenate([np.sort(level.ids) for level in levels]), np.int32),
        "column": by_column([column.name for column in columns]),
        "kind": by_column([column.kind for column in columns]),
        "role": by_column(["feature" if column.scalings else "profile" for column in columns]),
        "rows": by_segment(overview.tree_top.rows[nodes], np.int64),
        "missing": of_numbers(profiles.missing[nodes], np.int64),
        "mean": of_numbers(profiles.means[nodes]),
        "std": of_numbers(profiles.deviations[nodes]),
        "median": of_numbers(profiles.medians[nodes]),
        "overall_mean": of_numbers(profiles.means[overview.tree_top.root]),
        "overall_median": of_numbers(profiles.medians[overview.tree_top.root]),
        "top_value": top["top_value"],
        "top_share": top["top_share"],
        "shares": _shares(text_records).take(record_of_row),
        "share_of_total": of_numbers(profiles.shares_of_total[nodes]),
    }
    return pa.Table.from_arrays(list(fields.values()), list(fields))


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


def _column(values: Sequence[Any] | np.ndarray, dtype: type) -> pa.Array:
    if dtype is str:
        return texts(values)
    numbers = np.array(values, np.float64)
    return null_where(to_arrow(np.nan_to_num(numbers).astype(dtype)), np.isnan(numbers))
