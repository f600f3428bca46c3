"""The leaves that a first tree is built on: the distinct rows, or micro-clusters."""

import numpy as np

from scalable_hc.config.methods import USUAL_MICRO_CLUSTERS
from scalable_hc.core.leaves import Leaves
from scalable_hc.core.micro.centres import Centres
from scalable_hc.core.micro.kmeans import centres_by_density, fit_centres
from scalable_hc.core.micro.sample import Sample
from scalable_hc.core.recipe import Recipe
from scalable_hc.errors import counted

# Centres that only start the settling are moved again later, so fewer rows can place them.
_ROUGH_ROWS_PER_CENTRE = 32
_STRAY_SHARE_OF_MEAN = 1 / 16


def first_leaves(sample: Sample, recipe: Recipe) -> Leaves:
    """Return the distinct rows if they are wanted or few, or else micro-clusters."""
    rows = sample.distinct_rows(recipe.clusters) if sample.whole else None
    if rows is not None:
        centres = Centres(rows, exact=True)
        return Leaves.of_rows(centres, centres.of_block(sample.block), sample.weights)
    assert recipe.clusters is not None
    if recipe.method.traits.evens_sizes:
        points = centres_by_density(sample, recipe.clusters, recipe.seed, recipe.threads)
        return filled_leaves(sample, Centres(points), recipe.threads)
    fitted_on, rough = sample, recipe.settles(tree_is_exact=False)
    if rough:
        rng = np.random.default_rng(recipe.seed)
        fitted_on = sample.at_most(
            _ROUGH_ROWS_PER_CENTRE * max(recipe.clusters, USUAL_MICRO_CLUSTERS), rng
        )
    centres = Centres(fit_centres(fitted_on, recipe.clusters, recipe.seed, recipe.threads, rough))
    if len(centres) < recipe.clusters and fitted_on is not sample:
        centres = Centres(fit_centres(sample, recipe.clusters, recipe.seed, recipe.threads))
    if recipe.method.neighbors is not None and len(centres) == recipe.clusters:
        centres = _without_strays(sample, centres, recipe.threads)
    return filled_leaves(sample, centres, recipe.threads)


def filled_leaves(sample: Sample, centres: Centres, threads: int) -> Leaves:
    """Return a leaf for each centre that wins a row. The others are dropped."""
    placement = sample.placed(centres, threads)
    while not placement.sums.rows.all():
        centres = centres.only(placement.sums.rows > 0)
        placement = sample.placed(centres, threads)
    return Leaves.of_placement(centres, np.arange(len(centres), dtype=np.int32), placement)


def _without_strays(sample: Sample, centres: Centres, threads: int) -> Centres:
    """A centre on a few stray rows would bridge the gaps that a graph is there to respect."""
    sums, least_share = sample.placed(centres, threads).sums, _STRAY_SHARE_OF_MEAN / len(centres)
    enough_rows = sums.rows >= least_share * len(sample)
    return centres.only(enough_rows | (sums.weights >= least_share * sample.weights.sum()))


def why_no_more_leaves(leaves: Leaves, recipe: Recipe) -> str:
    if leaves.centres.exact:
        return f"the features have {counted(len(leaves), 'distinct row')}"
    if not leaves.sq_errors.any():
        return f"the sample has {counted(len(leaves), 'distinct row')}"
    return f"of the {recipe.clusters:,} micro-clusters asked for, no more got rows"
