"""Many k-means steps on the same rows.

The rows are laid out once, as the search compares them. A step then reads no float64, and sums up
only the rows that have changed their centre, which are soon few.
"""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from scalable_hc.cluster.micro.sample import Sample
from scalable_hc.cluster.micro.search import Frame, SearchIndex, nearest_in_tile, plain_index
from scalable_hc.native.compiling import inner_kernel, kernel
from scalable_hc.native.simd import TILE, aligned_empty, bits, load, store, trailing_zeros
from scalable_hc.native.threads import on_threads

_ROWS_FOR_ORIGIN = 64
_VALUES_IN_CACHE = 1 << 17
# Below this much work, a second thread costs more than it saves.
_MULTIPLICATIONS_PER_PART, _MOST_PARTS = 1 << 24, 16
# After a centre's sums of the features come these two.
_WEIGHT, _ROWS = -2, -1


class Tiles(NamedTuple):
    """Rows in a frame. Those that only fill the last tile have no weight."""

    frame: Frame
    values: np.ndarray  # float32 (tiles, features, TILE)
    weights: np.ndarray  # (tiles, TILE)

    @classmethod
    def of(cls, block: np.ndarray, weights: np.ndarray) -> Tiles:
        rows = block[:, :: max(1, len(weights) // _ROWS_FOR_ORIGIN)].T
        frame = Frame.around(np.vstack([rows, block.min(axis=1), block.max(axis=1)]), 0.0)
        padded = np.append(weights, np.zeros(-len(weights) % TILE)).reshape(-1, TILE)
        values = aligned_empty((len(padded), len(block), TILE), np.float32)
        at_once = min(len(block), max(1, _VALUES_IN_CACHE // padded.size))
        room = np.zeros((at_once, padded.size))
        for first in range(0, len(block), at_once):
            some = slice(first, first + at_once)
            placed = room[: len(block) - first]
            np.multiply(block[some], frame.unit, out=placed[:, : len(weights)])
            placed[:, : len(weights)] += frame.offset[some, None]
            values[:, some] = placed.reshape(len(placed), -1, TILE).transpose(1, 0, 2)
        return cls(frame, values, padded)


class _Found(NamedTuple):
    """By row, (tiles, TILE)."""

    centres: np.ndarray
    sq_distances: np.ndarray
    sq_lengths: np.ndarray


class Steps:
    """Steps for `n_centres` centres. Their results do not depend on the threads."""

    def __init__(self, sample: Sample, n_centres: int, threads: int = 1) -> None:
        self._sample, self._threads = sample, threads
        self._tiles = tiles = Tiles.of(sample.block, sample.weights)
        sq_lengths = np.einsum("tfl,tfl->tl", tiles.values, tiles.values)
        # Rows start at one more centre, which is never looked at.
        nowhere = np.full(sq_lengths.shape, n_centres, np.int32)
        self._found = _Found(nowhere, np.empty_like(sq_lengths), sq_lengths)
        by_work = tiles.values.size * n_centres // _MULTIPLICATIONS_PER_PART
        n_parts = min(2 * (by_work // 2), _MOST_PARTS) or 1  # An even number suits two threads.
        self._parts = list(pairwise(len(nowhere) * part // n_parts for part in range(n_parts + 1)))
        self._sums = np.zeros((n_parts, n_centres + 1, len(sample.block) + 2))
        self.weights, self.moved_weight = np.zeros(n_centres), 0.0  # after the last step

    def means(self, points: np.ndarray) -> np.ndarray:
        """Give each row its nearest point, and return each point's mean.

        A point that gets no row moves to the worst-served one instead.
        """
        index = plain_index(self._tiles.frame, points)

        def assign(part: int) -> float:
            return _assign(self._tiles, *self._parts[part], index, self._found, self._sums[part])

        self.moved_weight = sum(on_threads(assign, range(len(self._parts)), self._threads))
        sums = self._sums[:, :-1].sum(axis=0)
        self.weights = np.where(sums[:, _ROWS] > 0, sums[:, _WEIGHT].clip(0), 0)
        in_frame = sums[:, :_WEIGHT] / np.where(self.weights, self.weights, 1)[:, None]
        # As a shift, so that a point whose rows all lie on it stays there to the last digit.
        shifts = in_frame.astype(np.float32) - index.points[: len(points), :-2]
        means = points + shifts.astype(np.float64) / self._tiles.frame.unit
        if not self.weights.all():
            empty = np.flatnonzero(self.weights == 0)
            worst = np.argsort(-self.sq_errors(), kind="stable")[: len(empty)]
            means[empty] = points[empty]
            means[empty[: len(worst)]] = self._sample.block[:, worst].T
        return means

    def sq_errors(self) -> np.ndarray:
        """Return each row's weighted squared distance to its point, at the last step."""
        in_frame = self._found.sq_distances.ravel()[: len(self._sample)]
        return self._sample.weights * in_frame / self._tiles.frame.unit**2


@kernel
def _assign(
    tiles: Tiles, first: int, stop: int, index: SearchIndex, found: _Found, sums: np.ndarray
) -> float:
    """Update `found` and `sums` for some tiles. Return the weight that has changed its centre."""
    moved_weight = 0.0
    for tile in range(first, stop):
        values, at = tiles.values[tile], tile * TILE
        sq_lengths = load(found.sq_lengths, at, TILE)
        sq_distances, centres = nearest_in_tile(index, values, sq_lengths, 0, TILE)
        store(found.sq_distances, at, sq_distances)
        changed = ~bits(centres == load(found.centres, at, TILE)) & ((1 << TILE) - 1)
        if changed:
            _add_lanes(tiles, tile, changed, found.centres, -1.0, sums)
            store(found.centres, at, centres)
            moved_weight += _add_lanes(tiles, tile, changed, found.centres, 1.0, sums)
    return moved_weight


@inner_kernel
def _add_lanes(
    tiles: Tiles, tile: int, lanes: int, centres: np.ndarray, sign: float, sums: np.ndarray
) -> float:
    """Add the rows that the bits of `lanes` mark to their centres' sums; return their weight."""
    n_features, total = tiles.values.shape[1], 0.0
    while lanes:
        lane = np.uint64(trailing_zeros(lanes))
        lanes &= lanes - 1
        centre, weight = np.uint32(centres[tile, lane]), sign * tiles.weights[tile, lane]
        if weight and centre + 1 < len(sums):
            for feature in range(n_features):
                sums[centre, feature] += weight * tiles.values[tile, feature, lane]
            sums[centre, n_features] += weight
            sums[centre, n_features + 1] += sign
            total += weight
    return total
