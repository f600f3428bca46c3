"""Ids and names for other segments over the same leaves, as `cut` and `edit` make them.

A `_Register` starts with an earlier level, and its segments are exchanged for the new ones: one
merge or split at a time between cuts of one tree, and otherwise all at once.
"""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from scalable_hc import limits
from scalable_hc.cluster.groups import grouped
from scalable_hc.cluster.segmentation import Segmentation
from scalable_hc.cluster.tree import cut
from scalable_hc.errors import listing
from scalable_hc.identity import matching
from scalable_hc.identity.memory import IdSupply, as_keys, ids_by_key, leaf_numbers, remembered
from scalable_hc.model import IdOfKey, Lineage, Model


class _Numbered(NamedTuple):
    """The ids and names of a level's segments."""

    ids: list[int]  # by position
    names: dict[int, str]  # by id
    lineage: Lineage  # which now knows these segments, and the ids that they took


def after_cut(model: Model, before: Model) -> tuple[Model, list[str]]:
    """Return another cut of `before` with ids and names that continue its own, and any notes."""
    if max(model.finest.k, before.finest.k) > limits.SEGMENTS:  # Too many to remember.
        leaves = np.arange(len(model.leaves))
        # An emptied segment keeps its id too.
        rows = matching.SharedRows(leaves, leaves, model.leaves.weights.clip(1e-300))
        model = matching.by_overlap(model, before, rows, before.lineage.used)
    else:
        lineage = remembered(replace(before, lineage=model.lineage))
        # `min_share` can have regrouped the leaves.
        cuts = _Cuts(before, lineage, model.finest.k) if model.tree is before.tree else None
        earlier = matching.predecessors(model, before)
        model = renumbered(replace(model, lineage=lineage), earlier, cuts)
    notes = matching.note_on_names(before, [model]) + matching.renumbered_column(before, model)
    return model, notes


def previews(model: Model, ks: Collection[int]) -> dict[int, tuple[list[int], dict[int, str]]]:
    """Return, by k, the ids by position and the names that `cut` would give with that k alone.

    The model's own levels are there too, as they are.
    """
    lineage = remembered(model)
    cuts = _Cuts(model, lineage, max(ks))
    numbered = cuts.walk(model.levels[0], ks, lineage, is_first=True)
    found = {k: (level.ids, level.names) for k, level in numbered.items()}
    for level in model.levels:
        ids = ids_by_key(lineage, level)
        found[level.k] = ([ids[key] for key in cuts.keys_at(level.k)], dict(level.names))
    return found


def unlike_previews(model: Model, source: Model) -> list[str]:
    """Return a note if a cut's ids are not those that the report of its source showed for it."""
    level = model.levels[0]
    is_nested = len(model.levels) > 1 or any(level.k == other.k for other in source.levels[1:])
    is_too_fine = max(level.k, source.finest.k) > limits.SEGMENTS
    if is_nested or is_too_fine or model.tree is not source.tree:
        return []
    pairs = sorted(zip(previews(source, [level.k])[level.k][0], level.ids.tolist(), strict=True))
    changed = listing((f"{shown} is now {id_}" for shown, id_ in pairs if shown != id_), 30)
    return [f"Later runs took ids that the report showed: {changed}."] if changed else []


def renumbered(model: Model, earlier: Sequence[Segmentation], cuts: _Cuts | None = None) -> Model:
    """Number each level, whose ids go by size so far, from the `earlier` one that it continues.

    Without `cuts` of a tree that holds them all, that goes by the weights that they share.
    """
    levels: list[Segmentation] = []
    lineage = model.lineage
    for level, before in zip(model.levels, earlier, strict=True):
        is_first = not levels
        if cuts is None:
            numbered = _all_at_once(before, level, model.leaves.weights, lineage, is_first)
        else:
            numbered = cuts.walk(before, {level.k}, lineage, is_first)[level.k]
        levels.append(replace(level, ids=np.array(numbered.ids, np.int32), names=numbered.names))
        lineage = numbered.lineage
    return replace(model, levels=tuple(levels), lineage=lineage)


def _all_at_once(
    before: Segmentation, level: Segmentation, weights: np.ndarray, lineage: Lineage, is_first: bool
) -> _Numbered:
    old_keys, keys = list(ids_by_key(lineage, before)), list(ids_by_key(lineage, level))
    pair_of_leaf = before.position_of_leaf * np.int64(level.k) + level.position_of_leaf
    pairs, place_of_leaf = np.unique(pair_of_leaf, return_inverse=True)
    most_shared_first = pairs[np.argsort(-np.bincount(place_of_leaf, weights), kind="stable")]
    claims = [(old_keys[pair // level.k], keys[pair % level.k]) for pair in most_shared_first]
    unchanged = set(old_keys) & set(keys)
    register = _Register(lineage, before, is_first)
    register.exchange(
        gone=[key for key in old_keys if key not in unchanged],
        new=[keys[at] for at in np.argsort(level.ids) if keys[at] not in unchanged],
        claims=[(old, new) for old, new in claims if old not in unchanged],
    )
    return register.numbered(keys)


class _Cuts:
    """The cuts of a model's tree, up to `largest_k` segments.

    Going from one to the next makes them all agree on a segment's id, in whatever order they are
    tried.
    """

    def __init__(self, model: Model, lineage: Lineage, largest_k: int) -> None:
        matrix, n_leaves = model.tree.matrix, len(model.leaves)
        self._n_branches = min(max(largest_k, model.finest.k), n_leaves)
        self._top = cut.top(matrix, self._n_branches)
        branch_of_leaf = cut.segment_of_leaf(matrix, self._n_branches)

        def by_node(by_leaf: np.ndarray) -> np.ndarray:
            return cut.over_nodes(self._top, grouped(by_leaf, branch_of_leaf))

        self._keys = as_keys(by_node(leaf_numbers(lineage, n_leaves)))
        self._weights = dict(zip(self._keys, by_node(model.leaves.weights).tolist(), strict=True))

    def walk(
        self, start: Segmentation, ks: Collection[int], lineage: Lineage, is_first: bool
    ) -> dict[int, _Numbered]:
        """Split from `start` to the finest of `ks`, and then merge from `start` to the coarsest."""
        found = {}
        register = _Register(lineage, start, is_first)
        for k in range(start.k, max(ks) + 1):
            if k > start.k:
                whole, parts = self._merge_into(k - 1)
                register.exchange(gone=[whole], new=parts, claims=[(whole, part) for part in parts])
            if k in ks:
                found[k] = register.numbered(self.keys_at(k))

        register = _Register(lineage, start, is_first)
        largest_part = dict(self._weights)  # of the starting segments inside each segment
        for k in range(start.k - 1, min(ks) - 1, -1):
            whole, parts = self._merge_into(k)
            heir = max(parts, key=largest_part.__getitem__)
            largest_part[whole] = largest_part[heir]
            register.exchange(gone=parts, new=[whole], claims=[(heir, whole)])
            if k in ks:
                found[k] = register.numbered(self.keys_at(k))
        return found

    def keys_at(self, k: int) -> list[str]:
        return [self._keys[node] for node in cut.nodes_at(self._top, k)]

    def _merge_into(self, k: int) -> tuple[str, list[str]]:
        """Return the merge that leaves `k` segments: its whole, and its parts by falling weight."""
        row = self._n_branches - 1 - k
        parts = [self._keys[int(node)] for node in self._top[row, :2]]
        parts.sort(key=lambda part: -self._weights[part])
        return self._keys[self._n_branches + row], parts


class _Register:
    """The ids and names of one level, by key, while its segments are exchanged for others."""

    def __init__(self, lineage: Lineage, level: Segmentation, is_first: bool) -> None:
        self._lineage, self._is_first = lineage, is_first
        # The ids of nested levels mean something else, so they stay out of the first.
        nested = () if is_first else lineage.nested_levels or ()
        self._past_levels = (*nested, *lineage.levels)
        self._last_ids = lineage.ids if is_first else _last_ids(nested)
        self._supply = IdSupply(lineage.used)
        self._ids = ids_by_key(lineage, level)
        self._taken = set(self._ids.values())
        self._ids_seen = dict(self._ids)
        self._first_names = {
            key: level.names[id_] for key, id_ in self._ids.items() if id_ in level.names
        }
        self._inherited_names = dict(self._first_names)

    def exchange(
        self, gone: Sequence[str], new: Sequence[str], claims: Iterable[tuple[str, str]]
    ) -> None:
        """Put `new` segments in place of others. Each claim names a gone one and a likely heir."""
        freed = {key: self._ids.pop(key) for key in gone}
        self._taken -= set(freed.values())
        for key in new:
            self._offer(key, self._last_ids.get(key))
        for old, heir in claims:
            self._offer(heir, freed[old])
            if self._ids.get(heir) == freed[old] and old in self._inherited_names:
                self._inherited_names[heir] = self._inherited_names[old]
        for key in new:
            if key not in self._ids:
                self._offer(key, self._supply.id_for(key, self._taken))

    def numbered(self, keys: Sequence[str]) -> _Numbered:
        """Return the level, whose segments now have these keys."""
        lineage, wanted = self._lineage, set(keys)
        # A whole level that comes back has the very ids that it had.
        ids = next((level for level in self._past_levels if level.keys() == wanted), None)
        if ids is None:
            ids = self._ids
            lineage = replace(lineage, used=self._supply.used)
            if self._is_first:
                lineage = replace(lineage, ids=lineage.ids | self._ids_seen)
        # No two segments share a name. One that stayed as it was has the first claim.
        id_of_name: dict[str, int] = {}
        unnamed = set(keys)
        for names in (self._first_names, lineage.names, self._inherited_names):
            for key in keys:
                if key in unnamed and key in names and names[key] not in id_of_name:
                    id_of_name[names[key]] = ids[key]
                    unnamed.remove(key)
        names_by_id = {id_: name for name, id_ in id_of_name.items()}
        return _Numbered([ids[key] for key in keys], names_by_id, lineage)

    def _offer(self, key: str, id_: int | None) -> None:
        """Give a segment this id, unless it has one or the id is taken."""
        if id_ is not None and key not in self._ids and id_ not in self._taken:
            self._ids[key] = self._ids_seen[key] = id_
            self._taken.add(id_)


def _last_ids(newest_first: Sequence[IdOfKey]) -> IdOfKey:
    return {key: id_ for level in reversed(newest_first) for key, id_ in level.items()}
