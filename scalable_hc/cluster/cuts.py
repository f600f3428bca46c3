"""Where to cut a tree: at the k that is asked for, at a height, or at the k that suits it best."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from scalable_hc.cluster.clustering import Clustering, Suggestion
from scalable_hc.cluster.groups import group_means
from scalable_hc.cluster.leaves import Leaves
from scalable_hc.cluster.micro.sample import Sample
from scalable_hc.cluster.options import KRange, Method
from scalable_hc.cluster.recipe import Recipe
from scalable_hc.cluster.segmentation import Segmentation
from scalable_hc.cluster.settle import SwapSearch, converged
from scalable_hc.cluster.tree.build import Tree, build_tree
from scalable_hc.cluster.tree.cut import k_at_height, segment_of_leaf, top
from scalable_hc.errors import ConfigError, counted
from scalable_hc.native.threads import on_threads

CLEAR_RATIO = 2.0
_ANY_K = KRange(2, 100)
_USUAL_K = KRange(4, 10)
_RUNNERS_UP = 4
_NO_JUMP = "There is no clear k: no merge of the plain tree is twice as high as the one before."
# Errors within this share of each other could swap places with the seed; the smaller k then wins.
_NEAR_TIE = 0.005
# Each k gets a shorter settling than the chosen one will.
_SWAPS, _STEPS = 80, 6
_FEWEST_ROWS, _MOST_VALUES = 4_096, 1 << 19

_FEWEST_EMBEDDING_FEATURES = 32
_TOPICS_K = KRange(3, 250)
_TRIED_KS = 60
_FEWEST_ROWS_PER_TOPIC = 20
_SILHOUETTE_BRANCHES = 512
# Ever finer cuts of real texts score higher, as they part one wording from another. So the
# silhouette is divided by this power of k.
_PRICE_OF_TOPICS = 0.28


def cut[C: Clustering](model: C, recipe: Recipe, some_rows: Callable[[], Sample]) -> C:
    """Return the model cut elsewhere, with ids from 0. Its leaves and tree stay.

    `some_rows` gives rows like those it was fitted on, in case k has to be chosen anew.
    """
    recipe, suggestion = replace(recipe, method=model.method), model.suggestion
    if recipe.chooses_k and not _still_holds(suggestion, model.leaves, recipe):
        if model.n_cells is None:
            suggestion = suggest(model.leaves, model.tree, recipe)
        else:  # A settled tree has a jump at its own cells, so the leaves get a plain one.
            leaves = model.leaves.with_weight()
            plain = build_tree(leaves.centroids, leaves.weights, model.method)
            suggestion = suggest(leaves, plain, recipe, some_rows())
    ks = wanted_ks(model.leaves, model.tree, suggestion, recipe)
    return replace(model, levels=levels_at(model.leaves, model.tree, ks), suggestion=suggestion)


def _still_holds(suggestion: Suggestion | None, leaves: Leaves, recipe: Recipe) -> bool:
    if suggestion is None or suggestion.among != recipe.k_range:
        return False
    # Before there was a `rule`, embeddings got the k of a table.
    return suggestion.rule is not None or not _are_embeddings(leaves)


def wanted_ks(
    leaves: Leaves, tree: Tree, suggestion: Suggestion | None, recipe: Recipe
) -> list[int]:
    """Return the k of each level, or refuse one that the tree has too few leaves for."""
    if recipe.height is not None:
        return [_k_at_threshold(leaves, tree.matrix, recipe.method, recipe.height)]
    if isinstance(recipe.k, tuple):
        ks, needed = list(recipe.k), max(recipe.k)
    else:
        assert suggestion is not None
        ks, needed = [suggestion.k], recipe.k.low if recipe.k else 1
    if needed <= len(leaves) or recipe.allow_fewer:
        return ks
    why = "when it was built, no more micro-clusters got rows"
    if not leaves.sq_errors.any():
        owner = "the features have" if leaves.centres.exact else "the sample has"
        why = f"{owner} {counted(len(leaves), 'distinct row')}"
    raise ConfigError(
        f"cut.k is {needed:,}, but the tree has only {len(leaves):,} "
        f"{'leaf' if len(leaves) == 1 else 'leaves'}: {why}. "
        f"Lower cut.k to {len(leaves):,} or fewer."
    )


def levels_at(leaves: Leaves, tree: Tree, ks: list[int]) -> tuple[Segmentation, ...]:
    return tuple(Segmentation.of_cut(tree.matrix, leaves.weights, min(k, len(leaves))) for k in ks)


def _k_at_threshold(leaves: Leaves, matrix: np.ndarray, method: Method, height: float) -> int:
    """Return the k that a threshold gives, or refuse one that would not hold for the rows.

    Whoever cuts complete linkage at 0.3 expects no two rows of a segment to be that far apart. A
    tree on micro-clusters knows only their centroids, and could break that.
    """
    k = k_at_height(matrix, height)
    # The rows of each leaf may be equal, but for rounding.
    if leaves.centres.exact or leaves.sq_errors.sum() <= 1e-12 * leaves.total_sq_error():
        return k
    way_out = (
        "Build the tree on the rows (micro.clusters: rows, or n_micro_clusters=None). Or ask for "
        f"{counted(k, 'cluster')} by number, which is where this height cuts the tree of the "
        "micro-clusters."
    )
    if not method.traits.on_means:
        raise ConfigError(
            f"A height of {height:g} would not hold for the rows: on micro-clusters, "
            f"{method.linkage} linkage measures between centroids. {way_out}"
        )
    segment = segment_of_leaf(matrix, k)
    is_alone = np.bincount(segment)[segment] == 1
    inner_height = _inner_heights(leaves, method)[is_alone].max(initial=0)
    if inner_height > height:
        raise ConfigError(
            f"A height of {height:g} is finer than the micro-clusters: the rows of one may need "
            f"{inner_height:.4g} to join. {way_out}"
        )
    return k


def _inner_heights(leaves: Leaves, method: Method) -> np.ndarray:
    """Return the height at which each leaf's halves would merge, if they held all its spread."""
    if method.traits.measures_error:
        return np.sqrt(2 * leaves.sq_errors)
    weights = np.where(leaves.weights > 0, leaves.weights, 1)
    return 2 * np.sqrt(leaves.sq_errors / weights)


def suggest(
    leaves: Leaves, plain: Tree, recipe: Recipe, settled_on: Sample | None = None
) -> Suggestion:
    """Return the k that `auto` takes: a clear jump in the merge heights decides, if there is one.

    Real tables seldom have one, and which small jump is the largest depends on the seed. So the
    silhouette then decides for embeddings, and the squared error for a cut that is to be
    `settled_on` some rows.
    """
    by_heights = _by_heights(plain.matrix, recipe.k_range)
    if by_heights.clear:
        return by_heights
    if _are_embeddings(leaves):
        return _by_silhouettes(leaves, plain.matrix, recipe.k_range) or by_heights
    if settled_on is None:
        return by_heights
    return _by_errors(settled_on, leaves, plain.matrix, recipe) or by_heights


def _height_ratios(matrix: np.ndarray, largest_k: int) -> dict[int, float]:
    """Return by k the height of the first merge undone over that of the last one made."""
    heights = np.maximum.accumulate(matrix[matrix[:, 2] > 0, 2])
    ks = range(2, min(largest_k, len(heights)) + 1)
    return {k: float(heights[1 - k] / heights[-k]) for k in ks}


def _by_heights(matrix: np.ndarray, among: KRange | None) -> Suggestion:
    """Return the k with the largest jump in heights. The tree has at least `among.low` leaves."""
    # Among the lowest merges large ratios are chance, hence the bound of half the leaves.
    ratios = _height_ratios(matrix, among.high if among else min(_ANY_K.high, len(matrix) // 2))
    lowest = (among or _ANY_K).low
    ranked = sorted((k for k in ratios if k >= lowest), key=lambda k: -ratios[k])
    if not ranked:
        k = min(lowest, len(matrix) + 1)
        return Suggestion(k, False, (), "There is no clear k: too few leaves.", among, "jump")
    k, usual = ranked[0], among or _USUAL_K
    clear = ratios[k] >= CLEAR_RATIO
    reason = (
        f"Going below {k} segments would take a merge {ratios[k]:.2f} times as high "
        "as the last one."
    )
    if not clear:
        usual_ks = [k for k in ranked if usual.low <= k <= usual.high]
        k = (usual_ks or ranked)[0]
        lead = f"Of {usual.low} to {usual.high} segments" if usual_ks else "Still"
        reason = f"{_NO_JUMP} {lead}, {k} has the largest jump ({ratios[k]:.2f} times)."
    runners_up = tuple(other for other in ranked if other != k)[:_RUNNERS_UP]
    curve = tuple((other, ratios[other]) for other in sorted(ranked))
    return Suggestion(k, clear, runners_up, reason, among, "jump", curve)


def _by_errors(
    sample: Sample, leaves: Leaves, matrix: np.ndarray, recipe: Recipe
) -> Suggestion | None:
    """Return the k whose settled segments lie furthest below the trend of the squared error.

    On rows with no structure that error falls as a power of k. None if the leaves are too few.
    """
    among, seed = recipe.k_range, recipe.seed
    usual = among or _USUAL_K
    # One more k on each side holds the trend in place, so that an end of the range can win too.
    ks = np.arange(usual.low - 1, usual.high + 2)
    if ks[-1] >= len(leaves):
        return None
    search = SwapSearch(leaves, matrix)
    n_rows = max(_FEWEST_ROWS, _MOST_VALUES // len(sample.block))
    some_rows = sample.at_most(n_rows, np.random.default_rng(seed))

    def sq_error(k: int) -> float:
        cell_of_leaf = search.best(k, entropy_factor=0.0, n_swaps=_SWAPS, seed=seed)[0]
        return converged(some_rows, leaves.means(cell_of_leaf), _STEPS).sq_error

    log_errors = np.log(np.clip(on_threads(sq_error, ks.tolist(), recipe.threads), 1e-300, None))
    trend = np.polyval(np.polyfit(np.log(ks), log_errors, 1), np.log(ks))
    candidates, gains = ks[1:-1], (trend - log_errors)[1:-1]
    k = int(candidates[gains >= gains.max() - _NEAR_TIE][0])
    others = [int(other) for other in candidates[np.argsort(-gains)] if other != k]
    reason = (
        f"{_NO_JUMP} Of {usual.low} to {usual.high} segments, {k} leave the least squared error "
        "for their number."
    )
    curve = tuple(zip(candidates.tolist(), (-100 * np.expm1(-gains)).tolist(), strict=True))
    return Suggestion(k, False, tuple(others[:_RUNNERS_UP]), reason, among, "error", curve)


def _are_embeddings(leaves: Leaves) -> bool:
    """Return whether the rows are long vectors of length 1, as the cosine metric makes them."""
    some = np.flatnonzero(leaves.weights)[:_SILHOUETTE_BRANCHES]
    centroids, variances = leaves.centroids[some], leaves.sq_errors[some] / leaves.weights[some]
    of_length_1 = np.abs((centroids**2).sum(axis=1) + variances - 1) < 0.1
    return centroids.shape[1] >= _FEWEST_EMBEDDING_FEATURES and of_length_1.mean() > 0.9


def _by_silhouettes(leaves: Leaves, matrix: np.ndarray, among: KRange | None) -> Suggestion | None:
    """Return the k with the best silhouette for its number. None if the leaves are too few.

    Topics come by the dozen, and the squared error falls as smoothly there as it does anywhere.
    """
    n_rows, usual = int(leaves.rows.sum()), among or _TOPICS_K
    low, high = usual.low, min(usual.high, len(leaves) // 2)
    if among is None:
        high = min(high, max(_USUAL_K.high, n_rows // _FEWEST_ROWS_PER_TOPIC))
    if high < low:
        return None
    ks = np.unique(np.geomspace(low, high, _TRIED_KS).round().astype(int))

    n_branches = min(len(leaves), _SILHOUETTE_BRANCHES)
    branch_of_leaf, tree_top = segment_of_leaf(matrix, n_branches), top(matrix, n_branches)
    weights, means = np.bincount(branch_of_leaf, leaves.weights), leaves.means(branch_of_leaf)
    sizes = weights * n_rows / weights.sum()
    # The mean cosine of two branches' rows, seen from the middle, is the product of their means.
    middle = weights @ means / weights.sum()
    lengths = np.sqrt((1 - 2 * means @ middle + middle @ middle).clip(1e-12))
    points = (means - middle) / lengths[:, None]
    # Only near neighbours count, or two related topics would pass for one among unrelated ones.
    distances = 1 - (points @ points.T).clip(0, 1) ** 2
    curve = {
        k: _silhouette(distances, sizes, segment_of_leaf(tree_top, k)) / k**_PRICE_OF_TOPICS
        for k in ks.tolist()
    }
    k, *others = sorted(curve, key=lambda k: -curve[k])
    reason = f"Of {low} to {high} segments, {k} have the best silhouette for their number."
    runners_up = tuple(others[:_RUNNERS_UP])
    return Suggestion(k, False, runners_up, reason, among, "silhouette", tuple(curve.items()))


def _silhouette(distances: np.ndarray, sizes: np.ndarray, segment: np.ndarray) -> float:
    """Return the silhouette of groups of rows, given the distances between them and their sizes."""
    to_segments = group_means(distances, sizes, segment).T
    own, n_inside = (np.arange(len(sizes)), segment), np.bincount(segment, sizes)[segment]
    # A row's distance to itself does not count.
    inside = to_segments[own] * n_inside / (n_inside - 1).clip(1e-9)
    to_segments[own] = np.inf
    outside = to_segments.min(axis=1)
    widths = (outside - inside) / np.maximum(inside, outside).clip(1e-9)
    return float(np.average(np.where(n_inside > 1, widths, 0), weights=sizes))
