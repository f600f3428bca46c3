"""What a model records of its past. `identity/` reads and writes it, and explains *keys*."""

from dataclasses import dataclass, field, replace
from typing import Self

type IdOfKey = dict[str, int]


@dataclass(frozen=True)
class UsedIds:
    """The segment ids that are taken: all below `next_id`.

    `births` holds the key of the segment that an id was first given to. A store's first ids have
    none.
    """

    next_id: int = 0
    births: dict[int, str] = field(default_factory=dict)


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
