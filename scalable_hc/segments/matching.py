"""Carries segment ids from one run to the next."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import pyarrow as pa

from scalable_hc.core.model import Level, Model
from scalable_hc.core.tree.cut import segment_of_leaf


def overlap(
    first: np.ndarray, second: np.ndarray, weights: np.ndarray, shape: tuple[int, int]
) -> np.ndarray:
    """Return the weight that each pair of groups shares."""
    cells = first.astype(np.int64) * shape[1] + second
    return np.bincount(cells, weights, shape[0] * shape[1]).reshape(shape)


def inherit_ids(
    model: Model,
    previous: Model,
    leaves: np.ndarray,
    previous_leaves: np.ndarray,
    weights: np.ndarray,
    unused_id: int,
) -> Model:
    """Give the model's segments the ids of the previous ones that they overlap most.

    The three arrays describe the same rows under both models.
    """

    def shared(k: int, before: int) -> np.ndarray:
        new = segment_of_leaf(model.tree.matrix, k)[leaves]
        old = segment_of_leaf(previous.tree.matrix, before)[previous_leaves]
        return overlap(new, old, weights, (k, before))

    levels = []
    for level in model.levels:
        levels.append(matched_level(level, previous.levels, shared, unused_id))
        unused_id = max(unused_id, int(levels[-1].ids.max()) + 1)
    return replace(model, levels=tuple(levels))


def matched_level(
    level: Level,
    previous: tuple[Level, ...],
    shared: Callable[[int, int], np.ndarray],
    unused_id: int,
) -> Level:
    """Match one to one with the previous level nearest in k; the rest get unused ids in order."""
    before = min(previous, key=lambda old: abs(old.k - level.k))
    weights = shared(level.k, before.k)
    new, old = _best_pairs(weights)
    ids = np.full(level.k, -1, np.int32)
    ids[new] = np.where(weights[new, old] > 0, before.ids[old], -1)
    unmatched = [at for at in np.argsort(level.ids) if ids[at] < 0]
    ids[unmatched] = unused_id + np.arange(len(unmatched))
    return Level(ids)


def _best_pairs(weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    if len(weights) > weights.shape[1]:
        return _best_pairs(weights.T)[::-1]
    # Where no two want the same partner, as between cuts of one tree, there is nothing to solve.
    wanted = weights.argmax(axis=1)
    if len(set(wanted)) == len(wanted):
        return np.arange(len(wanted)), wanted
    from scipy.optimize import linear_sum_assignment

    return linear_sum_assignment(weights, maximize=True)


def leaves_under(previous: Model, sample: pa.Table) -> np.ndarray | None:
    """Return the sample's leaves in the previous model; None if it has none of its features."""
    encoder = replace(previous.table_encoder, missing="median")
    absent = [c.name for c in encoder.features if not c.can_read(sample)]
    if len(absent) == len(encoder.features):
        return None
    sample = sample.drop_columns([name for name in absent if name in sample.column_names])
    for name in absent:
        sample = sample.append_column(name, pa.nulls(sample.num_rows))
    return previous.leaves.of_block(encoder.encode(sample).block)
