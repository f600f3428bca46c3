"""Fits a fresh model on a pilot or on a uniform sample, and checks a pilot's against the table."""

from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from scalable_hc import identity
from scalable_hc.core.clustering import Clustering
from scalable_hc.core.fit import fit, fit_rows
from scalable_hc.core.micro.sample import Sample
from scalable_hc.core.model import Model
from scalable_hc.errors import ConfigError, InputError
from scalable_hc.features.encoder import Encoder
from scalable_hc.features.fitting import fit_encoder
from scalable_hc.features.roles import Roles
from scalable_hc.passes.gather import gather_rows
from scalable_hc.passes.job import Job
from scalable_hc.passes.label import Labelled, label_table
from scalable_hc.passes.sample import Drawn, Survey, draw_sample


class Fitted(NamedTuple):
    """A model, the columns' final roles, and the sample to label the table with."""

    model: Model
    roles: Roles
    sample: Drawn


def fit_on_pilot(job: Job, roles: Roles, survey: Survey) -> Fitted | None:
    """Return None where a pilot would not pay, or cannot give a model."""
    # A pilot's bounds could make a real value wild, which `missing: error` would then refuse.
    may_pilot = job.config.features.missing != "error" and job.recipe.clusters is not None
    if survey.pilot_pays and may_pilot:
        # What a pilot lacks, such as a column that varies, the table may have.
        with suppress(ConfigError, InputError):
            return fit_on(job, roles, draw_sample(survey, job.engine, pilot=True))
    return None


def fit_on(job: Job, first: Roles, drawn: Drawn) -> Fitted:
    """`first` holds the roles that the schema and the first rows suggested."""
    with job.engine.timing("fit"):
        encoder, roles = _encoder_of(job, first, drawn)
        sample = drawn.encoded(encoder)
        model = Model.of(_clustering_of(job, drawn, encoder, sample), encoder)
        model = with_previous_ids(job, model, drawn, sample)
    return Fitted(model, roles, drawn)


def _clustering_of(job: Job, drawn: Drawn, encoder: Encoder, sample: Sample) -> Clustering:
    recipe = job.recipe
    if recipe.clusters is not None or sample.whole:
        return fit(sample, recipe)
    dtype = recipe.point_type(sample.block)
    points, weights = gather_rows(drawn.survey.table, encoder, dtype, job.engine)
    return fit_rows(points, weights, recipe)


def with_previous_ids(job: Job, model: Model, drawn: Drawn, sample: Sample) -> Model:
    """Return the model with the published segments' ids and names, where they continue."""
    if job.previous is None:
        return model
    return identity.after_fit(model, job.previous.model, drawn.rows, sample, job.used_ids)


def label_and_verify(job: Job, first: Roles, fitted: Fitted) -> Labelled:
    """Label the table. A pilot stands only if the uniform sample leads to the same columns too."""
    labelled = label_table(job, fitted.model, fitted.roles.ids, first.texts, fitted.sample)
    if not (labelled.from_pilot and labelled.stands):
        return labelled
    with job.engine.timing("fit"):
        encoder = fitted.model.table_encoder
        full, roles = _encoder_of(job, first, labelled.sample)
    if roles.by_column != fitted.roles.by_column or _outline(full) != _outline(encoder):
        return replace(labelled, stands=False)
    # The pass has used the features and numbers. Profiled text can still take the better sample's.
    used = {column.name: column for column in (*encoder.features, *encoder.numbers)}
    encoder = replace(full, columns=tuple(used.get(c.name, c) for c in full.columns))
    return replace(labelled, model=replace(labelled.model, encoder=encoder))


def _encoder_of(job: Job, first: Roles, drawn: Drawn) -> tuple[Encoder, Roles]:
    return fit_encoder(drawn.survey.table, drawn.rows, first, job.config, job.engine.threads)


def _outline(encoder: Encoder) -> list[object]:
    return [
        (c.name, c.transform, set(c.categories), c.placeholders, c.eastward)
        for c in encoder.features
    ]
