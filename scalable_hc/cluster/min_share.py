"""`cut.min_share`: exactly k segments, none with less than that share of the weight."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from scalable_hc.cluster.clustering import Clustering
from scalable_hc.cluster.divide import Divider
from scalable_hc.cluster.leaves import Leaves
from scalable_hc.cluster.micro.centres import Centres
from scalable_hc.cluster.micro.sample import Sample
from scalable_hc.cluster.neighbours.approximate import SearchWorkers
from scalable_hc.cluster.recipe import Recipe
from scalable_hc.cluster.segmentation import Segmentation
from scalable_hc.cluster.settle import settle
from scalable_hc.cluster.tree.distances import as_measured
from scalable_hc.cluster.tree.graph import approximate_edges, nearest_edges
from scalable_hc.cluster.tree.regroup import regrouped
from scalable_hc.errors import ConfigError

# 5 rows of 100 are 5%, however the sums round.
_ROUNDING = 1e-12
_MOST_SETTLINGS = 4
# A group that had grown only just enough would fall short with the next few rows.
_MARGIN = 1.04


def least_weight(weights: np.ndarray, share: float) -> float:
    return share * float(weights.sum()) * (1 - _ROUNDING)


def small_segments(level: Segmentation, weights: np.ndarray, share: float) -> dict[int, float]:
    """Return by id the shares of the segments that hold less than `share` of the leaves' weight."""
    own = np.bincount(level.position_of_leaf, weights)
    is_small = own < least_weight(weights, share)
    shares = own[is_small] / weights.sum()
    return dict(sorted(zip(level.ids[is_small].tolist(), shares.tolist(), strict=True)))


def with_min_share[C: Clustering](
    model: C,
    recipe: Recipe,
    settled_for: Callable[[int], C] | None = None,
    earlier: Segmentation | None = None,
) -> C:
    """Return the model itself if no segment is too small, or else a regrouped one, with ids from 0.

    Where the recipe leaves k open, small segments just join their neighbours. `settled_for` fits
    the model anew for a given k, where that can still be done. An `earlier` coarser level stays a
    cut of the tree if it can.
    """
    share, finest = recipe.min_share, model.finest
    small = small_segments(finest, model.leaves.weights, share)
    if not small:
        return model
    remade, graph = settled_for or (lambda _: model), graph_of(model, recipe.threads)
    if isinstance(recipe.k, tuple):
        ks = [level.k for level in model.levels]
        base = remade(max(ks))
    else:
        n_large = _divider(model, share).groups_in_cut(finest.k)
        ks = [max(n_large, _lowest_k(recipe))]
        base = model if ks == [n_large] else remade(ks[0])
    group = _divider(base, share, graph).divided(max(ks))
    if group is None:
        raise ConfigError(
            f"{max(ks):,} segments cannot each have a min_share of {share:g}. The largest k that "
            f"works is {_largest_k(remade, share, graph, max(ks)):,}. Lower k, or cut.min_share."
        )
    # Growing would take leaves that a group does not touch, or that hold a neighbour together.
    may_grow = base.method.traits.on_means and graph is None
    if may_grow and (base.n_cells is None or base.leaves.parts_of_cells(group) is not None):
        group = _grown_if_tighter(base, group, share, earlier)

    weights = base.leaves.weights
    tree = regrouped(base.tree, weights, group, graph)
    levels = tuple(Segmentation.of_cut(tree.matrix, weights, k) for k in ks)
    lineage = base.lineage.reshaped(max(ks) + len(small))
    if base.leaves.parts_of_cells(group) is not None:
        lineage = replace(lineage, keeps_borders=True)
    model = replace(base, tree=tree, levels=levels, lineage=lineage)
    return _with_suggestion(model) if recipe.chooses_k else model


def enough_cells(
    sample: Sample, leaves: Leaves, matrix: np.ndarray, k: int, recipe: Recipe
) -> np.ndarray:
    """Return settled cells of which `k` are large enough, or failing that just `k` cells.

    A few far rows then keep a cell of their own, inside a neighbour's segment. All borders are
    straight, and k-means has no reason to move them in a later `update`.
    """
    least = least_weight(sample.weights, recipe.min_share)
    cells = plain = settle(sample, leaves, matrix, k, recipe)
    for number in range(1, _MOST_SETTLINGS + 1):
        weights = sample.placed(Centres(cells), recipe.threads).sums.weights
        is_large = weights >= least
        lacking = k - int(is_large.sum())
        if lacking <= 0:
            return cells
        has_room = (weights // least).sum() >= k and len(cells) + lacking <= len(leaves)
        if not has_room or number == _MOST_SETTLINGS:
            break
        cells = settle(sample, leaves, matrix, len(cells) + lacking, recipe)
    return plain


def graph_of(model: Clustering, threads: int = 1) -> np.ndarray | None:
    """Return the edges that the model's segments are connected by; None if they follow no graph.

    No store holds a graph of neighbours, so it is found again.
    """
    tree, leaves = model.tree, model.leaves
    if tree.graph is not None or model.method.neighbors is None or model.n_cells is not None:
        return tree.graph
    if tree.recall is not None:
        points = as_measured(leaves.centroids, model.method)[0]
        return approximate_edges(points, model.method.neighbors, SearchWorkers(threads))[0]
    points, method = as_measured(leaves.centroids.astype(np.float64, copy=False), model.method)
    return nearest_edges(points, leaves.weights, method, threads)


def _divider(model: Clustering, share: float, graph: np.ndarray | None = None) -> Divider:
    least = least_weight(model.leaves.weights, share)
    return Divider(model.leaves, model.tree.matrix, least, graph)


def _grown_if_tighter(
    model: Clustering, group: np.ndarray, share: float, earlier: Segmentation | None
) -> np.ndarray:
    """Dissolving a segment of 4.9% and splitting another is a poor way to 5%, where it can grow."""
    leaves, k = model.leaves, int(group.max()) + 1
    halfway = _divider(model, share / 2).divided(k)
    if halfway is None:
        return group
    region = np.zeros(len(leaves), np.int32)
    if earlier is not None and earlier.k < k:
        region = earlier.position_of_leaf
    rival = _grown(leaves, halfway, least_weight(leaves.weights, share), region)
    return group if rival is None else min(group, rival, key=leaves.sq_error)


def _grown(
    leaves: Leaves, group: np.ndarray, least: float, region: np.ndarray
) -> np.ndarray | None:
    """Return each leaf's group once none weighs less than `least`; None if that fails.

    A light group takes the leaves that add least to the squared error, from groups that can spare
    them. It takes none from another `region`.
    """
    group = group.copy()
    weights, means = np.bincount(group, leaves.weights), leaves.means(group)
    target = least * _MARGIN
    for light in np.flatnonzero(weights < least):
        to_own = ((leaves.centroids - means[group]) ** 2).sum(axis=1)
        to_light = ((leaves.centroids - means[light]) ** 2).sum(axis=1)
        own_region = region[np.argmax(group == light)]
        offered = np.flatnonzero((group != light) & (region == own_region))
        cheapest_first = offered[np.argsort((to_light - to_own)[offered])]
        for leaf in cheapest_first:
            donor, weight = group[leaf], leaves.weights[leaf]
            if weights[donor] - weight >= target:
                group[leaf] = light
                weights[donor] -= weight
                weights[light] += weight
            if weights[light] >= target:
                break
    return group if weights.min() >= least else None


def _lowest_k(recipe: Recipe) -> int:
    if recipe.k_range is not None:
        return recipe.k_range.low
    return 2 if recipe.chooses_k else 1


def _largest_k(
    remade: Callable[[int], Clustering], share: float, graph: np.ndarray | None, failed: int
) -> int:
    """Return a k that works, while one more does not. It mostly lies just under 1 / share."""
    works, fails, step = 1, min(failed, int(1 / share / (1 - _ROUNDING)) + 1), 1
    while fails - works > 1:
        k = max(fails - step, (works + fails) // 2)
        if _divider(remade(k), share, graph).divided(k) is None:
            fails, step = k, 2 * step
        else:
            works = k
    return works


def _with_suggestion[C: Clustering](model: C) -> C:
    """Return the model, with the k that it has as the one that was chosen."""
    suggestion, k = model.suggestion, model.levels[0].k
    if suggestion is None or suggestion.k == k:
        return model
    suggestion = suggestion._replace(
        k=k,
        runners_up=tuple(other for other in suggestion.runners_up if other != k),
        reason=f"{suggestion.reason} Those under cut.min_share joined others, which leaves {k}.",
    )
    return replace(model, suggestion=suggestion)
