"""How good the segments are: each cut's scores, and how they hold up in a refit and with age."""

from dataclasses import dataclass, replace

import numpy as np

from scalable_hc.cluster.fit import fit
from scalable_hc.cluster.groups import group_sums
from scalable_hc.cluster.recipe import Recipe
from scalable_hc.cluster.settle import SwapSearch
from scalable_hc.cluster.tree.build import build_tree
from scalable_hc.cluster.tree.cut import segment_of_leaf
from scalable_hc.columns.outcomes import steering_outcome
from scalable_hc.describe.kept_sample import RowStats
from scalable_hc.describe.tree_top import TreeTop
from scalable_hc.errors import InputError
from scalable_hc.identity.matching import overlap
from scalable_hc.model import Model
from scalable_hc.native.threads import on_threads

_SILHOUETTE_ROWS = 1_000
STALE_RATIO = 1.15
_RESAMPLES = 6
_RESAMPLED_ROWS = 4_096
_ROWS_PER_LEAF = 8
_COMPARED_ROWS = 8_192
# Micro-clusters only start the settling, so a few for each cell are enough.
_FEWEST_ROUGH_LEAVES, _ROUGH_LEAVES_PER_CELL = 96, 6
_STALENESS_SWAPS, _FRESH_SWAPS = 60, 8
# Each costs some milliseconds, and the scores of large ks change slowly.
_FRESH_KS = {*range(2, 13), 15, 20, 25, 30, 40, 60, 80, 100}


@dataclass(frozen=True)
class CutScores:
    """How good the cut at `k` is. A score is None where it is undefined, or was not measured."""

    k: int
    height: float | None  # of the last merge undone
    height_ratio: float | None
    silhouette: float | None  # on a sample
    variance_explained: float | None
    # A settled tree suits its own k best. These estimate what a run at this k would score.
    fresh_silhouette: float | None
    fresh_variance_explained: float | None


def score_cuts(tree_top: TreeTop, row_stats: RowStats, threads: int) -> dict[int, CutScores]:
    """Return the scores of the cuts that are shown, and of those that are suggested."""
    model, suggestion, total = tree_top.model, tree_top.model.suggestion, tree_top.total_sq_error
    ks, matrix, rows = tree_top.shown_k, model.tree.matrix, None
    if suggestion is not None and tree_top.largest is None:
        wanted = {*ks, suggestion.k, *suggestion.runners_up}
        ks, matrix = sorted(k for k in wanted if k <= tree_top.n_branches), tree_top.matrix
        rows = _ScoredRows(tree_top, row_stats)
    search = SwapSearch(model.leaves, model.tree.matrix) if rows and model.n_cells else None

    def scores_at(k: int) -> CutScores:
        height = float(matrix[1 - k, 2]) if k > 1 else None
        below = float(matrix[-k, 2]) if rows and k <= len(matrix) else None
        silhouette = rows.silhouette_of_cut(k) if rows else None
        explained = 1 - tree_top.sq_error(k) / total if total else None
        fresh: tuple[float | None, float | None] = None, None
        if rows and search and total and (k in _FRESH_KS or k in model.segments):
            is_own_fit = k == model.n_cells and model.lineage.natural_k is None
            fresh = (silhouette, explained) if is_own_fit else rows.scores_of_cells(search, k)
        ratio = height / below if height and below else None
        return CutScores(k, height, ratio, silhouette, explained, *fresh)

    return dict(zip(ks, on_threads(scores_at, ks, threads), strict=True))


class _ScoredRows:
    """The first rows of the kept sample, on which any segments can be scored."""

    def __init__(self, tree_top: TreeTop, row_stats: RowStats) -> None:
        rows, self._tree_top = slice(_SILHOUETTE_ROWS), tree_top
        self._points = row_stats.scaled.block[:, rows].T - tree_top.centre
        self._weights, self._leaves = row_stats.sample_weights[rows], row_stats.sample_leaves[rows]
        self._to_rows = _distances(self._points.T)
        branches = tree_top.branch_of_leaf[self._leaves]
        self._branches, self._branch_of_row = np.unique(branches, return_inverse=True)
        self._to_branches = group_sums(self._to_rows, self._weights, self._branch_of_row)

    def silhouette_of_cut(self, k: int) -> float | None:
        of_branch = self._tree_top.segment_of_branch(k)[self._branches]
        segments = np.unique(of_branch, return_inverse=True)[1]
        to_segments = group_sums(self._to_branches, np.ones(len(segments)), segments)
        return _silhouette(to_segments, segments[self._branch_of_row], self._weights)

    def scores_of_cells(self, search: SwapSearch, k: int) -> tuple[float | None, float]:
        """Return the silhouette and the variance explained of `k` briefly settled cells."""
        tree_top, leaves = self._tree_top, self._tree_top.model.leaves
        cell_of_leaf = search.best(k, 0.0, _FRESH_SWAPS, seed=0)[0]
        means = leaves.means(cell_of_leaf) - tree_top.centre
        # But for each row's own length, these are its squared distances to the means.
        remoteness = (means**2).sum(axis=1) - 2 * self._points @ means.T
        # The leaves give ragged borders. Straight ones would save this much of the error.
        with_leaf = remoteness[np.arange(len(remoteness)), cell_of_leaf[self._leaves]]
        saved = np.average(with_leaf - remoteness.min(axis=1), weights=self._weights)
        error = leaves.sq_error(cell_of_leaf) - saved * tree_top.weights[-1]
        cells = np.unique(remoteness.argmin(axis=1), return_inverse=True)[1]
        to_cells = group_sums(self._to_rows, self._weights, cells)
        return _silhouette(to_cells, cells, self._weights), 1 - error / tree_top.total_sq_error


def _distances(block: np.ndarray) -> np.ndarray:
    centred = block - block.mean(axis=1, keepdims=True)
    squares = centred.T @ (-2 * centred)
    lengths = squares.diagonal() / -2
    squares += lengths
    squares += lengths[:, None]
    return np.sqrt(squares.clip(0, out=squares), out=squares)


def _silhouette(to_segments: np.ndarray, segments: np.ndarray, weights: np.ndarray) -> float | None:
    """Return the mean silhouette from each row's summed distances to each segment."""
    if len(to_segments) < 2:
        return None
    rows, sizes = np.arange(len(segments)), np.bincount(segments, weights)
    others_inside = sizes[segments] - weights
    alone = others_inside <= 0
    inside = to_segments[segments, rows] / np.where(alone, 1, others_inside)
    means = to_segments / sizes[:, None]
    means[segments, rows] = np.inf
    outside = means.min(axis=0)
    widths = (outside - inside) / np.maximum(inside, outside).clip(1e-300)
    return float(np.average(np.where(alone, 0, widths), weights=weights))


def stability(model: Model, row_stats: RowStats, recipe: Recipe) -> dict[int, dict[int, float]]:
    """Return by k and id each segment's mean Jaccard overlap with its best match in refits.

    Each is fitted from scratch, with a seed of its own, on a bootstrap of the kept sample
    (Hennig, 2007). A segment with no row to judge by is left out.
    """
    sample, recipe = row_stats.scaled, _refitting(model, recipe)
    if model.lineage.has_steered_cells:
        outcome = steering_outcome(row_stats.encoder, row_stats.sample)
        if np.isnan(outcome).all():  # No refit could be steered.
            return {}
        sample = replace(sample, outcome=outcome)
    n_draws = len(sample)
    if recipe.clusters is not None:
        n_draws = min(n_draws, max(_RESAMPLED_ROWS, _ROWS_PER_LEAF * recipe.clusters))
    compared = slice(max(_COMPARED_ROWS, n_draws))
    block, weights = sample.block[:, compared], sample.weights[compared]
    own_leaves = row_stats.sample_leaves[compared]

    def overlaps(number: int) -> list[np.ndarray]:
        rng = np.random.default_rng([recipe.seed, number])
        rows, repeats = np.unique(rng.integers(len(sample), size=n_draws), return_counts=True)
        resampled = replace(
            sample.take(rows), weights=sample.weights[rows] * repeats, whole=recipe.clusters is None
        )
        try:
            refitted = fit(resampled, replace(recipe, seed=int(rng.integers(2**32)), threads=1))
        except InputError:  # The metric is undefined on this resample.
            return [np.full(level.k, np.nan) for level in model.levels]
        leaves = refitted.leaves.of_block(block)
        if model.lineage.natural_k is not None:
            shared = [
                overlap(a, own_leaves, refitted.finest, leaves, weights) for a in model.levels
            ]
            return list(map(_jaccard_with_unions, shared))
        pairs = zip(model.levels, refitted.levels, strict=False)
        return [_best_jaccard(overlap(a, own_leaves, b, leaves, weights)) for a, b in pairs]

    by_resample = on_threads(overlaps, range(_RESAMPLES), recipe.threads)
    means = {}
    for level, scores in zip(model.levels, zip(*by_resample, strict=True), strict=True):
        totals, counts = np.nansum(scores, axis=0), np.isfinite(scores).sum(axis=0)
        judged = np.flatnonzero(counts)
        means[level.k] = {int(level.ids[at]): float(totals[at] / counts[at]) for at in judged}
    return means


def _refitting(model: Model, recipe: Recipe) -> Recipe:
    """Return the recipe that made the model's segments, with every `auto` resolved."""
    ks = tuple(level.k for level in model.levels)
    if model.lineage.natural_k is not None:
        ks = (max(*ks, model.lineage.natural_k),)
    clusters = None if model.leaves.centres.exact else recipe.clusters
    settles = model.n_cells is not None or recipe.refine is True
    if settles:
        # Coarser levels are unions of the cells, so those come last and are not compared.
        ks = (*ks, model.n_cells or len(model.leaves))
        enough = max(_FEWEST_ROUGH_LEAVES, _ROUGH_LEAVES_PER_CELL * max(ks))
        clusters = min(clusters or enough, enough)
    return Recipe(
        method=model.method,
        clusters=clusters,
        k=ks,
        refine=settles,
        seed=recipe.seed,
        threads=recipe.threads,
        allow_fewer=True,
        cells_only=True,
        rivals=1,  # So few rows could not tell rivals apart.
    )


def _best_jaccard(shared: np.ndarray) -> np.ndarray:
    sizes = shared.sum(axis=1)
    unions = sizes[:, None] + shared.sum(axis=0) - shared
    return np.where(sizes, (shared / np.where(unions, unions, 1)).max(axis=1), np.nan)


def _jaccard_with_unions(shared: np.ndarray) -> np.ndarray:
    """No refit repeats a person's merge, so a match can be all the segments mostly inside one."""
    belongs = shared.argmax(axis=0)[:, None] == np.arange(len(shared))
    return np.maximum(_best_jaccard(shared), _best_jaccard(shared @ belongs))


def staleness(model: Model, recipe: Recipe) -> float | None:
    """Return the model's squared error over that of its method, used again on today's leaves."""
    if model.lineage.has_steered_cells:  # They were never meant to have the least error.
        return None
    leaves, cells = model.leaves, model.leaves.centres.cells
    if cells is None and model.lineage.natural_k is not None:  # Edits are no sign of age.
        group = segment_of_leaf(model.tree.matrix, min(model.lineage.natural_k, len(leaves)))
    elif cells is None:
        group = model.levels[0].position_of_leaf
    else:
        group = leaves.of_any_centre(cells.of_centre)
    live = leaves.with_weight()
    k = min(int(group.max()) + 1, len(live))
    matrix = build_tree(live.centroids, live.weights, model.method, threads=recipe.threads).matrix
    if cells is None:
        fresh_group = segment_of_leaf(matrix, k)
    else:
        search = SwapSearch(live, matrix)
        fresh_group = search.best(k, 0.0, _STALENESS_SWAPS, recipe.seed)[0]
    fresh, total = live.sq_error(fresh_group), live.sq_error(np.zeros(len(live), np.int64))
    return leaves.sq_error(group) / fresh if fresh > 1e-9 * total else None


def is_outgrown(model: Model, row_stats: RowStats) -> bool:
    """Return whether the leaves are the rows of a table with under half of today's variety."""
    leaves = model.leaves
    return leaves.centres.exact and row_stats.scaled.distinct_rows(2 * len(leaves)) is None
