"""Turns the k, range or height that is asked for into the levels of a model."""

from collections.abc import Callable
from dataclasses import replace

from scalable_hc.core.choose_k import Suggestion, suggest_by_errors, suggest_by_heights
from scalable_hc.core.leaves import Leaves
from scalable_hc.core.micro.sample import Sample
from scalable_hc.core.model import Model
from scalable_hc.core.recipe import Recipe
from scalable_hc.core.segmentation import Segmentation
from scalable_hc.core.threshold import k_at_threshold
from scalable_hc.core.tree.build import Tree, build_tree
from scalable_hc.errors import ConfigError


def cut(model: Model, recipe: Recipe, some_rows: Callable[[], Sample]) -> Model:
    """Return the model cut elsewhere, with ids from 0. Its leaves and tree stay.

    `some_rows` gives rows like those it was fitted on, in case k has to be chosen anew.
    """
    recipe, suggestion = replace(recipe, method=model.method), model.suggestion
    if recipe.chooses_k and (suggestion is None or suggestion.among != recipe.k_range):
        suggestion = _suggested_anew(model, recipe, some_rows)
    ks = wanted_ks(model.leaves, model.tree, suggestion, recipe, "the run made no more")
    return replace(model, levels=levels_at(model.leaves, model.tree, ks), suggestion=suggestion)


def wanted_ks(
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


def levels_at(leaves: Leaves, tree: Tree, ks: list[int]) -> tuple[Segmentation, ...]:
    return tuple(Segmentation.of_cut(tree.matrix, leaves.weights, min(k, len(leaves))) for k in ks)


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
