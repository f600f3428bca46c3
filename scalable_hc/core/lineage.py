"""What a model remembers of its earlier segments, so that one which comes back is recognised.

`cut`, `edit` and `update` all keep a model's leaves, so a segment is known by the leaves it holds.
Each leaf has a random number, and a segment's *key* is the sum of its leaves' numbers.
"""

import zlib
from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from scalable_hc.core.micro.sums import grouped
from scalable_hc.core.segmentation import Segmentation

_KEPT_LEVELS = 20
# Numbers of 40 bits hardly ever add up to the same key, and 16 million of them fit in 64 bits.
_DROPPED_BITS = np.uint64(24)

IdOfKey = dict[str, int]


@dataclass(frozen=True)
class UsedIds:
    """The segment ids that are taken: all below `next_id`.

    `births` holds the key of the segment that an id was first given to. A store's first ids have
    none.
    """

    next_id: int = 0
    births: dict[int, str] = field(default_factory=dict)

    def joined(self, other: UsedIds) -> UsedIds:
        """Return the ids that either has taken. Where they disagree, this one is right."""
        return UsedIds(max(self.next_id, other.next_id), other.births | self.births)

    def including(self, levels: Sequence[Segmentation]) -> UsedIds:
        highest_id = max(int(level.ids.max()) for level in levels)
        return replace(self, next_id=max(self.next_id, highest_id + 1))

    def disputed(self, other: UsedIds) -> list[int]:
        """Return the ids that the two gave to different segments."""
        return sorted(id_ for id_, key in other.births.items() if self.births.get(id_, key) != key)


class IdSupply:
    """Hands out ids to new segments."""

    def __init__(self, used: UsedIds) -> None:
        self._next_id, self._births = used.next_id, dict(used.births)
        self._id_of_birth = {key: id_ for id_, key in used.births.items()}

    @property
    def used(self) -> UsedIds:
        return UsedIds(self._next_id, dict(self._births))

    def id_for(self, key: str, taken: Container[int] = ()) -> int:
        """Return the id that another run gave to this very segment, or else an unused one."""
        id_ = self._id_of_birth.get(key)
        if id_ is None or id_ in taken:
            id_ = self._next_id
            self._next_id += 1
            self._births[id_] = key
        return id_


@dataclass(frozen=True)
class Lineage:
    """The segments that a model has had since it was fitted.

    Each level numbers its own segments, so one id can mean two things in two columns of the labels.
    `ids` and `levels` are therefore only of the column `segment`.
    """

    origin: int | None = None  # the seed of the leaves' numbers; none until there is a key
    used: UsedIds = field(default_factory=UsedIds)
    ids: IdOfKey = field(default_factory=dict)  # the id that each segment had last
    names: dict[str, str] = field(default_factory=dict)  # by key, likewise
    levels: tuple[IdOfKey, ...] = ()  # the last few, the newest first
    # Likewise for the columns `segment_k4` and so on. Version 0.2.0 kept those in `levels` too,
    # and has None here.
    nested_levels: tuple[IdOfKey, ...] | None = None
    # No fit repeats an edit or a regrouping for `min_share`. After one, stability and staleness
    # compare with a fit of this many segments, of which the present ones are about unions.
    natural_k: int | None = None
    # Whether a least share has drawn borders inside cells. k-means would move them back.
    keeps_borders: bool = False
    cuts_before_edits: tuple[str, ...] = ()  # settings that a scheduled job may still give

    def reshaped(self, k: int, new_parts: int = 0) -> Self:
        """Return the lineage after a change to `k` segments that divided `new_parts` of them."""
        return replace(self, natural_k=max(self.natural_k or 0, k) + new_parts)

    def begun(self, matrix: np.ndarray) -> Self:
        """Return the lineage with an origin. That of a new model comes from its tree."""
        if self.origin is not None:
            return self
        return replace(self, origin=zlib.crc32(matrix.tobytes()))

    def leaf_numbers(self, n_leaves: int) -> np.ndarray:
        assert self.origin is not None
        # NumPy promises that a bit generator's raw stream never changes.
        return np.random.PCG64(self.origin).random_raw(n_leaves) >> _DROPPED_BITS

    def keys(self, level: Segmentation) -> list[str]:
        """Return the key of each of a level's segments, by position."""
        numbers = self.leaf_numbers(len(level.position_of_leaf))
        return as_keys(grouped(numbers, level.position_of_leaf))

    def remembering(self, levels: Sequence[Segmentation]) -> Self:
        """Return the lineage with a run's levels as its newest."""
        newest = [dict(zip(self.keys(one), one.ids.tolist(), strict=True)) for one in levels]
        names = dict(self.names)
        # The first level comes last, so its names win.
        for level, id_of_key in zip(levels[::-1], newest[::-1], strict=True):
            for key, id_ in id_of_key.items():
                names.pop(key, None)
                if id_ in level.names:
                    names[key] = level.names[id_]

        earlier = self._without(newest[1:]) if self.nested_levels is None else self
        nested = newest if len(levels) > 1 else []
        return replace(
            self,
            used=self.used.including(levels),
            ids=earlier.ids | newest[0],
            names=names,
            levels=_newest_first(newest[:1], earlier.levels),
            nested_levels=_newest_first(nested, self.nested_levels or ()),
        )

    def _without(self, levels: Sequence[IdOfKey]) -> Self:
        """Return the lineage less these levels and their ids."""
        pairs = {pair for level in levels for pair in level.items()}
        ids = {key: id_ for key, id_ in self.ids.items() if (key, id_) not in pairs}
        return replace(self, ids=ids, levels=tuple(one for one in self.levels if one not in levels))

    def last_ids(self, is_first: bool) -> IdOfKey:
        """Return the id that each segment had last, in the first level or else in a nested one."""
        if is_first:
            return self.ids
        oldest_first = reversed(self.nested_levels or ())
        return {key: id_ for level in oldest_first for key, id_ in level.items()}

    def level_of(self, keys: Sequence[str], is_first: bool) -> IdOfKey | None:
        """Return the remembered level that had exactly these segments, if its ids may be used."""
        levels = self.levels if is_first else (*(self.nested_levels or ()), *self.levels)
        wanted = set(keys)
        return next((level for level in levels if level.keys() == wanted), None)

    def with_other_ids(self, new_id: Mapping[int, int]) -> Self:
        """Return the lineage with some ids replaced wherever it remembers them."""

        def renewed(ids: IdOfKey) -> IdOfKey:
            return {key: new_id.get(id_, id_) for key, id_ in ids.items()}

        return replace(
            self,
            ids=renewed(self.ids),
            levels=tuple(map(renewed, self.levels)),
            nested_levels=self.nested_levels and tuple(map(renewed, self.nested_levels)),
        )


def _newest_first(newest: Sequence[IdOfKey], older: Sequence[IdOfKey]) -> tuple[IdOfKey, ...]:
    """Return the newest levels, and then the last few others that have different segments."""
    different = [old for old in older if all(old.keys() != new.keys() for new in newest)]
    return (*newest, *different[:_KEPT_LEVELS])


def as_keys(sums: np.ndarray) -> list[str]:
    return [f"{number:x}" for number in sums.tolist()]
