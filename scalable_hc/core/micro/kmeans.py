"""Weighted mini-batch k-means on nested batches, seeded by k-means++.

It runs on the package's own search: fitting 512 centres takes less time than importing
scikit-learn's MiniBatchKMeans. Light centres are never moved onto random rows, which would
erase rare groups.
"""

import numpy as np

from scalable_hc.core.micro.centres import Centres
from scalable_hc.core.micro.sample import Placement, Sample
from scalable_hc.core.micro.seeding import seed_centres

_FIRST_BATCH_PER_CENTRE = 32
_SMALLEST_BATCH = 8192
_STEPS_PER_BATCH = 3
_FEWEST_STEPS = 12
# Centres that will be moved again get no more than about this many multiplications.
_ROUGH_WORK = 1 << 31
_FEWEST_ROUGH_STEPS = 2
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
