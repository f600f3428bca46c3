"""Top-down trees: split by weighted 2-means, the largest squared error first."""

from typing import NamedTuple

import numpy as np

from scalable_hc.cluster.tree.merges import Merges
from scalable_hc.native.compiling import allocating_kernel, inlined
from scalable_hc.native.threads import stop_if_signalled

_POWER_STEPS = 12
_MOST_STEPS = 100


class _OrderedLeaves(NamedTuple):
    """The leaves, kept in such an order that each cluster is a stretch of them."""

    points: np.ndarray
    weights: np.ndarray
    leaves: np.ndarray


def split_down(points: np.ndarray, weights: np.ndarray) -> Merges:
    """Return the splits as merges, the last split first, each at the Ward height of its halves.

    No choice is random, so a leaf of weight w acts as w equal leaves.
    """
    n_leaves = len(points)
    rows = _OrderedLeaves(np.array(points, order="C"), weights.copy(), np.arange(n_leaves))
    merges = Merges.blank(n_leaves - 1)
    sq_errors = np.full(n_leaves - 1, np.inf)
    _split_all(rows, merges, sq_errors)
    return merges.take(np.argsort(-sq_errors, kind="stable")[::-1])


@allocating_kernel
def _split_all(rows: _OrderedLeaves, merges: Merges, sq_errors: np.ndarray) -> None:
    """Split each stretch of the leaves in place, and queue its halves."""
    n_features = rows.points.shape[1]
    # Working space for the steps below.
    mean, axis, turned = np.zeros(n_features), np.zeros(n_features), np.zeros(n_features)
    two_means = np.zeros((2, n_features))
    stretches = np.zeros((len(rows.leaves), 2), np.int64)
    stretches[0, 1] = len(rows.leaves)
    queued = 1
    for step in range(len(sq_errors)):
        start, stop = stretches[step]
        points, weights = rows.points[start:stop], rows.weights[start:stop]
        # Capped by the parent's, so that rounding cannot put a child first.
        sq_errors[step] = min(sq_errors[step], _centre(points, weights, mean))
        along = _along_main_axis(points, weights, axis, turned)
        sides = _best_threshold(along, weights)
        merges.heights[step] = _two_means(points, weights, sides, two_means)
        middle = start
        for at in range(start, stop):
            if not sides[at - start]:
                _swap(rows, at, middle)
                middle += 1
        merges.pairs[step, 0], merges.pairs[step, 1] = rows.leaves[start], rows.leaves[middle]
        for first, last in ((start, middle), (middle, stop)):
            if last - first > 1:
                stretches[queued, 0], stretches[queued, 1] = first, last
                sq_errors[queued] = sq_errors[step]
                queued += 1


@inlined
def _swap(rows: _OrderedLeaves, a: int, b: int) -> None:
    points, weights, leaves = rows
    for feature in range(points.shape[1]):
        points[a, feature], points[b, feature] = points[b, feature], points[a, feature]
    weights[a], weights[b] = weights[b], weights[a]
    leaves[a], leaves[b] = leaves[b], leaves[a]


@allocating_kernel
def _centre(points: np.ndarray, weights: np.ndarray, mean: np.ndarray) -> float:
    """Move the points' weighted mean to the origin; return their squared error."""
    total, sq_error = weights.sum(), 0.0
    mean[:] = 0
    for row in range(len(points)):
        for f in range(len(mean)):
            mean[f] += weights[row] / total * (points[row, f] - points[0, f])
    for f in range(len(mean)):
        mean[f] += points[0, f]
    for row in range(len(points)):
        for f in range(len(mean)):
            points[row, f] -= mean[f]
            sq_error += weights[row] * points[row, f] * points[row, f]
    return sq_error


@allocating_kernel
def _along_main_axis(
    points: np.ndarray, weights: np.ndarray, axis: np.ndarray, turned: np.ndarray
) -> np.ndarray:
    """Return where centred points lie along their main axis, found by power iteration."""
    n_rows, n_features = points.shape
    along, farthest = np.zeros(n_rows), 0
    for row in range(n_rows):
        for f in range(n_features):
            along[row] += points[row, f] * points[row, f]
        if along[row] > along[farthest]:
            farthest = row
    for f in range(n_features):
        turned[f] = points[farthest, f]
    for _ in range(_POWER_STEPS):
        stop_if_signalled()
        size = 1e-300
        for f in range(n_features):
            size = max(size, abs(turned[f]))
        for f in range(n_features):
            axis[f], turned[f] = turned[f] / size, 0.0
        for row in range(n_rows):
            position = 0.0
            for f in range(n_features):
                position += points[row, f] * axis[f]
            along[row] = position
            for f in range(n_features):
                turned[f] += weights[row] * position * points[row, f]
    return along


@allocating_kernel
def _best_threshold(along: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return the sides, 0 or 1, of the split of centred values that removes the most error."""
    n_rows = len(along)
    order, total = np.argsort(along), weights.sum()
    best_gain, best_count = 0.0, n_rows // 2
    weight = moment = 0.0
    for count in range(1, n_rows):
        weight += weights[order[count - 1]]
        moment += weights[order[count - 1]] * along[order[count - 1]]
        gain = moment / weight * moment / max(total - weight, weights[order[count]])
        if gain > best_gain and along[order[count - 1]] < along[order[count]]:
            best_gain, best_count = gain, count
    sides = np.zeros(n_rows, np.int64)
    for at in range(best_count, n_rows):
        sides[order[at]] = 1
    return sides


@allocating_kernel
def _two_means(
    points: np.ndarray, weights: np.ndarray, sides: np.ndarray, means: np.ndarray
) -> float:
    """Improve `sides` in place, leaving neither empty; return the Ward height between them."""
    n_rows, n_features = points.shape
    totals, counts = np.zeros(2), np.zeros(2, np.int64)
    for step in range(_MOST_STEPS + 1):
        stop_if_signalled()
        means[:], totals[:], counts[:] = 0, 0, 0
        for row in range(n_rows):
            totals[sides[row]] += weights[row]
            counts[sides[row]] += 1
        for row in range(n_rows):
            for f in range(n_features):
                means[sides[row], f] += weights[row] / totals[sides[row]] * points[row, f]
        if step == _MOST_STEPS:
            break
        moved = False
        for row in range(n_rows):
            own, lean = sides[row], 0.0
            for f in range(n_features):
                middle = (means[0, f] + means[1, f]) / 2
                lean += (points[row, f] - middle) * (means[1 - own, f] - means[own, f])
            if lean > 0 and counts[own] > 1:
                sides[row], moved = 1 - own, True
                counts[own] -= 1
                counts[1 - own] += 1
        if not moved:
            break
    sq_distance = 0.0
    for f in range(n_features):
        sq_distance += (means[0, f] - means[1, f]) * (means[0, f] - means[1, f])
    return np.sqrt(2 * sq_distance / (1 / totals[0] + 1 / totals[1]))
