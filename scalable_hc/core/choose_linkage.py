"""`linkage: auto`: Ward, unless a tree that follows shapes keeps near rows together better."""

from dataclasses import replace

import numpy as np

from scalable_hc.config.k_range import most_segments
from scalable_hc.config.methods import usual_micro_clusters
from scalable_hc.core.links import Links
from scalable_hc.core.model import Model
from scalable_hc.core.recipe import Recipe
from scalable_hc.core.segmentation import Segmentation
from scalable_hc.errors import ConfigError

# The usual threshold comes first, since it wins a tie.
_GINI_THRESHOLDS = (0.3, 0.1, 0.5, 0.7)
_SMOOTHING_OF_ROWS = 5
# A spanning tree finds the chance gaps of a sample too, so a small lead means nothing.
_CLEARLY_LESS = 0.9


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


def best_of(ward: Model, rivals: list[Model], links: Links) -> Model:
    """Return the chosen model, with the reason.

    The rivals all have the same leaves. Each is compared with Ward's tree, cut into as many
    segments.
    """
    in_ward, in_rivals = links.leaves_in(ward), links.leaves_in(rivals[0])
    ward_leaks = np.array([links.leak(_cut_like(ward, rival), in_ward) for rival in rivals])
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


def _cut_like(ward: Model, rival: Model) -> Segmentation:
    k = min(rival.levels[0].k, len(ward.leaves))
    if k == ward.levels[0].k:
        return ward.levels[0]
    return Segmentation.of_cut(ward.linkage_matrix, ward.leaves.weights, k)
