"""Fits the commands' kind of model to what is in memory: coordinates, a graph, or distances."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy.spatial.distance import squareform

from scalable_hc.core import fit
from scalable_hc.core.leaves import Leaves
from scalable_hc.core.micro.sample import Sample
from scalable_hc.core.micro.sums import group_means
from scalable_hc.core.model import Model
from scalable_hc.core.recipe import Recipe
from scalable_hc.core.tree import edges
from scalable_hc.core.tree.build import build_tree
from scalable_hc.core.tree.over_rows import over_rows
from scalable_hc.estimator.rows import ArrayRows
from scalable_hc.hierarchy.given_distances import condensed_copy


@dataclass(frozen=True, eq=False)
class Fitted:
    """A model, and the leaf of each row that it was fitted on."""

    model: Model
    leaf_of_row: np.ndarray

    @cached_property
    def matrix_over_rows(self) -> np.ndarray:
        return over_rows(self.model.linkage_matrix, self.leaf_of_row)

    @cached_property
    def children(self) -> np.ndarray:
        return self.matrix_over_rows[:, :2].astype(np.intp)

    def __getstate__(self) -> dict[str, Any]:
        return {"model": self.model, "leaf_of_row": self.leaf_of_row}


class Chosen(NamedTuple):
    """Some of the rows that have weight, and their numbers."""

    sample: Sample
    rows: np.ndarray


def n_with_weight(n_rows: int, weights: np.ndarray | None) -> int:
    return n_rows if weights is None else int(np.count_nonzero(weights))


def choose_rows(
    rows: ArrayRows, weights: np.ndarray | None, size: int, rng: np.random.Generator
) -> Chosen:
    """Return up to `size` rows, weighted so that they stand for all."""
    n_rows = n_with_weight(rows.n_rows, weights)
    whole = size >= n_rows
    chosen = np.arange(n_rows) if whole else np.sort(rng.choice(n_rows, size, replace=False))
    if weights is not None:
        chosen = np.flatnonzero(weights)[chosen]
    own_weights = np.ones(len(chosen)) if weights is None else weights[chosen]
    return Chosen(Sample(rows.block(chosen), own_weights * (n_rows / len(chosen)), whole), chosen)


def on_coordinates(
    rows: ArrayRows, weights: np.ndarray | None, recipe: Recipe, rng: np.random.Generator
) -> Fitted:
    """Fit on a sample, then assign every row."""
    size = recipe.sample_size(n_with_weight(rows.n_rows, weights), rows.n_features)
    sample = choose_rows(rows, weights, size, rng).sample
    if recipe.clusters is None and not sample.whole:
        return _on_all_rows(rows, weights, recipe, recipe.point_type(sample.block))
    model = fit.fit(sample, recipe)
    leaves = model.leaves
    if leaves.centres.exact:
        centre_of_row = rows.nearest(leaves.centres, recipe.threads)
    else:
        centre_of_row, sums, centroids = rows.assigned(leaves.centres, weights, recipe.threads)
        leaf_centroids = group_means(centroids, sums.weights, leaves.leaf_of_centre)
        leaves = Leaves.of_centres(leaves.centres, leaves.leaf_of_centre, leaf_centroids, sums)
    return Fitted(replace(model, leaves=leaves), leaves.leaf_of_centre[centre_of_row])


def on_graph(
    rows: ArrayRows, weights: np.ndarray | None, connectivity: Any, recipe: Recipe
) -> Fitted:
    """Every row is a leaf, also beside an equal one, as it has its own place in the graph."""
    points = rows.block(slice(None)).T.copy()
    weights = np.ones(len(points)) if weights is None else weights
    has_weight = weights > 0
    leaves = Leaves.of_points(points[has_weight], weights[has_weight])
    leaf_of_row = _numbered(has_weight)
    if not has_weight.all():
        leaf_of_row[~has_weight] = leaves.of_block(points[~has_weight].T)
    graph = _edges(connectivity, has_weight)
    return Fitted(_model(leaves, leaves.centroids, graph, recipe), leaf_of_row)


def on_distances(
    distances: np.ndarray, weights: np.ndarray | None, connectivity: Any, recipe: Recipe
) -> Fitted:
    """`distances` are square or condensed. A row without weight joins its nearest leaf."""
    condensed, n_rows = condensed_copy(distances)
    weights = np.ones(n_rows) if weights is None else weights
    has_weight = weights > 0
    leaf_of_row = _numbered(has_weight)
    if not has_weight.all():
        square = squareform(condensed)
        condensed = condensed_copy(square[np.ix_(has_weight, has_weight)])[0]
        leaf_of_row[~has_weight] = square[np.ix_(~has_weight, has_weight)].argmin(axis=1)
    leaves = Leaves.of_points(np.empty((has_weight.sum(), 0)), weights[has_weight])
    graph = None if connectivity is None else _edges(connectivity, has_weight)
    return Fitted(_model(leaves, condensed, graph, recipe), leaf_of_row)


def _on_all_rows(
    rows: ArrayRows, weights: np.ndarray | None, recipe: Recipe, dtype: type
) -> Fitted:
    """Fit on more rows than a `Sample` could hold, with each distinct one as a leaf."""
    weights = np.ones(rows.n_rows) if weights is None else weights
    points = rows.points(np.flatnonzero(weights), dtype, recipe.threads)
    model = fit.fit_rows(points, weights[weights > 0], recipe)
    return Fitted(model, rows.nearest(model.leaves.centres, recipe.threads))


def _model(leaves: Leaves, points: np.ndarray, graph: np.ndarray | None, recipe: Recipe) -> Model:
    method = recipe.method
    if graph is None and method.neighbors is not None and len(leaves) > 1:  # Only for distances.
        count = min(method.neighbors, len(leaves) - 1)
        graph = edges.of_neighbours(edges.nearest_in(points, len(leaves), count))
    tree = build_tree(points, leaves.weights, method, graph, recipe.threads)
    tree = tree._replace(graph=graph if recipe.min_share else None)
    return fit.of_tree(leaves, tree, recipe)


def _numbered(has_weight: np.ndarray) -> np.ndarray:
    """Return the leaf of each row that has weight. The numbers of the others mean nothing."""
    return np.cumsum(has_weight, dtype=np.int32) - 1


def _edges(connectivity: Any, has_weight: np.ndarray) -> np.ndarray:
    """Return the edges between the rows that have weight, numbered as leaves."""
    graph = edges.of_connectivity(connectivity, len(has_weight))
    if has_weight.all():
        return graph
    return _numbered(has_weight)[graph[has_weight[graph].all(axis=1)]]
