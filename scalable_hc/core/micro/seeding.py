"""k-means++: each centre is a row, drawn with odds of weight x squared distance to the others."""

from typing import NamedTuple

import numpy as np

from scalable_hc.core.micro.sample import Sample
from scalable_hc.native.compiling import inlined, kernel
from scalable_hc.native.simd import TILE, filled, load, multiply_add, store, total, where, widened

_MOST_FEATURES = 64
# The largest value is brought to this size, at which float32 holds both its square and fine gaps.
_SIZE = 2.0**40


class _Odds(NamedTuple):
    """By row, in tiles. Rows that only fill the last tile have no weight."""

    weights: np.ndarray  # (tiles, TILE)
    sq_gaps: np.ndarray  # float32 (tiles, TILE): to the nearest of the centres so far
    up_to_tile: np.ndarray  # (tiles,): the sum of the odds, through the end of each tile


def seed_centres(sample: Sample, n_centres: int, rng: np.random.Generator) -> np.ndarray:
    """Return rows that are spread out; fewer than `n_centres` if there are fewer distinct rows."""
    draws, chosen = rng.random(n_centres), np.empty(n_centres, np.int64)
    rough = _folded(sample.block, rng)
    padding = -len(sample) % TILE
    tiles = np.zeros((len(rough), len(sample) + padding), np.float32)
    np.multiply(rough, _SIZE / (max(rough.max(), -rough.min()) or 1), out=tiles[:, : len(sample)])
    tiles = np.ascontiguousarray(tiles.reshape(len(rough), -1, TILE).transpose(1, 0, 2))
    weights = np.append(sample.weights, np.zeros(padding)).reshape(-1, TILE)
    # The first centre goes by weight alone, so all rows start equally far.
    odds = _Odds(weights, np.ones(weights.shape, np.float32), np.cumsum(weights.sum(axis=1)))
    count = _choose(tiles, odds, draws, chosen)
    return np.ascontiguousarray(sample.block[:, chosen[:count]].T)


def _folded(block: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return the rows less the first, with many features added up into few under random signs.

    Rough distances are enough to spread seeds.
    """
    if len(block) <= _MOST_FEATURES:
        return block - block[:, :1]
    factors = rng.choice([-1, 1], len(block)) * rng.uniform(0.8, 1.2, len(block))
    folded = np.zeros((_MOST_FEATURES, block.shape[1]))
    for feature, values in enumerate(block):
        folded[feature % _MOST_FEATURES] += (values - values[0]) * factors[feature]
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
