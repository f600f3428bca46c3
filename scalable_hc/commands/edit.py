"""`edit`: merge, split and name a run's segments. The input is never opened."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from scalable_hc import identity
from scalable_hc.commands.steps.inherited import ways_to_say_the_cut
from scalable_hc.commands.steps.rework import SETTABLE, Rework, reworking
from scalable_hc.config.edits import Edits
from scalable_hc.config.load import Overrides, check_overrides
from scalable_hc.engine import Progress
from scalable_hc.model import Model
from scalable_hc.result import Path, Run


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
        with work.job.engine.timing("fit"):
            model, notes = identity.after_edit(work.model, edits, work.job.config.cut.min_share)
        if edits.merges or edits.splits:
            work, model = _with_own_cut(work, model)
        return work.finish(["edit", *edits.as_options()], model, notes, publish)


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
