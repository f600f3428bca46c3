"""`edit`: add, merge, split and name a run's segments. Only adding one opens the input."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from scalable_hc import identity
from scalable_hc.commands.cut import SETTABLE, reworked, settings_from, write_labels_again
from scalable_hc.commands.finish import finish
from scalable_hc.commands.job import Job, started
from scalable_hc.commands.update import sample_plan, todays_roles, ways_to_say_the_cut
from scalable_hc.config.edits import Edits
from scalable_hc.config.load import Overrides, check_overrides, with_data
from scalable_hc.config.settings import Config
from scalable_hc.config.values import FRAME
from scalable_hc.engine import Progress
from scalable_hc.errors import ConfigError, InputError, listing
from scalable_hc.model import Model
from scalable_hc.passes.label import Fit
from scalable_hc.passes.sample import draw_uniform
from scalable_hc.passes.table_facts import to_save
from scalable_hc.result import Path, Run, load, named_run
from scalable_hc.store.saved import Saved


def edit(
    store: Path,
    merge: Sequence[Sequence[int]] | None = None,
    split: Sequence[int] | None = None,
    names: Mapping[int, str | None] | None = None,
    overrides: Overrides | None = None,
    *,
    add: Sequence[int] | None = None,
    input: Path | Sequence[Path] | None = None,
    data: Any = None,
    level: int | None = None,
    run: str | None = None,
    publish: bool = True,
    progress: Progress | None = None,
) -> Run:
    """Merge each list of ids in `merge`, split each id in `split`, then give the `names` by id.

    The segments are the published run's, unless `run` gives the id of another. A name of None or
    "" takes a name away. With `level`, the k of a nested level, the names are for its segments.

    Before all that, the candidates in `add` become segments. That reads the run's table again: from
    where it was, or else from `input` or the frame `data`.
    """
    edits = Edits.checked(merge, split, names, level, add)
    check_overrides(overrides, SETTABLE, "edit")
    run = named_run(store, run)
    source = load(store, run)
    if (input or data is not None) and not edits.adds:
        raise ConfigError("edit reads the input only to --add a candidate.")
    overrides = with_data({**(overrides or {}), "input.path": input} if input else overrides, data)
    settings = settings_from(source, overrides)
    with started(settings, progress, source if run is None else None, data=data) as job:
        saved, model = source.saved, identity.caught_up(source.saved.model, job.used_ids)
        if edits.adds:
            saved, notes = _with_candidates(job, source, settings, model, edits)
            model = saved.model
        else:
            with job.engine.timing("fit"):
                model, notes = identity.after_edit(model, edits, settings.cut.min_share)
            write_labels_again(job, source, settings, model)
        if edits.adds or edits.merges or edits.splits:
            settings, model = _with_own_cut(settings, model, ways_to_say_the_cut(source.saved))
        saved = replace(saved, model=model, settings=settings)
        origin, saved = reworked(job, source, saved, ["edit", *edits.as_options()])
        return finish(job, origin, saved, None, notes, publish)


def _with_candidates(
    job: Job, source: Run, settings: Config, model: Model, edits: Edits
) -> tuple[Saved, list[str]]:
    """Label the source's table again, with the added segments and the other edits."""
    before = source.saved
    points = {candidate.number: np.array(candidate.point) for candidate in before.candidates}
    if unknown := set(edits.adds) - points.keys():
        raise ConfigError(
            f"Run {source.run_id} has no candidate {min(unknown)}. Its candidates are: "
            f"{listing(map(str, points)) or 'none'}. A held or staged update needs --run."
        )
    needs = (
        f"--add needs the very rows of run {source.run_id}. Give that table with --input "
        "(in Python, input= or data=), or update again and add one of those candidates."
    )
    if settings.input.path == (FRAME,) and job.data is None:
        raise ConfigError(needs)
    try:
        table = job.open_table(settings, before.table.known)
    except InputError as error:
        raise InputError(f"{error}\n{needs}") from None
    model.encoder.check_present(table.schema, "the table")

    plan = sample_plan(table, model, None, job.recipe(settings), settings.micro.sample)
    sample, notes = draw_uniform(plan, job.engine), []
    with job.engine.timing("fit"):
        scaled = sample.encoded(model.encoder)
        for number in edits.adds:
            model, note = identity.after_add(model, number, points[number], scaled)
            notes.append(note)
        model, more = identity.after_edit(model, edits, settings.cut.min_share)
    fit = Fit(model, before.ids, tuple(before.row_stats.text_names))
    labelled = job.label_pass(settings, plan).run(fit, sample)
    now = to_save(table, labelled, todays_roles(before, table, before.ids, model), settings)
    # Other rows would be published past the checks. Of the same, only new leaves can take any.
    kept, taken = np.split(now.model.leaves.rows, [len(before.model.leaves)])
    lost = (before.model.leaves.rows - kept).clip(0).sum()
    if now.table.rows != before.table.rows or lost > taken.sum():
        raise InputError(f"The table has changed. {needs}")
    others = tuple(one for one in before.candidates if one.number not in edits.adds)
    facts = replace(now.table, as_of=before.table.as_of)
    return replace(
        now, table=facts, check_history=before.check_history, candidates=others
    ), notes + more


def _with_own_cut(settings: Config, model: Model, old_cuts: list[str]) -> tuple[Config, Model]:
    """The settings get the k that there now is. A later `update` may still give an old one."""
    ks = tuple(level.k for level in model.levels)
    cut = settings.cut.model_copy(update={"k": ks, "height": None})
    all_cuts = tuple(sorted({*model.lineage.cuts_before_edits, *old_cuts}))
    lineage = replace(model.lineage, cuts_before_edits=all_cuts)
    return settings.model_copy(update={"cut": cut}), replace(model, lineage=lineage)
