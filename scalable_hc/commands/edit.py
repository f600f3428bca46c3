"""`edit`: merge, split and name a run's segments. The input is never opened."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from scalable_hc import identity
from scalable_hc.commands.cut import SETTABLE, relabelled, settings_from
from scalable_hc.commands.finish import finish
from scalable_hc.commands.job import started
from scalable_hc.commands.update import ways_to_say_the_cut
from scalable_hc.config.edits import Edits
from scalable_hc.config.load import Overrides, check_overrides
from scalable_hc.config.settings import Config
from scalable_hc.engine import Progress
from scalable_hc.model import Model
from scalable_hc.result import Path, Run, load, named_run


def edit(
    store: Path,
    merge: Sequence[Sequence[int]] | None = None,
    split: Sequence[int] | None = None,
    names: Mapping[int, str | None] | None = None,
    overrides: Overrides | None = None,
    *,
    level: int | None = None,
    run: str | None = None,
    publish: bool = True,
    progress: Progress | None = None,
) -> Run:
    """Merge each list of ids in `merge`, split each id in `split`, then give the `names` by id.

    The segments are the published run's, unless `run` gives the id of another. A name of None or
    "" takes a name away. With `level`, the k of a nested level, the names are for its segments.
    """
    edits = Edits.checked(merge, split, names, level)
    check_overrides(overrides, SETTABLE, "edit")
    run = named_run(store, run)
    source = load(store, run)
    settings = settings_from(source, overrides)
    with started(settings, progress, source if run is None else None) as job:
        with job.engine.timing("fit"):
            before = identity.caught_up(source.saved.model, job.used_ids)
            model, notes = identity.after_edit(before, edits, settings.cut.min_share)
        if edits.merges or edits.splits:
            settings, model = _with_own_cut(settings, model, ways_to_say_the_cut(source.saved))
        origin, saved = relabelled(job, source, settings, model, ["edit", *edits.as_options()])
        return finish(job, origin, saved, None, notes, publish)


def _with_own_cut(settings: Config, model: Model, old_cuts: list[str]) -> tuple[Config, Model]:
    """The settings get the k that there now is. A later `update` may still give an old one."""
    ks = tuple(level.k for level in model.levels)
    cut = settings.cut.model_copy(update={"k": ks, "height": None})
    all_cuts = tuple(sorted({*model.lineage.cuts_before_edits, *old_cuts}))
    lineage = replace(model.lineage, cuts_before_edits=all_cuts)
    return settings.model_copy(update={"cut": cut}), replace(model, lineage=lineage)
