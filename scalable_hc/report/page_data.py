"""The numbers behind the page's figures, for every cut that the slider offers.

They come from the code that `cut` runs, so the page agrees with it. The page only draws.
"""

import json
from typing import Any

import numpy as np

from scalable_hc import identity
from scalable_hc.core.tree import cut
from scalable_hc.report import page_columns, projection
from scalable_hc.report.colours import colours_of
from scalable_hc.report.json_numbers import json_numbers
from scalable_hc.report.page_portraits import largest_segments, portrait
from scalable_hc.segments.overview import Overview
from scalable_hc.segments.tree_top import DRAWN_BRANCHES
from scalable_hc.segments.wording import shortened

_MOST_INFLUENCES = 12
# This keeps the page under 2 MB.
_MOST_BYTES = 1_400_000


def page_data(overview: Overview, settings: dict[str, Any]) -> dict[str, Any]:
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
    cuts = _cuts(overview, tree, settings["cut"]["min_share"])
    # Most descriptions come again in many cuts, so each is written once.
    places: dict[str, int] = {}
    for found in cuts.values():
        found["descriptions"] = [places.setdefault(d, len(places)) for d in found["descriptions"]]
    data = {
        "k": min(k, tree_top.slider_k[-1]),
        "levels": list(overview.segments),
        "suggested": overview.suggestion.k,
        "weighted": settings["input"]["weight"] is not None,
        "tree": [[int(a), int(b), height] for a, b, height, _ in tree.tolist()],
        "shares": tree_top.shares[in_top].tolist(),
        "rows": tree_top.rows[in_top].tolist(),
        "cuts": cuts,
        "descriptions": list(places),
        "features": _influential_names(overview, cuts),
        "profiled": shown.tolist(),
        "portraits": [portrait(overview, node, ids) for node in nodes],
        "largest": largest_segments(overview, ids) if k > tree_top.slider_k[-1] else None,
        "numbers": page_columns.numbers(overview, nodes),
        "totals": page_columns.totals(overview, nodes),
        "texts": page_columns.texts(overview, nodes, hidden=filtered),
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


def _cuts(overview: Overview, tree: np.ndarray, min_share: float) -> dict[int, dict[str, Any]]:
    tree_top, levels = overview.tree_top, overview.model.levels
    own_colours = colours_of(levels[0].ids)
    stability = {
        level.k: json_numbers(overview.stability[level.k][np.argsort(tree_top.nodes_of(level))])
        for level in levels
        if level.k in overview.stability
    }
    labels = identity.previews(overview.model, tree_top.slider_k)
    cuts = {}
    for k in tree_top.slider_k:
        nodes, influence = tree_top.nodes(k), overview.influence(k)
        ids, names = labels[k]
        colours = colours_of(ids, own_colours)
        leading = np.argsort(-influence, kind="stable")[:_MOST_INFLUENCES]
        is_too_fine = k not in overview.segments and tree_top.shares[nodes].min() < min_share
        cuts[k] = overview.scores[k] | {
            "nodes": cut.nodes_at(tree, k).tolist(),
            "ids": ids,
            "names": names,
            "colours": [colours[segment] for segment in ids],
            "descriptions": overview.descriptions(nodes),
            "stability": stability.get(k),
            "influence": [[int(at), float(f"{influence[at]:.6g}")] for at in leading],
            "underMinShare": bool(is_too_fine),
        }
    return cuts


def _influential_names(overview: Overview, cuts: dict[int, dict[str, Any]]) -> dict[int, str]:
    features = overview.row_stats.encoder.features
    places = {at for found in cuts.values() for at, _ in found["influence"]}
    return {at: shortened(features[at].name, 200) for at in places}


def _map(overview: Overview, n_drawn: int) -> dict[str, Any]:
    tree_top, view = overview.tree_top, projection.of_row_stats(overview.row_stats)
    leaves = overview.row_stats.sample_leaves[: len(view.x.values)]
    drawn_branches = tree_top.segment_of_branch(n_drawn)[tree_top.branch_of_leaf[leaves]]
    axes = [
        {"title": shortened(axis.title, 90), "values": json_numbers(axis.values), "knee": axis.knee}
        for axis in view
    ]
    is_reduced = overview.row_stats.encoder.width > 2
    return {"axes": axes, "branches": drawn_branches.tolist(), "reduced": is_reduced}
