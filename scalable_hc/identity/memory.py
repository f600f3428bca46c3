"""What a model remembers of its earlier segments, and a store of the ids that it has published.

`cut`, `edit` and `update` all keep a model's leaves, so a segment is known by the leaves it holds.
Each leaf has a random number, and a segment's *key* is the sum of its leaves' numbers.
"""

import zlib
from collections.abc import Container, Sequence
from dataclasses import replace

import numpy as np

from scalable_hc import limits
from scalable_hc.cluster.groups import grouped
from scalable_hc.cluster.segmentation import Segmentation
from scalable_hc.errors import StoreError, listing, shell_command
from scalable_hc.model import IdOfKey, Lineage, Model, UsedIds

_KEPT_LEVELS = 20
# Numbers of 40 bits hardly ever add up to the same key, and 16 million of them fit in 64 bits.
_DROPPED_BITS = np.uint64(24)


def with_origin(model: Model) -> Lineage:
    """Return a model's lineage, ready to give keys. A new model's origin comes from its tree."""
    if model.lineage.origin is not None:
        return model.lineage
    return replace(model.lineage, origin=zlib.crc32(model.tree.matrix.tobytes()))


def leaf_numbers(lineage: Lineage, n_leaves: int) -> np.ndarray:
    assert lineage.origin is not None
    # NumPy promises that a bit generator's raw stream never changes.
    return np.random.PCG64(lineage.origin).random_raw(n_leaves) >> _DROPPED_BITS


def as_keys(sums: np.ndarray) -> list[str]:
    return [f"{number:x}" for number in sums.tolist()]


def ids_by_key(lineage: Lineage, level: Segmentation) -> IdOfKey:
    """Return the keys of a level's segments in the order of their positions, with their ids."""
    numbers = leaf_numbers(lineage, len(level.position_of_leaf))
    keys = as_keys(grouped(numbers, level.position_of_leaf))
    return dict(zip(keys, level.ids.tolist(), strict=True))


def remembered(model: Model) -> Lineage:
    """Return a model's lineage, with its present levels as the newest."""
    lineage = with_origin(model)
    newest = [ids_by_key(lineage, level) for level in model.levels]
    names = dict(lineage.names)
    # The first level comes last, so its names win.
    for level, id_of_key in zip(model.levels[::-1], newest[::-1], strict=True):
        for key, id_ in id_of_key.items():
            names.pop(key, None)
            if id_ in level.names:
                names[key] = level.names[id_]

    ids, levels = lineage.ids, lineage.levels
    if lineage.nested_levels is None:  # Version 0.2.0 has mixed them with the first.
        nested = {pair for level in newest[1:] for pair in level.items()}
        ids = {key: id_ for key, id_ in ids.items() if (key, id_) not in nested}
        levels = tuple(level for level in levels if level not in newest[1:])
    return replace(
        lineage,
        used=including(lineage.used, model.levels),
        ids=ids | newest[0],
        names=names,
        levels=_newest_first(newest[:1], levels),
        nested_levels=_newest_first(newest if newest[1:] else [], lineage.nested_levels or ()),
    )


def _newest_first(newest: Sequence[IdOfKey], older: Sequence[IdOfKey]) -> tuple[IdOfKey, ...]:
    """Return the newest levels, and then the last few others that have different segments."""
    different = [old for old in older if all(old.keys() != new.keys() for new in newest)]
    return (*newest, *different[:_KEPT_LEVELS])


def has_had(model: Model, level: Segmentation) -> bool:
    """Return whether any level of this model's runs has had exactly these segments."""
    if max(level.k, model.finest.k) > limits.SEGMENTS:  # Too many to remember.
        return False
    lineage = remembered(model)
    keys = ids_by_key(lineage, level).keys()
    return any(old.keys() == keys for old in (*lineage.levels, *(lineage.nested_levels or ())))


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


def including(used: UsedIds, levels: Sequence[Segmentation]) -> UsedIds:
    highest_id = max(int(level.ids.max()) for level in levels)
    return replace(used, next_id=max(used.next_id, highest_id + 1))


def with_used_ids(model: Model, in_store: UsedIds) -> Model:
    """Return the model to save. It notes which ids are taken, to tell those of a later cut."""
    used = including(_joined(in_store, model.lineage.used), model.levels)
    return replace(model, lineage=replace(model.lineage, used=used))


def caught_up(model: Model, in_store: UsedIds) -> Model:
    """Return a saved model, with unused ids for any that the store has since given to others."""
    lineage, own = model.lineage, model.lineage.used
    supply = IdSupply(_joined(in_store, own))
    new_id = {id_: supply.id_for(own.births[id_]) for id_ in _disputed(in_store, own)}

    def renewed(ids: IdOfKey) -> IdOfKey:
        return {key: new_id.get(id_, id_) for key, id_ in ids.items()}

    def renewed_level(level: Segmentation) -> Segmentation:
        ids = np.array([new_id.get(id_, id_) for id_ in level.ids.tolist()], np.int32)
        names = {new_id.get(id_, id_): name for id_, name in level.names.items()}
        return replace(level, ids=ids, names=names)

    lineage = replace(
        lineage,
        used=supply.used,
        ids=renewed(lineage.ids),
        levels=tuple(map(renewed, lineage.levels)),
        nested_levels=lineage.nested_levels and tuple(map(renewed, lineage.nested_levels)),
    )
    return replace(model, levels=tuple(map(renewed_level, model.levels)), lineage=lineage)


def at_publishing(model: Model, in_store: UsedIds, store: str, run_id: str) -> UsedIds:
    """Return the store's used ids with a run's own, or refuse it if others took those meanwhile."""
    disputed = _disputed(in_store, model.lineage.used)
    in_labels = [str(id_) for id_ in disputed if any(id_ in level.ids for level in model.levels)]
    if in_labels:
        ks = ",".join(str(level.k) for level in model.levels)
        command = shell_command("cut", store, "--run", run_id, "-k", ks)
        raise StoreError(
            f"Since run {run_id} was written, other segments have been published under its "
            f"ids: {listing(in_labels)}. `{command}` gives the same segments unused ids."
        )
    return _joined(in_store, model.lineage.used)


def _joined(in_store: UsedIds, own: UsedIds) -> UsedIds:
    """Return the ids that either has taken. Where they disagree, the store is right."""
    return UsedIds(max(in_store.next_id, own.next_id), own.births | in_store.births)


def _disputed(in_store: UsedIds, own: UsedIds) -> list[int]:
    """Return the ids that the two gave to different segments."""
    return sorted(id_ for id_, key in own.births.items() if in_store.births.get(id_, key) != key)
