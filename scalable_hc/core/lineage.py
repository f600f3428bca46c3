"""What a model remembers of its earlier segments, so that one which comes back is recognised.

`cut`, `edit` and `update` all keep a model's leaves, so a segment is known by the leaves it holds.
Each leaf has a random number, and a segment's *key* is the sum of its leaves' numbers.
"""

import zlib
from collections.abc import Container, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from scalable_hc.core.micro.sums import grouped
from scalable_hc.core.segmentation import Segmentation

_KEPT_LEVELS = 20
# Numbers of 40 bits hardly ever add up to the same key, and 16 million of them fit in 64 bits.
_DROPPED_BITS = np.uint64(24)


@dataclass(frozen=True)
class UsedIds:
    """The segment ids that are taken: all below `next_id`.

    `births` holds the key of the segment that an id was first given to. A store's first ids have
    none.
    """

    next_id: int = 0
    births: dict[int, str] = field(default_factory=dict)

    def joined(self, other: "UsedIds") -> "UsedIds":
        """Return the ids that either has taken. Where they disagree, this one is right."""
        return UsedIds(max(self.next_id, other.next_id), other.births | self.births)

    def including(self, levels: Sequence[Segmentation]) -> "UsedIds":
        highest_id = max(int(level.ids.max()) for level in levels)
        return replace(self, next_id=max(self.next_id, highest_id + 1))

    def disputed(self, other: "UsedIds") -> list[int]:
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
    """The segments that a model has had since it was fitted."""

    origin: int | None = None  # the seed of the leaves' numbers; none until there is a key
    used: UsedIds = field(default_factory=UsedIds)
    ids: dict[str, int] = field(default_factory=dict)  # by key, the id that it had last
    names: dict[str, str] = field(default_factory=dict)  # by key, likewise
    # The last few levels, as ids by key. One segment can have another id in each nested level.
    levels: tuple[dict[str, int], ...] = ()
    # Once edits or a least share have reshaped the segments: into about how many the method itself
    # must divide the rows, for each segment to be a union of those.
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
        """Return the lineage with these levels as its newest. The first of them has the say."""
        ids_by_key = [dict(zip(self.keys(one), one.ids.tolist(), strict=True)) for one in levels]
        current = {key for ids in ids_by_key for key in ids}
        ids = dict(self.ids)
        names = {key: name for key, name in self.names.items() if key not in current}
        for level, level_ids in reversed(list(zip(levels, ids_by_key, strict=True))):
            ids |= level_ids
            names |= {key: level.names[id_] for key, id_ in level_ids.items() if id_ in level.names}
        older = [old for old in self.levels if all(old.keys() != new.keys() for new in ids_by_key)]
        return replace(
            self,
            used=self.used.including(levels),
            ids=ids,
            names=names,
            levels=(*ids_by_key, *older[:_KEPT_LEVELS]),
        )

    def level_of(self, keys: Sequence[str]) -> dict[str, int] | None:
        """Return the ids by key of the remembered level that had exactly these segments."""
        wanted = set(keys)
        return next((level for level in self.levels if level.keys() == wanted), None)


def as_keys(sums: np.ndarray) -> list[str]:
    return [f"{number:x}" for number in sums.tolist()]
