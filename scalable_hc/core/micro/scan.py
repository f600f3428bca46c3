"""Compares a tile of rows with a list of points.

Rows lie in the SIMD lanes and points are broadcast, so any number of features runs at full width.
A row's result depends on that row alone, never on its neighbours in the tile: `predict` must
repeat a run's labels however the rows are batched.
"""

from typing import Any

import numpy as np

from scalable_hc.core.micro.search_index import CENTRES_PER_STEP, SearchIndex
from scalable_hc.native.compiling import inlined, inner_kernel
from scalable_hc.native.simd import TILE, bits, filled, load, multiply_add, where

# The cheap score cancels digits. Rows this near a centre, for their length, get the direct one.
_TOO_NEAR = 1e-3
_ALWAYS_DIRECT_FEATURES = 3


@inner_kernel
def nearest_in_list(
    index: SearchIndex, tile: np.ndarray, sq_lengths: Any, number: int, count: int
) -> tuple[Any, Any]:
    """Return the squared distance to a list's nearest point, and that point, by row of the tile.

    `tile` is float32 (features, TILE), and only its first `count` rows matter.
    """
    listed = index.listed[index.starts[number] : index.starts[number + 1]]
    sq_distances, winners = filled(np.float32(-np.inf), TILE), filled(np.int32(0), TILE)
    if len(index.offset) > _ALWAYS_DIRECT_FEATURES:
        scores, winners = _scan(index.points, tile, listed, False)
        sq_distances = multiply_add(scores, 2, sq_lengths)
    unsure = sq_distances < sq_lengths * _TOO_NEAR
    if bits(unsure) & ((1 << count) - 1):
        scores, sure_winners = _scan(index.points, tile, listed, True)
        sq_distances = where(unsure, scores, sq_distances)
        winners = where(unsure, sure_winners, winners)
    return sq_distances, winners


@inlined
def _scan(
    points: np.ndarray, tile: np.ndarray, listed: np.ndarray, direct: bool
) -> tuple[Any, Any]:
    """Return each row's lowest score among the listed points, and the first point to give it.

    A score is |x - c|^2 if `direct`, or else the cheaper |c|^2 / 2 - x.c.
    """
    n_features = points.shape[1] - 1
    scores, winners = filled(np.float32(np.inf), TILE), filled(np.int32(listed[0]), TILE)
    for at in range(0, len(listed), CENTRES_PER_STEP):
        a, b = listed[np.uint64(at)], listed[np.uint64(at + 1)]
        c, d = listed[np.uint64(at + 2)], listed[np.uint64(at + 3)]
        to_a = to_b = to_c = to_d = filled(np.float32(0), TILE)
        if not direct:
            last = np.uint64(n_features)
            to_a, to_b = filled(points[a, last], TILE), filled(points[b, last], TILE)
            to_c, to_d = filled(points[c, last], TILE), filled(points[d, last], TILE)
        for f in range(n_features):
            x = load(tile, f * TILE, TILE)
            to_a = _add_term(to_a, x, points[a, f], direct)
            to_b = _add_term(to_b, x, points[b, f], direct)
            to_c = _add_term(to_c, x, points[c, f], direct)
            to_d = _add_term(to_d, x, points[d, f], direct)
        scores, winners = _keep_lower(scores, winners, to_a, a, direct)
        scores, winners = _keep_lower(scores, winners, to_b, b, direct)
        scores, winners = _keep_lower(scores, winners, to_c, c, direct)
        scores, winners = _keep_lower(scores, winners, to_d, d, direct)
    return scores, winners


@inlined
def _add_term(total: Any, x: Any, coordinate: float, direct: bool) -> Any:
    if direct:
        return multiply_add(x - coordinate, x - coordinate, total)
    return multiply_add(x, coordinate, total)


@inlined
def _keep_lower(scores: Any, winners: Any, total: Any, point: Any, direct: bool) -> tuple[Any, Any]:
    score = total if direct else total * -1
    lower = score < scores
    return where(lower, score, scores), where(lower, np.int32(point), winners)
