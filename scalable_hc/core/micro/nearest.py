"""Finds each row's nearest centre in float32, skipping centres that provably cannot win."""

import numpy as np

from scalable_hc.core.micro.scan import (
    BAND,
    CENTRES_PER_STEP,
    FIRST_CENTRES,
    ROW_SIZE,
    TILE,
    Nearest,
    Plan,
    Scratch,
    search_block,
)
from scalable_hc.native.simd import aligned_zeros

# Centres are scaled to this size, which leaves float32 room for far rows and for fine gaps.
_CENTRE_SIZE = 2.0**24


class CentreSearch:
    """A search among `centres` (centres, features).

    With `pivots`, rows are grouped by their nearest pivot. Each group scans the centres around
    its pivot, and then only those others that the triangle inequality does not rule out.
    """

    def __init__(self, centres: np.ndarray, pivots: np.ndarray | None = None) -> None:
        n_centres, pivots = len(centres), centres[:0] if pivots is None else pivots
        # Narrowing far from the origin would lose the digits that tell rows apart.
        origin = np.sort(centres, axis=0)[n_centres // 2].copy()
        extent = np.abs(centres - origin).max()
        unit, self._one_place = _CENTRE_SIZE * 2.0 ** -max(np.frexp(extent)[1], -400), not extent
        points = ((np.concatenate([centres, pivots]) - origin) * unit).clip(-ROW_SIZE, ROW_SIZE)
        points = points.astype(np.float32).astype(np.float64)
        gaps = np.array(
            [np.sqrt(((points[:n_centres] - p) ** 2).sum(axis=1)) for p in points[n_centres:]]
            or [np.zeros(n_centres)]
        )
        # The last of each list repeats, up to a whole number of steps.
        padded = np.arange(n_centres + -n_centres % CENTRES_PER_STEP)
        order = np.argsort(gaps, axis=1, kind="stable")[:, padded.clip(max=n_centres - 1)]
        pivot_order = n_centres + padded.clip(max=len(pivots) - 1)
        cells, listed_gaps = gaps.argmin(axis=0)[order], np.take_along_axis(gaps, order, axis=1)
        cell_gaps = np.full((len(gaps), len(gaps)), np.inf, np.float32)
        later = np.arange(len(gaps))[:, None], cells[:, FIRST_CENTRES:]
        np.minimum.at(cell_gaps, later, listed_gaps[:, FIRST_CENTRES:].astype(np.float32))
        self._plan = Plan(
            origin,
            float(unit),
            np.column_stack([points, (points**2).sum(axis=1) / -2]).astype(np.float32, order="C"),
            np.vstack([order, pivot_order]).astype(np.int32, order="C"),
            listed_gaps.astype(np.float32, order="C"),
            len(pivots),
            cells.astype(np.uint32, order="C"),
            gaps.min(axis=0)[order].astype(np.float32, order="C"),
            cell_gaps,
        )

    def __call__(self, block: np.ndarray) -> Nearest:
        """Return the nearest centre of each row of a finite block."""
        if self._one_place:  # There is no extent to scale by, and nothing to search.
            gaps = block - self._plan.origin[:, None]
            return Nearest(np.zeros(block.shape[1], np.int32), (gaps * gaps).sum(axis=0))
        return self._search(block)[0]

    def centres_scanned(self, block: np.ndarray) -> float:
        """Return how many centres the search looks at for the mean row of `block`."""
        return self._search(block)[1] * TILE / block.shape[1]

    def _search(self, block: np.ndarray) -> tuple[Nearest, int]:
        n_features, n_rows = block.shape
        if n_features != len(self._plan.origin):
            raise ValueError(f"Expected {len(self._plan.origin)} features, not {n_features}.")
        found = Nearest(np.empty(n_rows, np.int32), np.empty(n_rows))
        n_tiles, n_bands = 2 * self._plan.n_pivots + 1, -(-n_features // BAND)
        scratch = Scratch(
            aligned_zeros((n_bands * BAND, TILE), np.float32),
            aligned_zeros((n_tiles, n_bands, TILE, BAND), np.float32),
            aligned_zeros((n_tiles, TILE), np.uint64),
            aligned_zeros((n_tiles, TILE), np.float32),
            np.zeros(n_tiles, np.int64),
            aligned_zeros((2, TILE), np.float32),
            aligned_zeros((2, TILE), np.int32),
            np.zeros(self._plan.order.shape[1] + CENTRES_PER_STEP, np.int32),
            np.zeros(n_tiles, np.float32),
            np.zeros(n_tiles, np.float32),
        )
        block = np.require(block, np.float64, ("C", "W"))
        return found, search_block(block, self._plan, scratch, found)
