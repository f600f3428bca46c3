"""Weighted mini-batch k-means on nested batches, seeded by k-means++.

It runs on the package's own search: fitting 512 centres takes less time than importing
scikit-learn's MiniBatchKMeans. Light centres are never moved onto random rows, which would
erase rare groups.
"""

import numpy as np

from scalable_hc.core.micro.centres import Centres
from scalable_hc.core.micro.sample import Placement, Sample
from scalable_hc.native.compiling import kernel

_FIRST_BATCH_PER_CENTRE = 32
_SMALLEST_BATCH = 8192
_STEPS_PER_BATCH = 3
_FEWEST_STEPS = 12
# Centres that will be moved again get no more than about this many multiplications.
_ROUGH_WORK = 1 << 31
_FEWEST_ROUGH_STEPS = 2
_SEEDING_FEATURES = 64
_STEPS_BY_DENSITY = 2


def fit_centres(
    sample: Sample, n_centres: int, seed: int, threads: int = 1, rough: bool = False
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
        affordable = _ROUGH_WORK // (sum(sizes) * n_centres * len(sample.block))
        steps = min(steps, max(_FEWEST_ROUGH_STEPS, affordable))
    points = np.empty((0, len(sample.block)))
    for size in sizes:
        batch = sample if size == len(sample) else sample.take(np.sort(shuffled[:size]))
        if len(points) < n_centres:
            points = seed_centres(batch, n_centres, rng)
        for _ in range(steps):
            points = stepped(batch, batch.placed(Centres(points), threads))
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


def stepped(sample: Sample, placement: Placement) -> np.ndarray:
    """Return the centres after a k-means step. One left empty moves to the worst-served row."""
    points = placement.centroids.copy()
    empty = np.flatnonzero(placement.sums.weights == 0)
    if len(empty):
        errors = sample.weights * placement.sq_distance_of_row
        worst = np.argsort(-errors, kind="stable")[: len(empty)]
        points[empty[: len(worst)]] = sample.block[:, worst].T
    return points


def seed_centres(sample: Sample, n_centres: int, rng: np.random.Generator) -> np.ndarray:
    """Return rows that are spread out, by k-means++; fewer if there are fewer distinct rows."""
    block, weights, draws = sample.block, sample.weights, rng.random(n_centres)
    centred = block - block[:, :1]
    if len(block) > _SEEDING_FEATURES:
        # Rough distances are enough to spread seeds, so features are folded with random signs.
        centred *= rng.choice([-1, 1], (len(block), 1)) * rng.uniform(0.8, 1.2, (len(block), 1))
        centred = np.array([centred[n::_SEEDING_FEATURES].sum(0) for n in range(_SEEDING_FEATURES)])
    narrow = (centred * (2.0**40 / (np.abs(centred).max() or 1))).astype(np.float32, order="C")
    chosen = np.empty(len(draws), np.int64)
    sq_gaps = np.full(len(weights), np.inf, np.float32)
    count = _seed(narrow, weights, draws, chosen, sq_gaps, sq_gaps.copy(), np.cumsum(weights))
    return np.ascontiguousarray(block[:, chosen[:count]].T)


@kernel
def _seed(
    block: np.ndarray,
    weights: np.ndarray,
    draws: np.ndarray,
    chosen: np.ndarray,
    sq_gaps: np.ndarray,
    sq_distances: np.ndarray,
    odds: np.ndarray,
) -> int:
    """Choose rows with odds of weight x squared distance to those chosen; return how many."""
    n_features, n_rows = block.shape
    for count in range(len(draws)):
        if odds[n_rows - 1] <= 0:
            return count
        pick, target = 0, draws[count] * odds[n_rows - 1]
        while pick < n_rows - 1 and odds[pick] <= target:
            pick += 1
        chosen[count] = pick
        for row in range(n_rows):
            sq_distances[row] = 0
        for feature in range(n_features):
            values, picked = block[feature], block[feature, pick]
            for row in range(n_rows):
                sq_distances[row] += (values[row] - picked) * (values[row] - picked)
        total = 0.0
        for row in range(n_rows):
            sq_gaps[row] = min(sq_gaps[row], sq_distances[row])
            total += weights[row] * sq_gaps[row]
            odds[row] = total
    return len(draws)
