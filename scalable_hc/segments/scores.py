"""How good each cut is: height ratio, silhouette on a sample, and variance explained."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from scalable_hc.core.choose_k import height_ratios
from scalable_hc.core.micro.sums import grouped
from scalable_hc.segments.row_stats import RowStats
from scalable_hc.segments.tree_top import TreeTop

_SILHOUETTE_ROWS = 1_000


def score_cuts(
    tree_top: TreeTop, row_stats: RowStats, ks: Iterable[int]
) -> dict[int, dict[str, Any]]:
    """Return the scores of each k that the tree has. `height` is that of the last merge undone."""
    ks = sorted({k for k in ks if k <= tree_top.n_branches})
    ratios = height_ratios(tree_top.model.tree.matrix, ks[-1])
    rows = slice(_SILHOUETTE_ROWS)
    weights = row_stats.sample_weights[rows]
    branches = tree_top.branch_of_leaf[row_stats.sample_leaves[rows]]
    seen, branch_of_row = np.unique(branches, return_inverse=True)
    to_branches = grouped(
        _distances(row_stats.scaled.block[:, rows]) * weights[:, None], branch_of_row
    )
    total = tree_top.total_sq_error
    scores = {}
    for k in ks:
        segments = np.unique(tree_top.segment_of_branch(k)[seen], return_inverse=True)[1]
        silhouette = _silhouette(grouped(to_branches, segments), segments[branch_of_row], weights)
        scores[k] = {
            "k": k,
            "height": float(tree_top.matrix[1 - k, 2]) if k > 1 else None,
            "height_ratio": ratios.get(k),
            "silhouette": silhouette,
            "variance_explained": 1 - tree_top.sq_error(k) / total if total else None,
        }
    return scores


def _distances(block: np.ndarray) -> np.ndarray:
    centred = block - block.mean(axis=1, keepdims=True)
    squares = centred.T @ centred
    lengths = squares.diagonal().copy()
    squares *= -2
    squares += lengths
    squares += lengths[:, None]
    return np.sqrt(squares.clip(0, out=squares), out=squares)


def _silhouette(to_segments: np.ndarray, segments: np.ndarray, weights: np.ndarray) -> float | None:
    """Return the mean silhouette from each row's summed distances to each segment."""
    if len(to_segments) < 2:
        return None
    rows, sizes = np.arange(len(segments)), np.bincount(segments, weights)
    others_inside = sizes[segments] - weights
    alone = others_inside <= 0
    inside = to_segments[segments, rows] / np.where(alone, 1, others_inside)
    means = to_segments / sizes[:, None]
    means[segments, rows] = np.inf
    outside = means.min(axis=0)
    widths = (outside - inside) / np.maximum(inside, outside).clip(1e-300)
    return float(np.average(np.where(alone, 0, widths), weights=weights))
