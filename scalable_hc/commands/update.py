"""`update`: label today's rows with the published model, nudged to follow them."""

import logging
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from scalable_hc.cluster.clustering import follow
from scalable_hc.cluster.options import USUAL_MICRO_CLUSTERS
from scalable_hc.columns.ids import checked_ids
from scalable_hc.columns.roles import Role
from scalable_hc.commands.run import fresh_run
from scalable_hc.commands.steps.finish import finish
from scalable_hc.commands.steps.inherited import has_same_settings, inherit
from scalable_hc.commands.steps.outcome import Outcome
from scalable_hc.commands.steps.publishing import stay_published
from scalable_hc.commands.steps.table_facts import to_save
from scalable_hc.config.load import ConfigSource, Overrides, load_config, with_data
from scalable_hc.config.settings import Config
from scalable_hc.engine import Progress
from scalable_hc.errors import counted
from scalable_hc.model import Model
from scalable_hc.passes.job import Job, started
from scalable_hc.passes.label import Fit
from scalable_hc.passes.pilot import fit_and_label
from scalable_hc.passes.sample import SamplePlan, TableSample
from scalable_hc.result import Run
from scalable_hc.store.export import check_exports
from scalable_hc.store.saved import Saved
from scalable_hc.tables.table import Table

log = logging.getLogger(__name__)


def update(
    config: ConfigSource = None,
    overrides: Overrides | None = None,
    *,
    data: Any = None,
    client: Any = None,
    publish: bool = True,
    progress: Progress | None = None,
) -> Run:
    """Run the scheduled job. It takes what `run` takes, and on an empty store it is `run`."""
    settings = load_config(config, with_data(overrides, data))
    with started(settings, progress, data=data, client=client) as job:
        if job.previous is None:
            return fresh_run(job, publish)
        inherited = inherit(job.config, job.previous.saved)
        notes = []
        if inherited.keys:
            notes.append(f"Taken over from the published run: {', '.join(inherited.keys)}.")
        return _update(replace(job, config=inherited.config), job.previous, notes, publish)


def _update(job: Job, previous: Run, notes: list[str], publish: bool) -> Run:
    config, before = job.config, previous.saved
    table = job.open_table(before.table.known)
    before.model.encoder.check_present(table.schema, "today's table")
    ids = checked_ids(table.schema, before.ids if config.input.id == "auto" else config.input.id)
    if _is_unchanged(before, table, ids, config):
        for note in notes:
            log.info(note)
        log.info(f"The input and the settings are unchanged since run {previous.run_id}.")
        if publish:
            stay_published(previous, config.output, job.engine)
        return Run(job.store, previous.summary | {"status": "unchanged"})
    check_exports(config.output)

    texts = tuple(name for name in before.row_stats.text_names if name not in ids)
    follow_sample = partial(_follow, job, Fit(before.model, ids, texts))
    followed, labelled = fit_and_label(job, _sample_plan(job, table, before.model), follow_sample)

    saved = to_save(table, labelled, _roles(before, table, ids), config)
    if followed.straightened_share is not None:
        moved = round(followed.straightened_share * saved.table.rows)
        notes = [
            *notes,
            "Each segment of the finer cut is now a cell with straight borders, which moved "
            f"about {counted(moved, 'row')} ({followed.straightened_share:.1%}).",
        ]
    return finish(job, Outcome("update", saved, labelled.sample, notes), publish)


def _sample_plan(job: Job, table: Table, model: Model) -> SamplePlan:
    encoder = model.encoder
    kinds = {column.name: column.kind for column in encoder.columns}
    # No tree is built on today's rows, so a bounded sample serves exact mode too.
    recipe = replace(job.recipe, clusters=job.recipe.clusters or USUAL_MICRO_CLUSTERS)
    width = max(encoder.width, len(kinds))
    return SamplePlan.for_fitting(table, kinds, width, recipe, job.config.micro.sample)


@dataclass(frozen=True)
class _FollowedFit(Fit):
    """The published model, moved to follow a sample."""

    straightened_share: float | None  # as `follow` gives it


def _follow(job: Job, published: Fit, sample: TableSample) -> _FollowedFit:
    model = published.model
    move = job.config.micro.clusters != "rows" or model.n_cells is not None
    with job.engine.timing("fit"):
        model, share = follow(model, sample.encoded(model.encoder), move, job.engine.threads)
    return _FollowedFit(model, published.ids, published.texts, share)


def _is_unchanged(before: Saved, table: Table, ids: tuple[str, ...], now: Config) -> bool:
    """With the same files and these settings, an update would only repeat the published run."""
    same_rows = table.fingerprint == before.table.input.fingerprint and ids == before.ids
    same_day = now.input.as_of in (None, before.table.as_of)
    return same_rows and same_day and has_same_settings(now, before)


def _roles(before: Saved, table: Table, ids: tuple[str, ...]) -> dict[str, Role]:
    """Return the published roles of today's columns. Only the id can have changed."""
    published = {c.name: Role(c.role, c.reason) for c in before.table.columns}  # type: ignore[arg-type]
    new = Role("left out", "not in the published model")
    roles = {name: published.get(name, new) for name in table.schema}
    for name, role in roles.items():
        if name in ids and role.use in ("left out", "weight", "text"):
            roles[name] = Role("id", "input.id")
        elif name not in ids and role.use == "id":
            roles[name] = new
    return roles | {name: role for name, role in published.items() if role.use == "profile"}
