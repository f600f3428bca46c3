"""`update`: label today's rows with the published model, nudged to follow them."""

import logging
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from scalable_hc.cluster.candidates import find_candidates, without_candidates
from scalable_hc.cluster.clustering import follow
from scalable_hc.columns.choosing import Roles, first_roles
from scalable_hc.columns.fitting import fit_profiled
from scalable_hc.columns.ids import checked_ids
from scalable_hc.columns.roles import DESCRIBED, OUTCOME
from scalable_hc.commands.finish import finish
from scalable_hc.commands.inheriting import changed_keys, differs, inherit
from scalable_hc.commands.job import Job, started
from scalable_hc.commands.publish import stay_published
from scalable_hc.commands.run import fresh_run
from scalable_hc.commands.summary import Origin
from scalable_hc.config.load import ConfigSource, Overrides, load_config, with_data
from scalable_hc.config.settings import Config
from scalable_hc.describe.candidates import describe_candidates
from scalable_hc.engine import Engine, Progress
from scalable_hc.errors import ConfigError, counted
from scalable_hc.model import Model
from scalable_hc.passes.label import Fit
from scalable_hc.passes.pilot import fit_and_label
from scalable_hc.passes.sample import TableSample
from scalable_hc.passes.table_facts import to_save, todays_roles
from scalable_hc.result import Run
from scalable_hc.store.export import check_exports
from scalable_hc.store.saved import Saved
from scalable_hc.tables.schema import Column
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
    given = load_config(config, with_data(overrides, data))
    with started(given, progress, data=data, client=client) as job:
        if job.previous is None:
            return fresh_run(job, given, publish)
        return _update(job, given, job.previous, publish)


def _update(job: Job, given: Config, previous: Run, publish: bool) -> Run:
    before = previous.saved
    settings, keys = inherit(given, before)
    notes = [f"Taken over from the published run: {', '.join(keys)}."] if keys else []
    known, shown = before.table.known, (*settings.features.describe, *settings.features.outcome)
    added = tuple(name for name in shown if name not in known.used)
    table = job.open_table(settings, replace(known, added=added))
    before.model.encoder.check_present(table.schema, "today's table")
    ids = checked_ids(
        table.schema, before.ids if settings.input.id == "auto" else settings.input.id
    )
    if _is_unchanged(previous, table, ids, settings):
        for note in notes:
            log.info(note)
        log.info(f"The input and the settings are unchanged since run {previous.run_id}.")
        if publish:
            stay_published(previous, settings.output, job.engine)
        return Run(job.store, previous.summary | {"status": "unchanged"})
    check_exports(settings.output)

    texts = tuple(name for name in before.row_stats.text_names if name not in ids)
    model, new = _with_listed_columns(before, table, ids, settings, job.engine)
    if table.source.fingerprint != before.table.input.fingerprint:
        model = replace(model, encoder=replace(model.encoder, is_steered=False))
    follow_sample = partial(_follow, job.engine, settings, before, Fit(model, ids, texts), new)
    label = job.label_pass_for(model.encoder, settings, table, new.kinds if new else {})
    followed, labelled = fit_and_label(label, follow_sample)

    roles = todays_roles(before, table, ids, model) | (new.by_column if new else {})
    saved = to_save(table, labelled, roles, settings)
    with job.engine.timing("profiles"):
        candidates = describe_candidates(followed.candidates, saved.model, saved.row_stats)
    saved = replace(saved, candidates=candidates)
    if followed.straightened_share is not None:
        moved = round(followed.straightened_share * saved.table.rows)
        notes.append(
            "Each segment of the finer cut is now a cell with straight borders, which moved "
            f"about {counted(moved, 'row')} ({followed.straightened_share:.1%})."
        )
    return finish(job, Origin("update"), saved, labelled.sample, notes, publish)


def _with_listed_columns(
    before: Saved, table: Table, ids: tuple[str, ...], settings: Config, engine: Engine
) -> tuple[Model, Roles | None]:
    """Follow `features.describe` and `features.outcome`.

    Return the model without the columns that have left them, and the roles of any that are new.
    """
    encoder, schema = before.model.encoder, table.schema
    now, then = settings.features, before.settings.features
    if (now.describe, now.outcome) == (then.describe, then.outcome):
        return before.model, None
    had = {c.name: c.reason for c in before.table.columns if c.role == "profile"}

    def names_in(listed: tuple[str, ...], key: str) -> list[str]:
        columns = [Column(name) if name in had else schema.named(name, key) for name in listed]
        return [name for column in columns for name in schema.fields_of(column)]

    described = names_in(now.describe, "features.describe")
    outcomes = tuple(names_in(now.outcome, "features.outcome"))
    if then.importance == "outcome" and outcomes[:1] != encoder.outcomes[:1]:
        raise differs("features.outcome", outcomes, encoder.outcomes, settings.output.path)
    wanted = dict.fromkeys(described, DESCRIBED.reason) | dict.fromkeys(outcomes, OUTCOME.reason)
    new = [name for name, reason in wanted.items() if had.get(name) != reason]
    left = {n for n in had if had[n] in (DESCRIBED.reason, OUTCOME.reason)} - wanted.keys()
    if features := [name for name in new if name in encoder.spans]:
        raise ConfigError(
            f"{features[0]!r} is a feature of the published model, so it cannot be only "
            "described or an outcome. `scalable-hc run` builds a model without it."
        )
    columns = tuple(column for column in encoder.columns if column.name not in (*new, *left))
    model = replace(before.model, encoder=replace(encoder, columns=columns, outcomes=outcomes))
    if not new:
        return model, None
    as_listed = {
        "input.id": ids,
        "features": {"columns": list(encoder.spans), "text": []},
        "features.missing_values": {n: v for n, v in now.missing_values.items() if n in new},
        "features.describe": [name for name in new if name in described],
        "features.outcome": [name for name in new if name in outcomes],
    }
    roles = first_roles(table, load_config(settings, as_listed), engine)
    kinds = {name: roles.kinds[name] for name in new}
    return model, replace(roles, kinds=kinds, by_column={n: roles.by_column[n] for n in new})


@dataclass(frozen=True)
class _FollowedFit(Fit):
    """The published model, moved to follow a sample."""

    straightened_share: float | None  # as `follow` gives it
    candidates: list[np.ndarray]


def _follow(
    engine: Engine,
    settings: Config,
    before: Saved,
    published: Fit,
    new: Roles | None,
    sample: TableSample,
) -> _FollowedFit:
    model = published.model
    if new is not None:
        columns = (*model.encoder.columns, *fit_profiled(sample.table, sample.rows, new, settings))
        model = replace(model, encoder=replace(model.encoder, columns=columns))
    move = settings.micro.clusters != "rows" or model.n_cells is not None
    with engine.timing("fit"):
        today, known = sample.encoded(model.encoder), [np.array(c.point) for c in before.candidates]
        points = find_candidates(model, before.row_stats.scaled, today, known, settings.seed)
        # A new group would pull a cell away from its own rows.
        leading = without_candidates(model, points, today) if points else None
        is_fixed = settings.cut.borders == "fixed"
        model, share = follow(model, today, move, engine.threads, is_fixed, leading)
    return _FollowedFit(model, published.ids, published.texts, share, points)


def _is_unchanged(previous: Run, table: Table, ids: tuple[str, ...], settings: Config) -> bool:
    """With the same files and these settings, an update would only repeat the published run."""
    if settings.output.scores and previous.summary["command"] in ("cut", "edit"):
        return False  # Its labels may lack the scores that need the input.
    before = previous.saved
    same_rows = table.source.fingerprint == before.table.input.fingerprint and ids == before.ids
    same_day = settings.input.as_of in (None, before.table.as_of)
    # Naming the id that `auto` chose changes nothing, unless it repeats: only a named one must not.
    id_repeats = before.panel is not None and before.panel.own_duplicate_share > 0
    harmless = set() if id_repeats else {"input.id"}
    return same_rows and same_day and changed_keys(settings, before.settings) <= harmless
