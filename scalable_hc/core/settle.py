"""Settles a cut: turns its segments into cells with straight borders that no seed decides.

Swaps find good arrangements of the cells on the leaves, which is cheap but coarse. The best few
then compete on real rows, and k-means on the whole sample finishes the winner.
"""

from typing import NamedTuple

import numpy as np

from scalable_hc.core.leaves import Leaves
from scalable_hc.core.micro.centres import Cells, Centres
from scalable_hc.core.micro.kmeans import stepped
from scalable_hc.core.micro.sample import Sample
from scalable_hc.core.micro.seeding import seed_centres
from scalable_hc.core.micro.sums import CentreSums
from scalable_hc.core.recipe import Recipe
from scalable_hc.core.swaps import SwapSearch, cost
from scalable_hc.native.threads import on_threads

_SWAPS = 200
_FEWEST_CONTEST_ROWS, _CONTEST_VALUES = 8_192, 1 << 19
_CONTEST_STEPS = 12
_FEWEST_FINAL_STEPS, _MOST_FINAL_STEPS = 8, 60
# In multiplications. Many hundreds of cells never come to rest, and late steps gain under 0.1%.
_FINAL_WORK = 1 << 35
_STILL_SHARE = 0.001
# Borders creep, so a longer stride than k-means' own arrives in about half the steps.
_STRIDE = 1.7
_STEPS_INSIDE_CELLS = 4
_SEEDING_ROWS_PER_CENTRE = 64
_FEWEST_FEATURES = 12


class Converged(NamedTuple):
    points: np.ndarray  # (cells, features)
    sq_error: float
    shares: np.ndarray  # of the weight, by cell


def settle(
    sample: Sample, leaves: Leaves, matrix: np.ndarray, k: int, recipe: Recipe
) -> np.ndarray:
    """Return the points (k, features) of the cells that settle a cut of the sample's tree."""
    search, seed, threads = SwapSearch(leaves, matrix), recipe.seed, recipe.threads
    entropy_factor = _entropy_factor(n_features=len(sample.block))
    arrangements = search.best(k, entropy_factor, _SWAPS, seed, most=recipe.rivals)
    starts = [leaves.means(cell_of_leaf) for cell_of_leaf in arrangements]
    if len(starts) > 1:
        n_rows = max(_FEWEST_CONTEST_ROWS, _CONTEST_VALUES // len(sample.block))
        some_rows = sample.at_most(n_rows, np.random.default_rng(seed))
        rivals = on_threads(lambda at: converged(some_rows, at, _CONTEST_STEPS), starts, threads)
        costs = [cost(rival.sq_error, rival.shares, entropy_factor) for rival in rivals]
        starts = [rivals[np.argmin(costs)].points]
    affordable = _FINAL_WORK // (k * sample.block.size)
    steps = min(max(affordable, _FEWEST_FINAL_STEPS), _MOST_FINAL_STEPS)
    return converged(sample, starts[0], steps, threads).points


def _entropy_factor(n_features: int) -> float:
    """By the error alone, splitting a large true group and joining two small ones would often win.

    With 2 / features, the cost is the likelihood of round Gaussian groups of unequal size. In few
    features that would favour lopsided segments where there are no groups at all, hence the bound.
    """
    return 2 / max(n_features, _FEWEST_FEATURES)


def converged(
    sample: Sample, points: np.ndarray, most_steps: int = _MOST_FINAL_STEPS, threads: int = 1
) -> Converged:
    """Take k-means steps until hardly a row changes its cell."""
    placement = sample.placed(Centres(points), threads)
    still = _STILL_SHARE * sample.weights.sum()
    for _ in range(most_steps - 1):
        means, before = stepped(sample, placement), placement.centre_of_row
        stride = _STRIDE if placement.sums.rows.all() else 1.0
        points = points + stride * (means - points)
        placement = sample.placed(Centres(points), threads)
        moved = sample.weights[placement.centre_of_row != before].sum()
        if moved <= still and placement.sums.rows.all():
            break
    sums, means = placement.sums, stepped(sample, placement)
    beside_means = sums.weights @ ((placement.centroids - points) ** 2).sum(axis=1)
    sq_error = float(sums.sq_distances.sum() - beside_means)
    return Converged(means, sq_error, sums.weights / sums.weights.sum())


def centres_inside(cells: np.ndarray, sample: Sample, n_centres: int, recipe: Recipe) -> Centres:
    """Return up to `n_centres` centres, each of which takes rows from one cell only."""
    rng = np.random.default_rng(recipe.seed)
    placement = sample.placed(Centres(cells), recipe.threads)
    by_cell = np.argsort(placement.centre_of_row, kind="stable")
    rows_of_cell = np.split(by_cell, np.cumsum(placement.sums.rows)[:-1])
    seeds = []
    for cell, quota in enumerate(_quotas(placement.sums, n_centres)):
        rows = rng.permutation(rows_of_cell[cell])[: _SEEDING_ROWS_PER_CENTRE * quota]
        seeds.append(seed_centres(sample.take(rows), quota, rng) if len(rows) else cells[[cell]])
    cell_of_centre = np.repeat(np.arange(len(cells)), [len(points) for points in seeds])
    centres = Centres(np.concatenate(seeds), Cells(cells, cell_of_centre))
    for _ in range(_STEPS_INSIDE_CELLS):
        centres = Centres(sample.placed(centres, recipe.threads).centroids, centres.cells)
    return centres


def _quotas(cells: CentreSums, n_centres: int) -> np.ndarray:
    """Share out the centres: one for each cell, and the rest by its rows and its squared error.

    A row is compared with every centre of its cell, so large cells get less than their full share.
    """
    need = cells.weights / cells.weights.sum() + cells.sq_distances / (
        cells.sq_distances.sum() or 1
    )
    quotas = np.ones(len(need), np.int64)
    # What a cell has too few rows for goes to the others.
    while quotas.sum() < n_centres and (quotas < cells.rows).any():
        claims = np.cumsum(np.sqrt(need) * (quotas < cells.rows))
        bounds = np.round((n_centres - quotas.sum()) * claims / claims[-1]).astype(np.int64)
        quotas = np.minimum(quotas + np.diff(bounds, prepend=0), cells.rows.clip(1))
    return quotas
