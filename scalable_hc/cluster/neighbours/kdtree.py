"""A float64 k-d tree whose points can move, gain weight or leave between searches.

One search serves Ward, centroid and single linkage, the neighbour graph and exact prediction.
Points lie in *slots*, column by column in packs of 32, so buckets are scanned with vector
instructions. Buckets widen with the dimension, until the search is a plain vectorised scan.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from scalable_hc.cluster.neighbours.products import NOBODY, Neighbours, offer, slices
from scalable_hc.native.compiling import inlined, inner_kernel, kernel
from scalable_hc.native.simd import (
    aligned_zeros,
    bits,
    filled,
    larger,
    load,
    magnitude,
    multiply_add,
    store,
    trailing_zeros,
    unpacked,
)
from scalable_hc.native.threads import on_threads, stop_if_signalled

SQUARED, CITYBLOCK, CHEBYSHEV = range(3)
_NO_GROUP, _MIXED = -2, -1
_PACK = 32
_BOX_LANES = 4
_QUERIES_PER_TASK = 8192
# Beyond this many features a search may scan every point.
FEATURES_THAT_PRUNE = 10
_VALUES_PER_TASK = 1 << 28
# The size of the trial in `scanned_share`.
_TRIED_POINTS, _TRIED_QUERIES, _TRIED_NEIGHBOURS = 1 << 16, 32, 8
_TIE_BREAKING_FEATURES = 32


class KDTree(NamedTuple):
    """Node 1 is the root, the children of n are 2n and 2n + 1, and the last half are buckets.

    The cost between two points is their distance divided by the sum of their `lightness`. A
    lightness of a half gives the plain distance, and one of 1 / weight gives Ward's cost.
    A search passes over points of its own `group`.
    """

    packs: np.ndarray  # (slots / 32, features padded to 4, 32); infinite where a slot is empty
    boxes: np.ndarray  # (nodes, 2, features padded): lowest and highest coordinates
    lightness: np.ndarray  # (slots,)
    node_lightness: np.ndarray  # (nodes,): at least that of every point below
    groups: np.ndarray  # (slots,)
    node_groups: np.ndarray  # (nodes,): the one group below, if there is only one
    point_of_slot: np.ndarray  # (points,): the first slots are the filled ones
    norm: int


class Search(NamedTuple):
    """The query, results and working space of one search, which the next one overwrites."""

    query: np.ndarray
    found: Neighbours  # slots, in one row
    distances: np.ndarray  # to the points of one pack
    waiting: np.ndarray  # a stack of the nodes that are still to be searched
    waiting_bounds: np.ndarray  # the least that a point below each of them can cost


def build(points: np.ndarray, norm: int = SQUARED, weights: np.ndarray | None = None) -> KDTree:
    """Index `points` (points, features), each in a group of its own, numbered as its slot.

    With `weights` a cost is Ward's: the growth in squared error. Without, it is the distance.
    """
    n_points, n_features = points.shape
    padded = _padded(points)
    n_buckets, bucket_slots = _bucket_layout(n_points, n_features)
    n_slots = n_buckets * bucket_slots
    order, boxes = np.arange(n_points), np.empty((2 * n_buckets, 2, padded.shape[1]))
    widest = np.empty(min(n_features, _TIE_BREAKING_FEATURES), np.int64)
    _arrange(padded, order, boxes, bucket_slots, widest)

    slots = np.full((n_slots, padded.shape[1]), np.inf)
    slots[:n_points] = padded[order]
    packs = aligned_zeros((n_slots // _PACK, slots.shape[1], _PACK), np.float64)
    packs[:] = slots.reshape(-1, _PACK, slots.shape[1]).transpose(0, 2, 1)
    lightness = np.zeros(n_slots)
    lightness[:n_points] = 0.5 if weights is None else 1 / weights[order]
    return KDTree(
        packs=packs,
        boxes=boxes,
        lightness=lightness,
        node_lightness=_over_nodes(lightness, n_buckets, np.max),
        groups=np.arange(n_slots),
        node_groups=np.full(2 * n_buckets, _MIXED),
        point_of_slot=order,
        norm=norm,
    )


def _bucket_layout(n_points: int, n_features: int) -> tuple[int, int]:
    """Return the number of buckets, a power of two, and the slots in each."""
    most_packs = 1
    if n_features > FEATURES_THAT_PRUNE:
        most_packs = 8
    elif n_features > 6:
        most_packs = 2
    n_packs = math.ceil(n_points / _PACK)
    fewest_buckets = math.ceil(n_packs / most_packs)
    n_buckets = 1 << (fewest_buckets - 1).bit_length()
    return n_buckets, math.ceil(n_packs / n_buckets) * _PACK


def regrouped(tree: KDTree, groups: np.ndarray) -> KDTree:
    """Return the tree with the filled slots in `groups`, which are numbers from 0."""
    groups = np.pad(groups, (0, len(tree.groups) - len(groups)), mode="edge")
    low, high = (_over_nodes(groups, len(tree.boxes) // 2, pick) for pick in (np.min, np.max))
    return tree._replace(groups=groups, node_groups=np.where(low == high, low, _MIXED))


def points_by_slot(tree: KDTree) -> np.ndarray:
    """Return the filled slots' points (points, features padded), as they now stand."""
    points = tree.packs.transpose(0, 2, 1).reshape(-1, tree.packs.shape[1])
    return np.ascontiguousarray(points[: len(tree.point_of_slot)])


def new_search(tree: KDTree, n_results: int = 1) -> Search:
    return Search(
        query=np.zeros(tree.packs.shape[1]),
        found=Neighbours.blank(1, n_results),
        distances=np.empty(_PACK),
        waiting=np.empty(128, np.int64),
        waiting_bounds=np.empty(128),
    )


def nearest(tree: KDTree, queries: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the nearest point to each of `queries` (rows, features), and its cost."""
    slots, costs = _query(tree, _padded(queries), np.full(len(queries), _NO_GROUP), 1)
    return tree.point_of_slot[slots[:, 0]], costs[:, 0]


def neighbours(tree: KDTree, count: int, threads: int) -> Neighbours:
    """Return, by slot, the slots of the `count` nearest other points."""
    return _query(tree, points_by_slot(tree), tree.groups, count, threads)


def scanned_share(points: np.ndarray) -> float:
    """Return about what share of the buckets a search for a few neighbours has to scan."""
    some = points[:: math.ceil(len(points) / _TRIED_POINTS)]
    tree, queries = build(some), _padded(some[:: math.ceil(len(some) / _TRIED_QUERIES)])
    reach = _query(tree, queries, np.full(len(queries), _NO_GROUP), _TRIED_NEIGHBOURS).costs[:, -1]
    low, high = tree.boxes[len(tree.boxes) // 2 :].transpose(1, 0, 2)
    gaps = np.maximum(low - queries[:, None], queries[:, None] - high).clip(0)
    return float(np.mean((gaps * gaps).sum(axis=2) < reach[:, None]))


def _padded(points: np.ndarray) -> np.ndarray:
    padded = np.zeros((len(points), points.shape[1] + -points.shape[1] % _BOX_LANES))
    padded[:, : points.shape[1]] = points
    return padded


def _over_nodes(by_slot: np.ndarray, n_buckets: int, pick: Callable[..., Any]) -> np.ndarray:
    """Return by node what `pick` takes of the values below it. The root's fills place 0 too."""
    levels = [pick(by_slot.reshape(n_buckets, -1), axis=1)]
    while len(levels[0]) > 1:
        levels.insert(0, pick(levels[0].reshape(-1, 2), axis=1))
    return np.concatenate([levels[0], *levels])


def _query(
    tree: KDTree, queries: np.ndarray, groups: np.ndarray, count: int, threads: int = 1
) -> Neighbours:
    found, step = Neighbours.blank(len(queries), count), _QUERIES_PER_TASK
    if queries.shape[1] > FEATURES_THAT_PRUNE:  # A signal waits for the running tasks.
        step = min(step, math.ceil(_VALUES_PER_TASK / tree.packs.size))

    def search(part: slice) -> None:
        _search_each(tree, new_search(tree, count), queries[part], groups[part], found.part(part))

    on_threads(search, slices(len(queries), step), threads)
    return found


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


@kernel
def _search_each(
    tree: KDTree, search: Search, queries: np.ndarray, groups: np.ndarray, found: Neighbours
) -> None:
    for row in range(len(queries)):
        stop_if_signalled()
        for feature in range(queries.shape[1]):
            search.query[feature] = queries[row, feature]
        _find_cheapest(tree, search, 0.5, groups[row], np.inf)
        for rank in range(found.points.shape[1]):
            found.points[row, rank] = search.found.points[0, rank]
            found.costs[row, rank] = search.found.costs[0, rank]


@inner_kernel
def search_from(tree: KDTree, search: Search, slot: int, below: float) -> tuple[int, float]:
    """Return the slot that is cheapest from `slot` and its cost, or else `NOBODY` and `below`."""
    stop_if_signalled()
    for feature in range(len(search.query)):
        search.query[feature] = tree.packs[slot // _PACK, feature, slot % _PACK]
    _find_cheapest(tree, search, tree.lightness[slot], tree.groups[slot], below)
    return search.found.points[0, 0], search.found.costs[0, 0]


@kernel
def _find_cheapest(
    tree: KDTree, search: Search, lightness: float, group: int, below: float
) -> None:
    """Fill `search` with the cheapest points that cost strictly less than `below`."""
    packs, boxes, slot_lightness, norm = tree.packs, tree.boxes, tree.lightness, tree.norm
    query, found, distances, waiting, bounds = search
    n_buckets = len(boxes) // 2
    packs_per_bucket = len(packs) // n_buckets
    for rank in range(found.points.shape[1]):
        found.points[0, rank], found.costs[0, rank] = NOBODY, below
    worst = below
    waiting[0], bounds[0], n_waiting = 1, 0.0, 1
    while n_waiting:
        n_waiting -= 1
        node = waiting[n_waiting]
        if bounds[n_waiting] >= worst or tree.node_groups[node] == group:
            continue
        if node < n_buckets:
            left = _to_box(boxes, 2 * node, query, norm)
            right = _to_box(boxes, 2 * node + 1, query, norm)
            left /= lightness + tree.node_lightness[2 * node]
            right /= lightness + tree.node_lightness[2 * node + 1]
            # The nearer child goes on top, so that it is searched first.
            near = 2 * node + (right < left)
            waiting[n_waiting], bounds[n_waiting] = near ^ 1, max(left, right)
            waiting[n_waiting + 1], bounds[n_waiting + 1] = near, min(left, right)
            n_waiting += 2
            continue
        for offset in range(packs_per_bucket):
            pack = (node - n_buckets) * packs_per_bucket + offset
            to_pack = filled(0.0, _PACK)
            for feature in range(len(query)):
                values = load(packs, (pack * len(query) + feature) * _PACK, _PACK)
                to_pack = _with_gap(to_pack, values - query[feature], norm)
            together = load(slot_lightness, pack * _PACK, _PACK) + lightness
            hopeful = bits(to_pack <= together * worst)
            store(distances, 0, to_pack)
            while hopeful:
                lane = trailing_zeros(hopeful)
                hopeful &= hopeful - 1
                slot = pack * _PACK + lane
                cost = distances[lane] / (lightness + slot_lightness[slot])
                if cost < worst and tree.groups[slot] != group:
                    offer(found, 0, slot, cost)
                    worst = found.costs[0, -1]


@inlined
def _with_gap(distance: Any, gap: Any, norm: int) -> Any:
    """Return lanes of distances with one more feature's gap taken in."""
    if norm == SQUARED:
        return multiply_add(gap, gap, distance)
    return distance + magnitude(gap) if norm == CITYBLOCK else larger(distance, magnitude(gap))


@inlined
def _to_box(boxes: np.ndarray, node: int, query: np.ndarray, norm: int) -> float:
    distance, low = filled(0.0, _BOX_LANES), 2 * node * len(query)
    for at in range(0, len(query), _BOX_LANES):
        x = load(query, at, _BOX_LANES)
        below = load(boxes, low + at, _BOX_LANES)
        above = load(boxes, low + len(query) + at, _BOX_LANES)
        distance = _with_gap(distance, larger(larger(below - x, x - above), 0), norm)
    a, b, c, d = unpacked(distance)
    return max(a, b, c, d) if norm == CHEBYSHEV else (a + b) + (c + d)


@inner_kernel
def absorb(tree: KDTree, weights: np.ndarray, kept: int, gone: int) -> None:
    """Move the point in slot `kept` to the weighted mean of the two, and empty slot `gone`."""
    packs, boxes = tree.packs, tree.boxes
    pull = weights[gone] / (weights[kept] + weights[gone])
    weights[kept], weights[gone] = weights[kept] + weights[gone], 0.0
    n_buckets = len(boxes) // 2
    bucket = n_buckets + kept // (len(weights) // n_buckets)
    for feature in range(packs.shape[1]):
        value = packs[kept // _PACK, feature, kept % _PACK]
        value += pull * (packs[gone // _PACK, feature, gone % _PACK] - value)
        packs[kept // _PACK, feature, kept % _PACK] = value
        packs[gone // _PACK, feature, gone % _PACK] = np.inf
        node = bucket
        while node and not boxes[node, 0, feature] <= value <= boxes[node, 1, feature]:
            boxes[node, 0, feature] = min(boxes[node, 0, feature], value)
            boxes[node, 1, feature] = max(boxes[node, 1, feature], value)
            node //= 2


@inner_kernel
def cost_between(tree: KDTree, a: int, b: int) -> float:
    """Return the cost between two slots of a SQUARED tree."""
    packs, total = tree.packs, 0.0
    for feature in range(packs.shape[1]):
        gap = packs[a // _PACK, feature, a % _PACK] - packs[b // _PACK, feature, b % _PACK]
        total += gap * gap
    return total / (tree.lightness[a] + tree.lightness[b])
