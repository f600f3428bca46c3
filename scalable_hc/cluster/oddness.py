"""How badly a row fits: its distance to the nearest crowd of rows, over that of the median row.

A crowd, or *anchor*, is the rows around one place. A row's mean squared distance to all of them is
that to their mean, plus their own spread (the witnessed k-distance of Guibas, Merigot and Morozov,
2013). A crowd is half as large as the average segment, so a small ring of look-alikes is no crowd
of its own. Where segments follow shapes, crowds are small enough to trace those.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from scalable_hc.cluster.micro.kmeans import fit_centres
from scalable_hc.cluster.micro.sample import Sample
from scalable_hc.cluster.micro.search import SearchIndex, build_index, search
from scalable_hc.cluster.neighbours import nearest_others
from scalable_hc.cluster.options import MOST_OUTLIERS
from scalable_hc.cluster.recipe import Recipe
from scalable_hc.native.scaler import RawRows

# The segment, and the micro-cluster, of a row that is over the limit.
OUTLIER = -1

_FEWEST_SEGMENTS, _MOST_SEGMENTS = 5, 128  # for the size of a crowd
_ANCHORS_PER_SEGMENT, _FEWEST_ANCHORS = 2, 32
_ROWS_PER_SEGMENT, _FEWEST_ROWS = 128, 4_096
_SMALLEST_CROWD, _CROWD_FOR_WIDE_ROWS = 6, 32
_MOST_ROWS = 16_384
_ANCHORS_FOR_SHAPES, _MOST_MULTIPLICATIONS = 2_048, 1 << 33

# These are for `outliers: auto`.
_PROBES = 4_096
_FEWEST_ROWS_WITH_NOISE, _MOST_HALVINGS = 100, 5
_BOX_TAIL = 0.001
# Between segments, rows must lie so many times as far apart and as thinly as is usual. If not,
# they fill their box, and what thins out is no noise.
_TIMES_AS_FAR, _TIMES_AS_THIN = 2, 6


@dataclass(frozen=True, eq=False)
class Oddness:
    """A row's oddness is the root of the least `|row - point|² + spread`, over `usual`.

    It is fitted once and then stays, so that a row's oddness changes only when the row does.
    """

    points: np.ndarray  # (anchors, features)
    spreads: np.ndarray
    usual: float = 1.0
    limit: float | None = None  # rows above it are outliers

    @classmethod
    def fitted(cls, sample: Sample, recipe: Recipe, k: int) -> Self:
        """Return the oddness for about `k` segments, with the limit that the recipe asks for."""
        oddness = cls.without_limit(sample, recipe, k)
        values, weights = oddness.of_block(sample.block), sample.weights
        share = noise_share(sample, recipe, k) if recipe.outliers == "auto" else recipe.outliers
        limit = float(np.quantile(values, 1 - share, weights=weights, method="inverted_cdf"))
        if recipe.outliers == "auto":
            far = fence(values, weights)
            limit = min(limit, far) if share else far
        return replace(oddness, limit=_between_rows(limit, values))

    @classmethod
    def without_limit(cls, sample: Sample, recipe: Recipe, k: int) -> Self:
        rng = np.random.default_rng(recipe.seed)
        if recipe.follows_shapes:
            rows, crowds = _small_crowds(sample, rng, recipe.threads)
        else:
            rows, crowds = _large_crowds(sample, k, rng, recipe.threads)
        # Measured from a member, a crowd of equal rows has no spread at all.
        firsts = rows[crowds[:, 0]]
        gaps = rows[crowds] - firsts[:, None]
        unscaled = cls(firsts + gaps.mean(axis=1), gaps.var(axis=1).sum(axis=1))
        some = sample.at_most(_MOST_ROWS, rng)
        (median,) = _quantiles(unscaled.of_block(some.block), some.weights, [0.5])
        return replace(unscaled, usual=median**2)

    @cached_property
    def index(self) -> SearchIndex:
        in_one_cell = np.zeros(len(self.points), np.int64)
        return build_index(self.points, self.points[:1], in_one_cell, self.spreads)

    def of(self, rows: RawRows) -> np.ndarray:
        """Return each row's oddness, as float32."""
        in_frame = search(self.index, rows).sq_distances * self.index.frame.unit**2
        return self.of_sq_distances(in_frame.astype(np.float32))

    def of_block(self, block: np.ndarray) -> np.ndarray:
        return self.of(RawRows.of_block(block))

    def of_sq_distances(self, in_frame: np.ndarray) -> np.ndarray:
        return np.sqrt(in_frame) / np.float32(math.sqrt(self.usual) * self.index.frame.unit)

    def nearest_anchors(self, rows: np.ndarray) -> np.ndarray:
        """Return the point that decides the oddness of each of `rows` (rows, features)."""
        return self.points[search(self.index, RawRows.of_block(rows.T)).centres]

    def is_over(self, values: np.ndarray) -> np.ndarray:
        return values > (np.inf if self.limit is None else self.limit)

    def with_crowd(self, rows: Sample) -> Self:
        """Return the oddness by which rows like these are no longer odd."""
        points = np.vstack([self.points, rows.block.mean(axis=1)])
        spreads = np.append(self.spreads, rows.block.var(axis=1).sum())
        return replace(self, points=points, spreads=spreads)

    def inliers(self, sample: Sample) -> Sample:
        """Return the sample without its outliers."""
        if self.limit is None:
            return sample
        kept = np.flatnonzero(~self.is_over(self.of_block(sample.block)))
        return replace(sample.take(kept), whole=sample.whole)


def noise_share(sample: Sample, recipe: Recipe, k: int) -> float:
    """Return the share of the weight, the oddest first, that is more likely noise than not.

    Noise lies evenly, so it is as odd as probes that are thrown into the rows' box. The rows that
    are as odd as most probes therefore tell how much of it there is.
    """
    if len(sample) < _FEWEST_ROWS_WITH_NOISE:
        return 0.0
    rng, shares = np.random.default_rng(recipe.seed), []
    # A row is less odd among crowds that it helped to form. So half the rows form them, and the
    # others are measured. Few rows are halved several times.
    for _ in range(np.clip(_MOST_ROWS // len(sample), 1, _MOST_HALVINGS)):
        order = rng.permutation(len(sample))[: 2 * _MOST_ROWS]
        oddness = Oddness.without_limit(sample.take(order[::2]), recipe, k)
        shares.append(_noise_among(sample.take(order[1::2]), oddness, rng))
    return float(np.median(shares))


def _noise_among(others: Sample, oddness: Oddness, rng: np.random.Generator) -> float:
    low, high = np.quantile(others.block, [_BOX_TAIL, 1 - _BOX_TAIL], axis=1)[..., None]
    probes = np.sort(oddness.of_block(low + (high - low) * rng.random((len(low), _PROBES))))
    if probes[_PROBES * 3 // 4] < max(_TIMES_AS_FAR, _TIMES_AS_THIN ** (1 / len(low))):
        return 0.0
    values = oddness.of_block(others.block)
    noise = min(
        part * np.average(values > probes[-_PROBES // part], weights=others.weights)
        for part in (2, 4)
    )
    ascending = np.argsort(values)
    rows_below = np.cumsum(others.weights[ascending]) / others.weights.sum()
    noise_below = noise * probes.searchsorted(values[ascending]) / _PROBES
    # But for a constant, these are the noise below each row plus the other rows above it.
    mistakes = 2 * noise_below - rows_below
    return float(np.clip(1 - rows_below[mistakes.argmin()], 0, MOST_OUTLIERS))


def _large_crowds(
    sample: Sample, k: int, rng: np.random.Generator, threads: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return some rows, and the numbers (anchors, members) of those around each k-means centre."""
    k = min(max(k, _FEWEST_SEGMENTS), _MOST_SEGMENTS)
    rows = _drawn_by_weight(sample, max(_FEWEST_ROWS, _ROWS_PER_SEGMENT * k), rng)
    n_anchors = max(_FEWEST_ANCHORS, _ANCHORS_PER_SEGMENT * k)
    centred = rows - np.median(rows[:_ROWS_PER_SEGMENT], axis=0)
    drawn = Sample(np.ascontiguousarray(centred.T), np.ones(len(rows)))
    places = fit_centres(drawn, n_anchors, int(rng.integers(2**31)), threads, rough=True)
    size = min(len(rows), max(_SMALLEST_CROWD, len(rows) // (2 * k)))
    remoteness = (centred**2).sum(axis=1) - 2 * places @ centred.T
    return rows, np.argpartition(remoteness, size - 1, axis=1)[:, :size]


def _small_crowds(
    sample: Sample, rng: np.random.Generator, threads: int
) -> tuple[np.ndarray, np.ndarray]:
    """Likewise, but each crowd is a row and its nearest."""
    affordable = math.isqrt(_MOST_MULTIPLICATIONS // len(sample.block))
    rows = _drawn_by_weight(sample, min(_MOST_ROWS, affordable), rng)
    # In many features, a row would be much nearer to a small crowd that it is in than a new row.
    for_width = min(len(sample.block), _CROWD_FOR_WIDE_ROWS, len(rows) // 20)
    size = min(len(rows), max(_SMALLEST_CROWD, math.isqrt(len(rows)) // 5, for_width))
    crowds = np.arange(len(rows))[:, None]
    if size > 1:
        crowds = np.hstack([crowds, nearest_others(rows, size - 1, threads)])
    return rows, crowds[:_ANCHORS_FOR_SHAPES]


def _drawn_by_weight(sample: Sample, most: int, rng: np.random.Generator) -> np.ndarray:
    """Return rows (rows, features) that count equally, in random order. A heavy one repeats."""
    order, count = rng.permutation(len(sample)), min(most, len(sample))
    reached = np.cumsum(sample.weights[order])
    drawn = order[reached.searchsorted((np.arange(count) + 0.5) * reached[-1] / count)]
    return np.ascontiguousarray(sample.block[:, drawn].T, np.float64)


def _quantiles(values: np.ndarray, weights: np.ndarray, shares: list[float]) -> list[float]:
    """Rows in a crowd of their equals have the value 0, and say nothing of the others' scale."""
    apart = values > 0
    if not apart.any():
        return [1.0] * len(shares)
    found = np.quantile(values[apart], shares, weights=weights[apart], method="inverted_cdf")
    return found.tolist()


def fence(values: np.ndarray, weights: np.ndarray) -> float:
    """Return a limit far beyond nine rows in ten, by twice their lead over the median, in logs."""
    median, high = _quantiles(values, weights, [0.5, 0.9])
    return high * (high / median) ** 2


def _between_rows(limit: float, values: np.ndarray) -> float:
    """Raise a limit off the rows that lie on it, so that rounding cannot change their side."""
    next_row = values[values > limit].min(initial=np.inf)
    return float(min((limit + next_row) / 2, limit * 1.001 + 1e-6))
