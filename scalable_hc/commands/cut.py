"""`cut`: other segments from a run's tree and labels. The input is never opened."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from scalable_hc import identity
from scalable_hc.cluster import cuts
from scalable_hc.cluster.min_share import with_min_share
from scalable_hc.cluster.segmentation import Segmentation
from scalable_hc.commands.finish import finish
from scalable_hc.commands.job import Job, started
from scalable_hc.commands.summary import Origin
from scalable_hc.config.load import Overrides, check_overrides, load_config
from scalable_hc.config.settings import Config, CutConfig
from scalable_hc.engine import Progress
from scalable_hc.errors import ConfigError, StoreError, shell_command
from scalable_hc.model import Model
from scalable_hc.result import Path, Run, load, named_run
from scalable_hc.store.export import check_exports
from scalable_hc.store.labels import OF_BORDERS, SegmentColumns, relabel
from scalable_hc.store.saved import Saved

SETTABLE = (
    *("cut.stability", "output.export", "output.replace", "output.keep"),
    *("cut.min_share", "cut.borders", "engine.scheduler", "engine.workers"),
)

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
    check_overrides(overrides, SETTABLE, "cut")
    given = {"cut.k": k, "cut.height": height, **(overrides or {})}
    run = named_run(store, run)
    source = load(store, run)
    settings = settings_from(source, given)
    with started(settings, progress, source if run is None else None) as job:
        with job.engine.timing("fit"):
            saved, recipe = source.saved, job.recipe(settings)
            before = identity.caught_up(saved.model, job.used_ids)
            model = cuts.cut(before, recipe, lambda: saved.row_stats.without_outliers().scaled)
            # Segments that come back stay as they were, even if an update has shrunk one.
            if "cut.min_share" in given or not identity.has_had(before, model.finest):
                model = with_min_share(model, recipe, earlier=before.finest)
            model, notes = identity.after_cut(model, before)
            notes += identity.unlike_previews(model, saved.model)
        write_labels_again(job, source, settings, model)
        saved = replace(saved, model=model, settings=settings)
        origin, saved = reworked(job, source, saved, ["cut", *_as_options(settings.cut)])
        return finish(job, origin, saved, None, notes + _way_back(source, model), publish)


def settings_from(source: Run, overrides: Overrides | None) -> Config:
    """Return the settings of a job that starts from another run's model and labels."""
    # Where the earlier job ran, exported and pruned says nothing about this one.
    # The store itself knows its fixed export.
    then = source.saved.settings
    output = {"path": source.store.path} | then.output.model_dump(include={"distance", "scores"})
    settings = load_config(
        then.model_dump(mode="json") | {"output": output, "engine": {}}, overrides
    )
    check_exports(settings.output)
    return settings


def write_labels_again(job: Job, source: Run, settings: Config, model: Model) -> None:
    """Write the source's labels under the model's segments."""
    before, folder = source.saved, source.labels_path
    stale = () if np.array_equal(model.segments_at(), before.model.segments_at()) else OF_BORDERS
    if stale and settings.output.scores:
        log.warning("runner_up and margin need the input, so they are null until the next update.")
    task = partial(relabel, folder, job.labels_path, before.ids, SegmentColumns.of(model), stale)
    rows = sum(job.engine.map("label", task, before.table.label_files))
    if rows != before.table.rows:
        raise StoreError(f"{folder} is damaged: it holds {rows:,} rows of the run's.")


def reworked(job: Job, source: Run, saved: Saved, command: Sequence[str]) -> tuple[Origin, Saved]:
    """Return what `finish` needs. `command` is a name, and the options that say what changes."""
    before, (name, *arguments) = source.saved, command
    if saved.settings.cut.min_share != before.settings.cut.min_share:
        arguments += ["--set", f"cut.min_share={saved.settings.cut.min_share}"]
    # Other segments do not mend what a check found in the rows, until a person accepts them.
    is_held = before.held_by and source.run_id not in job.store.published()
    saved = replace(saved, held_by=before.held_by if is_held else ())
    return Origin(name, source.run_id, arguments), saved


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
    if identity.has_had(before, same_k):
        return []
    command = shell_command("publish", source.store.path, source.run_id)
    return [f"For cut.min_share, rows crossed the earlier borders. To go back to those: {command}"]
