"""Merges, splits and names the segments of a model's first level. Other levels stay nested."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from scalable_hc.core.divide import Divider
from scalable_hc.core.min_share import graph_of, least_weight
from scalable_hc.core.model import Model
from scalable_hc.core.segmentation import Segmentation
from scalable_hc.core.tree.cut import nodes_at, segment_of_leaf
from scalable_hc.core.tree.regroup import regrouped
from scalable_hc.errors import ConfigError
from scalable_hc.segments.numbering import lineage_of, renumbered


def merged(model: Model, ids: Sequence[int]) -> Model:
    id_of_leaf = model.levels[0].id_of_leaf
    group = np.where(np.isin(id_of_leaf, ids), ids[0], id_of_leaf)
    return _with_first_level(model, group, new_parts=0)


def split(model: Model, id_: int, min_share: float) -> Model:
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


def named(model: Model, names: Mapping[int, str | None]) -> Model:
    """Give segments these names. None takes a name away."""
    level = model.levels[0]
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
    level = replace(level, names={id_: name for name, id_ in id_of_name.items()})
    return replace(model, levels=(level, *model.levels[1:]))


def _with_first_level(
    model: Model, group: np.ndarray, new_parts: int, graph: np.ndarray | None = None
) -> Model:
    """Return the model whose first level has these groups, with a tree and other levels to suit."""
    weights, first = model.leaves.weights, _as_positions(group)
    divisions = [first]
    for level in model.levels[1:]:
        is_finer = level.k > model.levels[0].k
        divisions.append(_inside(level, first) if is_finer else _around(level, first, weights))

    lineage = lineage_of(model).reshaped(model.finest.k, new_parts)
    levels: dict[int, Segmentation] = {}
    for before, positions in zip(model.levels, divisions, strict=True):
        k = int(positions.max()) + 1
        if k not in levels:  # Nested levels of one size are the same level.
            numbered = renumbered(before, positions, weights, lineage, is_first=not levels)
            levels[k], lineage = numbered.of(positions), numbered.lineage

    tree = model.tree
    for k in sorted(levels, reverse=True):
        tree = regrouped(tree, weights, levels[k].position_of_leaf, graph)
    return replace(model, tree=tree, levels=tuple(levels.values()), lineage=lineage)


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
