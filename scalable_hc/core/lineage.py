"""What a model records of its past. `identity/` reads and writes it, and explains *keys*."""

from dataclasses import dataclass, field

from scalable_hc.core.clustering import Reshaping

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
class Lineage(Reshaping):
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
    cuts_before_edits: tuple[str, ...] = ()  # settings that a scheduled job may still give
