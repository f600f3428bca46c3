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
from scalable_hc.core.recipe import Recipe
from scalable_hc.core.swaps import SwapSearch, cost
from scalable_hc.native.threads import on_threads

_SWAPS = 200
_CONTEST_ROWS = 16_384
_CONTEST_STEPS = 12
_FINAL_STEPS = 60
_STILL_SHARE = 0.001
# Borders creep, so a longer stride than k-means' own arrives in about half the steps.
_STRIDE = 1.7
_STEPS_INSIDE_CELLS = 2
_FEWEST_FEATURES = 12


class Converged(NamedTuple):
    points: np.ndarray  # (cells, features)
    sq_error: float
    shares: np.ndarray  # of the weight, by cell


def settle(sample: Sample, leaves: Leaves, matrix: np.ndarray, k: int, recipe: Recipe) -> np.ndarray:
    """Return the points (k, features) of the cells that settle a cut of the sample's tree."""
    search, seed, threads = SwapSearch(leaves, matrix), recipe.seed, recipe.threads
    entropy_factor = _entropy_factor(n_features=len(sample.block))
    arrangements = search.best(k, entropy_factor, _SWAPS, seed, most=recipe.rivals)
    starts = [leaves.means(cell_of_leaf) for cell_of_leaf in arrangements]
    if len(starts) > 1:
        some_rows = sample.at_most(_CONTEST_ROWS, np.random.default_rng(seed))
        rivals = on_threads(lambda at: converged(some_rows, at, _CONTEST_STEPS), starts, threads)
        costs = [cost(rival.sq_error, rival.shares, entropy_factor) for rival in rivals]
        starts = [rivals[np.argmin(costs)].points]
    return converged(sample, starts[0], threads=threads).points


def _entropy_factor(n_features: int) -> float:
    """By the error alone, splitting a large true group and joining two small ones would often win.

    With 2 / features, the cost is the likelihood of round Gaussian groups of unequal size. In few
    features that would favour lopsided segments where there are no groups at all, hence the bound.
    """
    return 2 / max(n_features, _FEWEST_FEATURES)


def converged(
    sample: Sample, points: np.ndarray, most_steps: int = _FINAL_STEPS, threads: int = 1
) -> Converged:
    """Take k-means steps until hardly a row changes its cell."""
    placement = sample.placed(Centres(points), threads)
    still = _STILL_SHARE * sample.weights.sum()
    for _ in range(most_steps - 1):
        means, before = stepped(sample, placement), placement.centre_of_row
        stride = _STRIDE if placement.sums.rows.all() else 1.0
        points = points + stride * (means - points)
        placement = sample.placed(Centres(points), threads)
        moved = sample.weights @ (placement.centre_of_row != before)
        if moved <= still and placement.sums.rows.all():
            break
    sums, means = placement.sums, stepped(sample, placement)
    beside_means = sums.weights @ ((placement.centroids - points) ** 2).sum(axis=1)
    sq_error = float(sums.sq_distances.sum() - beside_means)
    return Converged(means, sq_error, sums.weights / sums.weights.sum())


def centres_inside(
    cells: np.ndarray, sample: Sample, centroids: np.ndarray, weights: np.ndarray, threads: int
) -> Centres:
    """Return a centre for each of the weighted centroids, moved so that none spans two cells."""
    points = centroids.copy()
    cell_of_centre = Centres(cells).of_block(points.T)
    # A cell that holds no centroid takes the lightest one that another cell can spare.
    counts = np.bincount(cell_of_centre, minlength=len(cells))
    for cell in np.flatnonzero(counts == 0):
        spare = np.flatnonzero(counts[cell_of_centre] > 1)
        taken = spare[weights[spare].argmin()]
        counts[cell_of_centre[taken]] -= 1
        points[taken], cell_of_centre[taken], counts[cell] = cells[cell], cell, 1
    order = np.argsort(cell_of_centre, kind="stable")
    centres = Centres(points[order], Cells(cells, cell_of_centre[order]))
    for _ in range(_STEPS_INSIDE_CELLS):
        centres = Centres(sample.placed(centres, threads).centroids, centres.cells)
    return centres
