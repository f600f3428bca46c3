"""From a sample to a model: centres, a tree, a cut, and the cells that settle it."""

import operator
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from scalable_hc.config.methods import USUAL_MICRO_CLUSTERS
from scalable_hc.core.choose_k import Suggestion, suggest_by_errors, suggest_by_heights
from scalable_hc.core.choose_linkage import best_of, rival_recipes, ward_recipe
from scalable_hc.core.leaves import Leaves
from scalable_hc.core.links import Links
from scalable_hc.core.micro.centres import Cells, Centres
from scalable_hc.core.micro.equal_rows import distinct_in_place
from scalable_hc.core.micro.kmeans import centres_by_density, fit_centres
from scalable_hc.core.micro.sample import Sample, in_sorted_order
from scalable_hc.core.min_share import enough_cells, with_min_share
from scalable_hc.core.model import Model
from scalable_hc.core.recipe import Recipe
from scalable_hc.core.segmentation import Segmentation
from scalable_hc.core.settle import centres_inside, settle
from scalable_hc.core.threshold import k_at_threshold
from scalable_hc.core.tree.build import Tree, build_tree
from scalable_hc.core.tree.nested import build_nested_tree
from scalable_hc.errors import ConfigError, counted
from scalable_hc.native.threads import on_threads

# Centres that only start the settling are moved again later, so fewer rows can place them.
_ROUGH_ROWS_PER_CENTRE = 32
_STRAY_SHARE_OF_MEAN = 1 / 16


def fit(sample: Sample, recipe: Recipe) -> Model:
    """Return the model of a sample. Its segments have ids from 0, the largest first."""
    if recipe.method.traits.is_choice:
        return _fit_best_linkage(sample, recipe)
    return _fit_on(_first_leaves(sample, recipe), sample, recipe)


def _fit_best_linkage(sample: Sample, recipe: Recipe) -> Model:
    for_ward = ward_recipe(recipe)

    def fit_rivals() -> list[tuple[Recipe, Model]]:
        leaves = _first_leaves(sample, recipe)
        recipes = rival_recipes(recipe, tree_is_exact=leaves.centres.exact)
        return [(own, _fit_on(leaves, sample, own)) for own in recipes]

    tasks: list[Callable[[], Any]] = [
        lambda: (fit(sample, for_ward), Links(sample, recipe.seed, recipe.threads)),
        fit_rivals,
    ]
    # A signal waits for the other thread, and an exact tree can take long.
    threads = 1 if recipe.clusters is None else recipe.threads
    (ward, links), fitted = on_threads(operator.call, tasks, threads)
    rivals = []
    for own_recipe, rival in fitted:
        if recipe.chooses_k and not rival.suggestion.clear:
            # With no clear k of its own, it competes at Ward's.
            rival = _fit_on(rival.leaves, sample, replace(own_recipe, k=(ward.levels[0].k,)))
            rival = replace(rival, suggestion=ward.suggestion)
        rivals.append(rival)
    return best_of(ward, rivals, links)


def _fit_on(leaves: Leaves, sample: Sample, recipe: Recipe) -> Model:
    recipe = recipe.with_smoothing(tree_is_exact=leaves.centres.exact)
    recipe = recipe.with_search_for(leaves.centroids)
    tree = _plain_tree(leaves, recipe)
    leaves = _searched_like(tree, leaves)
    settles = recipe.settles(tree_is_exact=leaves.centres.exact)
    suggestion = None
    if recipe.chooses_k or recipe.always_suggests:
        suggestion = suggest_by_heights(tree.matrix, recipe.k_range)
        if settles and not suggestion.clear:
            suggestion = suggest_by_errors(sample, leaves, tree.matrix, suggestion, recipe)
    ks = _wanted_ks(leaves, tree, suggestion, recipe, _why_no_more(leaves, recipe))
    plain = Model(leaves, recipe.method, tree, _levels(leaves, tree, ks), suggestion)
    if not settles:
        return with_min_share(plain, recipe)

    def with_large_cells(k: int) -> Model:
        return _settled(plain, sample, enough_cells(sample, leaves, tree.matrix, k, recipe), recipe)

    settled = _settled(plain, sample, settle(sample, leaves, tree.matrix, max(ks), recipe), recipe)
    return with_min_share(settled, recipe, with_large_cells)


def fit_rows(points: np.ndarray, weights: np.ndarray, recipe: Recipe) -> Model:
    """Return the model whose leaves are the distinct `points`, which it reorders and keeps."""
    distinct, leaf_of_row = distinct_in_place(points)
    leaves = Leaves.of_rows(Centres(distinct, exact=True), leaf_of_row, weights)
    recipe = recipe.with_search_for(distinct)
    tree = build_tree(distinct, leaves.weights, recipe.method, None, recipe.threads, recipe.spread)
    return of_tree(_searched_like(tree, leaves), tree, recipe)


def cut(model: Model, recipe: Recipe, some_rows: Callable[[], Sample]) -> Model:
    """Return the model cut elsewhere, with ids from 0. Its leaves and tree stay.

    `some_rows` gives rows like those it was fitted on, in case k has to be chosen anew.
    """
    recipe, suggestion = replace(recipe, method=model.method), model.suggestion
    if recipe.chooses_k and (suggestion is None or suggestion.among != recipe.k_range):
        suggestion = _suggested_anew(model, recipe, some_rows)
    ks = _wanted_ks(model.leaves, model.tree, suggestion, recipe, "the run made no more")
    return replace(model, levels=_levels(model.leaves, model.tree, ks), suggestion=suggestion)


def of_tree(leaves: Leaves, tree: Tree, recipe: Recipe) -> Model:
    """Return the model of a plain tree that was built elsewhere."""
    suggestion = suggest_by_heights(tree.matrix, recipe.k_range)
    ks = _wanted_ks(leaves, tree, suggestion, recipe, "there are no more rows")
    model = Model(leaves, recipe.method, tree, _levels(leaves, tree, ks), suggestion)
    return with_min_share(model, recipe)


def _first_leaves(sample: Sample, recipe: Recipe) -> Leaves:
    """Return the distinct rows if they are wanted or few, or else micro-clusters."""
    rows = sample.distinct_rows(recipe.clusters) if sample.whole else None
    if rows is not None:
        centres = Centres(rows, exact=True)
        return Leaves.of_rows(centres, centres.of_block(sample.block), sample.weights)
    assert recipe.clusters is not None
    if recipe.method.traits.evens_sizes:
        points = centres_by_density(sample, recipe.clusters, recipe.seed, recipe.threads)
        return _filled_leaves(sample, Centres(points), recipe.threads)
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
    return _filled_leaves(sample, centres, recipe.threads)


def _plain_tree(leaves: Leaves, recipe: Recipe) -> Tree:
    """The leaves go in sorted, so that the order of the table decides no tie."""
    order = in_sorted_order(leaves.centroids.T)
    points, weights = leaves.centroids[order], leaves.weights[order]
    tree = build_tree(points, weights, recipe.method, None, recipe.threads, recipe.spread)
    nodes = np.append(order, np.arange(len(order), 2 * len(order) - 1))
    tree.matrix[:, :2] = np.sort(nodes[tree.matrix[:, :2].astype(np.int64)], axis=1)
    return tree


def _searched_like(tree: Tree, leaves: Leaves) -> Leaves:
    """Where the rows were too many for an exact search, they are for `predict` too."""
    if tree.recall is None or not leaves.centres.exact:
        return leaves
    return replace(leaves, centres=replace(leaves.centres, approximate=True))


def _settled(plain: Model, sample: Sample, cells: np.ndarray, recipe: Recipe) -> Model:
    """Return the model with leaves inside the cells, and a tree that joins those last."""
    if recipe.cells_only:
        centres = Centres(cells, Cells(cells, np.arange(len(cells))))
    else:
        n_centres = max(len(cells), recipe.clusters or USUAL_MICRO_CLUSTERS)
        centres = centres_inside(cells, sample, n_centres, recipe)
    leaves = _filled_leaves(sample, centres, recipe.threads)
    assert leaves.centres.cells is not None
    cell_of_leaf = leaves.centres.cells.of_centre
    tree = build_nested_tree(
        leaves.centroids, leaves.weights, cell_of_leaf, recipe.method, recipe.threads
    )
    levels = _levels(leaves, tree, [level.k for level in plain.levels])
    return replace(plain, leaves=leaves, tree=tree, levels=levels)


def _wanted_ks(
    leaves: Leaves, tree: Tree, suggestion: Suggestion | None, recipe: Recipe, why_no_more: str
) -> list[int]:
    """Return each level's k, or refuse one that the tree has too few leaves for."""
    if recipe.height is not None:
        return [k_at_threshold(leaves, tree.matrix, recipe.method, recipe.height)]
    n_leaves = len(tree.matrix) + 1
    if isinstance(recipe.k, tuple):
        ks, needed = list(recipe.k), max(recipe.k)
    else:
        assert suggestion is not None
        ks, needed = [suggestion.k], recipe.k.low if recipe.k else 1
    if needed > n_leaves and not recipe.allow_fewer:
        raise ConfigError(
            f"cut.k is {needed:,}, but the tree has only {n_leaves:,} "
            f"{'leaf' if n_leaves == 1 else 'leaves'}: {why_no_more}. "
            f"Lower cut.k to {n_leaves:,} or fewer."
        )
    return [min(k, n_leaves) for k in ks]


def _suggested_anew(model: Model, recipe: Recipe, some_rows: Callable[[], Sample]) -> Suggestion:
    if model.n_cells is None:
        return suggest_by_heights(model.tree.matrix, recipe.k_range)
    # A settled tree has a jump at its own cells, so the leaves get a plain one.
    leaves = model.leaves.with_weight()
    matrix = build_tree(leaves.centroids, leaves.weights, model.method).matrix
    suggestion = suggest_by_heights(matrix, recipe.k_range)
    if suggestion.clear:
        return suggestion
    return suggest_by_errors(some_rows(), leaves, matrix, suggestion, recipe)


def _levels(leaves: Leaves, tree: Tree, ks: list[int]) -> tuple[Segmentation, ...]:
    return tuple(Segmentation.of_cut(tree.matrix, leaves.weights, min(k, len(leaves))) for k in ks)


def _filled_leaves(sample: Sample, centres: Centres, threads: int) -> Leaves:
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


def _why_no_more(leaves: Leaves, recipe: Recipe) -> str:
    if leaves.centres.exact:
        return f"the features have {counted(len(leaves), 'distinct row')}"
    if not leaves.sq_errors.any():
        return f"the sample has {counted(len(leaves), 'distinct row')}"
    return f"of the {recipe.clusters:,} micro-clusters asked for, no more got rows"
