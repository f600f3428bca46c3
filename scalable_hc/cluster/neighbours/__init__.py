"""Nearest neighbours among many points, and which of the three searches suits them.

- `kdtree.py` serves up to 10 features, and up to 64 where a few trial queries show that it would
  *prune*, that is, skip most of the points.
- `exact.py` compares all pairs by matrix products, in linear memory and quadratic time.
- `approximate.py` serves where even that would take more than a few seconds.

Points lie row by row: (points, features), C-contiguous, float64 or float32.
"""

import numpy as np

from scalable_hc.cluster.neighbours import kdtree
from scalable_hc.cluster.neighbours.exact import ExactIndex

# Points x points x features of an exact search that takes a few seconds: 26,754 of 384 features.
_QUICK_TERMS = 1 << 38
# Beyond this width, points are too large to build a k-d tree just to try it.
_WIDEST_FOR_TREE = 64
_FEWEST_FOR_PRODUCTS = 2_048
# Products scan about six points in the time in which the tree scans one.
_MOST_SCANNED_SHARE = 1 / 6


def nearest_others(
    points: np.ndarray, count: int, threads: int, norm: int = kdtree.SQUARED
) -> np.ndarray:
    """Return the numbers (points, count) of the nearest other points, the nearest first."""
    if norm == kdtree.SQUARED and not tree_prunes(points):
        return ExactIndex.of(points).neighbours(np.arange(len(points)), count, threads).points
    index = kdtree.build(points, norm)
    slots = kdtree.neighbours(index, count, threads).points
    found = np.empty_like(slots)
    found[index.point_of_slot] = index.point_of_slot[slots]
    return found


def tree_prunes(points: np.ndarray) -> bool:
    """Return whether a k-d tree would search these points faster than matrix products."""
    n_points, n_features = points.shape
    if n_features <= kdtree.FEATURES_THAT_PRUNE or n_points < _FEWEST_FOR_PRODUCTS:
        return True
    return n_features <= _WIDEST_FOR_TREE and kdtree.scanned_share(points) < _MOST_SCANNED_SHARE


def is_quick_in_full(n_points: int, n_features: int) -> bool:
    """Return whether comparing all pairs takes no more than a few seconds."""
    return n_points * n_points * n_features <= _QUICK_TERMS


def is_beyond_exact(n_points: int, n_features: int) -> bool:
    """Return whether the shape alone shows that no exact search is quick."""
    return n_features > _WIDEST_FOR_TREE and not is_quick_in_full(n_points, n_features)


def approximates(points: np.ndarray, search: str) -> bool:
    """Return whether to search approximately, for `search` "auto", "exact" or "approximate"."""
    if search != "auto":
        return search == "approximate"
    return not is_quick_in_full(*points.shape) and not tree_prunes(points)
