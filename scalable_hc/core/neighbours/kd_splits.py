"""Sorts points into the nodes of a k-d tree, by halving each node along its widest feature."""

import numpy as np

from scalable_hc.native.compiling import inlined, inner_kernel, kernel
from scalable_hc.native.signals import stop_if_signalled

_TIE_BREAKING_FEATURES = 32


def arranged(
    padded: np.ndarray, n_features: int, n_buckets: int, bucket_slots: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return `KDTree.point_of_slot` and `KDTree.boxes` for points (points, features padded)."""
    order = np.arange(len(padded))
    boxes = np.empty((2 * n_buckets, 2, padded.shape[1]))
    widest = np.empty(min(n_features, _TIE_BREAKING_FEATURES), np.int64)
    _arrange(padded, order, boxes, bucket_slots, widest)
    return order, boxes


@kernel
def _arrange(
    points: np.ndarray, order: np.ndarray, boxes: np.ndarray, bucket_slots: int, widest: np.ndarray
) -> None:
    """Split each node's stretch of `order` along its widest feature, and fill `boxes`."""
    span, first_of_level = bucket_slots * len(boxes) // 2, 1
    for node in range(1, len(boxes)):
        stop_if_signalled()
        if node == 2 * first_of_level:
            span, first_of_level = span // 2, node
        start = (node - first_of_level) * span
        stop = min(start + span, len(order))
        low, high = boxes[node, 0], boxes[node, 1]
        for feature in range(len(low)):
            low[feature], high[feature] = np.inf, -np.inf
        for at in range(start, stop):
            point = order[at]
            for feature in range(len(low)):
                low[feature] = min(low[feature], points[point, feature])
                high[feature] = max(high[feature], points[point, feature])
        middle = start + span // 2
        if span > bucket_slots and middle < stop:
            _find_widest(low, high, widest)
            _partition(points, order[start:stop], middle - start, widest)


@inner_kernel
def _find_widest(low: np.ndarray, high: np.ndarray, widest: np.ndarray) -> None:
    """Fill `widest` with a box's widest features, in falling order of width."""
    for feature in range(len(low)):
        width = high[feature] - low[feature]
        rank = min(feature, len(widest))
        while rank and width > high[widest[rank - 1]] - low[widest[rank - 1]]:
            if rank < len(widest):
                widest[rank] = widest[rank - 1]
            rank -= 1
        if rank < len(widest):
            widest[rank] = feature


@inner_kernel
def _partition(points: np.ndarray, order: np.ndarray, middle: int, features: np.ndarray) -> None:
    """Bring the lowest points before `middle` by Hoare's selection, which is linear on ties too."""
    first, last = 0, len(order) - 1
    while first < last:
        pivot = order[first + (last - first) * 3 // 7]
        left, right = first, last
        while left <= right:
            while _precedes(points, order[left], pivot, features):
                left += 1
            while _precedes(points, pivot, order[right], features):
                right -= 1
            if left <= right:
                order[left], order[right] = order[right], order[left]
                left, right = left + 1, right - 1
        if middle <= right:
            last = right
        elif middle >= left:
            first = left
        else:
            break


@inlined
def _precedes(points: np.ndarray, a: int, b: int, features: np.ndarray) -> bool:
    """Compare by the first of `features` that differs.

    On a flag most points tie. Dealt out at random, they would give both halves the same box.
    """
    for rank in range(len(features)):
        of_a, of_b = points[a, features[rank]], points[b, features[rank]]
        if of_a != of_b:
            return of_a < of_b
    return False
