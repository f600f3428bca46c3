"""The main axes of some points. A few of them are often enough to shortlist the neighbours."""

from typing import NamedTuple, Self

import numpy as np

from scalable_hc.core.neighbours import products
from scalable_hc.native.simd import TILE, aligned_zeros
from scalable_hc.native.threads import on_threads

_FITTED_ROWS = 4_096
_ROWS_PER_TASK = 2_048
# The share of a point's squared remainder that counts in a distance. The remainders of neighbours
# are alike in real data and unrelated in random data; a half is near the best for both.
_REMAINDER_SHARE = 0.5


class Axes(NamedTuple):
    """Directions at right angles through `centre`, in falling order of variance."""

    centre: np.ndarray  # float32 (features,)
    directions: np.ndarray  # float32 (features, axes)

    @classmethod
    def of(cls, rough: np.ndarray, rng: np.random.Generator) -> Self:
        from threadpoolctl import threadpool_limits

        some = rough[rng.choice(len(rough), min(len(rough), _FITTED_ROWS), replace=False)]
        centre = some.mean(axis=0, dtype=np.float64)
        centred = some - centre
        with threadpool_limits(1):  # The last digits would depend on the number of threads.
            ascending = np.linalg.eigh(centred.T @ centred)[1]
        return cls(centre.astype(np.float32), ascending[:, ::-1].astype(np.float32))

    def for_width(self, width: int) -> Self:
        """Return the first axes, as many as give projected rows of this width."""
        return self._replace(directions=self.directions[:, : width - 1].copy())

    def project(self, rough: np.ndarray, threads: int = 1) -> np.ndarray:
        """Return each row's place along the axes, and last its *remainder*: how far it is off them.

        A row's result does not depend on the other rows.
        """
        n_features, n_axes = self.directions.shape
        padded = np.pad(self.directions, ((0, 0), (0, -n_axes % TILE)))
        tiles = aligned_zeros((padded.shape[1] // TILE, n_features, TILE), np.float32)
        tiles[:] = padded.reshape(n_features, -1, TILE).transpose(1, 0, 2)
        projected = aligned_zeros((len(rough), n_axes + 1), np.float32)

        def fill(start: int) -> None:
            part = slice(start, start + _ROWS_PER_TASK)
            centred, out = rough[part] - self.centre, projected[part]
            room = np.empty((products.ROWS_PER_STEP, TILE), np.float32)
            products.project(centred, tiles, room, out)
            sq_remainders = (centred * centred).sum(axis=1) - (out * out).sum(axis=1)
            out[:, -1] = np.sqrt(_REMAINDER_SHARE * sq_remainders.clip(0))

        on_threads(fill, range(0, len(rough), _ROWS_PER_TASK), threads)
        return projected
