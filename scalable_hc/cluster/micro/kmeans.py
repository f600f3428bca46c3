"""Weighted mini-batch k-means on nested batches, seeded by k-means++.

It runs on the package's own search: fitting 512 centres takes less time than importing
scikit-learn's MiniBatchKMeans. Light centres are never moved onto random rows, which would
erase rare groups.

In k-means++ each seed is a row, drawn with odds of weight x squared distance to the other seeds.
"""

from typing import NamedTuple, Self

import numpy as np

from scalable_hc.cluster.micro.centres import Centres
from scalable_hc.cluster.micro.sample import Sample
from scalable_hc.cluster.micro.steps import Steps, Tiles
from scalable_hc.native.compiling import inlined, kernel
from scalable_hc.native.simd import TILE, filled, load, multiply_add, store, total, where, widened

_FIRST_BATCH_PER_CENTRE = 32
_SMALLEST_BATCH = 8192
_STEPS_PER_BATCH = 3
_FEWEST_STEPS = 12
# Centres that will be moved again get no more than about this many multiplications.
ROUGH_WORK = 1 << 31
_FEWEST_ROUGH_STEPS = 2
_STEPS_BY_DENSITY = 2

_MOST_SEEDING_FEATURES = 64


def fit_centres(
    sample: Sample,
    n_centres: int,
    seed: int,
    threads: int = 1,
    rough: bool = False,
    rough_work: int = ROUGH_WORK,
) -> np.ndarray:
    """Return up to `n_centres` centres (centres, features).

    Each batch doubles the one before and holds it, and the last is all the rows. There are fewer
    centres only where there are fewer distinct rows.
    """
    rng = np.random.default_rng(seed)
    shuffled = rng.permutation(len(sample))
    sizes = [min(len(sample), max(_SMALLEST_BATCH, _FIRST_BATCH_PER_CENTRE * n_centres))]
    while sizes[-1] < len(sample):
        sizes.append(min(len(sample), 2 * sizes[-1]))
    steps = max(_STEPS_PER_BATCH, _FEWEST_STEPS // len(sizes))
    if rough:
        affordable = rough_work // (sum(sizes) * n_centres * len(sample.block))
        steps = min(steps, max(_FEWEST_ROUGH_STEPS, affordable))
    points = np.empty((0, len(sample.block)))
    for size in sizes:
        batch = sample if size == len(sample) else sample.take(np.sort(shuffled[:size]))
        if len(points) < n_centres:
            points = seed_centres(batch, Luck.drawn(n_centres, len(sample.block), rng))
        stepping = Steps(batch, len(points), threads)
        for _ in range(steps):
            points = stepping.means(points)
    return points


def centres_by_density(sample: Sample, n_centres: int, seed: int, threads: int = 1) -> np.ndarray:
    """Return up to `n_centres` centres that lie as densely as the rows do.

    k-means++ would spend half of them on thin noise, and leave too few to trace the shapes.
    """
    rng = np.random.default_rng(seed)
    # The first arrivals of a race are a draw by weight, without repeats.
    arrivals = np.argsort(rng.exponential(size=len(sample)) / sample.weights)
    points = sample.take(arrivals[: 2 * n_centres]).distinct_rows()
    if points is None or len(points) < n_centres:  # Many rows are equal.
        points = sample.take(arrivals).distinct_rows()
    assert points is not None
    points = points[:n_centres]
    for _ in range(_STEPS_BY_DENSITY):
        points = sample.placed(Centres(points), threads).centroids
    return points


class _Odds(NamedTuple):
    """By row, in tiles. Rows that only fill the last tile have no weight."""

    weights: np.ndarray  # (tiles, TILE)
    sq_gaps: np.ndarray  # float32 (tiles, TILE): to the nearest of the centres so far
    up_to_tile: np.ndarray  # (tiles,): the sum of the odds, through the end of each tile


class Luck(NamedTuple):
    """The random numbers of one seeding. With these drawn first, seedings can run side by side."""

    draws: np.ndarray  # (centres,)
    factors: np.ndarray | None  # (features,), where they are folded

    @classmethod
    def drawn(cls, n_centres: int, n_features: int, rng: np.random.Generator) -> Self:
        draws = rng.random(n_centres)
        if n_features <= _MOST_SEEDING_FEATURES:
            return cls(draws, None)
        return cls(draws, rng.choice([-1, 1], n_features) * rng.uniform(0.8, 1.2, n_features))


def seed_centres(sample: Sample, luck: Luck) -> np.ndarray:
    """Return rows that are spread out: one for each draw, unless there are fewer distinct rows."""
    chosen = np.empty(len(luck.draws), np.int64)
    rough = sample.block if luck.factors is None else _folded(sample.block, luck.factors)
    _, tiles, weights = Tiles.of(rough, sample.weights)
    # The first centre goes by weight alone, so all rows start equally far.
    odds = _Odds(weights, np.ones(weights.shape, np.float32), np.cumsum(weights.sum(axis=1)))
    count = _choose(tiles, odds, luck.draws, chosen)
    return np.ascontiguousarray(sample.block[:, chosen[:count]].T)


def _folded(block: np.ndarray, factors: np.ndarray) -> np.ndarray:
    """Return the rows less the first, with many features added up into few under random signs.

    Rough distances are enough to spread seeds.
    """
    folded = np.zeros((_MOST_SEEDING_FEATURES, block.shape[1]))
    for first in range(0, len(block), len(folded)):
        some = slice(first, first + len(folded))
        offsets = block[some] - block[some, :1]
        folded[: len(offsets)] += offsets * factors[some, None]
    return folded


@kernel
def _choose(tiles: np.ndarray, odds: _Odds, draws: np.ndarray, chosen: np.ndarray) -> int:
    """Fill `chosen` with rows of `tiles` (tiles, features, TILE); return how many there are."""
    n_tiles, n_features, _ = tiles.shape
    for count in range(len(draws)):
        if odds.up_to_tile[n_tiles - 1] <= 0:
            return count
        own_tile, own_lane = _drawn(odds, draws[count])
        chosen[count] = own_tile * TILE + own_lane
        odds_so_far = 0.0
        for tile in range(n_tiles):
            sq_gaps = filled(np.float32(0), TILE)
            for feature in range(n_features):
                values = load(tiles, (tile * n_features + feature) * TILE, TILE)
                gaps = values - tiles[np.uint64(own_tile), feature, np.uint64(own_lane)]
                sq_gaps = multiply_add(gaps, gaps, sq_gaps)
            if count:
                before = load(odds.sq_gaps, tile * TILE, TILE)
                sq_gaps = where(sq_gaps < before, sq_gaps, before)
            store(odds.sq_gaps, tile * TILE, sq_gaps)
            odds_so_far += total(widened(sq_gaps) * load(odds.weights, tile * TILE, TILE))
            odds.up_to_tile[tile] = odds_so_far
    return len(draws)


@inlined
def _drawn(odds: _Odds, draw: float) -> tuple[int, int]:
    """Return the tile and lane of a row that has odds. `draw` is uniform in [0, 1)."""
    tile, last_tile = 0, len(odds.up_to_tile) - 1
    target = draw * odds.up_to_tile[last_tile]
    while tile < last_tile and odds.up_to_tile[tile] <= target:
        tile += 1
    reached, drawn_lane = odds.up_to_tile[tile - 1] if tile else 0.0, 0
    for lane in range(TILE):
        own = odds.weights[tile, lane] * odds.sq_gaps[tile, lane]
        if own > 0 and reached <= target:
            drawn_lane = lane
        reached += own
    return tile, drawn_lane
