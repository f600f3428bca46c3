"""`edit`: merge, split and name a run's segments. The input is never opened."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from scalable_hc import limits
from scalable_hc.commands.steps.inherited import ways_to_say_the_cut
from scalable_hc.commands.steps.rework import SETTABLE, Rework, reworking
from scalable_hc.commands.steps.segment_notes import names_left_behind
from scalable_hc.config.edits import Edits
from scalable_hc.config.load import Overrides, check_overrides
from scalable_hc.core.model import Model
from scalable_hc.engine import Progress
from scalable_hc.errors import ConfigError, listing
from scalable_hc.result import Path, Run
from scalable_hc.segments import editing


def edit(
    store: Path,
    merge: Sequence[Sequence[int]] | None = None,
    split: Sequence[int] | None = None,
    names: Mapping[int, str | None] | None = None,
    overrides: Overrides | None = None,
    *,
    run: str | None = None,
    publish: bool = True,
    progress: Progress | None = None,
) -> Run:
    """Merge each list of ids in `merge`, split each id in `split`, then give the `names` by id.

    The segments are the published run's, unless `run` gives the id of another. A name of None or
    "" takes a name away.
    """
    edits = Edits.checked(merge, split, names)
    check_overrides(overrides, SETTABLE, "edit")
    with reworking(store, run, overrides or {}, progress) as work:
        before = work.model
        with work.job.engine.timing("fit"):
            reshaped, notes = _reshaped(before, edits, work.job.config.cut.min_share)
            model = editing.named(reshaped, _names_by_new_id(edits, before, reshaped))
        notes += names_left_behind(before, reshaped, model)
        if reshaped is not before:
            work, model = _with_own_cut(work, model)
        return work.finish("edit", model, notes, publish)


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
        before, model = model, editing.merged(model, ids)
        (merged_id,) = _successors(ids[0], before, model)
        notes.append(f"Merged segments {_in_words(ids)} into {merged_id}.")
    for id_ in edits.splits:
        _check_known([id_], model)
        before, model = model, editing.split(model, id_, min_share)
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
    _check_known(names, model)
    return names


def _successors(id_: int, before: Model, model: Model) -> list[int]:
    """Return the ids that the leaves of an earlier segment have now."""
    return sorted(set(model.segments_at()[before.segments_at() == id_].tolist()))


def _check_known(ids: Iterable[int], model: Model) -> None:
    known = sorted(model.levels[0].ids.tolist())
    unknown = sorted(set(ids).difference(known))
    if unknown:
        which = " of the first level" if len(model.levels) > 1 else ""
        raise ConfigError(
            f"There is no segment {unknown[0]}. The ids{which} are {listing(map(str, known), 30)}."
        )


def _in_words(ids: Sequence[int]) -> str:
    return f"{', '.join(map(str, ids[:-1]))} and {ids[-1]}"


def _with_own_cut(work: Rework, model: Model) -> tuple[Rework, Model]:
    """The settings get the k that there now is. A later `update` may still give the old one."""
    old_cuts = {*model.lineage.cuts_before_edits, *ways_to_say_the_cut(work.source.saved)}
    model = replace(
        model, lineage=replace(model.lineage, cuts_before_edits=tuple(sorted(old_cuts)))
    )
    config, ks = work.job.config, tuple(level.k for level in model.levels)
    cut = config.cut.model_copy(update={"k": ks, "height": None})
    job = replace(work.job, config=config.model_copy(update={"cut": cut}))
    return replace(work, job=job), model
