"""The tree, the means and the map on Matplotlib axes, and what the page shares with them."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from scalable_hc.cluster.clustering import Clustering
from scalable_hc.cluster.tree.cut import Subtrees, nodes_at
from scalable_hc.columns.encoder import Encoder
from scalable_hc.describe.kept_sample import RowStats
from scalable_hc.describe.profiles import Profiles
from scalable_hc.describe.tree_top import TreeTop, top_with_costs
from scalable_hc.errors import ConfigError
from scalable_hc.model import Model
from scalable_hc.wording import amount, percent, shortened

MAP_ROWS = 2_500
_POWER_STEPS = 8
_VALUES_TO_FIND_AXES = 1 << 20
_MOST_IN_LEGEND, _MOST_LABELS, _MOST_HEAT_COLUMNS = 12, 100, 12
_BRANCHES_WITH_COSTS = 1_000

# From the palettes of Okabe and Ito and of Paul Tol. No more than ten stay apart under every
# kind of colour blindness, so they repeat, and figures always show a segment's id as well.
PALETTE = (
    *("#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9"),
    *("#D55E00", "#332288", "#EEDD55", "#661100", "#222222"),
)
# On a dark page, the three darkest give way to light ones.
DARK_PALETTE = (*PALETTE[:6], "#7B5CF0", PALETTE[7], "#A8574A", "#F2F2F2")
UNCUT = "#8a929c"


def colours_of(ids: Iterable[int], settled: dict[int, int] | None = None) -> dict[int, int]:
    """Return a place in the palette for each id, keeping those in `settled`.

    An id gets the colour of its last digit, which holds from week to week, unless another
    colour is less used.
    """
    ids = sorted(map(int, ids))
    colours = {i: settled[i] for i in ids if i in settled} if settled else {}
    used = Counter(colours.values())
    for segment in ids:
        if segment not in colours:
            from_own = ((segment + step) % len(PALETTE) for step in range(len(PALETTE)))
            colours[segment] = min(from_own, key=used.__getitem__)
            used[colours[segment]] += 1
    return colours


class Axis(NamedTuple):
    """One of the map's two directions, with each row's place along it."""

    title: str
    values: np.ndarray
    knee: float = 0.0  # if not 0, values are skewed and best drawn as asinh(value / knee)


def has_own_axes(encoder: Encoder) -> bool:
    """Return whether the map can show the feature columns themselves."""
    return len(encoder.features) <= 2 and all(c.kind == "number" for c in encoder.features)


def project_kept_sample(row_stats: RowStats) -> list[Axis]:
    """Return the view of the first rows of the kept sample."""
    encoder = row_stats.encoder
    if not has_own_axes(encoder):
        names = [column.name for column in encoder.features]
        return project(row_stats.scaled.block[:, :MAP_ROWS], names, as_they_are=False)
    axes = []
    for column in encoder.features:
        values = row_stats.numbers[encoder.place_of_number[column.name], :MAP_ROWS]
        scaling = column.profile or column.scalings[0]
        axes.append(Axis(column.name, np.nan_to_num(values, nan=scaling.median), scaling.knee))
    return _as_two(axes)


def project(block: np.ndarray, names: list[str], as_they_are: bool = True) -> list[Axis]:
    """Return the view of `block` (features, rows). Two features are the axes if `as_they_are`."""
    if len(block) == 1 or (len(block) == 2 and as_they_are):
        return _as_two([Axis(name, values) for name, values in zip(names, block, strict=True)])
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
    return axes


def _as_two(axes: list[Axis]) -> list[Axis]:
    """With one feature, the rows are spread out at random, so that they can be seen."""
    spread = Axis("", np.random.default_rng(0).random(len(axes[0].values)))
    return [*axes, spread][:2]


def plot_dendrogram(
    model: Clustering,
    ax: Any,
    leaves: int | None,
    level: int | None,
    labels: Any,
    leaf_of_row: Callable[[], np.ndarray],
    outlier_share: float = 0.0,
) -> Any:
    """Draw the tree down to `level` splits if that is given, or else to `leaves` branches.

    `labels` has a text for each row, or is a mapping that names segments by their ids.
    """
    from matplotlib.patches import Patch

    if (level is not None and level < 1) or (leaves is not None and leaves < 1):
        raise ConfigError("leaves and level must be at least 1.")
    is_by_row = labels is not None and not isinstance(labels, Mapping)
    tree = _DrawnTree(model, leaves, level, {} if is_by_row else labels or {}, outlier_share)
    texts = list(map(tree.label, tree.tips))
    if is_by_row:
        texts = _labels_of_rows(model.linkage_matrix, tree.tips, list(labels), leaf_of_row())
    ax, k, heights = _axes(ax), model.levels[0].k, tree.heights
    ax.add_collection(tree.lines(upright=True))
    # After settling or an edit, no straight line may part the segments. Their colours still do.
    if k > 1 and (made := heights[: 1 - k].max()) <= (undone := heights[1 - k :].min()):
        ax.axhline((made + undone) / 2, color=UNCUT, linestyle="--", linewidth=1)
    if len(texts) <= _MOST_LABELS:
        ax.set_xticks(range(len(texts)), texts, rotation=90, fontsize="small", parse_math=False)
    ax.set(xlim=(-1, len(texts)), ylim=(0, 1.05 * heights.max() or 1), ylabel="Merge height")
    if k <= _MOST_IN_LEGEND:
        nodes = sorted(nodes_at(model.linkage_matrix, k), key=lambda node: tree.id_of(node) or 0)
        patches = [Patch(color=tree.colour(node), label=tree.label(node)) for node in nodes]
        legend = ax.legend(
            handles=patches, title="Segment", loc="upper left", bbox_to_anchor=(1, 1)
        )
        for text in legend.get_texts():
            text.set_parse_math(False)
    return ax


def _labels_of_rows(
    matrix: np.ndarray, tips: list[int], labels: list[Any], leaf_of_row: np.ndarray
) -> list[str]:
    """Return for each tip the label of one of its rows, and how many more it holds."""
    if len(labels) != len(leaf_of_row):
        raise ConfigError(f"labels has {len(labels):,} entries for {len(leaf_of_row):,} rows.")
    sizes = np.bincount(leaf_of_row[leaf_of_row >= 0], minlength=len(matrix) + 1)
    subtrees, texts = Subtrees(matrix, sizes), []
    leaves, first_rows = np.unique(leaf_of_row, return_index=True)
    label_of_leaf = {leaf: labels[row] for leaf, row in zip(leaves, first_rows, strict=True)}
    for tip in tips:
        label, n_more = label_of_leaf.get(subtrees.main_leaf[tip], ""), subtrees.weights[tip] - 1
        texts.append(f"{label} and {n_more:,} more" if n_more > 0 else str(label))
    return texts


class Means(NamedTuple):
    names: list[str]
    by_position: np.ndarray  # (segments, columns)
    deviations: np.ndarray  # in the whole table


def means_of_run(model: Model, row_stats: RowStats) -> Means:
    tree_top, numbers = TreeTop(model), row_stats.encoder.numbers
    profiles = Profiles(tree_top, row_stats)
    places = [at for at, column in enumerate(numbers) if column.kind == "number"]
    nodes = tree_top.nodes_of(model.levels[0]) if tree_top.largest is None else tree_top.nodes(1)
    names = [numbers[at].name for at in places]
    return Means(names, profiles.means[nodes][:, places], profiles.deviations[-1, places])


def plot_profiles(
    model: Clustering, of_segments: Means, ax: Any, outlier_share: float = 0.0
) -> Any:
    """Draw the means as a heat map, with the tree on its left."""
    names, means, deviations = of_segments
    level, weights = model.levels[0], model.leaves.weights
    if not names or level.k > _MOST_LABELS:
        raise ConfigError(f"plot_profiles needs a column of numbers, and k up to {_MOST_LABELS}.")
    shares = np.bincount(level.position_of_leaf, weights) / weights.sum()
    usual = shares @ np.nan_to_num(means) / (shares @ ~np.isnan(means)).clip(1e-300)
    contrasts = np.nan_to_num((means - usual) / np.where(deviations, deviations, np.inf))
    columns = np.argsort(-shares @ contrasts**2, kind="stable")[:_MOST_HEAT_COLUMNS]
    tree = _DrawnTree(model, level.k, None, {}, outlier_share)
    cells = np.ix_(tree.positions[tree.tips], columns)

    ax = _axes(ax, (6 + 0.7 * len(columns), 3 + 0.3 * level.k))
    image = ax.imshow(contrasts[cells], cmap="coolwarm", vmin=-2.5, vmax=2.5, aspect="auto")
    for (y, x), mean in np.ndenumerate(means[cells]):
        text = "" if np.isnan(mean) else amount(mean)
        ax.text(x, y, text, ha="center", va="center", fontsize="small", color="black")
    titles = [shortened(names[at], 30) for at in columns]
    ax.set_xticks(range(len(titles)), titles, rotation=35, ha="right", parse_math=False)
    ax.yaxis.tick_right()
    ax.set_yticks(range(level.k), map(tree.label, tree.tips), parse_math=False)
    ax.figure.colorbar(image, ax=ax, label="Deviations\nfrom the mean")
    beside = ax.inset_axes((-0.26, 0, 0.25, 1), xlim=(1.05 * tree.heights.max() or 1, 0))
    beside.add_collection(tree.lines(upright=False))
    beside.set(ylim=ax.get_ylim(), xticks=[], yticks=[], frame_on=False)
    return ax


class _DrawnTree:
    """The part of a model's tree that a plot shows. It ends at `tips`. Arrays are by node."""

    def __init__(
        self,
        model: Clustering,
        leaves: int | None,
        level: int | None,
        names: Mapping[int, str],
        outlier_share: float,
    ) -> None:
        segments, weights = model.levels[0], model.leaves.weights
        subtrees = Subtrees(model.linkage_matrix, weights)
        self._ids, self._names = segments.ids, {**segments.names, **names}
        self._colours = colours_of(segments.ids)
        self._shares = np.array(subtrees.weights) / weights.sum() * (1 - outlier_share)
        costs = top_with_costs(model, min(len(weights), _BRANCHES_WITH_COSTS))[:, 2]
        lower = model.linkage_matrix[: len(weights) - 1 - len(costs), 2]
        self.heights = np.concatenate([np.zeros(len(weights)), lower, costs])
        self.positions = segments.position_of_leaf[subtrees.main_leaf]  # for nodes below the cut
        self._first_above_cut = 2 * len(weights) - segments.k

        first_split = len(weights)
        if level is None and leaves is not None:
            first_split = max(first_split, 2 * len(weights) - leaves)
        self.tips: list[int] = []  # from left to right
        self._splits: dict[int, list[int]] = {}  # the merges above them, with their children
        waiting = [(subtrees.root, 0)]
        while waiting:  # No recursion: a chain can be as deep as the tree has leaves.
            node, depth = waiting.pop()
            if node < first_split or depth == level:
                self.tips.append(node)
            else:
                left, right = self._splits[node] = subtrees.children[node - len(weights)]
                waiting += [(right, depth + 1), (left, depth + 1)]

    def id_of(self, node: int) -> int | None:
        return int(self._ids[self.positions[node]]) if node < self._first_above_cut else None

    def colour(self, node: int) -> str:
        segment = self.id_of(node)
        return UNCUT if segment is None else PALETTE[self._colours[segment]]

    def label(self, node: int) -> str:
        segment, share = self.id_of(node), percent(self._shares[node], 1)
        if segment is None:
            return f"several: {share}"
        return f"{segment} {shortened(self._names.get(segment, ''), 30)}".strip() + f": {share}"

    def lines(self, upright: bool) -> Any:
        from matplotlib.collections import LineCollection

        place = {node: (float(x), 0.0) for x, node in enumerate(self.tips)}
        lines, colours = [], []
        for node, children in sorted(self._splits.items()):
            place[node] = (sum(place[child][0] for child in children) / 2, self.heights[node])
            for child in children:
                line = np.array([place[child], (place[child][0], self.heights[node]), place[node]])
                lines.append(line if upright else line[:, ::-1])
                colours.append(self.colour(child))
        return LineCollection(lines, colors=colours)


def plot_segments(view: list[Axis], labels: np.ndarray, ids: np.ndarray, ax: Any) -> Any:
    """Draw the view's rows, coloured by their `labels`. `ids` are all segments, drawn or not."""
    ax, colours = _axes(ax), {id_: PALETTE[at] for id_, at in colours_of(ids).items()}
    x, y = (axis.values for axis in view)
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
    if not view[1].title:
        ax.set_yticks([])
    return ax


def _axes(ax: Any, inches: tuple[float, float] = (9, 5)) -> Any:
    if ax is not None:
        return ax
    from matplotlib import pyplot

    return pyplot.subplots(figsize=inches, layout="constrained")[1]
