"""Judges a cut by the links between near rows that its borders sever, whatever its shapes.

A cut's *leak* is the share of a segment's links that lead into other segments, averaged over the
segments. This is the normalised cut of Shi and Malik (2000). It is low where borders run through
gaps, and high for a segment that is only a stray row.
"""

import math

import numpy as np

from scalable_hc.core.micro.sample import Sample
from scalable_hc.core.model import Model
from scalable_hc.core.neighbours.nearest import nearest_others
from scalable_hc.core.segmentation import Segmentation
from scalable_hc.core.tree import distances

_LINKS_PER_ROW = 10
_MOST_ROWS = 16_384
_MOST_MULTIPLICATIONS = 1 << 34
_LEAST_SPACING = 1e-150


class Links:
    """Links from some of a sample's rows to their nearest, each with a strength."""

    def __init__(self, sample: Sample, seed: int, threads: int) -> None:
        n_rows = min(_MOST_ROWS, math.isqrt(_MOST_MULTIPLICATIONS // len(sample.block)))
        some = sample.at_most(n_rows, np.random.default_rng(seed))
        # Equal rows would be each other's only neighbours, and no cut parts them.
        rows = some.block.T.astype(np.float64)
        points, point_of_row = np.unique(rows, axis=0, return_inverse=True)
        self._block = np.ascontiguousarray(points.T)
        self._near = np.empty((len(points), 0), np.int32)
        self._strengths = np.empty((len(points), 0))
        if len(points) > 1:
            self._near = nearest_others(points, min(_LINKS_PER_ROW, len(points) - 1), threads)
            weights = np.bincount(point_of_row, some.weights)
            self._strengths = weights[:, None] * _closeness(points, self._near)

    def leaves_in(self, model: Model) -> np.ndarray:
        """Return the leaf of each linked row."""
        return model.leaves.of_block(self._block)

    def leak(self, level: Segmentation, leaf_of_row: np.ndarray) -> float:
        """Return a cut's leak. A segment that holds none of the linked rows counts as 1."""
        segment = level.position_of_leaf[leaf_of_row]
        leads_out = segment[self._near] != segment[:, None]
        lost = np.bincount(segment, (self._strengths * leads_out).sum(axis=1), level.k)
        total = np.bincount(segment, self._strengths.sum(axis=1), level.k)
        return float(np.divide(lost, total, out=np.ones(level.k), where=total > 0).mean())


def _closeness(points: np.ndarray, near: np.ndarray) -> np.ndarray:
    """Return a Gaussian of each link's length, in units of the spacing of the rows at its ends."""
    starts = np.repeat(np.arange(len(near)), near.shape[1])
    links = np.column_stack([starts, near.ravel()])
    lengths = distances.along_edges(points, links, "euclidean").reshape(near.shape)
    spacing = lengths[:, (near.shape[1] - 1) // 2].clip(_LEAST_SPACING)
    closeness = np.exp(-(lengths / spacing[:, None]) * (lengths / spacing[near]))
    # Borders must cross the noise between shapes, so thinly spread rows count for less.
    thickness = np.minimum(1, np.median(spacing) / spacing)
    return closeness * thickness[:, None]
