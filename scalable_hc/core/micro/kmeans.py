"""Weighted mini-batch k-means on nested batches, seeded by k-means++.

It runs on the package's own search: fitting 512 centres takes less time than importing
scikit-learn's MiniBatchKMeans. Light centres are never moved onto random rows, which would
erase rare groups.
"""

from functools import partial

import numpy as np

from scalable_hc.core.micro.nearest import CentreSearch
from scalable_hc.core.micro.sums import CentreSums
from scalable_hc.native.compiling import kernel
from scalable_hc.native.threads import on_threads

_FIRST_BATCH_PER_CENTRE = 32
_SMALLEST_BATCH = 8192
_STEPS_PER_BATCH = 3
_FEWEST_STEPS = 12
_PRODUCTS_PER_TASK = 1 << 27
_MOST_PARTS = 8
_SEEDING_FEATURES = 64


def fit_centres(
    block: np.ndarray, weights: np.ndarray, n_centres: int, seed: int, threads: int = 1
) -> np.ndarray:
    """Return up to `n_centres` centres (centres, features) for rows of positive weight.

    Each batch doubles the one before and holds it, and the last is all the rows. There are fewer
    centres only where there are fewer distinct rows.
    """
    rng = np.random.default_rng(seed)
    shuffled = rng.permutation(len(weights))
    sizes = [min(len(weights), max(_SMALLEST_BATCH, _FIRST_BATCH_PER_CENTRE * n_centres))]
    while sizes[-1] < len(weights):
        sizes.append(min(len(weights), 2 * sizes[-1]))
    steps = max(_STEPS_PER_BATCH, _FEWEST_STEPS // len(sizes))
    centres = None
    for size in sizes:
        rows = np.sort(shuffled[:size])
        batch = block if size == len(weights) else block.take(rows, axis=1)
        if centres is None or len(centres) < n_centres:
            centres = _seeds(batch, weights[rows], rng.random(n_centres))
        centres = improve(batch, weights[rows], centres, steps, threads)
    assert centres is not None
    return centres


def improve(
    block: np.ndarray, weights: np.ndarray, centres: np.ndarray, steps: int, threads: int
) -> np.ndarray:
    """Take up to `steps` k-means steps. A centre left empty moves to the worst-served row."""
    # The parts do not depend on the threads, and so neither do the sums.
    n_parts = int(np.clip(len(weights) * centres.size // _PRODUCTS_PER_TASK, 1, _MOST_PARTS))
    blocks = map(np.ascontiguousarray, np.array_split(block, n_parts, axis=1))
    parts = list(zip(blocks, np.array_split(weights, n_parts), strict=True))
    for _ in range(steps):
        step = partial(_summarise, CentreSearch(centres), len(centres))
        (sums, *others), errors = zip(*on_threads(step, parts, threads), strict=True)
        for other in others:
            sums.merge(other)
        before, centres = centres, sums.centroids(centres)
        if len(empty := np.flatnonzero(sums.weights == 0)):
            worst = np.argsort(-np.concatenate(errors), kind="stable")[: len(empty)]
            centres[empty[: len(worst)]] = block[:, worst].T
        if np.array_equal(before, centres):
            break
    return centres


def _summarise(
    search: CentreSearch, n_centres: int, part: tuple[np.ndarray, np.ndarray]
) -> tuple[CentreSums, np.ndarray]:
    block, weights = part
    found = search(block)
    return CentreSums.of(block, weights, found, n_centres), weights * found.sq_distance


def _seeds(block: np.ndarray, weights: np.ndarray, draws: np.ndarray) -> np.ndarray:
    centred = block - block[:, :1]
    if len(block) > _SEEDING_FEATURES:
        # Rough distances are enough to spread seeds, so features are folded with random signs.
        rng = np.random.default_rng(0)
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
