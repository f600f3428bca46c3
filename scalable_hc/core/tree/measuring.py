"""The points, or the distances between them, in the form that a method works on."""

from dataclasses import replace

import numpy as np

from scalable_hc.core.tree import distances
from scalable_hc.core.tree.method import Method, check_tree_fits
from scalable_hc.errors import InputError
from scalable_hc.features.unit_rows import normalise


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


def condensed_distances(
    points: np.ndarray, weights: np.ndarray, method: Method, threads: int
) -> np.ndarray:
    """Return every pair's distance in SciPy's layout. Precomputed ones are not copied."""
    if method.metric == "precomputed":
        return points
    check_tree_fits(replace(method, neighbors=None), len(weights))
    return distances.all_pairs(points, weights, method.metric, threads)
