"""Distances between leaves under each metric: for all pairs, or along given edges."""

import numpy as np

from scalable_hc.core.neighbours.kdtree import CHEBYSHEV, CITYBLOCK, SQUARED
from scalable_hc.core.tree.pairwise import row_offsets
from scalable_hc.core.tree.rules import LARGEST, MEAN, SMALLEST
from scalable_hc.errors import InputError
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
    lengths, step = np.empty(len(edges)), max(1, _VALUES_PER_STEP // points.shape[1])
    for start in range(0, len(edges), step):
        ends = edges[start : start + step]
        gaps = np.abs(points[ends[:, 0]] - points[ends[:, 1]])
        if NORMS[metric] == SQUARED:
            lengths[start : start + step] = np.einsum("ij,ij->i", gaps, gaps)
        elif NORMS[metric] == CITYBLOCK:
            lengths[start : start + step] = gaps.sum(axis=1)
        else:
            lengths[start : start + step] = gaps.max(axis=1)
    return from_norm(lengths, metric)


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
