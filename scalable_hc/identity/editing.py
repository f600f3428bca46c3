"""Adds, merges, splits and names segments of a model's first level. Other levels stay nested."""

import zlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from scalable_hc import limits
from scalable_hc.cluster.candidates import with_segment
from scalable_hc.cluster.divide import Divider
from scalable_hc.cluster.micro.sample import Sample
from scalable_hc.cluster.min_share import graph_of, least_weight
from scalable_hc.cluster.segmentation import Segmentation
from scalable_hc.cluster.tree.cut import nodes_at, segment_of_leaf
from scalable_hc.cluster.tree.regroup import regrouped
from scalable_hc.config.edits import Edits
from scalable_hc.errors import ConfigError, listing
from scalable_hc.identity.matching import note_on_names
from scalable_hc.identity.memory import IdSupply, remembered
from scalable_hc.identity.numbering import renumbered
from scalable_hc.model import Model


def after_edit(before: Model, edits: Edits, min_share: float) -> tuple[Model, list[str]]:
    """Return the model after the merges, the splits and then the names, and notes on them."""
    reshaped, notes = _reshaped(before, edits, min_share)
    level = _level_with(edits.level, reshaped)
    model = _named(reshaped, level, _names_by_new_id(edits, before, reshaped))
    return model, notes + note_on_names(before, [reshaped, model])


def after_add(model: Model, number: int, point: np.ndarray, sample: Sample) -> tuple[Model, str]:
    """Return the model with a candidate as a segment under an unused id, and a note on that."""
    lineage = remembered(model).reshaped(model.finest.k, new_parts=1)
    supply = IdSupply(lineage.used)
    # Any candidate's leaves would get the same numbers, so it is known by its point.
    id_ = supply.id_for(f"added {zlib.crc32(point.tobytes()):x}", model.levels[0].ids)
    added = with_segment(model, point, id_, sample)
    if added is None:
        raise ConfigError(f"Candidate {number} has no row that is not in another candidate.")
    lineage = replace(lineage, used=supply.used)
    return replace(added, lineage=lineage), f"Candidate {number} is now segment {id_}."


def _reshaped(model: Model, edits: Edits, min_share: float) -> tuple[Model, list[str]]:
    """Return the model after the merges and splits, and a sentence on each."""
    _check_known([*(id_ for ids in edits.merges for id_ in ids), *edits.splits], model)
    most_segments = model.finest.k + len(edits.splits)
    if most_segments > limits.SEGMENTS:
        raise ConfigError(
            f"edit works on up to {limits.SEGMENTS:,} segments, and this run would have "
            f"{most_segments:,}. Make fewer with `scalable-hc cut` first."
        )
    notes = []
    for ids in edits.merges:
        before, model = model, _merged(model, ids)
        (merged_id,) = _successors(ids[0], before, model)
        notes.append(f"Merged segments {_in_words(ids)} into {merged_id}.")
    for id_ in edits.splits:
        _check_known([id_], model)
        before, model = model, _split(model, id_, min_share)
        notes.append(f"Split segment {id_} into {_in_words(_successors(id_, before, model))}.")
    return model, notes


def _names_by_new_id(edits: Edits, before: Model, model: Model) -> dict[int, str | None]:
    """The id of any part of a merge stands for the merged segment."""
    merged_ids = {id_ for ids in edits.merges for id_ in ids}
    names: dict[int, str | None] = {}
    for given, name in edits.names.items():
        id_ = _successors(given, before, model)[0] if given in merged_ids else given
        if names.setdefault(id_, name) != name:
            raise ConfigError(f"Segment {id_} is given two names, {names[id_]!r} and {name!r}.")
    return names


def _level_with(k: int | None, model: Model) -> Segmentation:
    ks = [level.k for level in model.levels]
    if k is not None and k not in ks:
        raise ConfigError(f"There is no level {k!r}. This run is cut at {listing(map(str, ks))}.")
    return model.levels[0 if k is None else ks.index(k)]


def _successors(id_: int, before: Model, model: Model) -> list[int]:
    """Return the ids that the leaves of an earlier segment have now."""
    return sorted(set(model.segments_at()[before.segments_at() == id_].tolist()))


def _check_known(ids: Iterable[int], model: Model, level: Segmentation | None = None) -> None:
    level = level or model.levels[0]
    known = sorted(level.ids.tolist())
    unknown = sorted(set(ids).difference(known))
    if unknown:
        which = f" of level {level.k}" if len(model.levels) > 1 else ""
        raise ConfigError(
            f"There is no segment {unknown[0]}. The ids{which} are {listing(map(str, known), 30)}."
        )


def _in_words(ids: Sequence[int]) -> str:
    return f"{', '.join(map(str, ids[:-1]))} and {ids[-1]}"


def _merged(model: Model, ids: Sequence[int]) -> Model:
    id_of_leaf = model.levels[0].id_of_leaf
    group = np.where(np.isin(id_of_leaf, ids), ids[0], id_of_leaf)
    return _with_first_level(model, group, new_parts=0)


def _split(model: Model, id_: int, min_share: float) -> Model:
    """Split a segment in two where its tree does, or as near to that as `min_share` allows."""
    level, leaves, matrix = model.levels[0], model.leaves, model.tree.matrix
    is_inside = level.id_of_leaf == id_
    node = nodes_at(matrix, level.k)[segment_of_leaf(matrix, level.k)[is_inside.argmax()]]
    if np.count_nonzero(leaves.weights[is_inside]) < 2:
        raise ConfigError(
            f"Segment {id_} cannot be split: all its rows are in one leaf of the tree. Unless they "
            "are all equal, a fresh `scalable-hc run` with more micro.clusters tells them apart."
        )
    graph = graph_of(model) if min_share else None
    least = least_weight(leaves.weights, min_share)
    side = Divider(leaves, matrix, least, graph, int(node)).divided(2)
    if side is None:
        share = leaves.weights[is_inside].sum() / leaves.weights.sum()
        raise ConfigError(
            f"Segment {id_} has a share of {share:.3g}, and cannot be split into two that each "
            f"have cut.min_share, {min_share:g}. To split it anyway, add --set cut.min_share=0."
        )
    group = np.where(side == 1, level.k, level.position_of_leaf)
    return _with_first_level(model, group, new_parts=1, graph=graph)


def _named(model: Model, level: Segmentation, names: Mapping[int, str | None]) -> Model:
    """Give the segments of one of the model's levels these names. None takes a name away."""
    _check_known(names, model, level)
    wanted = {**level.names, **names}
    id_of_name: dict[str, int] = {}
    for id_, name in sorted(wanted.items()):
        if name in id_of_name:
            raise ConfigError(
                f"Segments {id_of_name[name]} and {id_} would both be called {name!r}. Give one "
                f"another name, or none with --name {id_of_name[name]}=."
            )
        if name is not None:
            id_of_name[name] = id_
    named = replace(level, names={id_: name for name, id_ in id_of_name.items()})
    return replace(model, levels=tuple(named if own is level else own for own in model.levels))


def _with_first_level(
    model: Model, group: np.ndarray, new_parts: int, graph: np.ndarray | None = None
) -> Model:
    """Return the model whose first level has these groups, with a tree and other levels to suit."""
    weights, first = model.leaves.weights, _as_positions(group)
    # By k, because nested levels of one size are the same level.
    levels: dict[int, Segmentation] = {}
    earlier = []
    for before in model.levels:
        if not levels:
            positions = first
        elif before.k > model.levels[0].k:
            positions = _inside(before, first)
        else:
            positions = _around(before, first, weights)
        level = Segmentation.by_size(positions, weights)
        if level.k not in levels:
            levels[level.k] = level
            earlier.append(before)

    tree = model.tree
    for k in sorted(levels, reverse=True):
        tree = regrouped(tree, weights, levels[k].position_of_leaf, graph)
    lineage = remembered(model).reshaped(model.finest.k, new_parts)
    model = replace(model, tree=tree, levels=tuple(levels.values()), lineage=lineage)
    return renumbered(model, earlier)


def _inside(finer: Segmentation, first: np.ndarray) -> np.ndarray:
    """Return the finer level, with any segment divided that the first level now divides."""
    return _as_positions(first * np.int64(finer.k) + finer.position_of_leaf)


def _around(coarser: Segmentation, first: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return the coarser level, with each segment of the first wholly where most of it was."""
    pairs = first * np.int64(coarser.k) + coarser.position_of_leaf
    # A segment that an update has emptied stays where it is too.
    shared = np.bincount(pairs, weights.clip(1e-300), (first.max() + 1) * coarser.k)
    return _as_positions(shared.reshape(-1, coarser.k).argmax(axis=1)[first])


def _as_positions(group: np.ndarray) -> np.ndarray:
    return np.unique(group, return_inverse=True)[1].astype(np.int32)
