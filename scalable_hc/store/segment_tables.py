"""`segments.parquet`, `profiles.parquet` and `examples.parquet`: the tables that users read."""

from typing import Any

import numpy as np
import pyarrow as pa

from scalable_hc import files
from scalable_hc.arrays import null_where, texts, to_arrow
from scalable_hc.describe.overview import Overview
from scalable_hc.describe.tree_top import SegmentSizes
from scalable_hc.store.model_folder import parquet_bytes

_KEY = {"k": pa.int32(), "segment": pa.int32()}
_SEGMENT = _KEY | {
    "parent": pa.int32(),
    "rows": pa.int64(),
    "share": pa.float64(),
    "description": pa.string(),
    "stability": pa.float64(),
    "name": pa.string(),
    "rule": pa.string(),
    "rule_precision": pa.float64(),
    "rule_recall": pa.float64(),
}
_TOPIC = {"keywords": pa.list_(pa.string()), "central_text": pa.string()}
_TEXT_PROFILE = {
    "top_value": pa.string(),
    "top_share": pa.float64(),
    "shares": pa.list_(pa.struct({"value": pa.string(), "share": pa.float64()})),
}


def write_segment_tables(folder: str, tables: dict[str, pa.Table]) -> None:
    for name, table in tables.items():
        files.write(f"{folder}/{name}.parquet", parquet_bytes(table))


def tables_of(overview: Overview, ids: tuple[str, ...]) -> dict[str, pa.Table]:
    return {
        "segments": _segments(overview),
        "profiles": _profiles(overview),
        "examples": _examples(overview, ids),
    }


def _segments(overview: Overview) -> pa.Table:
    records = [
        vars(segment) | {"k": k, "segment": segment.id}
        for k in overview.segments
        for segment in overview.listed(k)
    ]
    described = _table(records, _SEGMENT | _TOPIC if overview.row_stats.text_names else _SEGMENT)
    if overview.tree_top.largest is None:
        return described
    # The other segments have only their sizes.
    sizes = SegmentSizes.of(overview.model, overview.outliers.weight)
    ids, rows, shares = (np.delete(values, overview.tree_top.largest) for values in sizes)
    k = np.full(len(ids), overview.model.levels[0].k, np.int32)
    columns = {"k": k, "segment": ids, "rows": rows, "share": shares}
    others = pa.table({name: to_arrow(values) for name, values in columns.items()})
    return pa.concat_tables([described, others], promote_options="default").sort_by("segment")


def _examples(overview: Overview, ids: tuple[str, ...]) -> pa.Table:
    """Return a few rows of each segment: typical ones, with every kept column but vectors."""
    if overview.first_rows is not None:
        segments, tags = overview.first_rows
        records = [{"k": overview.model.levels[0].k, "segment": id_} for id_ in segments.tolist()]
        columns = {name: tags[name] for name in tags.column_names}
    else:
        records = [
            {"k": k, "segment": segment, "row": row}
            for k, segment, node in overview.by_id()
            for row in overview.examples_of(node).tolist()
        ]
        rows, stats = to_arrow(np.array([record["row"] for record in records])), overview.row_stats
        # Where the store has kept no ids, they are null.
        columns = dict.fromkeys(ids, pa.nulls(len(rows)))
        plain = [column.name for column in stats.encoder.columns if column.kind != "vector"]
        for kept in (stats.sample.select(plain), stats.sample_texts, stats.sample_ids):
            if kept is not None:
                columns |= {name: kept[name].take(rows) for name in kept.column_names}

    table = _table(records, _KEY)
    for name, values in columns.items():
        free_name = name
        while free_name in table.column_names:
            free_name += "_input"
        table = table.append_column(free_name, values)
    return table


def _profiles(overview: Overview) -> pa.Table:
    """Return a row for each segment and column. These can be millions, hence the arrays."""
    profiles, columns = overview.profiles, overview.row_stats.encoder.columns
    ks, ids, nodes = np.array(overview.by_id()).T
    is_text = np.array([column.kind == "text" for column in columns])

    def by_segment(values: np.ndarray, dtype: type) -> pa.Array:
        return to_arrow(np.repeat(values, len(columns)).astype(dtype))

    def by_column(values: list[str]) -> pa.Array:
        return texts(values).take(to_arrow(np.tile(np.arange(len(columns)), len(nodes))))

    def of_numbers(values: np.ndarray) -> pa.Array:
        grid = np.full((len(nodes), len(columns)), np.nan)
        grid[:, ~is_text] = values
        return _array(grid.ravel(), pa.float64())

    # The first of the text records is the empty one that every number gets.
    text_records: list[dict[str, Any]] = [{"shares": []}]
    for node in nodes:
        for at in np.flatnonzero(is_text):
            shares = profiles.text_shares[columns[at].name][node]
            text_records.append(_text_record(columns[at].categories, shares))
    is_text_row = np.tile(is_text, len(nodes))
    record_of_row = to_arrow(np.cumsum(is_text_row) * is_text_row)
    of_texts = _table(text_records, _TEXT_PROFILE).take(record_of_row)

    fields = {
        "k": by_segment(ks, np.int32),
        "segment": by_segment(ids, np.int32),
        "column": by_column([column.name for column in columns]),
        "kind": by_column([column.kind for column in columns]),
        "role": by_column(["feature" if column.scalings else "profile" for column in columns]),
        "rows": by_segment(overview.tree_top.rows[nodes], np.int64),
        "missing": of_numbers(profiles.missing[nodes]).cast(pa.int64()),
        "mean": of_numbers(profiles.means[nodes]),
        "std": of_numbers(profiles.deviations[nodes]),
        "median": of_numbers(profiles.medians[nodes]),
        "overall_mean": of_numbers(profiles.means[overview.tree_top.root]),
        "overall_median": of_numbers(profiles.medians[overview.tree_top.root]),
        **{name: of_texts[name] for name in _TEXT_PROFILE},
        "share_of_total": of_numbers(profiles.shares_of_total[nodes]),
    }
    return pa.table(fields)


def _text_record(categories: tuple[str, ...], shares: np.ndarray) -> dict[str, Any]:
    """Return the values' shares of the segment, largest first; null stands for missing."""
    values = [*zip(categories, shares.tolist(), strict=False), (None, float(shares[-1]))]
    ranked = sorted((pair for pair in values if pair[1] > 0), key=lambda pair: -pair[1])
    top = next((pair for pair in ranked if pair[0] is not None), (None, None))
    listed = [{"value": value, "share": share} for value, share in ranked]
    return {"top_value": top[0], "top_share": top[1], "shares": listed}


def _table(records: list[dict[str, Any]], types: dict[str, pa.DataType]) -> pa.Table:
    return pa.Table.from_struct_array(_array(records, pa.struct(types)))


def _array(values: Any, kind: pa.DataType) -> pa.Array:
    """Do as `pa.array` does, but without importing pandas. NaN is null."""
    if pa.types.is_string(kind):
        return texts(values)
    if pa.types.is_struct(kind):
        columns = [_array([record.get(f.name) for record in values], f.type) for f in kind]
        return pa.StructArray.from_arrays(columns, fields=list(kind))
    if pa.types.is_list(kind):
        offsets = to_arrow(np.cumsum([0, *map(len, values)], dtype=np.int32))
        items = [item for of_row in values for item in of_row]
        return pa.ListArray.from_arrays(offsets, _array(items, kind.value_type))
    numbers = np.asarray(values, np.float64)
    return null_where(to_arrow(np.nan_to_num(numbers)), np.isnan(numbers)).cast(kind)
