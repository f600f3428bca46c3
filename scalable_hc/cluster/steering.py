"""Moves settled cells so that their borders fall where an outcome changes.

k-means leaves each border halfway between two means. Here the cells' points go downhill on another
cost: the outcome's variance inside the cells, plus some of the features'. To give that cost a
slope, a row near a border counts a little for both sides. The outcome places no row afterwards.
"""

import numpy as np

from scalable_hc.cluster.micro.sample import Sample

_WORTH_OF_FEATURES = 0.5  # of all their variance, beside the outcome's
_STEPS = 60
_STRIDE = 0.03  # in deviations of the features
_BLUR = 0.15  # of the usual lead of a row's nearest point over the next
_MOMENTUM = 0.8
_MOST_ROWS, _MOST_ROWS_TIMES_CELLS = 16_000, 1 << 19
_JUDGING_ONE_IN = 4


def steered_cells(sample: Sample, cells: np.ndarray, seed: int) -> np.ndarray:
    """Return the points (cells, features) after the step that serves other rows best.

    Those rows keep the steps from learning chance, as they would with many features or cells.
    """
    assert sample.outcome is not None
    most_rows = min(_MOST_ROWS, _MOST_ROWS_TIMES_CELLS // len(cells))
    rows = np.random.default_rng(seed).permutation(np.flatnonzero(~np.isnan(sample.outcome)))
    known, outcome = sample.take(rows[:most_rows]), sample.outcome[rows[:most_rows]]
    if not 1 < len(cells) <= len(known) // _JUDGING_ONE_IN or not np.ptp(outcome):
        return cells

    origin = known.block.mean(axis=1)
    block = known.block - origin[:, None]
    unit, points = block.std() or 1, cells - origin
    outcome = (outcome - outcome.mean()) / outcome.std()
    values = np.vstack([outcome, block / unit * np.sqrt(_WORTH_OF_FEATURES / len(block))])
    nearest, next_nearest = np.partition(_remoteness(points, block), 1, axis=0)[:2]
    blur = _BLUR * (np.median(next_nearest - nearest) or unit**2)
    judges = np.arange(len(known)) % _JUDGING_ONE_IN == 0

    best, lowest_cost, velocity = cells, np.inf, np.zeros_like(points)
    for _ in range(_STEPS):
        remoteness = _remoteness(points, block)
        belonging = np.exp((remoteness.min(axis=0) - remoteness) / blur)
        belonging /= belonging.sum(axis=0)
        weights = belonging * np.where(judges, 0, known.weights)
        means = weights @ values.T / weights.sum(axis=1, keepdims=True).clip(1e-300)
        errors = _remoteness(means, values)  # of each row, if it were in each cell

        cell_of_row = remoteness.argmin(axis=0)
        cost = known.weights[judges] @ errors[cell_of_row[judges], judges]
        if cost < lowest_cost and np.bincount(cell_of_row, minlength=len(cells)).all():
            best, lowest_cost = points + origin, cost

        # A point moves towards the rows at its border that its cell would serve better.
        pulls = weights * ((belonging * errors).sum(axis=0) - errors)
        downhill = pulls @ block.T - pulls.sum(axis=1, keepdims=True) * points
        downhill /= np.sqrt(np.mean(downhill**2)) or 1
        velocity = _MOMENTUM * velocity + (1 - _MOMENTUM) * downhill
        points = points + _STRIDE * unit * velocity
    return best


def _remoteness(points: np.ndarray, block: np.ndarray) -> np.ndarray:
    """Return squared distances (points, rows), less each row's squared length."""
    return (points**2).sum(axis=1, keepdims=True) - 2 * points @ block
