"""Ids and names for a fresh tree's segments, by the rows that they share with the earlier ones."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from scalable_hc import limits
from scalable_hc.cluster.equal_rows import RowFinder
from scalable_hc.cluster.micro.sample import Sample
from scalable_hc.cluster.neighbours.products import NOBODY
from scalable_hc.cluster.segmentation import Segmentation
from scalable_hc.errors import listing
from scalable_hc.identity.memory import ids_by_key, including, with_origin
from scalable_hc.model import Model, UsedIds

# A name lasts where the rows in common are this much of both the old segment and the new.
_MOSTLY = 2 / 3


class SharedRows(NamedTuple):
    """The same rows, or groups of them, in the leaves of two models."""

    leaves: np.ndarray
    previous_leaves: np.ndarray
    weights: np.ndarray


def after_fit(
    model: Model, previous: Model, rows: pa.Table, sample: Sample, in_store: UsedIds
) -> Model:
    """Return a fresh model with the published segments' ids and names, where they continue.

    `rows` are some of today's, and `sample` is the same rows as the fresh model encodes them.
    """
    # A sample would miss most of very many segments.
    shared = _equal_leaves(model, previous) if model.finest.k > limits.SEGMENTS else None
    if shared is None:
        leaves = model.leaves.of_block(sample.block)
        shared = _in_both_models(leaves, previous, rows, sample.weights)
    return by_overlap(model, previous, shared, in_store)


def by_overlap(model: Model, previous: Model, rows: SharedRows, used: UsedIds) -> Model:
    """Give the model's segments the ids of the previous ones that they overlap most."""
    levels = []
    lineage = with_origin(model)
    for unmatched, before in zip(model.levels, predecessors(model, previous), strict=True):
        level = _matched(unmatched, before, rows, used.next_id)
        levels.append(level)
        if level.k <= limits.SEGMENTS:
            ids = ids_by_key(lineage, level)
            births = {id_: key for key, id_ in ids.items() if id_ >= used.next_id}
            used = replace(used, births=births | used.births)
        used = including(used, [level])
    return replace(model, levels=tuple(levels), lineage=replace(lineage, used=used))


def predecessors(model: Model, before: Model) -> list[Segmentation]:
    """Return, for each of a model's levels, the earlier level whose ids it continues."""

    def nearest(level: Segmentation) -> Segmentation:
        return min(before.levels, key=lambda earlier: abs(earlier.k - level.k))

    return [before.levels[0], *map(nearest, model.levels[1:])]


def overlap(
    first: Segmentation,
    first_leaves: np.ndarray,
    second: Segmentation,
    second_leaves: np.ndarray,
    weights: np.ndarray,
) -> np.ndarray:
    """Return the weight that each pair of segments shares, by their positions."""
    pairs = first.position_of_leaf[first_leaves] * np.int64(second.k)
    pairs += second.position_of_leaf[second_leaves]
    return np.bincount(pairs, weights, first.k * second.k).reshape(first.k, second.k)


def _matched(
    level: Segmentation, before: Segmentation, rows: SharedRows, unused_id: int
) -> Segmentation:
    """Match one to one with the segments of `before`. The rest get unused ids in order."""
    if max(level.k, before.k) > limits.SEGMENTS:
        from scipy import sparse

        pairs = level.position_of_leaf[rows.leaves], before.position_of_leaf[rows.previous_leaves]
        shared = sparse.csr_array((rows.weights, pairs), shape=(level.k, before.k))
        new, old = _heaviest_pairs(shared)
    else:
        shared = overlap(level, rows.leaves, before, rows.previous_leaves, rows.weights)
        new, old = _best_pairs(shared)
    ids = np.full(level.k, -1, np.int32)
    ids[new] = np.where(shared[new, old] > 0, before.ids[old], -1)
    by_id = np.argsort(level.ids)
    unmatched = by_id[ids[by_id] < 0]
    ids[unmatched] = unused_id + np.arange(len(unmatched))

    larger = np.maximum(shared.sum(axis=1)[new], shared.sum(axis=0)[old])
    mostly_the_same = ids[new[shared[new, old] >= _MOSTLY * larger]]
    names = {id_: name for id_, name in before.names.items() if id_ in mostly_the_same}
    return replace(level, ids=ids, names=names)


def _best_pairs(weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    if len(weights) > weights.shape[1]:
        return _best_pairs(weights.T)[::-1]
    # Where no two want the same partner, as between cuts of one tree, there is nothing to solve.
    wanted = weights.argmax(axis=1)
    if len(set(wanted)) == len(wanted):
        return np.arange(len(wanted)), wanted
    from scipy.optimize import linear_sum_assignment

    return linear_sum_assignment(weights, maximize=True)


def _heaviest_pairs(shared: Any) -> tuple[np.ndarray, np.ndarray]:
    """Let each new segment claim the old one that it overlaps most, and the heaviest claim win."""
    pairs = shared.tocoo()
    claims = np.argsort(-pairs.data, kind="stable")
    for segments in (pairs.row, pairs.col):
        firsts = np.unique(segments[claims], return_index=True)[1]
        claims = claims[np.sort(firsts)]
    return pairs.row[claims], pairs.col[claims]


def _equal_leaves(model: Model, previous: Model) -> SharedRows | None:
    """Return the rows that are leaves of both models; None unless most of the fewer leaves are."""
    now, before = model.leaves, previous.leaves
    if not before.centres.exact or now.centres.points.shape[1] != before.centres.points.shape[1]:
        return None
    equal = RowFinder.of(before.centres.points).find(now.centres.points)
    centres = np.flatnonzero(equal != NOBODY)
    if 2 * len(centres) < min(len(now), len(before)):
        return None
    leaves = now.leaf_of_centre[centres]
    return SharedRows(leaves, before.leaf_of_centre[equal[centres]], now.weights[leaves])


def _in_both_models(
    leaves: np.ndarray, previous: Model, sample: pa.Table, weights: np.ndarray
) -> SharedRows:
    """Place a sample, whose `leaves` in a new model are known, in the previous model too."""
    encoder = replace(previous.encoder, missing="median")
    absent = [c.name for c in encoder.features if not c.can_read(sample)]
    if len(absent) == len(encoder.features):  # Nothing overlaps, and every segment is new.
        return SharedRows(leaves, np.zeros_like(leaves), np.zeros_like(weights))
    sample = sample.drop_columns([name for name in absent if name in sample.column_names])
    for name in absent:
        sample = sample.append_column(name, pa.nulls(sample.num_rows))
    return SharedRows(leaves, previous.leaves.of_block(encoder.encode(sample).block), weights)


def notes_after_fit(previous: Model, model: Model) -> list[str]:
    """Return what users must know of the names and ids that a fresh model has not continued."""
    notes = note_on_names(previous, [model], "dropped, as no segment is still mostly the same rows")
    return notes + renumbered_column(previous, model)


def renumbered_column(before: Model, model: Model) -> list[str]:
    """Return a note if a nested level has become the first, and so cannot keep its own ids."""
    k = model.levels[0].k
    was_nested = k in [level.k for level in before.levels[1:]]
    if len(model.levels) == 1 or not was_nested:
        return []
    if np.array_equal(before.segments_at(k), model.segments_at(k)):
        return []
    return [
        f"segment_k{k} is now the first level. Its ids continue those of the column segment, "
        f"and no longer those of the earlier segment_k{k}."
    ]


def note_on_names(
    before: Model, after: list[Model], fate: str = "out of use until their segments come back"
) -> list[str]:
    """Return a note on the names that none of the later models has."""
    kept = {name for model in after for level in model.levels for name in level.names.values()}
    names = [pair for level in before.levels for pair in sorted(level.names.items())]
    lost = [f"{name!r} (segment {id_})" for id_, name in names if name not in kept]
    return [f"Names {fate}: {listing(dict.fromkeys(lost), len(lost))}."] if lost else []
