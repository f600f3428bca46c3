"""Sums, means and look-ups by group, for arrays that can be as long as the table."""

import numpy as np

from scalable_hc.native.compiling import kernel


def grouped(values: np.ndarray, group: np.ndarray) -> np.ndarray:
    """Return the sums of `values` (items, ...) by group. Each group from 0 up has an item."""
    order = np.argsort(group, kind="stable")
    starts = np.searchsorted(group[order], np.arange(group.max() + 1))
    return values[order] if len(starts) == len(order) else np.add.reduceat(values[order], starts)


def group_means(points: np.ndarray, weights: np.ndarray, group: np.ndarray) -> np.ndarray:
    """Return the weighted mean of each group's points; the plain mean for one without weight.

    The points are not copied. Sums are float64, and the means of float32 points are float32.
    """
    weights = np.where(np.bincount(group, weights)[group] > 0, weights, 1.0)
    dtype = np.float32 if points.dtype == np.float32 else np.float64
    points = np.require(points, dtype, requirements=["C", "W"])
    order, ends = np.argsort(group, kind="stable"), np.cumsum(np.bincount(group))
    means = np.empty((len(ends), points.shape[1]), dtype)
    _fill_means(points, weights.astype(np.float64), order, ends, np.empty(points.shape[1]), means)
    return means


def group_sums(points: np.ndarray, weights: np.ndarray, group: np.ndarray) -> np.ndarray:
    """Return the weighted sum of each group's points. On long rows, `grouped` is much slower."""
    return group_means(points, weights, group) * np.bincount(group, weights)[:, None]


@kernel
def _fill_means(
    points: np.ndarray,
    weights: np.ndarray,
    order: np.ndarray,
    ends: np.ndarray,
    total: np.ndarray,
    means: np.ndarray,
) -> None:
    start = 0
    for group in range(len(ends)):
        total_weight = 0.0
        for feature in range(len(total)):
            total[feature] = 0.0
        for item in order[start : ends[group]]:
            point, weight = points[item], weights[item]
            total_weight += weight
            for feature in range(len(total)):
                total[feature] += weight * point[feature]
        for feature in range(len(total)):
            means[group, feature] = total[feature] / total_weight
        start = ends[group]


def looked_up(table: np.ndarray, keys: np.ndarray) -> np.ndarray:
    """Return `table[keys]` for an int32 table, in a third of NumPy's time. -1 stays -1."""
    found, keys = np.empty(len(keys), np.int32), np.ascontiguousarray(keys).view()
    keys.flags.writeable = False  # One type of array to compile for.
    if not _look_up(table, keys, found):
        raise IndexError(f"a micro-cluster is not among the model's {len(table):,}")
    return found


@kernel
def _look_up(table: np.ndarray, keys: np.ndarray, found: np.ndarray) -> bool:
    for at in range(len(keys)):
        if np.uint32(keys[at]) < len(table):
            found[at] = table[np.uint32(keys[at])]
        elif keys[at] == -1:
            found[at] = -1
        else:
            return False
    return True
