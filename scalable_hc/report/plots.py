"""The tree and the map on Matplotlib axes."""

from typing import Any

import numpy as np

from scalable_hc.core.micro.sums import grouped
from scalable_hc.core.tree.cut import over_nodes
from scalable_hc.errors import ConfigError
from scalable_hc.report.colours import UNCUT, colours_of
from scalable_hc.report.projection import View

_MOST_IN_LEGEND = 12


def plot_dendrogram(
    matrix: np.ndarray,
    weights: np.ndarray,
    segments: np.ndarray,
    ax: Any,
    leaves: int | None,
    level: int | None,
) -> Any:
    """Draw the tree down to `level` splits if that is given, or else to `leaves` branches."""
    from matplotlib.collections import LineCollection

    if (level is not None and level < 1) or (leaves is not None and leaves < 1):
        raise ConfigError("leaves and level must be at least 1.")
    ax, n_leaves = _axes(ax), len(weights)
    ids, positions = np.unique(segments, return_inverse=True)
    colours, k = colours_of(ids), len(ids)
    shares = over_nodes(matrix, weights / weights.sum())
    # Below the cut a node lies in one segment, so its leaves' mean position names that segment.
    mean_positions = over_nodes(matrix, positions) / over_nodes(matrix, np.ones(n_leaves))
    heights = np.append(np.zeros(n_leaves), matrix[:, 2])

    def colour_of(node: int) -> str:
        is_above_cut = node >= 2 * n_leaves - k
        return UNCUT if is_above_cut else colours[ids[round(mean_positions[node])]]

    tips, splits = _drawn_nodes(matrix, leaves, level)
    place = {node: (float(x), 0.0) for x, node in enumerate(tips)}
    lines, line_colours = [], []
    for node in sorted(splits):
        children = matrix[node - n_leaves, :2].astype(int)
        place[node] = (sum(place[child][0] for child in children) / 2, heights[node])
        for child in children:
            lines.append([place[child], (place[child][0], heights[node]), place[node]])
            line_colours.append(colour_of(child))
    ax.add_collection(LineCollection(lines, colors=line_colours))
    if 1 < k <= n_leaves:
        ax.axhline((heights[1 - k] + heights[-k]) / 2, color=UNCUT, linestyle="--", linewidth=1)
    if len(tips) <= 100:
        labels = [f"{shares[node]:.1%}" for node in tips]
        ax.set_xticks(range(len(tips)), labels, rotation=90, fontsize="small")
    ax.set(xlim=(-1, len(tips)), ylim=(0, 1.05 * heights.max() or 1))
    ax.set(xlabel="Share of rows", ylabel="Merge height")
    _legend(ax, colours, grouped(weights, positions) / weights.sum())
    return ax


def _drawn_nodes(
    matrix: np.ndarray, leaves: int | None, level: int | None
) -> tuple[list[int], list[int]]:
    """Return the nodes at which the drawing ends, from left to right, and the merges above them."""
    n_leaves = len(matrix) + 1
    first_split = n_leaves
    if level is None and leaves is not None:
        first_split = max(n_leaves, 2 * n_leaves - leaves)
    tips, splits, waiting = [], [], [(2 * n_leaves - 2, 0)]
    while waiting:  # No recursion: a chain can be as deep as the tree has leaves.
        node, depth = waiting.pop()
        if node < first_split or depth == level:
            tips.append(node)
        else:
            splits.append(node)
            left, right = matrix[node - n_leaves, :2].astype(int).tolist()
            waiting += [(right, depth + 1), (left, depth + 1)]
    return tips, splits


def plot_segments(view: View, labels: np.ndarray, ids: np.ndarray, ax: Any) -> Any:
    """Draw the view's rows, coloured by their `labels`. `ids` are all segments, drawn or not."""
    ax, colours = _axes(ax), colours_of(ids)
    x, y = view.x.values, view.y.values
    ax.scatter(x, y, s=8, c=[colours[label] for label in labels], alpha=0.6, linewidths=0)
    for segment in np.unique(labels)[:100]:
        middle = np.median(x[labels == segment]), np.median(y[labels == segment])
        box = {"boxstyle": "round", "fc": "white", "ec": colours[segment]}
        ax.text(*middle, str(segment), ha="center", va="center", bbox=box)
    for axis, set_title, set_scale in zip(
        view, (ax.set_xlabel, ax.set_ylabel), (ax.set_xscale, ax.set_yscale), strict=True
    ):
        set_title(axis.title, parse_math=False)  # A $ in a column's name is not a formula.
        if axis.knee:
            set_scale("asinh", linear_width=axis.knee)
    if not view.y.title:
        ax.set_yticks([])
    return ax


def _axes(ax: Any) -> Any:
    if ax is not None:
        return ax
    from matplotlib import pyplot

    return pyplot.subplots(figsize=(9, 5), layout="constrained")[1]


def _legend(ax: Any, colours: dict[int, str], shares: np.ndarray) -> None:
    from matplotlib.patches import Patch

    if len(colours) <= _MOST_IN_LEGEND:
        entries = zip(sorted(colours.items()), shares, strict=True)
        patches = [Patch(color=colour, label=f"{i}: {share:.1%}") for (i, colour), share in entries]
        ax.legend(handles=patches, title="Segment", loc="upper left", bbox_to_anchor=(1, 1))
