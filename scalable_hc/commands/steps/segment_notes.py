"""What a command says about its segments: lost names, other ids, and sizes under the least."""

import numpy as np

from scalable_hc.core.min_share import small_segments
from scalable_hc.core.model import Model
from scalable_hc.errors import listing, shell_command

_MOST_LISTED = 30


def names_not_carried(before: Model, fresh: Model) -> list[str]:
    """Return a note on the names that a fresh tree has lost."""
    lost = _lost_names(before, fresh)
    return [f"Names dropped, as no segment is still mostly the same rows: {lost}."] if lost else []


def names_left_behind(before: Model, *after: Model) -> list[str]:
    """Return a note on the names that none of the later models has."""
    lost = _lost_names(before, *after)
    return [f"Names out of use until their segments come back: {lost}."] if lost else []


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


def segments_under_min_share(model: Model, share: float, store: str) -> list[str]:
    """Rows move over time, and only a person should decide that segments change for that."""
    small = small_segments(model.finest, model.leaves.weights, share)
    if not small:
        return []
    found = listing((f"segment {id_} ({own:.2%})" for id_, own in small.items()), _MOST_LISTED)
    ks = ",".join(str(level.k) for level in model.levels)
    command = shell_command("cut", store, "-k", ks, "--set", f"cut.min_share={share:g}")
    if model.finest.k != model.levels[0].k:  # `edit` would take these ids for the first level's.
        return [f"Under cut.min_share in segment_k{model.finest.k}: {found}. To mend it: {command}"]
    return [f"Under cut.min_share: {found}. `edit --merge` can mend that, or `{command}`."]


def _lost_names(before: Model, *after: Model) -> str:
    kept = {name for model in after for level in model.levels for name in level.names.values()}
    names = [pair for level in before.levels for pair in sorted(level.names.items())]
    lost = [f"{name!r} (segment {id_})" for id_, name in names if name not in kept]
    return listing(dict.fromkeys(lost), len(lost))
