"""Ids and names for other segments over the same leaves, as `cut` and `edit` make them.

A segment that comes back gets its id and its name back. Otherwise a merge keeps those of its
largest part, and a split leaves them with its larger part. What remains gets an unused id.
Segments are known here by their *keys*, which `core/lineage.py` explains.
"""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from scalable_hc.core.lineage import IdSupply, Lineage, UsedIds, as_keys
from scalable_hc.core.micro.sums import grouped
from scalable_hc.core.model import Model
from scalable_hc.core.segmentation import Segmentation, predecessor
from scalable_hc.core.tree import cut


class Numbered(NamedTuple):
    """The ids and names of a level's segments."""

    ids: list[int]  # by position
    names: dict[int, str]  # by id
    lineage: Lineage  # which now knows these segments, and the ids that they took

    def of(self, position_of_leaf: np.ndarray) -> Segmentation:
        return Segmentation(position_of_leaf, np.array(self.ids, np.int32), self.names)


class CutNumbering:
    """Numbers any cut of a model's tree, up to `largest_k` segments.

    It goes from one of the model's levels to the cut one merge at a time, so that all cuts agree on
    a segment's id, in whatever order they are tried.
    """

    def __init__(self, model: Model, largest_k: int) -> None:
        self._lineage = lineage_of(model)
        self._levels = model.levels
        self._n_branches = min(max(largest_k, model.finest.k), len(model.leaves))
        self._top = cut.top(model.tree.matrix, self._n_branches)
        self._branch_of_leaf = cut.segment_of_leaf(model.tree.matrix, self._n_branches)
        self._weights = self._by_node(model.leaves.weights).tolist()
        self._keys = as_keys(self._by_node(self._lineage.leaf_numbers(len(model.leaves))))
        self._node_of_key = {key: node for node, key in enumerate(self._keys)}

    def level(self, k: int, lineage: Lineage, is_first: bool) -> Numbered:
        """Number one level of a new run. Pass on the lineage that the level before it gave."""
        start = predecessor(self._levels, k, is_first)
        return self._walk(start, {k}, lineage, is_first)[k]

    def previews(self, ks: Collection[int]) -> dict[int, Numbered]:
        """Return, by k, what `cut` would give with that k alone."""
        return self._walk(self._levels[0], ks, self._lineage, is_first=True)

    def _walk(
        self, start: Segmentation, ks: Collection[int], lineage: Lineage, is_first: bool
    ) -> dict[int, Numbered]:
        """Go from `start` to the finest of `ks`, and then from `start` to the coarsest."""
        start_keys = lineage.keys(start)
        found = {}

        register = _Register(lineage, start, start_keys, is_first)
        for k in range(start.k, max(ks) + 1):
            if k > start.k:
                self._split(register, k - 1)
            if k in ks:
                found[k] = register.numbered(self._keys_at(k))

        register = _Register(lineage, start, start_keys, is_first)
        largest_part = {key: self._weights[self._node_of_key[key]] for key in start_keys}
        for k in range(start.k - 1, min(ks) - 1, -1):
            self._merge(register, k, largest_part)
            if k in ks:
                found[k] = register.numbered(self._keys_at(k))
        return found

    def _keys_at(self, k: int) -> list[str]:
        return [self._keys[node] for node in cut.nodes_at(self._top, k)]

    def _by_node(self, by_leaf: np.ndarray) -> np.ndarray:
        return cut.over_nodes(self._top, grouped(by_leaf, self._branch_of_leaf))

    def _merge_into(self, k: int) -> tuple[str, list[str]]:
        """Return the keys of the merge that leaves `k` segments: its whole, and its parts."""
        row = self._n_branches - 1 - k
        heavier_first = sorted(self._top[row, :2].astype(int), key=lambda at: -self._weights[at])
        return self._keys[self._n_branches + row], [self._keys[node] for node in heavier_first]

    def _split(self, register: _Register, k: int) -> None:
        whole, parts = self._merge_into(k)
        register.exchange(gone=[whole], new=parts, claims=[(whole, part) for part in parts])

    def _merge(self, register: _Register, k: int, largest_part: dict[str, float]) -> None:
        """`largest_part` is the weight of the heaviest starting segment inside each segment."""
        whole, parts = self._merge_into(k)
        heir = max(parts, key=largest_part.__getitem__)
        largest_part[whole] = largest_part[heir]
        register.exchange(gone=parts, new=[whole], claims=[(heir, whole)])


def renumbered(
    before: Segmentation,
    position_of_leaf: np.ndarray,
    weights: np.ndarray,
    lineage: Lineage,
    is_first: bool,
) -> Numbered:
    """Number any other division of the leaves, by the `weights` that it shares with `before`."""
    level = Segmentation.by_size(position_of_leaf, weights)
    old_keys, keys = lineage.keys(before), lineage.keys(level)
    pair_of_leaf = before.position_of_leaf * np.int64(level.k) + position_of_leaf
    pairs, place_of_leaf = np.unique(pair_of_leaf, return_inverse=True)
    most_shared_first = pairs[np.argsort(-np.bincount(place_of_leaf, weights), kind="stable")]
    claims = [(old_keys[pair // level.k], keys[pair % level.k]) for pair in most_shared_first]
    unchanged = set(old_keys) & set(keys)
    register = _Register(lineage, before, old_keys, is_first)
    register.exchange(
        gone=[key for key in old_keys if key not in unchanged],
        new=[keys[at] for at in np.argsort(level.ids) if keys[at] not in unchanged],
        claims=[(old, new) for old, new in claims if old not in unchanged],
    )
    return register.numbered(keys)


def lineage_of(model: Model) -> Lineage:
    """Return a model's lineage, with its present levels as the newest."""
    return model.lineage.begun(model.tree.matrix).remembering(model.levels)


def caught_up(model: Model, in_store: UsedIds) -> Model:
    """Return the model, aware of the ids that the store has used since it was made.

    A run that was never published used up none, so the store may have given some of its ids to
    other segments. It gets unused ones in their place.
    """
    lineage, own = model.lineage, model.lineage.used
    supply = IdSupply(in_store.joined(own))
    new_id = {id_: supply.id_for(own.births[id_]) for id_ in in_store.disputed(own)}
    lineage = replace(lineage.with_other_ids(new_id), used=supply.used)
    levels = tuple(level.with_other_ids(new_id) for level in model.levels)
    return replace(model, levels=levels, lineage=lineage)


class _Register:
    """The ids and names of one level, by key, while its segments are exchanged for others."""

    def __init__(
        self, lineage: Lineage, level: Segmentation, keys: Sequence[str], is_first: bool
    ) -> None:
        self._lineage, self._is_first = lineage, is_first
        self._supply = IdSupply(lineage.used)
        self._last_ids = lineage.last_ids(is_first)
        self._ids = dict(zip(keys, level.ids.tolist(), strict=True))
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

    def numbered(self, keys: Sequence[str]) -> Numbered:
        """Return the level, whose segments now have these keys."""
        ids = self._lineage.level_of(keys, self._is_first)
        lineage = self._lineage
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
        return Numbered([ids[key] for key in keys], names_by_id, lineage)

    def _offer(self, key: str, id_: int | None) -> None:
        """Give a segment this id, unless it has one or the id is taken."""
        if id_ is not None and key not in self._ids and id_ not in self._taken:
            self._ids[key] = self._ids_seen[key] = id_
            self._taken.add(id_)
