"""Each point's nearest others, by whichever exact search suits the points."""

import numpy as np

from scalable_hc.core.neighbours import kdtree
from scalable_hc.core.neighbours.choice import tree_prunes
from scalable_hc.core.neighbours.exact import ExactIndex


def nearest_others(
    points: np.ndarray, count: int, threads: int, norm: int = kdtree.SQUARED
) -> np.ndarray:
    """Return the numbers (points, count) of the nearest other points, the nearest first."""
    if norm == kdtree.SQUARED and not tree_prunes(points):
        return ExactIndex.of(points).neighbours(np.arange(len(points)), count, threads).points
    index = kdtree.build(points, norm)
    found = np.empty((len(points), count), np.int32)
    found[index.point_of_slot] = index.point_of_slot[kdtree.neighbours(index, count, threads)]
    return found
