"""`run`: build a fresh tree and label every row."""

import logging
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, override

import pyarrow as pa

from scalable_hc import identity
from scalable_hc.cluster.clustering import Clustering
from scalable_hc.cluster.fit import fit, fit_rows
from scalable_hc.cluster.micro.sample import Sample
from scalable_hc.cluster.min_share import with_min_share
from scalable_hc.cluster.recipe import automatic_clusters
from scalable_hc.commands.steps.finish import finish
from scalable_hc.commands.steps.outcome import Outcome
from scalable_hc.commands.steps.table_facts import to_save
from scalable_hc.config.load import ConfigSource, Overrides, load_config, with_data
from scalable_hc.engine import Progress
from scalable_hc.model import Model
from scalable_hc.passes.job import Job, started
from scalable_hc.passes.label import Fit, Labelled, label_table
from scalable_hc.passes.pilot import fit_and_label
from scalable_hc.passes.sample import SamplePlan, TableSample, gather_rows
from scalable_hc.result import Run
from scalable_hc.store.export import check_exports
from scalable_hc.tables.schema import Kind
from scalable_hc.tables.table import Table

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
    check_exports(config.output)
    table = job.open_table(job.previous.saved.table.text_ids if job.previous else None)
    job = _with_micro_clusters(job, table)
    roles = first_roles(table, config, job.engine)
    job = replace(job, config=with_embedding_defaults(job.config, roles.by_column))
    kinds = _previous_features(job, table) | roles.kinds
    plan = SamplePlan.for_fitting(table, kinds, roles.width, job.recipe, config.micro.sample)

    # A pilot's bounds could make a real value wild, which `missing: error` would then refuse.
    may_pilot = config.features.missing != "error" and job.recipe.clusters is not None
    fresh, labelled = fit_and_label(job, plan, partial(_fit_on, job, roles), may_pilot)
    labelled = _with_min_share_of_all_rows(job, plan, fresh, labelled)

    saved = to_save(table, labelled, fresh.roles.by_column, job.config)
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


@dataclass(frozen=True)
class _FreshFit(Fit):
    """A new model, with the roles that its sample gave the columns."""

    roles: Roles
    fit_columns: Callable[[pa.Table], tuple[Encoder, Roles]]

    @override
    def encoder_for(self, uniform: TableSample) -> Encoder | None:
        own, (better, roles) = self.model.encoder, self.fit_columns(uniform.rows)
        if roles.by_column != self.roles.by_column or _outline(better) != _outline(own):
            return None
        # The pass has used the features and numbers. Profiled text can still take the better's.
        used = {column.name: column for column in (*own.features, *own.numbers)}
        return replace(better, columns=tuple(used.get(c.name, c) for c in better.columns))


def _outline(encoder: Encoder) -> list[object]:
    return [
        (c.name, c.transform, set(c.categories), c.placeholders, c.eastward)
        for c in encoder.features
    ]


def _fit_on(job: Job, first: Roles, sample: TableSample) -> _FreshFit:
    """`first` holds the roles that the schema and the first rows suggested."""
    fit_columns = partial(
        fit_encoder, sample.table, roles=first, config=job.config, threads=job.engine.threads
    )
    with job.engine.timing("fit"):
        encoder, roles = fit_columns(sample.rows)
        scaled = sample.encoded(encoder)
        model = Model.of(_clustering_of(job, sample.table, encoder, scaled), encoder)
        model = _with_previous_ids(job, model, sample, scaled)
    return _FreshFit(model, roles.ids, first.texts, roles, fit_columns)


def _clustering_of(job: Job, table: Table, encoder: Encoder, scaled: Sample) -> Clustering:
    recipe = job.recipe
    if recipe.clusters is not None or scaled.whole:
        return fit(scaled, recipe)
    dtype = recipe.point_type(scaled.block)
    points, weights = gather_rows(table, encoder, dtype, job.engine)
    return fit_rows(points, weights, recipe)


def _with_previous_ids(job: Job, model: Model, sample: TableSample, scaled: Sample) -> Model:
    """Return the model with the published segments' ids and names, where they continue."""
    if job.previous is None:
        return model
    return identity.after_fit(model, job.previous.model, sample.rows, scaled, job.used_ids)


def _with_min_share_of_all_rows(
    job: Job, plan: SamplePlan, fresh: Fit, labelled: Labelled
) -> Labelled:
    """A segment can be just large enough in the sample, and just too small in the table."""
    sample = labelled.sample
    with job.engine.timing("fit"):
        model = with_min_share(labelled.model, job.recipe)
        if model is labelled.model:
            return labelled
        model = _with_previous_ids(job, model, sample, sample.encoded(model.encoder))
    log.info("In the whole table a segment is under cut.min_share, so the leaves are regrouped.")
    # The leaves are the same, and so is all that the first pass summed up.
    label_table(job, plan, replace(fresh, model=model), sample)
    return replace(labelled, model=model)


def _previous_features(job: Job, table: Table) -> dict[str, Kind]:
    """Return the published model's features that the table has, to place the sample in it."""
    features = job.previous.model.encoder.features if job.previous else []
    schema = table.schema
    return {c.name: c.kind for c in features if c.name in schema and schema[c.name].kind == c.kind}


def _filter_notes(job: Job) -> list[str]:
    before = job.previous.saved.settings.input.filter if job.previous else ()
    dropped = {column for column, *_ in before} - {column for column, *_ in job.config.input.filter}
    return [
        f"The last run filtered on {name!r}, and this one does not." for name in sorted(dropped)
    ]
