"""The numbers behind the page's figures, for every cut that the slider offers.

They come from the code that `cut` runs, so the page agrees with it. The page only draws.
"""

from typing import Any

import numpy as np

from scalable_hc.core.segmentation import Segmentation
from scalable_hc.core.tree import cut
from scalable_hc.report import projection
from scalable_hc.report.colours import colours_of
from scalable_hc.segments.numbering import CutNumbering
from scalable_hc.segments.overview import Overview
from scalable_hc.segments.tree_top import DRAWN_BRANCHES
from scalable_hc.segments.wording import shortened

# These keep the page under 2 MB for any table.
_MOST_CELLS = 25_000
_MOST_TEXT_COLUMNS = 30
_MOST_VALUES = 12


def page_data(overview: Overview, summary: dict[str, Any]) -> dict[str, Any]:
    """Nodes are numbered as in `tree`, a linkage matrix over the branches that can be drawn."""
    tree_top = overview.tree_top
    n_drawn = min(DRAWN_BRANCHES, tree_top.n_branches)
    tree = cut.top(tree_top.matrix, n_drawn)
    in_top = np.append(
        tree_top.nodes(n_drawn), np.arange(tree_top.root - n_drawn + 2, tree_top.root + 1)
    )
    # Every node of a slider's cut, and the root.
    shown = np.union1d(tree[n_drawn - tree_top.slider_k[-1] :, :2], len(in_top) - 1).astype(int)
    nodes = in_top[shown]
    view = projection.of_row_stats(overview.row_stats)
    leaves = overview.row_stats.sample_leaves[: len(view.x.values)]
    return {
        "k": min(summary["k"], tree_top.slider_k[-1]),
        "levels": list(overview.segments),
        "suggested": overview.suggestion.k,
        "tree": [[int(a), int(b), height] for a, b, height, _ in tree.tolist()],
        "shares": tree_top.shares[in_top].tolist(),
        "rows": tree_top.rows[in_top].tolist(),
        "cuts": _cuts(overview, tree),
        "profiled": shown.tolist(),
        "descriptions": [overview.descriptions(node[None])[0] for node in nodes],
        "numbers": _numbers(overview, nodes),
        "texts": _texts(overview, nodes),
        "map": {
            "axes": [
                {
                    "title": shortened(axis.title, 90),
                    "values": _short(axis.values),
                    "knee": axis.knee,
                }
                for axis in view
            ],
            "branches": tree_top.segment_of_branch(n_drawn)[
                tree_top.branch_of_leaf[leaves]
            ].tolist(),
        },
    }


def _cuts(overview: Overview, tree: np.ndarray) -> dict[int, dict[str, Any]]:
    tree_top = overview.tree_top
    levels = tuple(map(tree_top.over_branches, overview.model.levels))
    weights = tree_top.weights[: tree_top.n_branches]
    own_colours = colours_of(levels[0].ids)
    stability = {}
    for level in levels:
        if level.k in overview.stability:
            stability[level.k] = overview.stability[level.k][level.position_of_leaf]

    cuts = {}
    numbering = CutNumbering(overview.model, tree_top.slider_k[-1])
    for k in tree_top.slider_k:
        by_size = Segmentation.of_cut(tree_top.matrix, weights, k)
        ids = numbering.at(k).ids
        colours = colours_of(ids, own_colours)
        cuts[k] = overview.scores[k] | {
            "nodes": cut.nodes_at(tree, k).tolist(),
            "ids": ids,
            "colours": [colours[segment] for segment in ids],
            "stability": _short(stability[k][by_size.first_leaves]) if k in stability else None,
        }
    return cuts


def _numbers(overview: Overview, nodes: np.ndarray) -> list[dict[str, Any]]:
    encoder, profiles, root = overview.row_stats.encoder, overview.profiles, overview.tree_top.root
    telling = overview.telling_numbers(overview.model.levels[0].k)
    columns = []
    for name, at in list(telling.items())[: _MOST_CELLS // len(nodes)]:
        column, means = encoder.numbers[at], profiles.means[:, at]
        spread = profiles.deviations[root, at]
        if column.kind == "number" and column.scalings and column.scalings[0].knee:
            contrasts = profiles.contrasts[nodes, encoder.spans[name].start]
        else:
            contrasts = (means[nodes] - means[root]) / (spread or np.inf)
        columns.append(
            {
                "name": shortened(name, 200) + " (length)" * (column.kind == "vector"),
                "feature": bool(column.scalings),
                "spread": _short(spread),
                "means": _short(means[nodes]),
                "medians": _short(profiles.medians[nodes, at]),
                "contrasts": _short(contrasts.round(2)),
            }
        )
    return columns


def _texts(overview: Overview, nodes: np.ndarray) -> list[dict[str, Any]]:
    """Return the text columns, those whose values differ most between the segments first."""
    tree_top, shares = overview.tree_top, overview.profiles.text_shares
    segments = tree_top.nodes(overview.model.levels[0].k)

    def sameness(name: str) -> float:
        gaps = np.nan_to_num(np.abs(shares[name][segments] - shares[name][tree_top.root]))
        return -float(tree_top.shares[segments] @ gaps.sum(axis=1))

    columns = {column.name: column for column in overview.row_stats.encoder.columns}
    texts = []
    for name in sorted(shares, key=sameness)[:_MOST_TEXT_COLUMNS]:
        values, found = columns[name].categories[:_MOST_VALUES], shares[name][nodes]
        rest = {"other values": found[:, len(values) : -1].sum(axis=1), "missing": found[:, -1]}
        rows = [(shortened(value), False, found[:, at]) for at, value in enumerate(values)]
        rows += [(label, True, share) for label, share in rest.items() if share[-1] > 0]
        values_out = [{"value": v, "rest": r, "shares": _short(s.round(3))} for v, r, s in rows]
        texts.append({"name": shortened(name, 200), "values": values_out})
    return texts


def _short(values: Any) -> Any:
    """Return numbers at eight digits, with None for NaN."""
    sizes = np.floor(np.log10(np.abs(np.nan_to_num(values)).clip(1e-290)))
    up, down = 10 ** (7 - sizes).clip(0), 10 ** (sizes - 7).clip(0)
    short = np.array(np.round(values * up / down) / up * down, object)
    short[np.isnan(values)] = None
    return short.tolist()
