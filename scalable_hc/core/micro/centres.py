"""The centres that rows are assigned to, and how they are placed on a sample."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from scalable_hc.core.micro import kdtree
from scalable_hc.core.micro.kmeans import fit_centres
from scalable_hc.core.micro.nearest import CentreSearch
from scalable_hc.core.micro.scan import Nearest
from scalable_hc.core.micro.sums import CentreSums

_PIVOTS = 16
# What sorting a row by pivot costs, in centres scanned.
_PRUNING_OVERHEAD = 128
_TRIAL_ROWS = 16_384


@dataclass(frozen=True, eq=False)
class Centres:
    """`exact` centres are searched in float64, so a row that is a centre always finds itself."""

    points: np.ndarray  # (centres, features)
    exact: bool = False
    pivots: np.ndarray | None = None

    @classmethod
    def tuned(cls, points: np.ndarray, sample: np.ndarray) -> Self:
        """Return centres with pivots if those make the search of this block faster."""
        if len(points) < 2 * _PRUNING_OVERHEAD or sample.shape[1] < _TRIAL_ROWS:
            return cls(points)
        pivots = fit_centres(np.ascontiguousarray(points.T), np.ones(len(points)), _PIVOTS, 0)
        trial = sample[:, :: sample.shape[1] // _TRIAL_ROWS]
        cost = CentreSearch(points, pivots).centres_scanned(trial) + _PRUNING_OVERHEAD
        return cls(points, pivots=pivots if cost < len(points) else None)

    def __len__(self) -> int:
        return len(self.points)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_index"}

    @cached_property
    def _index(self) -> CentreSearch | kdtree.KDTree:
        return kdtree.build(self.points) if self.exact else CentreSearch(self.points, self.pivots)

    def nearest(self, block: np.ndarray) -> Nearest:
        if isinstance(self._index, CentreSearch):
            return self._index(block)
        centres, sq_distances = kdtree.nearest(self._index, block.T)
        return Nearest(centres.astype(np.int32), sq_distances)

    def summarise(self, block: np.ndarray, weights: np.ndarray) -> CentreSums:
        return CentreSums.of(block, weights, self.nearest(block), len(self))

    def stepped(self, block: np.ndarray, weights: np.ndarray) -> Self:
        """Return the centres after one k-means step. One that gets no row stays."""
        return replace(self, points=self.summarise(block, weights).centroids(self.points))


def distinct_rows(block: np.ndarray, most: int | None = None) -> np.ndarray | None:
    """Return the distinct rows (rows, features) as they first appear; None if over `most`."""
    if most is not None and block.shape[1] > 4 * most:
        # Most tables show that they have too many within their first rows.
        early = distinct_rows(block[:, : 4 * most], most)
        if early is None:
            return None
    rows = np.ascontiguousarray(block.T) + 0.0  # -0.0 becomes 0.0, so equal rows have equal bytes
    as_bytes = rows.view(np.dtype((np.void, rows.itemsize * rows.shape[1])))[:, 0]
    firsts = np.unique(as_bytes, return_index=True)[1]
    return None if most is not None and len(firsts) > most else rows[np.sort(firsts)]
