"""How well segments hold up: on resampled rows, and against a tree built today."""

from dataclasses import replace

import numpy as np

from scalable_hc.core.fit import Plan, Sample, fit
from scalable_hc.core.micro.scan import Nearest
from scalable_hc.core.micro.sums import CentreSums
from scalable_hc.core.model import Model
from scalable_hc.core.tree.build import build_tree
from scalable_hc.core.tree.cut import segment_of_leaf
from scalable_hc.errors import InputError
from scalable_hc.native.threads import on_threads
from scalable_hc.segments.matching import overlap
from scalable_hc.segments.row_stats import RowStats
from scalable_hc.segments.tree_top import TreeTop

MOST_LEAVES_BY_DEFAULT = 2_048
STALE_RATIO = 1.15
_RESAMPLES = 12
_REFIT_ROWS = 4_096


def stability(model: Model, row_stats: RowStats, plan: Plan) -> dict[int, np.ndarray]:
    """Return by k each segment's mean Jaccard overlap with its best match in rebuilt trees.

    Each tree is built on a bootstrap of the kept sample (Hennig, 2007). NaN marks a segment
    with no row in any of them.
    """
    matrix = model.tree.matrix
    own = {k: segment_of_leaf(matrix, k)[row_stats.sample_leaves] for k in model.segments}
    n_rows = len(row_stats.sample_weights)

    def resample(number: int) -> dict[int, np.ndarray]:
        draws = np.random.default_rng([plan.seed, number]).integers(n_rows, size=n_rows)
        weights = row_stats.sample_weights * np.bincount(draws, minlength=n_rows)
        try:
            rebuilt, leaves = (_refitted if plan.refine else _rebuilt)(
                model, row_stats, weights, plan
            )
        except InputError:  # The metric is undefined on this resample.
            return {k: np.full(k, np.nan) for k in own}
        cuts = {k: segment_of_leaf(rebuilt, min(k, len(rebuilt) + 1))[leaves] for k in own}
        return {k: _best_jaccard(overlap(own[k], cuts[k], weights, (k, k))) for k in own}

    found = on_threads(resample, range(_RESAMPLES), plan.threads)
    means = {}
    for k in own:
        scores = np.array([by_k[k] for by_k in found])
        counts = np.isfinite(scores).sum(axis=0)
        means[k] = np.nansum(scores, axis=0) / np.where(counts, counts, np.nan)
    return means


def _rebuilt(
    model: Model, row_stats: RowStats, weights: np.ndarray, plan: Plan
) -> tuple[np.ndarray, np.ndarray]:
    """Return the tree on the leaves' resampled rows, and each sampled row's leaf in it."""
    found = Nearest(np.array(row_stats.sample_leaves), np.zeros(len(weights)))
    sums = CentreSums.of(row_stats.block, weights, found, len(model.leaves))
    live = sums.weights > 0
    centroids = sums.centroids(model.leaves.centroids)[live]
    tree = build_tree(centroids, sums.weights[live], model.method, threads=1)
    return tree.matrix, (np.cumsum(live) - 1)[row_stats.sample_leaves]


def _refitted(
    model: Model, row_stats: RowStats, weights: np.ndarray, plan: Plan
) -> tuple[np.ndarray, np.ndarray]:
    """Refined leaves are the segments themselves, so they have to be found again too."""
    rows = np.flatnonzero(weights)[: max(_REFIT_ROWS, 16 * len(model.leaves))]
    sample = Sample(row_stats.block.take(rows, axis=1), weights[rows], whole=True)
    k, clusters = (len(model.leaves),), max(256, 4 * len(model.leaves))
    plan = replace(plan, clusters=clusters, k=k, height=None, threads=1, allow_fewer=True)
    refitted = fit(sample, sample.assign, plan).model
    return refitted.tree.matrix, refitted.leaves.of_block(row_stats.block)


def _best_jaccard(shared: np.ndarray) -> np.ndarray:
    sizes = shared.sum(axis=1)
    unions = sizes[:, None] + shared.sum(axis=0) - shared
    return np.where(sizes, (shared / np.where(unions, unions, 1)).max(axis=1), np.nan)


def staleness(tree_top: TreeTop, threads: int) -> float | None:
    """Return the segments' squared error over that of a tree rebuilt on today's leaves."""
    model, k = tree_top.model, tree_top.model.levels[0].k
    live = model.leaves.weights > 0
    centroids, weights = model.leaves.centroids[live], model.leaves.weights[live]
    matrix = build_tree(centroids, weights, model.method, threads=threads).matrix
    segments = segment_of_leaf(matrix, min(k, len(weights)))
    fresh = model.leaves.sq_errors.sum()
    for values in centroids.T:
        means = np.bincount(segments, weights * values) / np.bincount(segments, weights)
        fresh += weights @ (values - means[segments]) ** 2
    return float(tree_top.sq_error(k) / fresh) if fresh > 1e-9 * tree_top.total_sq_error else None
