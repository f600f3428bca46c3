"""`cut` and `edit`: other segments from a run's tree and labels. Only `--add` opens the input."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from scalable_hc.cluster import cuts
from scalable_hc.cluster.min_share import with_min_share
from scalable_hc.cluster.segmentation import Segmentation
from scalable_hc.commands.finish import finish
from scalable_hc.commands.inheriting import with_edited_cut
from scalable_hc.commands.job import Job, started
from scalable_hc.commands.summary import Origin
from scalable_hc.config.edits import Edits
from scalable_hc.config.load import Overrides, check_overrides, load_config, with_data
from scalable_hc.config.settings import Config, CutConfig
from scalable_hc.config.values import FRAME
from scalable_hc.engine import Progress
from scalable_hc.errors import ConfigError, InputError, StoreError, listing, shell_command
from scalable_hc.identity import editing, memory, numbering
from scalable_hc.model import Model
from scalable_hc.passes.label import Fit
from scalable_hc.passes.sample import draw_uniform
from scalable_hc.passes.table_facts import to_save, todays_roles
from scalable_hc.result import Path, Run, load, named_run
from scalable_hc.store.export import check_exports
from scalable_hc.store.labels import OF_BORDERS, SegmentColumns, relabel
from scalable_hc.store.saved import Saved

_SETTABLE = (
    *("cut.stability", "output.export", "output.replace", "output.keep"),
    *("cut.min_share", "cut.borders", "engine.scheduler", "engine.workers"),
)

# New centres change how the search rounds, so this share of the rows may change their leaf.
_NEAR_TIES = 1e-4

log = logging.getLogger(__name__)


def cut(
    store: Path,
    k: int | str | Sequence[int] | None = None,
    height: float | None = None,
    overrides: Overrides | None = None,
    *,
    run: str | None = None,
    publish: bool = True,
    progress: Progress | None = None,
) -> Run:
    """Cut a tree at `k` (a number, several, a range or "auto") or at `height`.

    The tree is the published run's, unless `run` gives the id of another.
    """
    if (k is None) == (height is None):
        raise ConfigError("Say where to cut, with either -k or --height.")
    check_overrides(overrides, _SETTABLE, "cut")
    given = {"cut.k": k, "cut.height": height, **(overrides or {})}
    with _started_from(store, run, given, progress, data=None) as (job, source, settings):
        with job.engine.timing("fit"):
            saved, recipe = source.saved, job.recipe(settings)
            before = memory.caught_up(saved.model, job.used_ids)
            model = cuts.cut(before, recipe, lambda: saved.row_stats.without_outliers().scaled)
            # Segments that come back stay as they were, even if an update has shrunk one.
            if "cut.min_share" in given or not memory.has_had(before, model.finest):
                model = with_min_share(model, recipe, earlier=before.finest)
            model, notes = numbering.after_cut(model, before)
            notes += numbering.unlike_previews(model, saved.model) + _way_back(source, model)
        saved = _relabelled(job, source, settings, model)
        return _finish(job, source, saved, ["cut", *_as_options(settings.cut)], notes, publish)


def _as_options(where: CutConfig) -> list[str]:
    if where.height is not None:
        return ["--height", str(where.height)]
    return ["-k", ",".join(map(str, where.k)) if isinstance(where.k, tuple) else str(where.k)]


def _way_back(source: Run, model: Model) -> list[str]:
    """Return a note if regrouping has crossed the borders of the source's segments."""
    before = source.model
    if model.tree is before.tree:
        return []
    same_k = Segmentation.of_cut(model.tree.matrix, model.leaves.weights, before.finest.k)
    if memory.has_had(before, same_k):
        return []
    command = shell_command("publish", source.store.path, source.run_id)
    return [f"For cut.min_share, rows crossed the earlier borders. To go back to those: {command}"]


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
    check_overrides(overrides, _SETTABLE, "edit")
    if (input or data is not None) and not edits.adds:
        raise ConfigError("edit reads the input only to --add a candidate.")
    overrides = with_data({**(overrides or {}), "input.path": input} if input else overrides, data)
    with _started_from(store, run, overrides, progress, data) as (job, source, settings):
        model = memory.caught_up(source.saved.model, job.used_ids)
        if edits.adds:
            saved, notes = _with_candidates(job, source, settings, model, edits)
        else:
            with job.engine.timing("fit"):
                model, notes = editing.after_edit(model, edits, settings.cut.min_share)
            saved = _relabelled(job, source, settings, model)
        if edits.adds or edits.merges or edits.splits:
            saved = with_edited_cut(saved, source.saved)
        return _finish(job, source, saved, ["edit", *edits.as_options()], notes, publish)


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

    label = job.label_pass_for(model.encoder, settings, table, more={})
    sample, notes = draw_uniform(label.plan, job.engine), []
    with job.engine.timing("fit"):
        scaled = sample.encoded(model.encoder)
        for number in edits.adds:
            model, note = editing.after_add(model, number, points[number], scaled)
            notes.append(note)
        model, more = editing.after_edit(model, edits, settings.cut.min_share)
    labelled = label.run(Fit(model, before.ids, tuple(before.row_stats.text_names)), sample)
    now = to_save(table, labelled, todays_roles(before, table, before.ids, model), settings)
    # Other rows would be published past the checks. Of the same, only new leaves can take any.
    gained = (now.model.leaves.rows[: len(before.model.leaves)] - before.model.leaves.rows).clip(0)
    if now.table.rows != before.table.rows or gained.sum() > 2 + _NEAR_TIES * now.table.rows:
        raise InputError(f"The table has changed. {needs}")
    others = tuple(one for one in before.candidates if one.number not in edits.adds)
    facts = replace(now.table, as_of=before.table.as_of)
    now = replace(now, table=facts, check_history=before.check_history, candidates=others)
    return now, notes + more


@contextmanager
def _started_from(
    store: Path, run: str | None, given: Overrides | None, progress: Progress | None, data: Any
) -> Iterator[tuple[Job, Run, Config]]:
    """Yield a job, the run that it starts from, and its settings."""
    source = load(store, run)
    # Where the earlier job ran, exported and pruned says nothing about this one.
    # The store itself knows its fixed export.
    then = source.saved.settings.model_dump(mode="json", exclude={"engine"})
    output = {key: then["output"][key] for key in ("distance", "scores")}
    settings = load_config(then | {"output": output, "output.path": source.store.path}, given)
    check_exports(settings.output)
    with started(settings, progress, None if named_run(store, run) else source, data=data) as job:
        yield job, source, settings


def _relabelled(job: Job, source: Run, settings: Config, model: Model) -> Saved:
    """Write the source's labels under the model's segments."""
    before, folder = source.saved, source.labels_path
    stale = () if np.array_equal(model.segments_at(), before.model.segments_at()) else OF_BORDERS
    if stale and settings.output.scores:
        log.warning("runner_up and margin need the input, so they are null until the next update.")
    task = partial(relabel, folder, job.labels_path, before.ids, SegmentColumns.of(model), stale)
    rows = sum(job.engine.map("label", task, before.table.label_files))
    if rows != before.table.rows:
        raise StoreError(f"{folder} is damaged: it holds {rows:,} rows of the run's.")
    return replace(before, model=model, settings=settings)


def _finish(
    job: Job, source: Run, saved: Saved, command: list[str], notes: list[str], publish: bool
) -> Run:
    """`command` is a name, and the options that say what changes."""
    before, (name, *arguments) = source.saved, command
    if saved.settings.cut.min_share != before.settings.cut.min_share:
        arguments += ["--set", f"cut.min_share={saved.settings.cut.min_share}"]
    # Other segments do not mend what a check found in the rows, until a person accepts them.
    is_held = before.held_by and source.run_id not in job.store.published()
    saved = replace(saved, held_by=before.held_by if is_held else ())
    return finish(job, Origin(name, source.run_id, arguments), saved, None, notes, publish)
