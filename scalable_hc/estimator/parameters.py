"""Checks the estimator's parameters, and turns them into a recipe."""

from numbers import Integral, Real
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
)
from scalable_hc.cluster.recipe import Recipe, automatic_clusters
from scalable_hc.engine import CPU_COUNT
from scalable_hc.errors import ConfigError


def recipe_of(options: dict[str, Any], n_rows: int) -> Recipe:
    """Return the recipe for these parameters and this many rows of positive weight."""
    refine = _switch("refine", options["refine"])
    _switch("compute_distances", options["compute_distances"])
    _switch("compute_full_tree", options["compute_full_tree"])
    k, height = where_to_cut(options["n_clusters"], options["distance_threshold"])
    wanted = options["n_micro_clusters"]
    method = checked_method(
        options["linkage"],
        options["metric"],
        options["n_neighbors"],
        options["search"],
        options["gini_threshold"],
        options["smoothing"],
        exact=wanted is None or _is_auto(wanted),
        refine=refine is True,
        has_connectivity=options["connectivity"] is not None,
    )
    if method.traits.is_choice and options["connectivity"] is not None:
        raise ConfigError(
            "The linkage auto judges by the rows' own neighbours, and cannot follow connectivity. "
            "Name a linkage, or use n_neighbors."
        )
    clusters = _micro_clusters(options, method, most_segments(k), height, n_rows)
    if isinstance(k, tuple) and clusters is not None and k[0] > clusters:
        if not _is_auto(wanted):
            raise ConfigError(
                f"n_clusters={k[0]} needs n_micro_clusters of at least that, or None."
            )
        clusters = None
    return Recipe(
        method=method,
        clusters=clusters,
        k=k,
        height=height,
        min_share=_share(options["min_share"]),
        outliers=_outliers(options["outliers"], method),
        refine=refine,
        seed=check_random_state(options["random_state"]).randint(2**31),
        threads=threads_of(options["n_jobs"]),
        allow_fewer=True,
    )


def where_to_cut(
    n_clusters: Any, threshold: Any
) -> tuple[tuple[int] | KRange | None, float | None]:
    """Return a recipe's k and height. A threshold takes the place of `n_clusters`."""
    if threshold is not None:
        if not (isinstance(threshold, Real) and float(threshold) >= 0):
            raise _invalid("distance_threshold", threshold, "a number of at least 0, or None")
        return None, float(threshold)
    if n_clusters is None:
        raise ConfigError('Set n_clusters to a number or "auto", or set distance_threshold.')
    if _is_auto(n_clusters):
        return None, None
    if isinstance(n_clusters, str):
        return KRange.parse(n_clusters), None
    if not _is_whole(n_clusters) or n_clusters < 1:
        raise _invalid("n_clusters", n_clusters, 'at least 1, "auto" or a range such as "5..8"')
    return (int(n_clusters),), None


def threads_of(n_jobs: Any) -> int:
    """None and -1 mean all cores, -2 all but one, and so on."""
    if n_jobs is None:
        return CPU_COUNT
    if not _is_whole(n_jobs) or n_jobs == 0:
        raise _invalid("n_jobs", n_jobs, "a number of threads, or None or -1 for all cores")
    return int(n_jobs if n_jobs > 0 else max(1, CPU_COUNT + 1 + n_jobs))


def _micro_clusters(
    options: dict[str, Any], method: Method, largest_k: int, height: float | None, n_rows: int
) -> int | None:
    wanted, has_graph = options["n_micro_clusters"], options["connectivity"] is not None
    if wanted is None:
        return None
    if _is_auto(wanted):
        if has_graph or method.metric not in GEOMETRIC_METRICS:
            return None
        return automatic_clusters(method, height, n_rows, min(largest_k, limits.SEGMENTS))
    if not _is_whole(wanted) or not 1 <= wanted <= limits.MICRO_CLUSTERS:
        raise _invalid(
            "n_micro_clusters", wanted, f'1 to {limits.MICRO_CLUSTERS:,}, "auto" or None'
        )
    if has_graph:
        raise ConfigError(
            "connectivity describes rows, not micro-clusters. Leave n_micro_clusters at "
            '"auto", or use n_neighbors for a graph on micro-clusters.'
        )
    return int(wanted)


def _share(value: Any) -> float:
    if not (isinstance(value, Real) and 0 <= float(value) <= 1):
        raise _invalid("min_share", value, "a number from 0 to 1")
    return float(value)


def _outliers(value: Any, method: Method) -> Any:
    if not (_is_auto(value) or (isinstance(value, Real) and 0 <= float(value) <= MOST_OUTLIERS)):
        raise _invalid("outliers", value, f'a share from 0 to {MOST_OUTLIERS}, or "auto"')
    if value and method.metric == "precomputed":
        raise ConfigError("outliers needs coordinates, not a function or precomputed distances.")
    return value if _is_auto(value) else float(value)


def _switch(name: str, value: Any) -> Any:
    if _is_auto(value):
        return "auto"
    if not isinstance(value, bool | np.bool_):
        raise _invalid(name, value, 'True, False or "auto"')
    return bool(value)


def _is_auto(value: Any) -> bool:
    return isinstance(value, str) and value == "auto"


def _is_whole(value: Any) -> bool:
    return isinstance(value, Integral) and not isinstance(value, bool)


def _invalid(name: str, value: Any, allowed: str) -> ConfigError:
    return ConfigError(f"{name} must be {allowed}, not {value!r}.")
