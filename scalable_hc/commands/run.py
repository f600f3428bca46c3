"""`run`: build a fresh tree and label every row."""

import logging
from dataclasses import replace
from typing import Any

from scalable_hc import identity
from scalable_hc.commands.steps.finish import check_export, finish
from scalable_hc.commands.steps.fresh_fit import (
    fit_on,
    fit_on_pilot,
    label_and_verify,
    with_previous_ids,
)
from scalable_hc.commands.steps.outcome import Outcome
from scalable_hc.commands.steps.table_facts import to_save
from scalable_hc.config.load import ConfigSource, Overrides, load_config, with_data
from scalable_hc.core.min_share import with_min_share
from scalable_hc.core.recipe import automatic_clusters
from scalable_hc.engine import Progress
from scalable_hc.features.roles import Roles, first_roles
from scalable_hc.features.topics import with_embedding_defaults
from scalable_hc.passes.job import Job, started
from scalable_hc.passes.label import Labelled, label_table
from scalable_hc.passes.sample import Survey, draw_sample
from scalable_hc.result import Run
from scalable_hc.sources.schema import Kind
from scalable_hc.sources.table import Table

log = logging.getLogger(__name__)


def run(
    config: ConfigSource = None,
    overrides: Overrides | None = None,
    *,
    data: Any = None,
    client: Any = None,
    publish: bool = True,
    progress: Progress | None = None,
) -> Run:
    """Run a config, given as a YAML file or a mapping. `overrides` maps dotted keys to values.

    `data` is a pandas, Polars, Arrow, DuckDB or Dask table to read in place of `input.path`, and
    `client` a `distributed.Client` to use in place of `engine.scheduler`.
    """
    settings = load_config(config, with_data(overrides, data))
    with started(settings, progress, data=data, client=client) as job:
        return fresh_run(job, publish)


def fresh_run(job: Job, publish: bool) -> Run:
    """Sample, fit, label, finish."""
    config = job.config
    check_export(config)
    table = job.open_table()
    job = _with_micro_clusters(job, table)
    roles = first_roles(table, config, job.engine)
    job = replace(job, config=with_embedding_defaults(job.config, roles.by_column))
    kinds = _previous_features(job, table) | roles.kinds
    survey = Survey.for_fitting(table, kinds, roles.width, job.recipe, config.micro.sample)

    fitted = fit_on_pilot(job, roles, survey)
    if fitted is None:
        fitted = fit_on(job, roles, draw_sample(survey, job.engine))
    labelled = label_and_verify(job, roles, fitted)
    if not labelled.stands:
        log.info("The pilot was unlike the whole table, so the model is fitted again.")
        fitted = fit_on(job, roles, labelled.sample)
        labelled = label_and_verify(job, roles, fitted)
    labelled = _with_min_share_of_all_rows(job, roles, labelled)

    saved = to_save(labelled, fitted.roles.by_column, job.config)
    notes = _filter_notes(job)
    if job.previous is not None:
        notes += identity.notes_after_fit(job.previous.model, saved.model)
    return finish(job, Outcome("run", saved, labelled.sample, notes), publish)


def _with_micro_clusters(job: Job, table: Table) -> Job:
    """Decide `micro.clusters: auto`, so that every later job on the store finds the same leaves."""
    config = job.config
    if config.micro.clusters != "auto":
        return job
    n_rows = int(table.weighted_rows.sum())
    clusters = automatic_clusters(
        job.recipe.method, config.cut.height, n_rows, config.cut.most_segments
    )
    micro = config.micro.model_copy(update={"clusters": clusters or "rows"})
    return replace(job, config=config.model_copy(update={"micro": micro}))


def _with_min_share_of_all_rows(job: Job, roles: Roles, labelled: Labelled) -> Labelled:
    """A segment can be just large enough in the sample, and just too small in the table."""
    drawn = labelled.sample
    with job.engine.timing("fit"):
        model = with_min_share(labelled.model, job.recipe)
        if model is labelled.model:
            return labelled
        model = with_previous_ids(job, model, drawn, drawn.encoded(model.table_encoder))
    log.info("In the whole table a segment is under cut.min_share, so the leaves are regrouped.")
    # The leaves are the same, and so is all that the first pass summed up.
    label_table(job, model, labelled.ids, roles.texts, drawn)
    return replace(labelled, model=model)


def _previous_features(job: Job, table: Table) -> dict[str, Kind]:
    """Return the published model's features that the table has, to place the sample in it."""
    features = job.previous.model.table_encoder.features if job.previous else []
    schema = table.schema
    return {c.name: c.kind for c in features if c.name in schema and schema[c.name].kind == c.kind}


def _filter_notes(job: Job) -> list[str]:
    before = job.previous.saved.settings.input.filter if job.previous else ()
    dropped = {column for column, *_ in before} - {column for column, *_ in job.config.input.filter}
    return [
        f"The last run filtered on {name!r}, and this one does not." for name in sorted(dropped)
    ]
