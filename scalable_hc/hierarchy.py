"""`shc.linkage`: SciPy's function, with weights, graphs and less memory."""

import math
from typing import Any

import numpy as np

from scalable_hc import limits
from scalable_hc.config.methods import LINKAGES, METRICS, check_method, choice
from scalable_hc.core.tree import edges
from scalable_hc.core.tree.build import Method, build_tree
from scalable_hc.engine import CPU_COUNT
from scalable_hc.errors import ConfigError, InputError
from scalable_hc.features.unit_rows import normalise, zero_rows_error


def linkage(
    X: Any,
    method: str = "ward",
    metric: str = "euclidean",
    weights: Any = None,
    connectivity: Any = None,
    n_neighbors: int | None = None,
) -> np.ndarray:
    """Return the exact tree over the rows of `X`, as a SciPy linkage matrix.

    `X` is (rows, features), or else distances: condensed, or square with
    `metric="precomputed"`. A row of weight w acts as w equal rows, and the fourth column counts
    rows of `X`. With a sparse `connectivity` or `n_neighbors`, only adjacent clusters merge.
    """
    X = np.asarray(X, np.float64)
    metric = "precomputed" if X.ndim == 1 else metric
    chosen = checked_method(method, metric, n_neighbors, connectivity, exact=True, refine=False)
    if chosen.metric == "precomputed":
        points, n_rows = condensed_copy(X)
    else:
        if X.ndim != 2 or not X.size:
            raise InputError(f"X must have rows and features, but its shape is {X.shape}.")
        points, n_rows = checked_block(X.T, chosen.metric).T, len(X)
    weights = np.ones(n_rows) if weights is None else checked_weights(weights, n_rows)
    if not weights.all():
        raise InputError(f"Row {weights.argmin()} has weight 0, but each leaf needs a weight.")
    graph = None if connectivity is None else edges.of_connectivity(connectivity, n_rows)
    return build_tree(np.ascontiguousarray(points), weights, chosen, graph, CPU_COUNT).matrix


def checked_method(
    linkage: str, metric: str, n_neighbors: Any, connectivity: Any, *, exact: bool, refine: bool
) -> Method:
    if n_neighbors is not None and connectivity is not None:
        raise ConfigError("n_neighbors and connectivity both give a graph. Pass one of them.")
    if n_neighbors is not None and n_neighbors not in range(1, limits.NEIGHBORS + 1):
        raise ConfigError(f"n_neighbors must be 1 to {limits.NEIGHBORS:,}, not {n_neighbors!r}.")
    method = Method(choice(linkage, LINKAGES), choice(metric, METRICS), n_neighbors)
    graph = n_neighbors is not None or connectivity is not None
    check_method(method.linkage, method.metric, exact=exact, graph=graph, refine=refine)
    return method


def checked_block(block: np.ndarray, metric: str) -> np.ndarray:
    """Return a copy of a block (features, rows) that is finite, and of unit rows under cosine."""
    block = np.array(block, np.float64, order="C")
    check_finite(block)
    if metric == "cosine" and len(zero := normalise(block)):
        raise zero_rows_error(len(zero), f"row {zero[0]}")
    return block


def check_finite(values: np.ndarray) -> None:
    if values.size and not -limits.MAGNITUDE <= values.min() <= values.max() <= limits.MAGNITUDE:
        raise InputError(
            f"X contains NaN, infinity or a value beyond {limits.MAGNITUDE:g}. Fill in or drop "
            "such values first."
        )


def checked_weights(weights: Any, n_rows: int) -> np.ndarray:
    weights = np.asarray(weights, np.float64)
    if weights.shape != (n_rows,):
        raise InputError(f"Expected {n_rows:,} weights, one a row, not shape {weights.shape}.")
    if not 0 <= weights.min() <= weights.max() <= limits.MAGNITUDE:
        raise InputError("Weights must be finite and at least 0.")
    if not weights.any():
        raise InputError("Every weight is zero, so there is nothing to cluster.")
    return weights


def condensed_copy(distances: np.ndarray) -> tuple[np.ndarray, int]:
    """Return square or condensed distances as a new condensed array, and the number of rows."""
    check_finite(distances)
    if distances.ndim == 1:
        n_rows = (1 + math.isqrt(1 + 8 * len(distances))) // 2
        if n_rows * (n_rows - 1) != 2 * len(distances):
            raise InputError(
                f"A one-dimensional X holds condensed distances, but no number of rows has "
                f"{len(distances):,} pairs. For one feature, pass X.reshape(-1, 1)."
            )
        condensed = np.array(distances, np.float64)
    else:
        n_rows = len(distances)
        if distances.shape != (n_rows, n_rows) or not n_rows:
            raise InputError(f"Precomputed distances must be square, not {distances.shape}.")
        upper = [row[n + 1 :] for n, row in enumerate(distances)]
        tolerance = 1e-5 * np.abs(distances[0]).max()
        for n, row in enumerate(upper):
            lower = distances[n + 1 :, n]
            if np.abs(row - lower).max(initial=abs(distances[n, n])) > tolerance:
                raise InputError(
                    "Precomputed distances must be symmetric with a zero diagonal, and row "
                    f"{n} is not. For similarities, pass one minus them."
                )
        condensed = np.concatenate(upper, dtype=np.float64)
    if condensed.min(initial=0) < 0:
        raise InputError("Precomputed distances must be at least 0.")
    return condensed, n_rows
