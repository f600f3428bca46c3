"""The main axes of some points. A few of them are often enough to shortlist the neighbours."""

from typing import NamedTuple, Self

import numpy as np

from scalable_hc.core.neighbours import products
from scalable_hc.core.neighbours.products import TILE
from scalable_hc.native.simd import aligned_zeros
from scalable_hc.native.threads import on_threads

_FITTED_ROWS = 4_096
_ROWS_PER_TASK = 8_192


class Axes(NamedTuple):
    """Directions at right angles to each other, in falling order of variance."""

    directions: np.ndarray  # float32 (features, axes)

    @classmethod
    def of(cls, rough: np.ndarray, rng: np.random.Generator) -> Self:
        from threadpoolctl import threadpool_limits

        some = rough[rng.choice(len(rough), min(len(rough), _FITTED_ROWS), replace=False)]
        centred = some - some.mean(axis=0, dtype=np.float64)
        with threadpool_limits(1):  # The last digits would depend on the number of threads.
            ascending = np.linalg.eigh(centred.T @ centred)[1]
        return cls(ascending[:, ::-1].astype(np.float32))

    def first(self, count: int) -> Self:
        return type(self)(self.directions[:, :count].copy())

    def project(self, rough: np.ndarray, threads: int = 1) -> np.ndarray:
        """Return float32 (rows, axes). A row's result does not depend on the other rows."""
        n_features, n_axes = self.directions.shape
        padded = np.pad(self.directions, ((0, 0), (0, -n_axes % TILE)))
        tiles = aligned_zeros((padded.shape[1] // TILE, n_features, TILE), np.float32)
        tiles[:] = padded.reshape(n_features, -1, TILE).transpose(1, 0, 2)
        projected = aligned_zeros((len(rough), n_axes), np.float32)

        def fill(start: int) -> None:
            rows = np.arange(start, min(start + _ROWS_PER_TASK, len(rough)), dtype=np.int32)
            room = np.empty((products.ROWS_PER_STEP, TILE), np.float32)
            products.project(rough, rows, tiles, room, projected)

        on_threads(fill, range(0, len(rough), _ROWS_PER_TASK), threads)
        return projected
