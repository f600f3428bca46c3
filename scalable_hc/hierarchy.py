"""`shc.linkage`: SciPy's function, with weights, graphs and less memory.

Below it are the checks on what a caller passes, which the estimator shares: rows, weights, or
distances that are square, condensed or given by a function.
"""

import inspect
import math
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from scalable_hc import limits
from scalable_hc.cluster.options import USUAL_GINI_THRESHOLD, Method, checked_method
from scalable_hc.cluster.tree.build import build_tree
from scalable_hc.cluster.tree.distances import all_pairs, check_pairs_fit
from scalable_hc.cluster.tree.graph import edges_of_connectivity
from scalable_hc.engine import CPU_COUNT
from scalable_hc.errors import ConfigError, InputError
from scalable_hc.native.scaler import normalise, zero_rows_error
from scalable_hc.tables.any_table import collected

# Distances worked out in float32 miss zero by this much: absolutely, as in one minus a
# similarity, or as a share of a typical distance, as in the root of a difference of squares.
_ROUNDING = 1e-5
_ROUNDING_SHARE = 1e-3
_DENSE_COPIES = 4  # of the rows, while they are checked and the tree is built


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
    (rows, features), dense or sparse, or else distances: condensed, or square with
    `metric="precomputed"`.

    A row of weight w acts as w equal rows, and the fourth column counts rows of `y`. With a
    sparse `connectivity` or `n_neighbors`, only adjacent clusters merge. `search` is "auto",
    "exact" or "approximate"; "auto" approximates only a large graph of `n_neighbors`.
    `gini_threshold` and `smoothing` are for the method "genie".
    """
    if (y is None) == (X is None):
        raise ConfigError("Pass the rows or their distances once, as the first argument.")
    if np.ndim(optimal_ordering) != 0:
        raise ConfigError("The fourth argument is optimal_ordering. Name the others: weights=...")
    values = _as_numbers(X if y is None else y, metric)
    metric = "precomputed" if values.ndim == 1 else metric
    chosen = checked_method(
        method,
        metric,
        n_neighbors,
        search,
        gini_threshold,
        smoothing,
        exact=True,
        has_connectivity=connectivity is not None,
        trust_distances=not callable(metric),
    )
    if chosen.traits.is_choice:
        raise ConfigError(
            "The linkage auto is chosen for a number of clusters, which a tree alone has not. Use "
            'HierarchicalClustering(n_clusters, linkage="auto"), or name a linkage.'
        )
    points, n_rows = _points_or_distances(values, metric, chosen)
    weights = np.ones(n_rows) if weights is None else checked_weights(weights, n_rows)
    if not weights.all():
        raise InputError(f"Row {weights.argmin()} has weight 0, but each leaf needs a weight.")
    graph = None if connectivity is None else edges_of_connectivity(connectivity, n_rows)
    condensed = _distances_to_order_by(points, weights, chosen) if optimal_ordering else None

    tree = build_tree(points, weights, chosen, graph, CPU_COUNT)
    if connectivity is not None:
        warn_of_parts(tree.parts)
    if condensed is None or n_rows == 1:
        return tree.matrix
    from scipy.cluster.hierarchy import optimal_leaf_ordering

    return optimal_leaf_ordering(tree.matrix, condensed)


def _as_numbers(values: Any, metric: Any) -> np.ndarray:
    values = in_memory(values, metric)
    if is_sparse(values):
        check_dense_fits(*values.shape)
        values = values.toarray()
    try:
        return np.asarray(values).astype(np.float64, copy=False)
    except (TypeError, ValueError) as error:
        raise InputError(
            f"linkage takes an array of numbers, and this {type(values).__name__} is not "
            f"one: {error}"
        ) from None


def _points_or_distances(values: np.ndarray, metric: Any, method: Method) -> tuple[np.ndarray, int]:
    """Return a checked copy of the input, as `build_tree` takes it, and the number of rows."""
    if values.ndim not in (1, 2) or not values.size:
        raise InputError(f"X must hold rows or distances, but its shape is {values.shape}.")
    if method.metric == "precomputed":
        return condensed_copy(values, metric)
    warn_if_distances(values)
    block = np.array(values.T, order="C")
    _check_finite(block)
    if method.metric == "cosine" and len(zero_rows := normalise(block)):
        raise zero_rows_error(len(zero_rows), f"row {zero_rows[0]}")
    return np.ascontiguousarray(block.T), len(values)


def _distances_to_order_by(points: np.ndarray, weights: np.ndarray, method: Method) -> np.ndarray:
    if method.metric == "precomputed":
        return points.copy()
    check_pairs_fit(len(points), "optimal_ordering")
    return all_pairs(points, weights, method.metric, CPU_COUNT)


def in_memory(X: Any, metric: Any) -> Any:
    """Return `X`, read if it is lazy, or refuse a masked or sparse one that cannot be clustered."""
    X = collected(X)
    # Turning a masked array into a plain one would uncover the values behind the mask.
    if isinstance(X, np.ma.MaskedArray) and np.ma.is_masked(X):
        raise InputError("X has masked values. Fill them in or drop their rows first.")
    if is_sparse(X) and (X.ndim != 2 or is_precomputed(metric)):
        raise InputError(
            "Sparse input must be rows: distances that are left out would count as 0. Pass all "
            "distances as a dense array, and a sparse graph as connectivity."
        )
    if is_sparse(X) and X.shape[1] > limits.FEATURES:
        raise InputError(
            f"Sparse X has {X.shape[1]:,} features, over the limit of {limits.FEATURES:,}. "
            "Reduce them first, for example with scikit-learn's TruncatedSVD."
        )
    return X


def is_sparse(values: Any) -> bool:
    return hasattr(type(values), "toarray")


def is_precomputed(metric: Any) -> bool:
    return str(metric).strip().lower() == "precomputed"


def check_dense_fits(n_rows: int, n_features: int) -> None:
    limits.check_memory(
        8 * _DENSE_COPIES * n_rows * n_features,
        f"Holding {n_rows:,} sparse rows of {n_features:,} features as dense ones takes about",
        "Use HierarchicalClustering with micro-clusters, which holds only a sample.",
    )


def _check_finite(values: np.ndarray) -> None:
    # As Python floats, since the limit overflows narrower types.
    lowest, highest = float(values.min(initial=0)), float(values.max(initial=0))
    if not -limits.MAGNITUDE <= lowest <= highest <= limits.MAGNITUDE:
        raise not_finite_error()


def not_finite_error() -> InputError:
    return InputError(
        f"X contains NaN, infinity or a value beyond {limits.MAGNITUDE:g}. Fill in or drop "
        "such values first."
    )


def checked_weights(weights: Any, n_rows: int) -> np.ndarray:
    weights = np.array(collected(weights), np.float64)
    if weights.shape != (n_rows,):
        raise InputError(f"Expected {n_rows:,} weights, one a row, not shape {weights.shape}.")
    if not 0 <= weights.min() <= weights.max() <= limits.MAGNITUDE:
        raise InputError("Weights must be finite and at least 0.")
    if not weights.any():
        raise InputError("Every weight is zero, so there is nothing to cluster.")
    return weights


def warn_of_parts(n_parts: int) -> None:
    if n_parts > 1:
        warnings.warn(
            f"the number of connected components of the connectivity matrix is {n_parts} > 1. "
            "Each is finished first, and they are joined last.",
            stacklevel=3,
        )


def condensed_copy(given: np.ndarray, metric: Any) -> tuple[np.ndarray, int]:
    """Return distances as a new condensed array, and the number of rows.

    They are `given` square or condensed, unless `metric` is a function that takes the given rows.
    """
    if callable(metric):
        given = _distances_by_function(given, metric)
    _check_finite(given)
    if given.ndim == 1:
        n_rows = (1 + math.isqrt(1 + 8 * len(given))) // 2
        if n_rows * (n_rows - 1) != 2 * len(given):
            raise InputError(
                f"A one-dimensional X holds condensed distances, but no number of rows has "
                f"{len(given):,} pairs. For one feature, pass X.reshape(-1, 1)."
            )
        rounding = _rounding(given[:n_rows])
        condensed = np.array(given, np.float64)
    else:
        n_rows = len(given)
        if given.shape != (n_rows, n_rows) or not n_rows:
            raise InputError(f"Precomputed distances must be square, not of shape {given.shape}.")
        rounding = _rounding(given[0])
        uneven_row = _first_uneven_row(given, rounding)
        if uneven_row is not None:
            raise InputError(
                "Precomputed distances must be symmetric with a zero diagonal, and row "
                f"{uneven_row} is not. For similarities, pass one minus them."
            )
        above_diagonal = [row[number + 1 :] for number, row in enumerate(given)]
        condensed = np.concatenate(above_diagonal, dtype=np.float64)
    lowest = condensed.min(initial=0)
    if lowest < -rounding:
        raise InputError(
            f"Negative values in data: a distance is {lowest:.3g}, and the least is 0."
        )
    if lowest < 0:
        np.maximum(condensed, 0, out=condensed)
    return condensed, n_rows


def _distances_by_function(rows: np.ndarray, metric: Callable[..., float]) -> np.ndarray:
    """Return the distances that a function gives, condensed or square.

    SciPy's functions take two rows, and scikit-learn's take all rows at once.
    """
    from scipy.spatial.distance import pdist

    check_pairs_fit(len(rows), "A function as the metric")
    found = np.asarray(metric(rows)) if _takes_all_rows(metric) else pdist(rows, metric)
    if found.shape not in ((len(rows), len(rows)), (math.comb(len(rows), 2),)):
        raise InputError(f"The metric function gave shape {found.shape} for {len(rows):,} rows.")
    if not np.isfinite(found).all():
        raise InputError("The metric function returned NaN or infinity for some pairs of rows.")
    return found


def warn_if_distances(rows: np.ndarray) -> None:
    """Give SciPy's warning where the rows are square, symmetric and zero on the diagonal."""
    if rows.shape[0] != rows.shape[1] or len(rows) < 2:
        return
    rounding = _rounding(rows[0])
    if rows.min() >= -rounding and _first_uneven_row(rows, rounding) is None:
        from scipy.cluster.hierarchy import ClusterWarning

        warnings.warn(
            "The input looks like an uncondensed distance matrix, but its rows are taken as "
            'coordinates. If they are distances, pass metric="precomputed".',
            ClusterWarning,
            stacklevel=4,
        )


def _takes_all_rows(metric: Callable[..., Any]) -> bool:
    try:
        inspect.signature(metric).bind("rows")
    except TypeError, ValueError:  # It needs two, or is built in and does not say.
        return False
    parameters = inspect.signature(metric).parameters.values()
    return all(parameter.kind != parameter.VAR_POSITIONAL for parameter in parameters)


def _rounding(some_distances: np.ndarray) -> float:
    """Return how far such distances may be off through rounding alone."""
    sizes = np.abs(some_distances.astype(np.float64))
    typical = np.median(sizes) if len(sizes) else 0.0
    return max(_ROUNDING, _ROUNDING_SHARE * typical)


def _first_uneven_row(square: np.ndarray, rounding: float) -> int | None:
    """Return the first row that differs from its column or has no zero on the diagonal."""
    for number, row in enumerate(square):
        later = row[number:].astype(np.float64)
        gaps = np.abs(later - square[number:, number])
        if not (abs(later[0]) <= rounding and (gaps <= rounding + _ROUNDING * np.abs(later)).all()):
            return number
    return None
