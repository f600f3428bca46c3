"""Moves settled cells so that their borders fall where an outcome changes.

k-means leaves each border halfway between two means. Here the cells' points go downhill on another
cost: the outcome's variance inside the cells, plus some of the features'. To give that cost a
slope, a row near a border counts a little for both sides. The outcome places no row afterwards.
"""

import numpy as np

from scalable_hc.cluster.micro.sample import Sample

_WORTH_OF_FEATURES = 0.5  # of all their variance, beside the outcome's
_MOST_STEPS, _STEPS_WITHOUT_GAIN = 60, 15
_STRIDE = 0.03  # in deviations of the features
_BLUR = 0.15  # of the usual lead of a row's nearest point over the next
_FAINTEST = -30  # as a log of belonging; products of fainter ones are slow
_MOMENTUM = 0.8
_MOST_ROWS, _MOST_ROWS_TIMES_CELLS, _MOST_VALUES = 16_000, 1 << 19, 1 << 21
_JUDGING_ONE_IN = 4


def steered_cells(sample: Sample, cells: np.ndarray, seed: int) -> np.ndarray:
    """Return the points (cells, features) after the step that serves other rows best.

    Those rows keep the steps from learning chance, as they would with many features or cells.
    """
    assert sample.outcome is not None
    most_rows = min(
        _MOST_ROWS, _MOST_ROWS_TIMES_CELLS // len(cells), _MOST_VALUES // len(sample.block)
    )
    rows = np.random.default_rng(seed).permutation(np.flatnonzero(~np.isnan(sample.outcome)))
    known, outcome = sample.take(rows[:most_rows]), sample.outcome[rows[:most_rows]]
    if not 1 < len(cells) <= len(known) // _JUDGING_ONE_IN or not np.ptp(outcome):
        return cells

    origin = known.block.mean(axis=1)
    block = known.block - origin[:, None]
    unit = block.std() or 1
    block, points = (block / unit).astype(np.float32), ((cells - origin) / unit).astype(np.float32)
    outcome = (outcome - outcome.mean()) / outcome.std()
    values = np.vstack(
        [outcome, block * np.sqrt(_WORTH_OF_FEATURES / len(block))], dtype=np.float32
    )
    nearest, next_nearest = np.partition(_remoteness(points, block), 1, axis=0)[:2]
    blur = _BLUR * (np.median(next_nearest - nearest) or 1)
    shares = (known.weights / known.weights.mean()).astype(np.float32)
    judges = np.arange(len(known)) % _JUDGING_ONE_IN == 0

    best, best_step, lowest_cost, velocity = cells, 0, np.inf, np.zeros_like(points)
    for step in range(_MOST_STEPS):
        remoteness = _remoteness(points, block)
        belonging = np.exp(((remoteness.min(axis=0) - remoteness) / blur).clip(_FAINTEST))
        belonging /= belonging.sum(axis=0)
        weights = belonging * np.where(judges, 0, shares)
        means = weights @ values.T / weights.sum(axis=1, keepdims=True).clip(1e-30)
        errors = _remoteness(means, values)  # of each row, if it were in each cell

        cell_of_row = remoteness.argmin(axis=0)
        cost = shares[judges] @ errors[cell_of_row[judges], judges]
        if cost < lowest_cost and np.bincount(cell_of_row, minlength=len(cells)).all():
            best, best_step, lowest_cost = origin + unit * points, step, cost
        if step - best_step > _STEPS_WITHOUT_GAIN:
            break

        # A point moves towards the rows at its border that its cell would serve better.
        pulls = weights * ((belonging * errors).sum(axis=0) - errors)
        downhill = pulls @ block.T - pulls.sum(axis=1, keepdims=True) * points
        downhill /= np.sqrt(np.mean(downhill**2)) or 1
        velocity = _MOMENTUM * velocity + (1 - _MOMENTUM) * downhill
        points = points + _STRIDE * velocity
    return best


def _remoteness(points: np.ndarray, block: np.ndarray) -> np.ndarray:
    """Return squared distances (points, rows), less each row's squared length."""
    return (points**2).sum(axis=1, keepdims=True) - 2 * points @ block
