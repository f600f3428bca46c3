"""Checks the arguments that say how a tree is built, and turns them into a `Method`."""

from dataclasses import replace
from numbers import Real
from typing import Any

from scalable_hc import limits
from scalable_hc.config.methods import (
    LINKAGE_TABLE,
    LINKAGES,
    METRICS,
    check_method,
    check_smoothing,
    choice,
)
from scalable_hc.core.tree.method import Method
from scalable_hc.errors import ConfigError


def checked_method(
    linkage: str,
    metric: Any,
    n_neighbors: Any,
    connectivity: Any,
    *,
    exact: bool,
    refine: bool,
    trust_distances: bool = False,
) -> Method:
    """Return the method that these options name. A function as metric gives distances.

    `exact` says that the leaves can be the rows, and `refine` that the cut is to be settled.
    Linkages on means need given distances to be Euclidean. With `trust_distances` they are taken
    to be, as in SciPy; without it they are refused, as in scikit-learn.
    """
    if n_neighbors is not None and connectivity is not None:
        raise ConfigError("n_neighbors and connectivity both give a graph. Pass one of them.")
    if n_neighbors is not None and n_neighbors not in range(1, limits.NEIGHBORS + 1):
        raise ConfigError(f"n_neighbors must be 1 to {limits.NEIGHBORS:,}, not {n_neighbors!r}.")
    linkage = choice(linkage, LINKAGES)
    metric = "precomputed" if callable(metric) else choice(metric, METRICS)
    if LINKAGE_TABLE[linkage].on_means and metric == "precomputed" and not trust_distances:
        raise ConfigError(
            f"{linkage} linkage works on means, so its metric is euclidean or cosine, not a "
            "function or precomputed. Use a linkage such as average, or pass Euclidean "
            "distances to scalable_hc.linkage."
        )
    graph = n_neighbors is not None or connectivity is not None
    check_method(linkage, metric, exact=exact, graph=graph, refine=refine)
    return Method(linkage, metric, None if n_neighbors is None else int(n_neighbors))


def with_genie_options(method: Method, gini_threshold: Any, smoothing: Any) -> Method:
    """Return the method with these options, checked. A smoothing of "auto" is left open."""
    if not (isinstance(gini_threshold, Real) and 0 <= float(gini_threshold) <= 1):
        raise ConfigError(f"gini_threshold must be 0 to 1, not {gini_threshold!r}.")
    if smoothing != "auto" and smoothing not in range(limits.SMOOTHING + 1):
        raise ConfigError(
            f'smoothing must be 0 to {limits.SMOOTHING} or "auto", not {smoothing!r}.'
        )
    smoothing = None if smoothing == "auto" else int(smoothing)
    check_smoothing(method.metric, smoothing)
    return replace(method, gini_threshold=float(gini_threshold), smoothing=smoothing)
