"""Checks the estimator's parameters, and turns them into a recipe."""

import math
from typing import Any

import numpy as np
from sklearn.utils import check_random_state

from scalable_hc import limits
from scalable_hc.cluster.options import (
    GEOMETRIC_METRICS,
    MOST_OUTLIERS,
    KRange,
    Method,
    checked_method,
    most_segments,
    number,
)
from scalable_hc.cluster.recipe import Recipe, WantedK, automatic_clusters
from scalable_hc.engine import CPU_COUNT
from scalable_hc.errors import ConfigError


def recipe_of(options: dict[str, Any], n_rows: int) -> Recipe:
    """Return the recipe for these parameters and this many rows of positive weight."""
    refine, has_graph = options["refine"], options["connectivity"] is not None
    if refine not in (True, False, "auto"):
        raise ConfigError(f'refine must be True, False or "auto", not {refine!r}.')
    refine = refine if refine == "auto" else bool(refine)
    k, height = where_to_cut(options["n_clusters"], options["distance_threshold"])
    wanted = options["n_micro_clusters"]
    clusters = number("n_micro_clusters", wanted, int, 1, limits.MICRO_CLUSTERS, "auto", None)
    method = checked_method(
        options["linkage"],
        options["metric"],
        options["n_neighbors"],
        options["search"],
        options["gini_threshold"],
        options["smoothing"],
        exact=clusters in ("auto", None),
        refine=refine is True,
        has_connectivity=has_graph,
    )
    if has_graph:
        _check_connectivity(method, clusters)
    if clusters == "auto":
        clusters = None if has_graph else _automatic_clusters(method, k, height, n_rows)
    elif clusters is not None and isinstance(k, tuple) and k[0] > clusters:
        raise ConfigError(f"n_clusters={k[0]} needs n_micro_clusters of at least that, or None.")
    outliers = number("outliers", options["outliers"], float, 0, MOST_OUTLIERS, "auto")
    if outliers and method.metric == "precomputed":
        raise ConfigError("outliers needs coordinates, not a function or precomputed distances.")
    return Recipe(
        method=method,
        clusters=clusters,
        k=k,
        height=height,
        min_share=number("min_share", options["min_share"], float, 0, 1),
        outliers=outliers,
        refine=refine,
        seed=check_random_state(options["random_state"]).randint(2**31),
        threads=threads_of(options["n_jobs"]),
        allow_fewer=True,
    )


def where_to_cut(n_clusters: Any, threshold: Any) -> tuple[WantedK, float | None]:
    """Return a recipe's k and height. A threshold takes the place of `n_clusters`."""
    if threshold is not None:
        return None, number("distance_threshold", threshold, float, 0, math.inf, None)
    if n_clusters is None:
        raise ConfigError('Set n_clusters to a number or "auto", or set distance_threshold.')
    if isinstance(n_clusters, str):
        return None if n_clusters == "auto" else KRange.parse(n_clusters), None
    return (number("n_clusters", n_clusters, int, 1, math.inf, "auto", "5..8"),), None


def threads_of(n_jobs: Any) -> int:
    """None and -1 mean all cores, -2 all but one, and so on."""
    if n_jobs is None:
        return CPU_COUNT
    if not isinstance(n_jobs, int | np.integer) or n_jobs == 0:
        raise ConfigError(f"n_jobs must be a number of threads, or None or -1, not {n_jobs!r}.")
    return int(n_jobs if n_jobs > 0 else max(1, CPU_COUNT + 1 + n_jobs))


def _check_connectivity(method: Method, clusters: int | str | None) -> None:
    if method.traits.is_choice:
        raise ConfigError(
            "The linkage auto judges by the rows' own neighbours, and cannot follow connectivity. "
            "Name a linkage, or use n_neighbors."
        )
    if isinstance(clusters, int):
        raise ConfigError(
            "connectivity describes rows, not micro-clusters. Leave n_micro_clusters at "
            '"auto", or use n_neighbors for a graph on micro-clusters.'
        )


def _automatic_clusters(
    method: Method, k: WantedK, height: float | None, n_rows: int
) -> int | None:
    if method.metric not in GEOMETRIC_METRICS or most_segments(k) > 2 * limits.SEGMENTS:
        return None
    return automatic_clusters(method, height, n_rows, min(most_segments(k), limits.SEGMENTS))
