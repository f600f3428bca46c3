"""The tree and the map on Matplotlib axes, and the colours and axes that the page shares."""

from collections import Counter
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from scalable_hc.cluster.groups import grouped
from scalable_hc.cluster.tree.cut import over_nodes
from scalable_hc.errors import ConfigError

if TYPE_CHECKING:
    from scalable_hc.describe.kept_sample import RowStats

MAP_ROWS = 2_500
_POWER_STEPS = 8
_VALUES_TO_FIND_AXES = 1 << 20
_MOST_IN_LEGEND = 12

# From the palettes of Okabe and Ito and of Paul Tol. No more than ten stay apart under every
# kind of colour blindness, so they repeat, and figures always show a segment's id as well.
PALETTE = (
    *("#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9"),
    *("#D55E00", "#332288", "#EEDD55", "#661100", "#222222"),
)
UNCUT = "#8a929c"


def colours_of(ids: Iterable[int], settled: dict[int, str] | None = None) -> dict[int, str]:
    """Return a colour for each id, keeping those in `settled`.

    An id gets the colour of its last digit, which holds from week to week, unless another
    colour is less used.
    """
    ids = sorted(map(int, ids))
    colours = {i: settled[i] for i in ids if i in settled} if settled else {}
    used = Counter(colours.values())
    for segment in ids:
        if segment not in colours:
            own = segment % len(PALETTE)
            colours[segment] = min(PALETTE[own:] + PALETTE[:own], key=used.__getitem__)
            used[colours[segment]] += 1
    return colours


class Axis(NamedTuple):
    """One direction of the map, with each row's place along it."""

    title: str
    values: np.ndarray
    knee: float = 0.0  # if not 0, values are skewed and best drawn as asinh(value / knee)


class Projection(NamedTuple):
    """Where rows lie on the map: the two main components, or the only two features."""

    x: Axis
    y: Axis


def project_kept_sample(row_stats: RowStats) -> Projection:
    """Return the view of the first rows of the kept sample."""
    encoder = row_stats.encoder
    if encoder.width > 2 or any(column.kind != "number" for column in encoder.features):
        names = [column.name for column in encoder.features]
        return project(row_stats.scaled.block[:, :MAP_ROWS], names, as_they_are=False)
    axes = []
    for column in encoder.features:
        values, scaling = column.raw(row_stats.sample.slice(0, MAP_ROWS))[0], column.scalings[0]
        present = (values >= scaling.low) & (values <= scaling.high)
        axes.append(Axis(column.name, np.where(present, values, scaling.median), scaling.knee))
    return _of_axes(axes)


def project(block: np.ndarray, names: list[str], as_they_are: bool = True) -> Projection:
    """Return the view of `block` (features, rows). Two features are the axes if `as_they_are`."""
    if len(block) == 1 or (len(block) == 2 and as_they_are):
        return _of_axes([Axis(name, values) for name, values in zip(names, block, strict=True)])
    centred = block - block.mean(axis=1, keepdims=True)
    # Subspace iteration: a full decomposition would be slow for thousands of features.
    some = np.ascontiguousarray(centred[:, :: 1 + centred.size // _VALUES_TO_FIND_AXES])
    basis = np.random.default_rng(0).normal(size=(len(block), min(len(block), 10)))
    for _ in range(_POWER_STEPS):
        basis = np.linalg.qr(some @ (some.T @ basis))[0]
    total_variance = np.einsum("ij,ij->", centred, centred)
    reduced = basis.T @ centred
    variances, turns = np.linalg.eigh(reduced @ reduced.T)
    axes = []
    for number, at in enumerate((-1, -2), 1):
        loadings = basis @ turns[:, at]
        loadings *= np.sign(loadings[np.abs(loadings).argmax()]) or 1
        share = max(variances[at], 0) / (total_variance or 1)
        title = f"Component {number}: {share:.0%} of variance"
        if len(names) == len(block):
            title += f", led by {names[loadings.argmax()]}"
        axes.append(Axis(title, loadings @ centred))
    return Projection(*axes)


def _of_axes(axes: list[Axis]) -> Projection:
    if len(axes) == 2:
        return Projection(*axes)
    # One feature: the rows are spread out at random, so that they can be seen.
    spread = np.random.default_rng(0).random(len(axes[0].values))
    return Projection(axes[0], Axis("", spread))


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


def plot_segments(view: Projection, labels: np.ndarray, ids: np.ndarray, ax: Any) -> Any:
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
