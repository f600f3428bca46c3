"""Sample, centres, assign, tree, cut: the only copy, over any source of blocks."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from scalable_hc import limits
from scalable_hc.core.micro.centres import Centres, distinct_rows
from scalable_hc.core.micro.kmeans import fit_centres, improve
from scalable_hc.core.micro.sums import CentreSums, grouped
from scalable_hc.core.model import Leaves, Level, Model
from scalable_hc.core.tree.build import Method, build_tree, check_tree_fits
from scalable_hc.core.tree.choose_k import Suggestion, suggest_k
from scalable_hc.core.tree.cut import k_at_height, largest_first, segment_of_leaf
from scalable_hc.errors import ConfigError, counted

# Assigns every row of the source to its nearest centre.
Assign = Callable[[Centres], CentreSums]

_SAMPLE_ROWS = 131_072
_SAMPLE_VALUES = 8 << 20
_SAMPLE_ROWS_PER_CENTRE = (32, 256)
_REFINE_STEPS = 100
_STRAY_SHARE_OF_MEAN = 1 / 16
# About how many copies of the rows are alive at once, in exact mode and while fitting centres.
_COPIES_OF_SAMPLE = 16, 6


@dataclass(frozen=True)
class Plan:
    method: Method
    clusters: int | None  # None makes every distinct row a leaf
    k: tuple[int, ...] | None = None  # with no height either, k is chosen
    height: float | None = None
    refine: bool = False
    seed: int = 0
    threads: int = 1
    allow_fewer: bool = False  # fewer segments than k, where there are too few leaves


class Sample(NamedTuple):
    block: np.ndarray
    weights: np.ndarray  # all positive
    whole: bool  # whether it holds every row that has weight

    def assign(self, centres: Centres) -> CentreSums:
        return centres.summarise(self.block, self.weights)


class Fitted(NamedTuple):
    model: Model
    suggestion: Suggestion


def sample_size(plan: Plan, n_rows: int, n_features: int, wanted: int | None = None) -> int:
    """Return how many rows to fit on, or refuse at once a job that cannot fit in memory."""
    check_tree_fits(plan.method, min(n_rows, plan.clusters or n_rows))
    size = n_rows
    if plan.clusters is not None:
        fewest, usual = (plan.clusters * rows for rows in _SAMPLE_ROWS_PER_CENTRE)
        auto = max(fewest, min(max(usual, _SAMPLE_ROWS), _SAMPLE_VALUES // n_features))
        size = min(n_rows, wanted or auto)
    copies = _COPIES_OF_SAMPLE[plan.clusters is not None]
    edge_bytes = 0 if plan.clusters else 60 * (plan.method.neighbors or 0)
    needed = size * (8 * copies * (n_features + 4) + edge_bytes)
    if needed > (budget := limits.memory_budget_bytes()):
        way_out = (
            "Lower micro.sample or micro.clusters." if plan.clusters else "Use micro-clusters."
        )
        raise ConfigError(
            f"Holding {size:,} rows of {counted(n_features, 'feature')} takes about "
            f"{needed / 2**30:,.1f} GiB, and {budget / 2**30:,.1f} GiB can be used. {way_out}"
        )
    return size


def fit(sample: Sample, assign: Assign, plan: Plan) -> Fitted:
    centres, why = _place_centres(sample, plan)
    if plan.k is not None:
        _allowed_k(plan, len(centres), why)  # before the long pass
    if not plan.refine:
        return grow(centres, assign(centres), plan, why=why)
    # The sample's tree gives k and the starting centres; the improved centres become the leaves.
    rough, suggestion = grow(centres, sample.assign(centres), plan, why=why)
    k = tuple(level.k for level in rough.levels)
    starts = centroids_of(rough.leaves, segment_of_leaf(rough.tree.matrix, max(k)))
    centres = Centres(improve(sample.block, sample.weights, starts, _REFINE_STEPS, plan.threads))
    refined = grow(centres, assign(centres), replace(plan, k=k, height=None), why=why)
    return Fitted(refined.model, suggestion)


def _place_centres(sample: Sample, plan: Plan) -> tuple[Centres, str]:
    """Return the centres, and why there are no more of them."""
    block, weights, whole = sample
    if whole and (rows := distinct_rows(block, plan.clusters)) is not None:
        return Centres(rows, exact=True), f"the features have {counted(len(rows), 'distinct row')}"
    assert plan.clusters is not None
    points = fit_centres(block, weights, plan.clusters, plan.seed, plan.threads)
    why = f"of the {plan.clusters:,} micro-clusters asked for, no more got rows"
    if len(points) < plan.clusters:
        why = f"the sample has {counted(len(points), 'distinct row')}"
    elif plan.method.neighbors is not None:
        # A centre on a few stray rows would bridge the gaps that the graph is there to respect.
        sums = sample.assign(Centres(points))
        least = _STRAY_SHARE_OF_MEAN / len(points)
        points = points[
            (sums.rows >= least * len(weights)) | (sums.weights >= least * weights.sum())
        ]
    return Centres.tuned(points, block), why


def grow(
    centres: Centres, sums: CentreSums, plan: Plan, graph: np.ndarray | None = None, why: str = ""
) -> Fitted:
    """Build the tree on the centres that won weight, and cut it."""
    live = sums.weights > 0
    leaf_of_centre = (np.cumsum(live) - 1).astype(np.int32)
    if not live.all():
        owners = Centres(centres.points[live], exact=True).nearest(centres.points[~live].T)
        leaf_of_centre[~live] = owners.centre
    leaves = _leaves(centres, leaf_of_centre, sums, centres.points[live])
    if centres.exact:  # The mean of equal rows is that row, without the rounding of a sum.
        leaves = replace(leaves, centroids=centres.points[live], sq_errors=np.zeros(len(leaves)))
    tree = build_tree(leaves.centroids, leaves.weights, plan.method, graph, plan.threads)
    return cut(Model(leaves, plan.method, tree, ()), plan, why)


def cut(model: Model, plan: Plan, why: str = "") -> Fitted:
    """Return the model cut as planned, with segments numbered from 0, the largest first."""
    matrix, suggestion = model.tree.matrix, suggest_k(model.tree.matrix)
    if plan.k is not None:
        ks = _allowed_k(plan, len(model.leaves), why)
    else:
        ks = [k_of(matrix, plan.height)]
    sizes = [np.bincount(segment_of_leaf(matrix, k), model.leaves.weights) for k in ks]
    levels = tuple(Level(largest_first(weights)) for weights in sizes)
    return Fitted(replace(model, levels=levels), suggestion)


def k_of(matrix: np.ndarray, height: float | None) -> int:
    """Return the number of segments at a height or, without one, the suggested number."""
    return suggest_k(matrix).k if height is None else k_at_height(matrix, height)


def follow(model: Model, sample: Sample, assign: Assign, move: bool) -> Model:
    """Return the model with today's rows in its leaves. The tree and the cut stay."""
    before = model.leaves
    centres = before.centres.stepped(sample.block, sample.weights) if move else before.centres
    leaves = _leaves(centres, before.leaf_of_centre, assign(centres), before.centroids)
    return replace(model, leaves=leaves)


def centroids_of(leaves: Leaves, group: np.ndarray) -> np.ndarray:
    """Return the weighted mean of each group of leaves; zero for a group without weight."""
    weights = grouped(leaves.weights, group)[:, None]
    return grouped(leaves.centroids * leaves.weights[:, None], group) / np.where(
        weights, weights, 1
    )


def _allowed_k(plan: Plan, n_leaves: int, why: str) -> list[int]:
    assert plan.k is not None
    if max(plan.k) > n_leaves and not plan.allow_fewer:
        raise ConfigError(
            f"cut.k is {max(plan.k):,}, but the tree has only {n_leaves:,} "
            f"{'leaf' if n_leaves == 1 else 'leaves'}: {why}. Lower cut.k to {n_leaves:,} or fewer."
        )
    return [min(k, n_leaves) for k in plan.k]


def _leaves(
    centres: Centres, leaf_of_centre: np.ndarray, sums: CentreSums, where_empty: np.ndarray
) -> Leaves:
    weights = grouped(sums.weights, leaf_of_centre)
    totals = grouped(sums.totals, leaf_of_centre)
    centroids = np.divide(
        totals, weights[:, None], out=where_empty.copy(), where=weights[:, None] > 0
    )
    # Move each centre's squared distances to its own mean, and from there to the leaf's.
    means = sums.centroids(centres.points)
    moved = ((means - centroids[leaf_of_centre]) ** 2 - (means - centres.points) ** 2).sum(axis=1)
    sq_errors = grouped((sums.sq_distances + sums.weights * moved).clip(0), leaf_of_centre)
    rows = grouped(sums.rows, leaf_of_centre)
    return Leaves(centres, leaf_of_centre, centroids, weights, rows, sq_errors)
