"""`run`: build a fresh tree and label every row."""

from dataclasses import replace
from functools import partial

import numpy as np

from scalable_hc.commands.finish import Labelled, check_segment_count, finish
from scalable_hc.commands.summary import about_table
from scalable_hc.config.load import ConfigSource, Overrides, load_config
from scalable_hc.config.settings import Config
from scalable_hc.core.fit import Fitted, fit
from scalable_hc.core.model import Model
from scalable_hc.engine import Progress
from scalable_hc.features.encoder import Encoder
from scalable_hc.features.fitting import fit_encoder
from scalable_hc.features.roles import Roles, first_roles
from scalable_hc.passes.job import Job, started
from scalable_hc.passes.label import label_table
from scalable_hc.passes.pilot import Unlike
from scalable_hc.passes.survey import Survey, surveyed
from scalable_hc.result import Run
from scalable_hc.segments.matching import inherit_ids, leaves_under
from scalable_hc.sources.schema import Kind
from scalable_hc.sources.table import Table, open_table
from scalable_hc.store import export
from scalable_hc.store.saved_model import Saved


def run(
    config: ConfigSource = None,
    overrides: Overrides | None = None,
    *,
    publish: bool = True,
    progress: Progress | None = None,
) -> Run:
    """Run a config, given as a YAML file or a mapping. `overrides` maps dotted keys to values."""
    with started(load_config(config, overrides), progress) as job:
        return fresh_run(job, publish)


def fresh_run(job: Job, publish: bool) -> Run:
    config, engine = job.config, job.engine
    check_export(config)
    table = open_table(config.input, engine)
    roles = first_roles(table, config, engine)
    kinds = _previous_features(job, table) | roles.kinds

    with engine.timing("fit"):
        attempt = partial(_fit, job, table, roles)
        survey, (model, suggestion), roles = surveyed(
            job, table, kinds, roles.width, job.plan, attempt
        )
        check_segment_count(model)
        model = _with_inherited_ids(job, model, survey)
        row_stats = survey.row_stats(model)
    panel = label_table(job, table, roles.ids, model, survey.spill)

    saved = Saved(model, row_stats, suggestion, roles.ids, panel, config.model_dump(mode="json"))
    about = about_table(table, config.input.path, roles.by_column, survey, saved)
    return finish(job, Labelled("run", saved, about, survey), publish)


def check_export(config: Config) -> None:
    if config.output.export is not None:
        export.check_free(config.output.export, "output.export")


def _fit(job: Job, table: Table, first: Roles, survey: Survey) -> tuple[Survey, Fitted, Roles]:
    def encoder_of_sample() -> tuple[Encoder, Roles]:
        return fit_encoder(table, survey.rows, first, job.config, job.engine.threads)

    encoder, roles = encoder_of_sample()
    sample = survey.sample(encoder)
    fitted = fit(sample, partial(survey.assign, encoder, sample), job.plan)
    if survey.is_pilot:
        # The pass has drawn the sample of all pieces. It must lead to the same features.
        full, roles = encoder_of_sample()
        if _outline(full) != _outline(encoder):
            raise Unlike
        fitted_on = {column.name: column for column in (*encoder.features, *encoder.numbers)}
        encoder = replace(full, columns=tuple(fitted_on.get(c.name, c) for c in full.columns))
    return survey, fitted._replace(model=replace(fitted.model, encoder=encoder)), roles


def _outline(encoder: Encoder) -> list[object]:
    return [(c.name, c.transform, set(c.categories)) for c in encoder.features]


def _previous_features(job: Job, table: Table) -> dict[str, Kind]:
    """Return the published model's features that the table has, to place the sample in it."""
    features = job.previous.model.table_encoder.features if job.previous else []
    schema = table.schema
    return {c.name: c.kind for c in features if c.name in schema and schema[c.name].kind == c.kind}


def _with_inherited_ids(job: Job, model: Model, survey: Survey) -> Model:
    if job.previous is None:
        return model
    before = leaves_under(job.previous.model, survey.rows)
    leaves = model.leaves.of_block(survey.sample(model.table_encoder).block)
    # With no feature in common nothing overlaps, and every segment is new.
    weights = survey.weights * (before is not None)
    before = np.zeros_like(leaves) if before is None else before
    return inherit_ids(model, job.previous.model, leaves, before, weights, job.unused_id)
