"""The numbers behind the page's figures, for every cut that the slider offers.

They come from the code that `cut` runs, so the page agrees with it. The page only draws.
"""

import json
import math
from dataclasses import asdict
from typing import Any

import numpy as np
import pyarrow as pa

from scalable_hc import limits
from scalable_hc.arrays import to_arrow, to_strings
from scalable_hc.cluster.tree import cut
from scalable_hc.describe.overview import Overview
from scalable_hc.describe.tree_top import DRAWN_BRANCHES
from scalable_hc.identity import numbering
from scalable_hc.report.plots import MAP_ROWS, colours_of, has_own_axes, project_kept_sample
from scalable_hc.wording import amount, estimate_in_words, is_weak, outcome_name, shortened

_MOST_INFLUENCES = 12
# This keeps the page under 2 MB.
_MOST_BYTES = 1_400_000
# These keep the page small and quick to draw.
_MOST_NUMBER_CELLS, _MOST_TEXT_CELLS = 20_000, 25_000
_MOST_TOTALS, _MOST_TEXT_COLUMNS = 8, 30
_NAME_CHARACTERS = 200

_COMMON_VALUES = 12
# A rarer value is shown too if it has this share of some segment.
_DEFINING_SHARE = 0.2
# Of a column that varies less, such as age, each segment holds about its share of the rows.
_LEAST_VARIATION_OF_AMOUNT = 0.5
_COLUMNS_IN_EXAMPLES = 4
_TEXT_CHARACTERS, _RULE_CHARACTERS = 160, 400


def page_data(
    overview: Overview, settings: dict[str, Any], suggestion: dict[str, Any]
) -> dict[str, Any]:
    """Return the content of the page's `DATA`.

    Nodes are numbered as in `tree`, a linkage matrix over the branches that can be drawn. Lists
    of portraits and profiles have an entry for each node in `profiled`.
    """
    tree_top, k = overview.tree_top, overview.model.levels[0].k
    n_drawn = min(DRAWN_BRANCHES, tree_top.n_branches)
    tree = cut.top(tree_top.matrix, n_drawn)
    # With more segments than can be drawn, `tree_top` is larger, and numbers the nodes otherwise.
    merges = np.arange(tree_top.root - n_drawn + 2, tree_top.root + 1)
    in_top = np.append(tree_top.nodes(n_drawn), merges)
    undone_by_slider = tree[n_drawn - tree_top.slider_k[-1] :]
    root = len(in_top) - 1
    shown = np.union1d(undone_by_slider[:, :2], root).astype(int)
    nodes = in_top[shown]

    ids = settings["input"]["id"]
    filtered = [column for column, *_ in settings["input"]["filter"]]
    cuts, phrases = _cuts(overview, tree, settings["cut"]["min_share"])
    data = {
        "k": min(k, tree_top.slider_k[-1]),
        "levels": list(overview.segments),
        "suggested": suggestion["k"],
        "runnersUp": [other["k"] for other in suggestion["runners_up"]],
        "decider": {key: suggestion[key] for key in ("rule", "measure", "curve")},
        "outcomes": [outcome.overall(k) for outcome in overview.outcomes],
        "weighted": settings["input"]["weight"] is not None,
        "tree": [[int(a), int(b), height] for a, b, height, _ in tree.tolist()],
        "shares": tree_top.shares[in_top].tolist(),
        "rows": tree_top.rows[in_top].tolist(),
        "cuts": cuts,
        "phrases": phrases,
        "profiled": shown.tolist(),
        "portraits": [_portrait(overview, node, ids) for node in nodes.tolist()],
        "largest": _largest_segments(overview, ids) if k > tree_top.slider_k[-1] else None,
        "numbers": _numbers(overview, nodes),
        "totals": _totals(overview, nodes),
        "texts": _texts(overview, nodes, hidden=filtered),
        "map": _map(overview, n_drawn),
    }
    _thin_out(data)
    return data


def _thin_out(data: dict[str, Any]) -> None:
    """While many segments and long texts make the data too large, halve columns and examples."""
    portraits = [*data["portraits"], *(segment["portrait"] for segment in data["largest"] or ())]
    lists = [data["numbers"], data["texts"]]
    lists += [of_node[key] for of_node in portraits for key in ("texts", "examples")]
    while max(map(len, lists)) > 1:
        text = json.dumps(data, ensure_ascii=False, separators=(",", ":"))
        if len(text.encode(errors="replace")) <= _MOST_BYTES:
            return
        for items in lists:
            del items[(len(items) + 1) // 2 :]


def _cuts(
    overview: Overview, tree: np.ndarray, min_share: float
) -> tuple[dict[int, dict[str, Any]], list[str]]:
    """Return the cuts by k, and the phrases that they give by place, since most come in many."""
    tree_top, places = overview.tree_top, dict[str, int]()

    def place_of(phrase: str) -> int:
        return places.setdefault(phrase, len(places))

    own_colours = colours_of(overview.model.levels[0].ids)
    features = [shortened(name, _NAME_CHARACTERS) for name in overview.row_stats.encoder.spans]
    labels = numbering.previews(overview.model, tree_top.slider_k)
    cuts = {}
    for k in tree_top.slider_k:
        nodes, influence = tree_top.nodes(k), overview.influence(k)
        ids, names = labels[k]
        colours = colours_of(ids, own_colours)
        descriptions = overview.describer.descriptions(nodes.tolist())
        leading = np.argsort(-influence, kind="stable")[:_MOST_INFLUENCES]
        is_too_fine = k not in overview.segments and tree_top.shares[nodes].min() < min_share
        cuts[k] = asdict(overview.scores[k]) | {
            "nodes": cut.nodes_at(tree, k).tolist(),
            "ids": ids,
            "names": names,
            "colours": [colours[segment] for segment in ids],
            "descriptions": list(map(place_of, descriptions.values())),
            "stability": overview.stability.get(k, {}),
            "influence": [[place_of(features[at]), _json_number(influence[at])] for at in leading],
            "underMinShare": bool(is_too_fine),
        }
    return cuts, list(places)


def _map(overview: Overview, n_drawn: int) -> dict[str, Any]:
    tree_top, view = overview.tree_top, project_kept_sample(overview.row_stats)
    leaves = overview.row_stats.sample_leaves[:MAP_ROWS]
    drawn_branches = tree_top.segment_of_branch(n_drawn)[tree_top.branch_of_leaf[leaves]]
    axes = [
        {
            "title": shortened(axis.title, 90),
            "values": _json_numbers(axis.values),
            "knee": axis.knee,
        }
        for axis in view
    ]
    encoder = overview.row_stats.encoder
    is_reduced = encoder.width > 2 and not has_own_axes(encoder)
    return {"axes": axes, "branches": drawn_branches.tolist(), "reduced": is_reduced}


def _portrait(overview: Overview, node: int, ids: list[str]) -> dict[str, Any]:
    """Return a node's rule, keywords and typical rows, in its most telling columns."""
    row_stats, rule, rows = overview.row_stats, overview.rule_of(node), overview.examples_of(node)
    features = row_stats.encoder.features
    ranked = [features[at] for at in np.argsort(-overview.profiles.strengths[node], kind="stable")]
    # The rule's columns come first, and then one of each group that says something else.
    names = dict.fromkeys(rule.columns if rule else ())
    for column in ranked:
        is_new = names.keys().isdisjoint(row_stats.group_of_alike[column.name])
        if column.kind != "vector" and is_new and len(names) < _COLUMNS_IN_EXAMPLES:
            names[column.name] = None
    # A part of the id can be a feature too.
    columns = {n: _cells(row_stats.sample[n].take(to_arrow(rows))) for n in names if n not in ids}
    all_texts = row_stats.joined_texts
    texts = [all_texts[row] for row in rows] if all_texts else []
    return {
        "rule": rule
        and {
            "text": shortened(rule.text, _RULE_CHARACTERS),
            "precision": rule.precision,
            "recall": rule.recall,
            "weak": is_weak(rule.precision, rule.recall),
        },
        "outcomes": [
            [shortened(outcome_name(one)), *estimate_in_words(one)]
            for one in (outcome.of_node(node) for outcome in overview.outcomes)
            if one["rows"]
        ],
        "keywords": overview.describer.keywords(node),
        "texts": [shortened(text, _TEXT_CHARACTERS) for text in texts if text],
        "columns": [shortened(name) for name in columns],
        "examples": list(zip(*columns.values(), strict=True)),
    }


def _largest_segments(overview: Overview, ids: list[str]) -> list[dict[str, Any]]:
    """Return the run's largest segments, for a run with more than the figures can show."""
    level = overview.model.levels[0]
    colours, node_of = colours_of(level.ids), overview.nodes[level.k]
    largest = sorted(overview.segments[level.k], key=lambda segment: -segment.share)
    shown = ("id", "name", "parent", "rows", "share", "description", "stability")
    return [
        {key: getattr(segment, key) for key in shown}
        | {"colour": colours[segment.id], "portrait": _portrait(overview, node_of[segment.id], ids)}
        for segment in largest[: limits.K_RANGE]  # all that `auto` can choose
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


def shown_numbers(overview: Overview) -> dict[str, int]:
    """Return the numbers' places by name, the most telling first, but not vectors of one length."""
    numbers, profiles = overview.row_stats.encoder.numbers, overview.profiles
    varies = profiles.deviations[-1] > 1e-3 * profiles.means[-1]
    telling = overview.telling_numbers(overview.model.levels[0].k)
    return {name: at for name, at in telling.items() if numbers[at].kind != "vector" or varies[at]}


def _numbers(overview: Overview, nodes: np.ndarray) -> list[dict[str, Any]]:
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
                "spread": _json_number(spread),
                "means": _json_numbers(means[nodes]),
                "medians": _json_numbers(profiles.medians[nodes, at]),
                "contrasts": _json_numbers(contrasts.round(2)),
                "missing": _json_numbers(missing) if missing.any() else None,
            }
        )
    return columns


def _totals(overview: Overview, nodes: np.ndarray) -> list[dict[str, Any]]:
    """Return the amounts whose totals the segments hold most unevenly."""
    profiles, tree_top = overview.profiles, overview.tree_top
    shares, segments = profiles.shares_of_total, tree_top.nodes(overview.model.levels[0].k)
    varies = profiles.deviations[-1] >= _LEAST_VARIATION_OF_AMOUNT * profiles.means[-1]
    amounts = np.flatnonzero(varies & ~np.isnan(shares[-1]))
    unevenness = np.abs(shares[segments][:, amounts] - tree_top.shares[segments, None]).sum(axis=0)
    return [
        {
            "name": shortened(overview.row_stats.encoder.numbers[at].name, _NAME_CHARACTERS),
            "shares": _json_numbers(shares[nodes, at]),
        }
        for at in amounts[np.argsort(-unevenness, kind="stable")[:_MOST_TOTALS]]
    ]


def _texts(overview: Overview, nodes: np.ndarray, hidden: list[str]) -> list[dict[str, Any]]:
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
        {"value": value, "rest": is_rest, "shares": _json_numbers(of)}
        for value, is_rest, of in rows
    ]


def _json_numbers(values: np.ndarray) -> list[float | None]:
    return list(map(_json_number, values.tolist()))


def _json_number(value: float) -> float | None:
    """Return the value at eight digits, and None for NaN."""
    return None if math.isnan(value) else float(f"{value:.8g}")
