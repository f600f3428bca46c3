"""Settles a cut: turns its segments into cells with straight borders that no seed decides.

Swaps find good arrangements of the cells on the leaves, which is cheap but coarse. The best few
then compete on real rows, and k-means on the whole sample finishes the winner.
"""

from typing import NamedTuple

import numpy as np

from scalable_hc.cluster.groups import group_sums, grouped
from scalable_hc.cluster.leaves import Leaves
from scalable_hc.cluster.micro.centres import Cells, Centres, CentreSums
from scalable_hc.cluster.micro.kmeans import Luck, seed_centres
from scalable_hc.cluster.micro.sample import Sample
from scalable_hc.cluster.micro.steps import Steps
from scalable_hc.cluster.recipe import Recipe
from scalable_hc.cluster.steering import steered_cells
from scalable_hc.cluster.tree.cut import segment_of_leaf
from scalable_hc.native.compiling import inlined, inner_kernel, kernel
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
# By the error alone, splitting a large true group and joining two small ones would often win. With
# an entropy factor of 2 / features, the cost is the likelihood of round Gaussian groups of unequal
# size. In few features that would favour lopsided segments where there are no groups at all.
_FEWEST_FEATURES = 12

_MOST_STEPS_PER_SWAP = 20
# All pairs' products are kept, so more leaves than this are first merged along their tree.
_MOST_POINTS = 1024
_CLEAR_DIFFERENCE = 0.1


class Converged(NamedTuple):
    points: np.ndarray  # (cells, features)
    sq_error: float
    shares: np.ndarray  # of the weight, by cell


def settle(
    sample: Sample, leaves: Leaves, matrix: np.ndarray, k: int, recipe: Recipe
) -> np.ndarray:
    """Return the points (k, features) of the cells that settle a cut of the sample's tree."""
    search, seed, threads = SwapSearch(leaves, matrix), recipe.seed, recipe.threads
    entropy_factor = 2 / max(len(sample.block), _FEWEST_FEATURES)
    arrangements = search.best(k, entropy_factor, _SWAPS, seed, most=recipe.rivals)
    starts = [leaves.means(cell_of_leaf) for cell_of_leaf in arrangements]
    if len(starts) > 1:
        n_rows = max(_FEWEST_CONTEST_ROWS, _CONTEST_VALUES // len(sample.block))
        some_rows = sample.at_most(n_rows, np.random.default_rng(seed))
        rivals = on_threads(lambda at: converged(some_rows, at, _CONTEST_STEPS), starts, threads)
        costs = [_cost(rival.sq_error, rival.shares, entropy_factor) for rival in rivals]
        starts = [rivals[np.argmin(costs)].points]
    affordable = _FINAL_WORK // (k * sample.block.size)
    steps = min(max(affordable, _FEWEST_FINAL_STEPS), _MOST_FINAL_STEPS)
    cells = converged(sample, starts[0], steps, threads).points
    return cells if sample.outcome is None else steered_cells(sample, cells, seed)


def converged(
    sample: Sample, points: np.ndarray, most_steps: int = _MOST_FINAL_STEPS, threads: int = 1
) -> Converged:
    """Take k-means steps until hardly a row changes its cell."""
    steps, total_weight = Steps(sample, len(points), threads), sample.weights.sum()
    means = steps.means(points)
    for _ in range(most_steps - 1):
        points = points + (_STRIDE if steps.weights.all() else 1.0) * (means - points)
        means = steps.means(points)
        if steps.moved_weight <= _STILL_SHARE * total_weight and steps.weights.all():
            break
    beside_means = steps.weights @ ((means - points) ** 2).sum(axis=1)
    sq_error = float(steps.sq_errors().sum() - beside_means)
    return Converged(means, sq_error, steps.weights / total_weight)


def centres_inside(cells: np.ndarray, sample: Sample, n_centres: int, recipe: Recipe) -> Centres:
    """Return up to `n_centres` centres, each of which takes rows from one cell only."""
    rng = np.random.default_rng(recipe.seed)
    placement = sample.placed(Centres(cells), recipe.threads)
    in_order = np.argsort(placement.centre_of_row, kind="stable")
    rows_of_cell = np.split(in_order, np.cumsum(placement.sums.rows)[:-1])
    drawn = [
        (rng.permutation(rows), Luck.drawn(quota, len(sample.block), rng) if len(rows) else None)
        for rows, quota in zip(rows_of_cell, _quotas(placement.sums, n_centres), strict=True)
    ]

    def points_of(cell: int) -> np.ndarray:
        rows, luck = drawn[cell]
        if luck is None or len(luck.draws) == 1:
            return placement.centroids[[cell]]
        own, n_seeding = sample.take(np.sort(rows)), _SEEDING_ROWS_PER_CENTRE * len(luck.draws)
        points = seed_centres(
            own if len(rows) <= n_seeding else sample.take(rows[:n_seeding]), luck
        )
        steps = Steps(own, len(points))
        for _ in range(_STEPS_INSIDE_CELLS):
            points = steps.means(points)
        return points

    by_cell = on_threads(points_of, range(len(cells)), recipe.threads)
    cell_of_centre = np.repeat(np.arange(len(cells)), [len(points) for points in by_cell])
    return Centres(np.concatenate(by_cell), Cells(cells, cell_of_centre))


def _quotas(cells: CentreSums, n_centres: int) -> np.ndarray:
    """Share out the centres: one for each cell, and the rest by its rows and its squared error.

    A row is compared with every centre of its cell, so large cells get less than their full share.
    """
    share_of_error = cells.sq_distances / (cells.sq_distances.sum() or 1)
    need = cells.weights / cells.weights.sum() + share_of_error
    quotas = np.ones(len(need), np.int64)
    # What a cell has too few rows for goes to the others.
    while quotas.sum() < n_centres and (quotas < cells.rows).any():
        claims = np.cumsum(np.sqrt(need) * (quotas < cells.rows))
        bounds = np.round((n_centres - quotas.sum()) * claims / claims[-1]).astype(np.int64)
        quotas = np.minimum(quotas + np.diff(bounds, prepend=0), cells.rows.clip(1))
    return quotas


class _Optima(NamedTuple):
    """The result of each trial. One that left a cell empty has an infinite cost."""

    cell_of_point: np.ndarray  # (trials, points)
    costs: np.ndarray


class _DotProducts(NamedTuple):
    products: np.ndarray  # (points, points): their dot products
    shares: np.ndarray  # of the weight
    total_error: float  # of all rows around the origin, per unit of weight
    entropy_factor: float


class _Arrangement(NamedTuple):
    of_point: np.ndarray
    counts: np.ndarray
    shares: np.ndarray
    products: np.ndarray  # (cells, points): each point's product with the cell's weighted sum
    sq_sums: np.ndarray  # the squared length of that sum


class _Step(NamedTuple):
    nearest: np.ndarray
    scores: np.ndarray  # the squared distance to that cell, less the point's squared length


class SwapSearch:
    """Searches for good cells among the leaves of a tree, starting from the tree's cuts.

    k-means stops in the nearest local optimum, which depends on the seed. A swap moves one centre
    to a badly served point and lets k-means settle again, and the best result so far is built on.

    A centre is always the mean of some points, so its distances follow from the points' dot
    products alone. A step therefore costs the same for any number of features.
    """

    def __init__(self, leaves: Leaves, matrix: np.ndarray) -> None:
        self._matrix = matrix
        self._point_of_leaf = segment_of_leaf(matrix, min(len(leaves), _MOST_POINTS))
        total_weight = leaves.weights.sum()
        self._shares = grouped(leaves.weights, self._point_of_leaf) / total_weight
        points = leaves.means(self._point_of_leaf)
        centred = points - self._shares @ points
        self._products = centred @ centred.T
        self._total_error = float(leaves.total_sq_error() / total_weight)

    def best(
        self, k: int, entropy_factor: float, n_swaps: int, seed: int, most: int = 1
    ) -> list[np.ndarray]:
        """Return up to `most` clearly different ways to give each leaf a cell, the best first."""
        cut = segment_of_leaf(self._matrix, k)
        if not 1 < k <= len(self._shares) // 2:
            return [cut]
        start = np.empty(len(self._shares), np.int64)
        start[self._point_of_leaf] = cut
        draws = np.random.default_rng([seed, k]).random((1 + n_swaps, 2))
        optima = self._optima(start, entropy_factor, draws)
        costs, trials = np.unique(optima.costs.round(9), return_index=True)
        chosen: list[np.ndarray] = []
        for trial in trials[np.isfinite(costs)]:
            cells = optima.cell_of_point[trial].astype(np.int64)
            if all(self._difference(cells, other, k) > _CLEAR_DIFFERENCE for other in chosen):
                chosen.append(cells)
            if len(chosen) == most:
                break
        return [cells[self._point_of_leaf] for cells in chosen] or [cut]

    def _optima(self, start: np.ndarray, entropy_factor: float, draws: np.ndarray) -> _Optima:
        points = _DotProducts(self._products, self._shares, self._total_error, entropy_factor)
        products = group_sums(self._products, self._shares, start)
        with_own_cell = products[start, np.arange(len(start))]
        best = _Arrangement(
            of_point=start,
            counts=np.bincount(start),
            shares=np.bincount(start, self._shares),
            products=products,
            sq_sums=np.bincount(start, self._shares * with_own_cell),
        )
        trial = _Arrangement(*(array.copy() for array in best))
        step = _Step(start.copy(), np.empty(len(start)))
        optima = _Optima(np.empty((len(draws), len(start)), np.int16), np.empty(len(draws)))
        _run_trials(points, best, trial, step, draws, optima)
        return optima

    def _difference(self, cells: np.ndarray, others: np.ndarray, k: int) -> float:
        """Return the share of the weight that lies outside each cell's main counterpart."""
        shared = np.bincount(cells * k + others, self._shares, k * k).reshape(k, k)
        return 1 - min(shared.max(axis=0).sum(), shared.max(axis=1).sum())


@kernel
def _run_trials(
    points: _DotProducts,
    best: _Arrangement,
    trial: _Arrangement,
    step: _Step,
    draws: np.ndarray,
    optima: _Optima,
) -> None:
    """Fill `optima`. The first trial is k-means from `best`, with no swap."""
    k, lowest_cost = len(best.shares), np.inf
    for number in range(len(draws)):
        _copy(best, trial)
        moved_cell = int(draws[number, 0] * k) if number else -1
        target = _badly_served(points, trial, draws[number, 1])
        for _ in range(_MOST_STEPS_PER_SWAP):
            _find_nearest(points, trial, moved_cell, target, step)
            moved_cell = -1
            if not _move_points(points, trial, step.nearest):
                break
        optima.costs[number] = _cost_of(points, trial)
        for point in range(len(trial.of_point)):
            optima.cell_of_point[number, point] = trial.of_point[point]
        if optima.costs[number] < lowest_cost:
            lowest_cost = optima.costs[number]
            _copy(trial, best)


@inner_kernel
def _copy(source: _Arrangement, target: _Arrangement) -> None:
    for point in range(len(source.of_point)):
        target.of_point[point] = source.of_point[point]
    for cell in range(len(source.shares)):
        target.counts[cell] = source.counts[cell]
        target.shares[cell] = source.shares[cell]
        target.sq_sums[cell] = source.sq_sums[cell]
        for point in range(len(source.of_point)):
            target.products[cell, point] = source.products[cell, point]


@inlined
def _error_of(points: _DotProducts, cells: _Arrangement, point: int) -> float:
    cell = cells.of_point[point]
    share = cells.shares[cell]
    to_mean = cells.sq_sums[cell] / share / share - 2 * cells.products[cell, point] / share
    return points.shares[point] * max(0.0, points.products[point, point] + to_mean)


@inner_kernel
def _badly_served(points: _DotProducts, cells: _Arrangement, draw: float) -> int:
    """Return a point, with odds of its squared error. `draw` is uniform in [0, 1)."""
    n_points, total = len(points.shares), 0.0
    for point in range(n_points):
        total += _error_of(points, cells, point)
    left = draw * total
    for point in range(n_points):
        left -= _error_of(points, cells, point)
        if left < 0:
            return point
    return n_points - 1


@inner_kernel
def _find_nearest(
    points: _DotProducts, cells: _Arrangement, moved_cell: int, target: int, step: _Step
) -> None:
    """Find each point's nearest mean, as if that of `moved_cell` lay on the point `target`."""
    nearest, scores = step
    for point in range(len(scores)):
        scores[point] = np.inf
    for cell in range(len(cells.shares)):
        products, share, sq_sum = cells.products[cell], cells.shares[cell], cells.sq_sums[cell]
        if cell == moved_cell:
            products, share, sq_sum = points.products[target], 1.0, points.products[target, target]
        elif not cells.counts[cell]:
            continue
        sq_length, factor = sq_sum / share / share, -2 / share
        for point in range(len(scores)):
            score = sq_length + factor * products[point]
            is_nearer = score < scores[point]
            scores[point] = score if is_nearer else scores[point]
            nearest[point] = cell if is_nearer else nearest[point]


@inner_kernel
def _move_points(points: _DotProducts, cells: _Arrangement, nearest: np.ndarray) -> bool:
    """Put each point in its nearest cell; return whether any moved."""
    any_moved = False
    for point in range(len(nearest)):
        if nearest[point] != cells.of_point[point]:
            _move_point(points, cells, point, nearest[point])
            any_moved = True
    return any_moved


@inlined
def _move_point(points: _DotProducts, cells: _Arrangement, point: int, target: int) -> None:
    source, share, own = cells.of_point[point], points.shares[point], points.products[point]
    of_source, of_target = cells.products[source], cells.products[target]
    cells.sq_sums[source] += share * (share * own[point] - 2 * of_source[point])
    cells.sq_sums[target] += share * (share * own[point] + 2 * of_target[point])
    cells.shares[source] -= share
    cells.shares[target] += share
    cells.counts[source] -= 1
    cells.counts[target] += 1
    cells.of_point[point] = target
    for other in range(len(own)):
        change = share * own[other]
        of_source[other] -= change
        of_target[other] += change


@inner_kernel
def _cost_of(points: _DotProducts, cells: _Arrangement) -> float:
    sq_error = points.total_error
    for cell in range(len(cells.shares)):
        if not cells.counts[cell] or cells.shares[cell] <= 0:
            return np.inf
        sq_error -= cells.sq_sums[cell] / cells.shares[cell]
    return _cost(sq_error, cells.shares, points.entropy_factor)


@kernel
def _cost(sq_error: float, shares: np.ndarray, entropy_factor: float) -> float:
    """Return how bad a segmentation is: its log squared error, plus a price on even shares."""
    entropy = 0.0
    for share in shares:
        if share > 0:
            entropy -= share * np.log(share)
    return np.log(max(sq_error, 1e-300)) + entropy_factor * entropy
