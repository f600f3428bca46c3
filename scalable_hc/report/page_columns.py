"""The page's tables of columns by segment. Each list has an entry for each of `nodes`."""

from typing import Any

import numpy as np

from scalable_hc.report.json_numbers import json_numbers
from scalable_hc.segments.overview import Overview
from scalable_hc.segments.wording import shortened

# These keep the page small and quick to draw.
_MOST_NUMBER_CELLS, _MOST_TEXT_CELLS = 20_000, 25_000
_MOST_TOTALS, _MOST_TEXT_COLUMNS = 8, 30
_NAME_CHARACTERS = 200

_COMMON_VALUES = 12
# A rarer value is shown too if it has this share of some segment.
_DEFINING_SHARE = 0.2
# Of a column that varies less, such as age, each segment holds about its share of the rows.
_LEAST_VARIATION_OF_AMOUNT = 0.5


def shown_numbers(overview: Overview) -> dict[str, int]:
    """Return the numbers' places by name, the most telling first, but not vectors of one length."""
    numbers, profiles = overview.row_stats.encoder.numbers, overview.profiles
    varies = profiles.deviations[-1] > 1e-3 * profiles.means[-1]
    telling = overview.telling_numbers(overview.model.levels[0].k)
    return {name: at for name, at in telling.items() if numbers[at].kind != "vector" or varies[at]}


def numbers(overview: Overview, nodes: np.ndarray) -> list[dict[str, Any]]:
    encoder, profiles, tree_top = overview.row_stats.encoder, overview.profiles, overview.tree_top
    columns = []
    for name, at in list(shown_numbers(overview).items())[: _MOST_NUMBER_CELLS // len(nodes)]:
        column, means = encoder.numbers[at], profiles.means[:, at]
        spread = profiles.deviations[tree_top.root, at]
        if column.kind == "number" and column.scalings and column.scalings[0].knee:
            contrasts = profiles.contrasts[nodes, encoder.spans[name].start]
        else:
            contrasts = (means[nodes] - means[tree_top.root]) / (spread or np.inf)
        missing = profiles.missing[nodes, at] / tree_top.rows[nodes].clip(1)
        shown_name = shortened(name, _NAME_CHARACTERS)
        columns.append(
            {
                "name": f"length of {shown_name}" if column.kind == "vector" else shown_name,
                "feature": bool(column.scalings),
                "spread": json_numbers(spread),
                "means": json_numbers(means[nodes]),
                "medians": json_numbers(profiles.medians[nodes, at]),
                "contrasts": json_numbers(contrasts.round(2)),
                "missing": json_numbers(missing) if missing.any() else None,
            }
        )
    return columns


def totals(overview: Overview, nodes: np.ndarray) -> list[dict[str, Any]]:
    """Return the amounts whose totals the segments hold most unevenly."""
    profiles, tree_top = overview.profiles, overview.tree_top
    shares, segments = profiles.shares_of_total, tree_top.nodes(overview.model.levels[0].k)
    varies = profiles.deviations[-1] >= _LEAST_VARIATION_OF_AMOUNT * profiles.means[-1]
    amounts = np.flatnonzero(varies & ~np.isnan(shares[-1]))
    unevenness = np.abs(shares[segments][:, amounts] - tree_top.shares[segments, None]).sum(axis=0)
    return [
        {
            "name": shortened(overview.row_stats.encoder.numbers[at].name, _NAME_CHARACTERS),
            "shares": json_numbers(shares[nodes, at]),
        }
        for at in amounts[np.argsort(-unevenness, kind="stable")[:_MOST_TOTALS]]
    ]


def texts(overview: Overview, nodes: np.ndarray, hidden: list[str]) -> list[dict[str, Any]]:
    """Return the text columns, those whose values differ most between the segments first.

    Of the `hidden` ones, only features are shown.
    """
    tree_top, shares = overview.tree_top, overview.profiles.text_shares
    segments = tree_top.nodes(overview.model.levels[0].k)

    def unevenness(name: str) -> float:
        gaps = np.nan_to_num(np.abs(shares[name][segments] - shares[name][tree_top.root]))
        return float(tree_top.shares[segments] @ gaps.sum(axis=1))

    columns = {column.name: column for column in overview.row_stats.encoder.columns}
    names = [name for name in shares if name not in hidden or columns[name].scalings]
    found, n_cells = [], 0
    for name in sorted(names, key=unevenness, reverse=True)[:_MOST_TEXT_COLUMNS]:
        values = _values(columns[name].categories, shares[name][nodes])
        found.append({"name": shortened(name, _NAME_CHARACTERS), "values": values})
        n_cells += len(values) * len(nodes)
        if n_cells > _MOST_TEXT_CELLS:
            break
    return found


def _values(categories: tuple[str, ...], shares: np.ndarray) -> list[dict[str, Any]]:
    """Return a text column's rows. `shares` is (nodes, categories, then other, then missing)."""
    is_shown = np.nan_to_num(shares[:, :-2]).max(axis=0) >= _DEFINING_SHARE
    is_shown[:_COMMON_VALUES] = True
    rows = [(shortened(categories[at]), False, shares[:, at]) for at in np.flatnonzero(is_shown)]
    others = shares[:, :-2][:, ~is_shown].sum(axis=1) + shares[:, -2]
    for label, rest in (("other values", others), ("missing", shares[:, -1])):
        if rest[-1] > 0:  # in the whole table
            rows.append((label, True, rest))
    return [
        {"value": value, "rest": is_rest, "shares": json_numbers(of)} for value, is_rest, of in rows
    ]
