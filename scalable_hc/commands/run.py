"""`run`: build a fresh tree and label every row."""

import logging
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, override

import pyarrow as pa

from scalable_hc.arrays import to_arrow
from scalable_hc.cluster.clustering import Clustering
from scalable_hc.cluster.fit import fit, fit_rows, oddness_for, oddness_with_limit
from scalable_hc.cluster.micro.sample import Sample
from scalable_hc.cluster.min_share import with_min_share
from scalable_hc.cluster.oddness import Oddness
from scalable_hc.cluster.options import most_segments
from scalable_hc.cluster.recipe import Recipe, automatic_clusters
from scalable_hc.columns.choosing import Roles, first_roles, with_embedding_defaults
from scalable_hc.columns.encoder import Encoder, Encoding
from scalable_hc.columns.fitting import fit_encoder
from scalable_hc.columns.outcomes import steered
from scalable_hc.columns.scaling import with_wild_values_capped
from scalable_hc.commands.finish import finish
from scalable_hc.commands.job import Job, started
from scalable_hc.commands.summary import Origin
from scalable_hc.config.load import ConfigSource, Overrides, load_config, with_data
from scalable_hc.config.settings import Config
from scalable_hc.engine import Progress
from scalable_hc.errors import ConfigError, InputError
from scalable_hc.identity import matching
from scalable_hc.model import Model
from scalable_hc.passes.label import Fit, Labelled, LabelPass
from scalable_hc.passes.pilot import fit_and_label
from scalable_hc.passes.sample import SamplePlan, TableSample, gather_rows
from scalable_hc.passes.table_facts import to_save
from scalable_hc.result import Run, TemporaryStore
from scalable_hc.store.export import check_exports
from scalable_hc.store.saved import Saved
from scalable_hc.tables.schema import Kind
from scalable_hc.tables.table import Table
from scalable_hc.tables.text_rules import Known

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
    `client` a `distributed.Client` to use in place of `engine.scheduler`. With `data` and no
    `output.path`, the store is a temporary one.
    """
    spare_store = None if data is None else TemporaryStore().make
    given = load_config(config, with_data(overrides, data), spare_store)
    with started(given, progress, data=data, client=client) as job:
        return fresh_run(job, given, publish)


def fresh_run(job: Job, given: Config, publish: bool) -> Run:
    """Sample, fit, label, finish."""
    before = job.previous.saved if job.previous else None
    check_exports(given.output)
    categories = [name for name, type_ in given.features.types.items() if type_ != "number"]
    texts = () if given.features.text == "auto" else given.features.text
    known = before.table.text_ids if before else Known()
    table = job.open_table(given, replace(known, labels=(*categories, *texts)))
    roles = first_roles(table, given, job.engine)
    settings = with_embedding_defaults(_with_micro_clusters(given, table), roles.by_column)
    recipe = job.recipe(settings)
    kinds = _previous_features(before, table) | roles.kinds
    plan = SamplePlan.for_fitting(table, kinds, roles.width, recipe, settings.micro.sample)

    # A pilot's bounds could make a real value wild, which `missing: error` would then refuse.
    may_pilot = settings.features.missing != "error" and recipe.clusters is not None
    label = job.label_pass(settings, plan)
    fresh, labelled = fit_and_label(label, partial(_fit_on, job, settings, roles), may_pilot)
    labelled = _with_min_share_of_all_rows(job, recipe, label, fresh, labelled)

    saved = to_save(table, labelled, fresh.roles.by_column, settings)
    notes = _notes_on_changes(before, saved) if before else []
    return finish(job, Origin("run"), saved, labelled.sample, notes, publish)


def _with_micro_clusters(given: Config, table: Table) -> Config:
    """Decide `micro.clusters: auto`, so that every later job on the store finds the same leaves."""
    if given.micro.clusters != "auto":
        return given
    n_rows = int(table.weighted_rows.sum())
    clusters = automatic_clusters(given.method(), given.cut.height, n_rows, given.cut.most_segments)
    micro = given.micro.model_copy(update={"clusters": clusters or "rows"})
    return given.model_copy(update={"micro": micro})


@dataclass(frozen=True)
class _FreshFit(Fit):
    """A new model, with the roles that its sample gave the columns."""

    roles: Roles
    of_all_rows: Encoder  # scaled with any outliers
    fit_columns: Callable[[pa.Table], tuple[Encoder, Roles]]

    @override
    def encoder_for(self, uniform: TableSample) -> Encoder | None:
        own, (better, roles) = self.model.encoder, self.fit_columns(uniform.rows)
        has_same_features = _outline(better) == _outline(self.of_all_rows)
        if roles.by_column != self.roles.by_column or not has_same_features:
            return None
        # The pass has used the features and numbers. Profiled text can still take the better's.
        used = {column.name: column for column in (*own.features, *own.numbers)}
        return replace(better, columns=tuple(used.get(c.name, c) for c in better.columns))


def _outline(encoder: Encoder) -> list[object]:
    return [
        (c.name, c.transform, set(c.categories), c.placeholders, c.eastward)
        for c in encoder.features
    ]


def _fit_on(job: Job, settings: Config, first: Roles, sample: TableSample) -> _FreshFit:
    """`first` holds the roles that the schema and the first rows suggested."""
    table, recipe, engine = sample.table, job.recipe(settings), job.engine
    fit_columns = partial(fit_encoder, table, roles=first, config=settings, threads=engine.threads)
    with engine.timing("fit"):
        of_all_rows, roles = fit_columns(sample.rows)
        encoder, scaled = of_all_rows, sample.encoded(of_all_rows)
        if recipe.outliers:
            oddness = oddness_with_limit(scaled, recipe)
            inliers = sample.rows.filter(to_arrow(~oddness.is_over(oddness.of_block(scaled.block))))
            with suppress(ConfigError, InputError):  # Only the outliers may differ at all.
                encoder = _scaled_like(fit_columns(inliers)[0], encoder)
            if encoder.missing != "error":
                columns = tuple(map(with_wild_values_capped, encoder.columns))
                encoder = replace(encoder, columns=columns)
            scaled = sample.encoded(encoder)
        if encoder.is_steered:
            encoder, outcome = steered(encoder, sample.rows, sample.weights, settings.seed)
            scaled = replace(sample.encoded(encoder), outcome=outcome)
        model = Model.of(_clustering(job, table, encoder, scaled, recipe), encoder)
        model = _with_previous_ids(job, model, sample, scaled)
    return _FreshFit(model, roles.ids, first.texts, roles, of_all_rows, fit_columns)


def _scaled_like(of_inliers: Encoder, encoder: Encoder) -> Encoder:
    """Return the encoder with the inliers' scales. Its bounds stay, or outliers would be wild."""
    others = {column.name: column for column in of_inliers.features}

    def rescaled(own: Encoding) -> Encoding:
        other = others.get(own.name)
        if other is None or other.transform == "constant":
            return own
        as_own = replace(other, scalings=own.scalings, transform=own.transform, profile=own.profile)
        if as_own != own or len(other.scalings) != len(own.scalings):
            return own
        pairs = zip(other.scalings, own.scalings, strict=True)
        scalings = tuple(new._replace(low=old.low, high=old.high) for new, old in pairs)
        return replace(own, scalings=scalings, transform=other.transform)

    return replace(encoder, columns=tuple(map(rescaled, encoder.columns)))


def _clustering(
    job: Job, table: Table, encoder: Encoder, scaled: Sample, recipe: Recipe
) -> Clustering:
    """Fit on the rows that are no outliers."""
    oddness = oddness_with_limit(scaled, recipe) if recipe.outliers else None
    is_decided = isinstance(recipe.k, tuple) and not recipe.method.traits.is_choice
    if is_decided and recipe.clusters and recipe.height is None and not oddness:
        # The oddness needs only the method and k, so it fills the fit's single-threaded stretches.
        with ThreadPoolExecutor(1) as background:
            beside = background.submit(
                Oddness.without_limit, scaled, recipe, most_segments(recipe.k)
            )
            return replace(fit(scaled, recipe), oddness=beside.result())
    if recipe.clusters is not None or scaled.whole:
        clustering = fit(oddness.inliers(scaled) if oddness else scaled, recipe)
    else:
        points, weights = gather_rows(table, encoder, recipe.point_type(scaled.block), job.engine)
        if oddness:
            is_kept = ~oddness.is_over(oddness.of_block(points.T))
            points, weights = points[is_kept], weights[is_kept]
        clustering = fit_rows(points, weights, recipe)
    return replace(clustering, oddness=oddness or oddness_for(clustering, scaled, recipe))


def _with_previous_ids(job: Job, model: Model, sample: TableSample, scaled: Sample) -> Model:
    """Return the model with the published segments' ids and names, where they continue."""
    if job.previous is None:
        return model
    return matching.after_fit(model, job.previous.model, sample.rows, scaled, job.used_ids)


def _with_min_share_of_all_rows(
    job: Job, recipe: Recipe, label: LabelPass, fresh: Fit, labelled: Labelled
) -> Labelled:
    """A segment can be just large enough in the sample, and just too small in the table."""
    sample = labelled.sample
    with job.engine.timing("fit"):
        model = with_min_share(labelled.model, recipe)
        if model is labelled.model:
            return labelled
        model = _with_previous_ids(job, model, sample, sample.encoded(model.encoder))
    log.info("In the whole table a segment is under cut.min_share, so the leaves are regrouped.")
    # The leaves are the same, and so is all that the first pass summed up.
    label.run(replace(fresh, model=model), sample)
    return replace(labelled, model=model)


def _previous_features(before: Saved | None, table: Table) -> dict[str, Kind]:
    """Return the published model's features that the table has, to place the sample in it."""
    features = before.model.encoder.features if before else []
    schema = table.schema
    return {c.name: c.kind for c in features if c.name in schema and schema[c.name].kind == c.kind}


def _notes_on_changes(before: Saved, now: Saved) -> list[str]:
    then, today = ({name for name, *_ in run.settings.input.filter} for run in (before, now))
    dropped = sorted(then - today)
    notes = [f"The last run filtered on {name!r}, and this one does not." for name in dropped]
    return notes + matching.notes_after_fit(before.model, now.model)
