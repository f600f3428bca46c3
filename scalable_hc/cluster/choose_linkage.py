"""`linkage: auto`: Ward, unless a tree that follows shapes keeps near rows together better.

A cut is judged by the links between near rows that its borders sever. Its *leak* is the share of a
segment's links that lead into other segments, averaged over the segments. This is the normalised
cut of Shi and Malik (2000). It is low where borders run through gaps, and high for a segment that
is only a stray row.
"""

import math
from dataclasses import replace

import numpy as np

from scalable_hc.cluster.clustering import Clustering
from scalable_hc.cluster.cuts import levels_at
from scalable_hc.cluster.micro.sample import Sample
from scalable_hc.cluster.neighbours import nearest_others
from scalable_hc.cluster.options import most_segments, usual_micro_clusters
from scalable_hc.cluster.recipe import Recipe
from scalable_hc.cluster.segmentation import Segmentation
from scalable_hc.cluster.tree import distances
from scalable_hc.errors import ConfigError

# The usual threshold comes first, since it wins a tie.
_GINI_THRESHOLDS = (0.3, 0.1, 0.5, 0.7)
_SMOOTHING_OF_ROWS = 5
# A spanning tree finds the chance gaps of a sample too, so a small lead means nothing.
_CLEARLY_LESS = 0.9

_LINKS_PER_ROW = 10
_MOST_ROWS = 16_384
_MOST_MULTIPLICATIONS = 1 << 34
_LEAST_SPACING = 1e-150


def ward_recipe(recipe: Recipe) -> Recipe:
    """Return the candidate for round groups: settled Ward, for which few leaves are enough."""
    if recipe.height is not None:
        raise ConfigError(
            "A height means something else to each linkage, so it cannot go with the linkage "
            "auto. Name a linkage, or ask for a number of clusters."
        )
    recipe = replace(recipe, method=replace(recipe.method, linkage="ward"))
    if recipe.clusters is None:
        return recipe
    if not recipe.settles(tree_is_exact=False):
        return replace(recipe, refine=False)
    enough = usual_micro_clusters("ward", most_segments(recipe.k))
    return replace(recipe, clusters=min(recipe.clusters, enough), refine=True)


def rival_recipes(recipe: Recipe, tree_is_exact: bool) -> list[Recipe]:
    """Return the candidates for shapes: Genie, and single linkage for groups of any size."""
    given = recipe.method
    smoothing = _SMOOTHING_OF_ROWS if given.smoothing is None and tree_is_exact else given.smoothing
    methods = [
        replace(given, linkage="genie", gini_threshold=threshold, smoothing=smoothing)
        for threshold in _GINI_THRESHOLDS
    ]
    methods.append(replace(given, linkage="single"))
    return [replace(recipe, method=method, refine=False) for method in methods]


def best_of(ward: Clustering, rivals: list[Clustering], links: Links) -> Clustering:
    """Return the chosen clustering, with the reason.

    The rivals all have the same leaves. Each is compared with Ward's tree, cut into as many
    segments.
    """
    in_ward, in_rivals = links.leaves_in(ward), links.leaves_in(rivals[0])
    ward_cuts = levels_at(ward.leaves, ward.tree, [rival.levels[0].k for rival in rivals])
    ward_leaks = np.array([links.leak(cut, in_ward) for cut in ward_cuts])
    rival_leaks = np.array([links.leak(rival.levels[0], in_rivals) for rival in rivals])
    # No rival beats a cut that leaks nothing.
    ratios = np.full(len(rivals), np.inf)
    np.divide(rival_leaks, ward_leaks, out=ratios, where=ward_leaks > 0)
    best = int(ratios.argmin())
    if ratios[best] < _CLEARLY_LESS:
        reason = (
            f"Its borders follow gaps in the data: they cut {rival_leaks[best]:.2%} of a "
            f"segment's links between near rows, where Ward's cut {ward_leaks[best]:.2%}."
        )
        return replace(rivals[best], why_linkage=reason)
    reason = (
        f"Its borders cut {ward_leaks[best]:.2%} of a segment's links between near rows, and "
        f"following shapes, at {rival_leaks[best]:.2%}, is not clearly better."
    )
    return replace(ward, why_linkage=reason)


class Links:
    """Links from some of a sample's rows to their nearest, each with a strength."""

    def __init__(self, sample: Sample, seed: int, threads: int) -> None:
        n_rows = min(_MOST_ROWS, math.isqrt(_MOST_MULTIPLICATIONS // len(sample.block)))
        some = sample.at_most(n_rows, np.random.default_rng(seed))
        # Equal rows would be each other's only neighbours, and no cut parts them.
        rows = some.block.T.astype(np.float64)
        points, point_of_row = np.unique(rows, axis=0, return_inverse=True)
        self._block = np.ascontiguousarray(points.T)
        self._near = np.empty((len(points), 0), np.int32)
        self._strengths = np.empty((len(points), 0))
        if len(points) > 1:
            self._near = nearest_others(points, min(_LINKS_PER_ROW, len(points) - 1), threads)
            weights = np.bincount(point_of_row, some.weights)
            self._strengths = weights[:, None] * _closeness(points, self._near)

    def leaves_in(self, model: Clustering) -> np.ndarray:
        """Return the leaf of each linked row."""
        return model.leaves.of_block(self._block)

    def leak(self, level: Segmentation, leaf_of_row: np.ndarray) -> float:
        """Return a cut's leak. A segment that holds none of the linked rows counts as 1."""
        segment = level.position_of_leaf[leaf_of_row]
        leads_out = segment[self._near] != segment[:, None]
        lost = np.bincount(segment, (self._strengths * leads_out).sum(axis=1), level.k)
        total = np.bincount(segment, self._strengths.sum(axis=1), level.k)
        return float(np.divide(lost, total, out=np.ones(level.k), where=total > 0).mean())


def _closeness(points: np.ndarray, near: np.ndarray) -> np.ndarray:
    """Return a Gaussian of each link's length, in units of the spacing of the rows at its ends."""
    starts = np.repeat(np.arange(len(near)), near.shape[1])
    links = np.column_stack([starts, near.ravel()])
    lengths = distances.along_edges(points, links, "euclidean").reshape(near.shape)
    spacing = lengths[:, (near.shape[1] - 1) // 2].clip(_LEAST_SPACING)
    closeness = np.exp(-(lengths / spacing[:, None]) * (lengths / spacing[near]))
    # Borders must cross the noise between shapes, so thinly spread rows count for less.
    thickness = np.minimum(1, np.median(spacing) / spacing)
    return closeness * thickness[:, None]
