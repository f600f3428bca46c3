"""The content of the cards that say who is in each segment."""

from typing import Any

import numpy as np
import pyarrow as pa

from scalable_hc.arrays import to_arrow, to_strings
from scalable_hc.report.colours import colours_of
from scalable_hc.segments.overview import Overview
from scalable_hc.segments.tree_top import DRAWN_BRANCHES
from scalable_hc.segments.wording import amount, shortened

_COLUMNS_IN_EXAMPLES = 4
_TEXT_CHARACTERS, _RULE_CHARACTERS = 160, 400


def portrait(overview: Overview, node: int, ids: list[str]) -> dict[str, Any]:
    """Return a node's rule, keywords and typical rows, in the columns that set it apart most."""
    row_stats, (rule, keywords, rows) = overview.row_stats, overview.portrait(node)
    features = row_stats.encoder.features
    columns: dict[str, list[str | None]] = {}
    for at in np.argsort(-overview.profiles.strengths[node], kind="stable"):
        # A part of the id can be a feature too.
        if features[at].kind != "vector" and features[at].name not in ids:
            name = features[at].name
            columns[name] = _cells(row_stats.sample[name].take(to_arrow(rows)))
        if len(columns) == _COLUMNS_IN_EXAMPLES:
            break
    all_texts = row_stats.joined_texts
    texts = [all_texts[row] for row in rows] if all_texts else []
    return {
        "rule": rule and rule._replace(text=shortened(rule.text, _RULE_CHARACTERS))._asdict(),
        "keywords": keywords,
        "texts": [shortened(text, _TEXT_CHARACTERS) for text in texts if text],
        "columns": [shortened(name) for name in columns],
        "examples": list(zip(*columns.values(), strict=True)),
    }


def largest_segments(overview: Overview, ids: list[str]) -> list[dict[str, Any]]:
    """Return the run's largest segments, for a run with more than the figures can show."""
    level = overview.model.levels[0]
    colours = colours_of(level.ids)
    records = zip(overview.segments[level.k], overview.nodes_by_id(level), strict=True)
    largest = sorted(records, key=lambda pair: -pair[0]["share"])[:DRAWN_BRANCHES]
    return [
        {key: record[key] for key in ("id", "name", "rows", "share", "description", "stability")}
        | {"colour": colours[record["id"]], "portrait": portrait(overview, node, ids)}
        for record, node in largest
    ]


def _cells(values: pa.ChunkedArray) -> list[str | None]:
    if pa.types.is_large_string(values.type):
        return [text and shortened(text, 30) for text in to_strings(values)]
    return [_number(value) for value in values.to_pylist()]


def _number(value: float | None) -> str | None:
    if value is None or np.isnan(value):
        return None
    # Without a separator, a year looks like one.
    return f"{value:.0f}" if 1_000 <= abs(value) < 10_000 else amount(value, digits=4)
