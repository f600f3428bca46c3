"""Cuts at a height, and the trees on which such a cut holds for the rows.

Whoever cuts complete linkage at 0.3 expects no two rows of a segment to be that far apart. A tree
on micro-clusters knows only their centroids, so it is avoided or refused where it could break that.
"""

import numpy as np

from scalable_hc.config.methods import USUAL_MICRO_CLUSTERS, usual_micro_clusters
from scalable_hc.core.leaves import Leaves
from scalable_hc.core.tree.cut import k_at_height, segment_of_leaf
from scalable_hc.core.tree.method import Method
from scalable_hc.errors import ConfigError, counted

# Up to here, the exact tree of a linkage on means takes seconds in any number of features.
_MOST_ROWS_FOR_EXACT_MEANS = 50_000
_USE_THE_ROWS = "Build the tree on the rows (micro.clusters: rows, or n_micro_clusters=None)"


def automatic_clusters(
    method: Method, height: float | None, n_rows: int, most_segments: int
) -> int | None:
    """Return the micro-clusters that `auto` stands for. None makes every distinct row a leaf."""
    if height is None:
        return usual_micro_clusters(method.linkage, most_segments)
    if method.traits.on_means and n_rows > _MOST_ROWS_FOR_EXACT_MEANS:
        return USUAL_MICRO_CLUSTERS
    return None


def k_at_threshold(leaves: Leaves, matrix: np.ndarray, method: Method, height: float) -> int:
    """Return the k that a threshold gives, or refuse one that would not hold for the rows."""
    k = k_at_height(matrix, height)
    if leaves.centres.exact or _are_points(leaves):
        return k
    way_out = (
        f"{_USE_THE_ROWS}. Or ask for {counted(k, 'cluster')} by number, which is where this "
        "height cuts the tree of the micro-clusters."
    )
    if not method.traits.on_means:
        raise ConfigError(
            f"A height of {height:g} would not hold for the rows: on micro-clusters, "
            f"{method.linkage} linkage measures between centroids. {way_out}"
        )
    segment = segment_of_leaf(matrix, k)
    is_alone = np.bincount(segment)[segment] == 1
    inner_height = _inner_heights(leaves, method)[is_alone].max(initial=0)
    if inner_height > height:
        raise ConfigError(
            f"A height of {height:g} is finer than the micro-clusters: the rows of one may need "
            f"{inner_height:.4g} to join. {way_out}"
        )
    return k


def _are_points(leaves: Leaves) -> bool:
    """Return whether the rows of each leaf are equal, but for rounding."""
    total = leaves.sq_error(np.zeros(len(leaves), np.int64))
    return bool(leaves.sq_errors.sum() <= 1e-12 * total)


def _inner_heights(leaves: Leaves, method: Method) -> np.ndarray:
    """Return the height at which each leaf's halves would merge, if they held all its spread."""
    if method.traits.measures_error:
        return np.sqrt(2 * leaves.sq_errors)
    weights = np.where(leaves.weights > 0, leaves.weights, 1)
    return 2 * np.sqrt(leaves.sq_errors / weights)
