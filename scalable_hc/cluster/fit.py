"""From a sample to a clustering: leaves, a tree, a cut, and the cells that settle it."""

import operator
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from scalable_hc.cluster.choose_linkage import Links, best_of, rival_recipes, ward_recipe
from scalable_hc.cluster.clustering import Clustering
from scalable_hc.cluster.cuts import levels_at, suggest, wanted_ks
from scalable_hc.cluster.equal_rows import distinct_in_place, in_sorted_order
from scalable_hc.cluster.leaves import Leaves, filled_leaves, first_leaves
from scalable_hc.cluster.micro.centres import Cells, Centres
from scalable_hc.cluster.micro.sample import Sample
from scalable_hc.cluster.min_share import enough_cells, with_min_share
from scalable_hc.cluster.oddness import Oddness, noise_share
from scalable_hc.cluster.options import USUAL_MICRO_CLUSTERS, most_segments
from scalable_hc.cluster.recipe import Recipe
from scalable_hc.cluster.settle import centres_inside, settle
from scalable_hc.cluster.tree.build import Tree, build_nested_tree, build_tree, build_trees
from scalable_hc.native.threads import on_threads

# Less noise than this share of the rows hides no shape.
_NOISE_THAT_MATTERS = 0.03


def oddness_for(model: Clustering, sample: Sample, recipe: Recipe) -> Oddness:
    """Return the oddness of a clustering that was fitted on all rows."""
    return Oddness.without_limit(sample, replace(recipe, method=model.method), model.finest.k)


def oddness_with_limit(sample: Sample, recipe: Recipe) -> Oddness:
    """Return the oddness that says which rows to fit on. An open k takes a trial fit."""
    needs_k = recipe.chooses_k and not recipe.follows_shapes
    k = fit(sample, recipe).finest.k if needs_k else most_segments(recipe.k)
    return Oddness.fitted(sample, recipe, k)


def fit(sample: Sample, recipe: Recipe) -> Clustering:
    """Return the clustering of a sample. Its segments have ids from 0, the largest first."""
    if recipe.method.traits.is_choice:
        return _fit_best_linkage(sample, recipe)
    leaves = first_leaves(sample, recipe)
    recipe = recipe.decided_for(leaves.centroids, leaves.centres.exact)
    (tree,) = _plain_trees(leaves, [recipe])
    return fit_on(leaves, tree, sample, recipe)


def _fit_best_linkage(sample: Sample, recipe: Recipe) -> Clustering:
    for_ward = ward_recipe(recipe)
    if recipe.clusters is not None and not recipe.outliers:
        sample = _without_noise(sample, recipe)

    def build_rivals() -> tuple[Leaves, list[Recipe], list[Tree]]:
        leaves = first_leaves(sample, recipe)
        recipes = rival_recipes(recipe, tree_is_exact=leaves.centres.exact)
        recipes = [own.decided_for(leaves.centroids, leaves.centres.exact) for own in recipes]
        return leaves, recipes, _plain_trees(leaves, recipes)

    tasks: list[Callable[[], Any]] = [
        lambda: (fit(sample, for_ward), Links(sample, recipe.seed, recipe.threads)),
        build_rivals,
    ]
    # A signal waits for the other thread, and an exact tree can take long.
    threads = 1 if recipe.clusters is None else recipe.threads
    (ward, links), (leaves, recipes, trees) = on_threads(operator.call, tasks, threads)
    rivals = []
    for own_recipe, tree in zip(recipes, trees, strict=True):
        rival = fit_on(leaves, tree, sample, own_recipe)
        if recipe.chooses_k and not (rival.suggestion and rival.suggestion.clear):
            # With no clear k of its own, it competes at Ward's.
            rival = fit_on(leaves, tree, sample, replace(own_recipe, k=(ward.levels[0].k,)))
            rival = replace(rival, suggestion=ward.suggestion)
        rivals.append(rival)
    return best_of(ward, rivals, links)


def _without_noise(sample: Sample, recipe: Recipe) -> Sample:
    """Thick noise has clumps that outweigh a small shape. Its rows later join the nearest leaf."""
    share = noise_share(sample, recipe, k=1)
    if share < _NOISE_THAT_MATTERS:
        return sample
    kept = Oddness.fitted(sample, replace(recipe, outliers=share), k=1).inliers(sample)
    has_enough = kept.distinct_rows(most_segments(recipe.k)) is None
    return kept if has_enough else sample


def fit_rows(points: np.ndarray, weights: np.ndarray, recipe: Recipe) -> Clustering:
    """Return the clustering whose leaves are the distinct `points`, which it reorders and keeps."""
    distinct, leaf_of_row = distinct_in_place(points)
    leaves = Leaves.of_rows(Centres(distinct, exact=True), leaf_of_row, weights)
    recipe = recipe.decided_for(distinct, tree_is_exact=True)
    tree = build_tree(distinct, leaves.weights, recipe.method, None, recipe.threads, recipe.spread)
    return fit_on(leaves, tree, None, recipe)


def fit_on(leaves: Leaves, tree: Tree, sample: Sample | None, recipe: Recipe) -> Clustering:
    """Return the clustering of a plain tree. Only a cut that is settled needs the `sample`."""
    # Where the rows were too many for an exact search, they are for `predict` too.
    if tree.recall is not None and leaves.centres.exact:
        leaves = replace(leaves, centres=replace(leaves.centres, approximate=True))
    settled_on = sample if recipe.settles(tree_is_exact=leaves.centres.exact) else None
    suggestion = None
    if recipe.chooses_k or recipe.always_suggests or sample is None:
        suggestion = suggest(leaves, tree, recipe, settled_on)
    levels = levels_at(leaves, tree, wanted_ks(leaves, tree, suggestion, recipe))
    plain = Clustering(leaves, recipe.method, tree, levels, suggestion)
    if settled_on is None:
        return with_min_share(plain, recipe)

    def with_large_cells(k: int) -> Clustering:
        cells = enough_cells(settled_on, leaves, tree.matrix, k, recipe)
        return _settled(plain, settled_on, cells, recipe)

    cells = settle(settled_on, leaves, tree.matrix, plain.finest.k, recipe)
    return with_min_share(_settled(plain, settled_on, cells, recipe), recipe, with_large_cells)


def _plain_trees(leaves: Leaves, recipes: list[Recipe]) -> list[Tree]:
    """The leaves go in sorted, so that the order of the table decides no tie."""
    order = in_sorted_order(leaves.centroids.T)
    points, weights = leaves.centroids[order], leaves.weights[order]
    methods = [recipe.method for recipe in recipes]
    trees = build_trees(points, weights, methods, None, recipes[0].threads, recipes[0].spread)
    nodes = np.append(order, np.arange(len(order), 2 * len(order) - 1))
    for tree in trees:
        tree.matrix[:, :2] = np.sort(nodes[tree.matrix[:, :2].astype(np.int64)], axis=1)
    return trees


def _settled(plain: Clustering, sample: Sample, cells: np.ndarray, recipe: Recipe) -> Clustering:
    """Return the clustering with leaves inside the cells, and a tree that joins those last."""
    if recipe.cells_only:
        centres = Centres(cells, Cells(cells, np.arange(len(cells))))
    else:
        n_centres = max(len(cells), recipe.clusters or USUAL_MICRO_CLUSTERS)
        centres = centres_inside(cells, sample, n_centres, recipe)
    leaves = filled_leaves(sample, centres, recipe.threads)
    assert leaves.centres.cells is not None
    cell_of_leaf = leaves.centres.cells.of_centre
    tree = build_nested_tree(
        leaves.centroids, leaves.weights, cell_of_leaf, recipe.method, recipe.threads
    )
    levels = levels_at(leaves, tree, [level.k for level in plain.levels])
    lineage = replace(plain.lineage, has_steered_cells=sample.outcome is not None)
    return replace(plain, leaves=leaves, tree=tree, levels=levels, lineage=lineage)
