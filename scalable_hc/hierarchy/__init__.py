"""`shc.linkage`: SciPy's function, with weights, graphs and less memory.

The other files here check its arguments, and those that the estimator has in common with it.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from scalable_hc.config.methods import SEARCHES, USUAL_GINI_THRESHOLD, choice
from scalable_hc.core.tree import distances, edges
from scalable_hc.core.tree.build import build_tree
from scalable_hc.core.tree.method import Method, check_pairs_fit
from scalable_hc.engine import CPU_COUNT
from scalable_hc.errors import ConfigError, InputError
from scalable_hc.features.unit_rows import normalise, zero_rows_error
from scalable_hc.hierarchy.checks import (
    check_finite,
    check_unmasked,
    checked_weights,
    warn_of_parts,
)
from scalable_hc.hierarchy.given_distances import (
    condensed_copy,
    distances_by_function,
    warn_if_distances,
)
from scalable_hc.hierarchy.options import checked_method, with_genie_options
from scalable_hc.sources.any_table import collected


def linkage(
    y: Any = None,
    method: str = "ward",
    metric: str | Callable[..., float] = "euclidean",
    optimal_ordering: bool = False,
    *,
    weights: Any = None,
    connectivity: Any = None,
    n_neighbors: int | None = None,
    search: str = "auto",
    gini_threshold: float = USUAL_GINI_THRESHOLD,
    smoothing: int = 0,
    X: Any = None,
) -> np.ndarray:
    """Return the exact tree over the rows of `y`, as a SciPy linkage matrix.

    The first four arguments are SciPy's, but the default method is Ward. `y`, also named `X`, is
    (rows, features), or else distances: condensed, or square with `metric="precomputed"`.

    A row of weight w acts as w equal rows, and the fourth column counts rows of `y`. With a
    sparse `connectivity` or `n_neighbors`, only adjacent clusters merge. `search` is "auto",
    "exact" or "approximate"; "auto" approximates only a large graph of `n_neighbors`.
    `gini_threshold` and `smoothing` are for the method "genie".
    """
    if (y is None) == (X is None):
        raise ConfigError("Pass the rows or their distances once, as the first argument.")
    if np.ndim(optimal_ordering) != 0:
        raise ConfigError("The fourth argument is optimal_ordering. Name the others: weights=...")
    values = _as_numbers(X if y is None else y)
    metric = "precomputed" if values.ndim == 1 else metric
    chosen = checked_method(
        method,
        metric,
        n_neighbors,
        connectivity,
        exact=True,
        refine=False,
        trust_distances=not callable(metric),
    )
    chosen = replace(chosen, search=choice(search, SEARCHES))
    if chosen.traits.is_choice:
        raise ConfigError(
            "The linkage auto is chosen for a number of clusters, which a tree alone has not. Use "
            'HierarchicalClustering(n_clusters, linkage="auto"), or name a linkage.'
        )
    chosen = with_genie_options(chosen, gini_threshold, smoothing)
    points, n_rows = _points_or_distances(values, metric, chosen)
    weights = np.ones(n_rows) if weights is None else checked_weights(weights, n_rows)
    if not weights.all():
        raise InputError(f"Row {weights.argmin()} has weight 0, but each leaf needs a weight.")
    graph = None if connectivity is None else edges.of_connectivity(connectivity, n_rows)
    condensed = _distances_to_order_by(points, weights, chosen) if optimal_ordering else None

    tree = build_tree(points, weights, chosen, graph, CPU_COUNT)
    if connectivity is not None:
        warn_of_parts(tree.parts)
    if condensed is None or n_rows == 1:
        return tree.matrix
    from scipy.cluster.hierarchy import optimal_leaf_ordering

    return optimal_leaf_ordering(tree.matrix, condensed)


def _as_numbers(values: Any) -> np.ndarray:
    values = collected(values)
    check_unmasked(values)
    try:
        return np.asarray(values).astype(np.float64, copy=False)
    except (TypeError, ValueError) as error:
        raise InputError(
            f"linkage takes a dense array of numbers, and this {type(values).__name__} is not "
            f"one: {error}"
        ) from None


def _points_or_distances(values: np.ndarray, metric: Any, method: Method) -> tuple[np.ndarray, int]:
    """Return a checked copy of the input, as `build_tree` takes it, and the number of rows."""
    if values.ndim not in (1, 2) or not values.size:
        raise InputError(f"X must hold rows or distances, but its shape is {values.shape}.")
    if callable(metric):
        return condensed_copy(distances_by_function(values, metric))
    if method.metric == "precomputed":
        return condensed_copy(values)
    warn_if_distances(values)
    return np.ascontiguousarray(_checked_block(values.T, method.metric).T), len(values)


def _checked_block(block: np.ndarray, metric: str) -> np.ndarray:
    """Return a copy of a block (features, rows) that is finite, and of unit rows under cosine."""
    block = np.array(block, np.float64, order="C")
    check_finite(block)
    if metric == "cosine":
        zero_rows = normalise(block)
        if len(zero_rows):
            raise zero_rows_error(len(zero_rows), f"row {zero_rows[0]}")
    return block


def _distances_to_order_by(points: np.ndarray, weights: np.ndarray, method: Method) -> np.ndarray:
    if method.metric == "precomputed":
        return points.copy()
    check_pairs_fit(len(points), "optimal_ordering")
    return distances.all_pairs(points, weights, method.metric, CPU_COUNT)
