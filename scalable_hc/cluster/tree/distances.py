"""Distances between leaves under each metric, and from a merged cluster under each linkage.

Leaves are measured along given edges, or in all pairs. Those are *condensed*, as in SciPy: the
square's upper triangle, row by row.
"""

from dataclasses import replace

import numpy as np

from scalable_hc import limits
from scalable_hc.cluster.neighbours.kdtree import CHEBYSHEV, CITYBLOCK, SQUARED
from scalable_hc.cluster.neighbours.products import slices
from scalable_hc.cluster.options import Method
from scalable_hc.errors import InputError
from scalable_hc.native.compiling import inlined
from scalable_hc.native.scaler import normalise
from scalable_hc.native.threads import on_threads

# The metrics that a k-d tree can search. For cosine the points have length 1.
NORMS = {
    "euclidean": SQUARED,
    "sqeuclidean": SQUARED,
    "cosine": SQUARED,
    "cityblock": CITYBLOCK,
    "chebyshev": CHEBYSHEV,
}
_VALUES_PER_STEP = 1 << 18
_ROWS_PER_TASK = 256

# The rules by which a linkage measures from a merged cluster.
_RULES = ("mean", "largest", "smallest", "ward", "centroid")
MEAN, LARGEST, SMALLEST, WARD, CENTROID = range(len(_RULES))


def as_measured(points: np.ndarray, method: Method) -> tuple[np.ndarray, Method]:
    """Return the points and the metric that the linkage really works on.

    Only cosine changes them. A linkage on means takes Euclidean distances, and any other needs
    points of length 1, which the mean of several unit rows is not.
    """
    if method.metric != "cosine":
        return points, method
    if method.traits.on_means:
        return points, replace(method, metric="euclidean")
    if points.dtype == np.float32:  # These are unit rows already, and too many to copy.
        return points, method
    block = np.array(points.T, order="C")
    zero_leaves = normalise(block)
    if len(zero_leaves):
        raise InputError(
            f"The rows of leaf {zero_leaves[0]} point in opposite directions, so their mean is "
            "zero and has no cosine distance. Use more micro-clusters or neighbors, or ward "
            "linkage."
        )
    return np.ascontiguousarray(block.T), method


def from_norm(values: np.ndarray, metric: str) -> np.ndarray:
    """Convert distances in the metric's k-d tree norm to the metric, in place."""
    if metric == "euclidean":
        return np.sqrt(values, out=values)
    return np.divide(values, 2, out=values) if metric == "cosine" else values


def near_origin(points: np.ndarray) -> np.ndarray:
    """Return a copy with the columns that lie far out moved in, where means keep their digits.

    The others stay: shifting them would round their values, and could turn a tie the other way.
    """
    low, high = points.min(axis=0), points.max(axis=0)
    return points - np.where(np.abs(low) > 2 * (high - low), low, 0)


def condensed_distances(
    points: np.ndarray, weights: np.ndarray, method: Method, threads: int
) -> np.ndarray:
    """Return every pair's distance in SciPy's layout. Precomputed ones are not copied."""
    if method.metric == "precomputed":
        return points
    check_tree_fits(replace(method, neighbors=None), len(weights))
    return all_pairs(points, weights, method.metric, threads)


def all_pairs(points: np.ndarray, weights: np.ndarray, metric: str, threads: int) -> np.ndarray:
    """Return the condensed distances, as SciPy's `pdist` would on the repeated rows."""
    from scipy.spatial.distance import cdist

    n_leaves, offsets = len(points), row_offsets(len(points))
    options = _fitted_options(points, weights, metric) if n_leaves > 1 else {}
    condensed = np.empty(n_leaves * (n_leaves - 1) // 2)
    scipy_metric = "sqeuclidean" if metric == "cosine" else metric
    # Tasks are short, because a signal waits for the running ones.
    step = max(1, min(_ROWS_PER_TASK, _VALUES_PER_STEP // n_leaves))

    def fill(start: int) -> None:
        rows = cdist(points[start : start + step], points[start:], scipy_metric, **options)
        if metric == "cosine":
            from_norm(rows, metric)
        for leaf, row in enumerate(rows, start):
            to_later = row[leaf - start + 1 :]
            if metric not in NORMS:
                _check_defined(to_later, metric)
            condensed[offsets[leaf] + leaf + 1 : offsets[leaf] + n_leaves] = to_later

    on_threads(fill, range(0, n_leaves - 1, step), threads if n_leaves > 1024 else 1)
    return condensed


def _check_defined(distances: np.ndarray, metric: str) -> None:
    if not (np.isfinite(distances) & (distances >= 0)).all():
        raise InputError(
            f"The {metric} metric is undefined or negative for some pairs of these rows. "
            "Use another metric, or leave those rows out."
        )


def _fitted_options(points: np.ndarray, weights: np.ndarray, metric: str) -> dict[str, np.ndarray]:
    if metric not in ("seuclidean", "mahalanobis"):
        return {}
    total = weights.sum()
    spread = np.atleast_2d(np.cov(points.T, aweights=weights, bias=True))
    spread *= total / (total - 1) if total > 1 else 1
    if metric == "seuclidean":
        return {"V": np.diag(spread)}
    if np.linalg.matrix_rank(spread) < len(spread):
        raise InputError(
            "The mahalanobis metric needs more rows than features, and no feature that is "
            "constant or a sum of others."
        )
    return {"VI": np.linalg.inv(spread)}


def along_edges(points: np.ndarray, edges: np.ndarray, metric: str) -> np.ndarray:
    """Return the length of each edge (edges, 2), for a metric in `NORMS`."""
    lengths = np.empty(len(edges))
    for part in slices(len(edges), max(1, _VALUES_PER_STEP // points.shape[1])):
        gaps = np.abs(points[edges[part, 0]] - points[edges[part, 1]])
        if NORMS[metric] == SQUARED:
            lengths[part] = np.einsum("ij,ij->i", gaps, gaps)
        elif NORMS[metric] == CITYBLOCK:
            lengths[part] = gaps.sum(axis=1)
        else:
            lengths[part] = gaps.max(axis=1)
    return from_norm(lengths, metric)


def row_offsets(n_leaves: int) -> np.ndarray:
    """Return offsets such that pair (i, j), i < j, is at `offsets[i] + j` when condensed."""
    leaves = np.arange(n_leaves)
    return leaves * (2 * n_leaves - leaves - 3) // 2 - 1


def row_of(condensed: np.ndarray, offsets: np.ndarray, leaf: int) -> np.ndarray:
    """Return one leaf's distances to all leaves, with infinity for itself."""
    later = condensed[offsets[leaf] + leaf + 1 : offsets[leaf] + len(offsets)]
    return np.concatenate([condensed[offsets[:leaf] + leaf], [np.inf], later])


def between_parts(
    condensed: np.ndarray, part: np.ndarray, weights: np.ndarray, rule: int
) -> np.ndarray:
    """Return the condensed mean, largest or smallest distance between parts of the leaves."""
    offsets, n_parts = row_offsets(len(part)), part.max() + 1
    combine = {MEAN: np.add, LARGEST: np.maximum, SMALLEST: np.minimum}[rule]
    square = np.full((n_parts, n_parts), np.inf if rule == SMALLEST else 0.0)
    shares = weights / np.bincount(part, weights)[part]
    for leaf in range(len(part)):
        row = row_of(condensed, offsets, leaf)
        if rule == MEAN:
            row *= shares * shares[leaf]
        combine.at(square[part[leaf]], part, row)
    return square[np.triu_indices(n_parts, 1)]


def check_tree_fits(method: Method, n_leaves: int) -> None:
    """Refuse a tree that needs every pair's distance, where those do not fit in memory."""
    is_free = method.neighbors is None
    if method.metric not in NORMS or (is_free and method.traits.builder == "all pairs"):
        check_pairs_fit(n_leaves, f"{method.linkage} linkage with the {method.metric} metric")


def check_pairs_fit(n_leaves: int, purpose: str) -> None:
    limits.check_memory(
        4 * n_leaves * (n_leaves - 1),
        f"{purpose} on {n_leaves:,} leaves needs every pair's distance:",
        "Use micro-clusters (micro.clusters: 512, or n_micro_clusters=512) and a number of "
        "clusters in place of any height; or else a graph of neighbors, or Euclidean ward or "
        "single linkage, which need linear memory.",
    )


def rule_of(method: Method) -> int:
    """Return how far a merged cluster is from a third one, as the kernels take it."""
    assert method.traits.rule is not None  # `checked_method` refuses the linkages without one.
    return _RULES.index(method.traits.rule)


@inlined
def combined(rule: int, to_kept: float, to_gone: float, pull: float) -> float:
    """Return the mean, largest or smallest of two distances. `pull` is the second one's share."""
    if rule == MEAN:
        # Rounding must not bring the merged cluster nearer than both of its parts.
        return max(to_kept + pull * (to_gone - to_kept), min(to_kept, to_gone))
    return max(to_kept, to_gone) if rule == LARGEST else min(to_kept, to_gone)


@inlined
def sq_distance_to_mean(to_kept: float, to_gone: float, between: float, pull: float) -> float:
    """Return the squared distance to the point `pull` of the way from one mean to the other.

    This is Stewart's theorem, and all three distances are squared.
    """
    return max(0.0, (1 - pull) * to_kept + pull * to_gone - pull * (1 - pull) * between)
