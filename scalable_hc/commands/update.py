"""`update`: label today's rows with the published model, nudged to follow them.

It takes over the published run's settings, and refuses any that would need another model.
"""

import json
import logging
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from scalable_hc.cluster.candidates import find_candidates, without_candidates
from scalable_hc.cluster.clustering import follow
from scalable_hc.cluster.options import USUAL_MICRO_CLUSTERS, KRange
from scalable_hc.cluster.recipe import Recipe
from scalable_hc.columns.choosing import Roles, first_roles
from scalable_hc.columns.fitting import fit_profiled
from scalable_hc.columns.ids import checked_ids
from scalable_hc.columns.roles import DESCRIBED, OUTCOME, Role
from scalable_hc.commands.finish import finish
from scalable_hc.commands.job import Job, started
from scalable_hc.commands.publish import stay_published
from scalable_hc.commands.run import fresh_run
from scalable_hc.commands.summary import Origin
from scalable_hc.config.load import ConfigSource, Overrides, load_config, with_data
from scalable_hc.config.settings import SECTIONS, Config
from scalable_hc.describe.candidates import describe_candidates
from scalable_hc.engine import Engine, Progress
from scalable_hc.errors import ConfigError, counted, shell_command
from scalable_hc.model import Model
from scalable_hc.passes.label import Fit
from scalable_hc.passes.pilot import fit_and_label
from scalable_hc.passes.sample import SamplePlan, TableSample
from scalable_hc.passes.table_facts import to_save
from scalable_hc.result import Run
from scalable_hc.store.export import check_exports
from scalable_hc.store.saved import Saved
from scalable_hc.tables.schema import Column, Kind
from scalable_hc.tables.table import Table


def _keys_of(*sections: str) -> tuple[str, ...]:
    return tuple(f"{name}.{key}" for name in sections for key in SECTIONS[name].model_fields)


# These made the model, so `update` cannot change them.
_FIXED = (
    *_keys_of("features", "tree"),
    *("input.weight", "micro.clusters", "cut.k", "cut.height", "cut.refine", "cut.outliers"),
)
# But these only show columns, so they may change.
_SHOWN = ("features.describe", "features.outcome")
# These say where and how one job runs. Every other setting is inherited unless it is given.
_OWN = (
    *("input.path", "input.version", "input.as_of"),
    *("output.path", "output.export", "output.replace", "output.keep"),
    *_keys_of("engine"),
)
# Values that leave the choice open, and so agree with whatever was chosen.
_OPEN = {
    "input.id": "auto",
    "features.columns": "auto",
    "features.text": "auto",
    "features.missing": "auto",
    "micro.clusters": "auto",
    "tree.linkage": "auto",
    "tree.smoothing": "auto",
    "cut.k": "auto",
    "cut.height": None,
    "cut.refine": "auto",
}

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
    settings, keys = _inherit(given, before)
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
    plan = sample_plan(table, model, new, job.recipe(settings), settings.micro.sample)
    followed, labelled = fit_and_label(job.label_pass(settings, plan), follow_sample)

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
        raise _differs("features.outcome", outcomes, encoder.outcomes, settings.output.path)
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


def sample_plan(
    table: Table, model: Model, new: Roles | None, recipe: Recipe, wanted: int | str
) -> SamplePlan:
    encoder = model.encoder
    kinds: dict[str, Kind] = {c.name: "text" if c.answers else c.kind for c in encoder.columns}
    kinds |= new.kinds if new else {}
    # No tree is built on today's rows, so a bounded sample serves exact mode too.
    recipe = replace(recipe, clusters=recipe.clusters or USUAL_MICRO_CLUSTERS)
    width = max(encoder.width, len(kinds))
    return SamplePlan.for_fitting(table, kinds, width, recipe, wanted)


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
    before = previous.saved
    same_rows = table.source.fingerprint == before.table.input.fingerprint and ids == before.ids
    same_day = settings.input.as_of in (None, before.table.as_of)
    # Naming the id that `auto` chose changes nothing, unless it repeats: only a named one must not.
    id_repeats = before.panel is not None and before.panel.own_duplicate_share > 0
    ignored = _OWN if id_repeats else (*_OWN, "input.id")
    now, then = (
        _flat(settings.model_dump(mode="json")),
        _flat(before.settings.model_dump(mode="json")),
    )
    if settings.output.scores and previous.summary["command"] in ("cut", "edit"):
        return False  # Its labels may lack the scores that need the input.
    return same_rows and same_day and all(now[k] == then[k] for k in now if k not in ignored)


def todays_roles(
    before: Saved, table: Table, ids: tuple[str, ...], model: Model
) -> dict[str, Role]:
    """Return the published roles of today's columns, less the profiled ones that have left."""
    encoded = {column.name for column in model.encoder.columns}
    kept = [c for c in before.table.columns if c.role != "profile" or c.name in encoded]
    published = {c.name: Role(c.role, c.reason) for c in kept}  # type: ignore[arg-type]
    new = Role("left out", "not in the published model")
    roles = {name: published.get(name, new) for name in table.schema}
    for name, role in roles.items():
        if name in ids and role.use in ("left out", "weight", "text"):
            roles[name] = Role("id", "input.id")
        elif name not in ids and role.use == "id":
            roles[name] = new
    return roles | {name: role for name, role in published.items() if role.use == "profile"}


def _inherit(config: Config, published: Saved) -> tuple[Config, list[str]]:
    """Return the config with the published run's settings, and the keys that this changed.

    Refuse a config that changes the model.
    """
    now = _flat(config.model_dump(mode="json"))
    then = _flat(published.settings.model_dump(mode="json"))
    chosen = _as_chosen(published)
    given = _flat(config.model_dump(mode="json", exclude_unset=True))
    settings, taken_over = dict(now), []
    for key, value in now.items():
        is_given = key in given and not (key in _OPEN and value == _OPEN[key])
        if key in _FIXED:
            allowed = [_comparable(key, then[key]), _comparable(key, chosen[key])]
            agrees = _comparable(key, value) in allowed or _suits_the_cut(key, value, published)
            if not is_given or agrees:
                settings[key] = then[key]
            elif key not in _SHOWN:
                raise _differs(key, value, chosen[key], config.output.path)
        elif key not in _OWN and not is_given and value != then[key]:
            settings[key] = then[key]
            taken_over.append(key)
    return load_config(None, settings), taken_over


def _as_chosen(saved: Saved) -> dict[str, Any]:
    """Return a run's settings by dotted key, with what it chose in place of each `auto`."""
    chosen = _flat(saved.resolved_settings())
    for key in ("linkage", "gini_threshold", "smoothing"):
        chosen[f"tree.{key}"] = getattr(saved.model.method, key)
    if saved.settings.cut.refine == "auto":
        chosen["cut.refine"] = saved.model.n_cells is not None
    for column in saved.row_stats.encoder.columns:
        if column.placeholders:
            chosen["features.missing_values"][column.name] = list(column.placeholders)
    return chosen


def ways_to_say_the_cut(saved: Saved) -> list[str]:
    """Return the settings for the cut that agree with a run: as given, and as they came out."""
    cut = saved.settings.model_dump(mode="json")["cut"]
    ks = [level.k for level in saved.model.levels]
    settings = [("cut.k", ks), ("cut.k", cut["k"]), ("cut.height", cut["height"])]
    return [_as_text(key, value) for key, value in settings if value != _OPEN[key]]


def _suits_the_cut(key: str, value: Any, published: Saved) -> bool:
    """A range allows any k in it. And edits change k, which must not stop a scheduled job."""
    model = published.model
    if key == "cut.k" and isinstance(value, str) and value != "auto":
        among = KRange.parse(value)
        if among.low <= model.levels[0].k <= among.high:
            return True
    return _as_text(key, value) in model.lineage.cuts_before_edits


def _as_text(key: str, value: Any) -> str:
    return f"{key}={_comparable(key, value)}"


def _flat(settings: dict[str, Any]) -> dict[str, Any]:
    flat = {name: value for name, value in settings.items() if name not in SECTIONS}
    for name in SECTIONS:
        flat |= {f"{name}.{key}": value for key, value in settings.get(name, {}).items()}
    return flat


def _comparable(key: str, value: Any) -> Any:
    if key == "cut.k":
        return [value] if isinstance(value, int) else value
    return sorted(value) if isinstance(value, list) and key != "features.outcome" else value


def _differs(key: str, value: Any, published: Any, store: str) -> ConfigError:
    command = "`scalable-hc run` with this config"
    if key == "cut.k":
        typed = value if isinstance(value, str) else ",".join(map(str, value))
        command = f"`{shell_command('cut', store, '-k', typed)}`"
        value = value[0] if len(value) == 1 else value
    elif key == "cut.height":
        command = f"`{shell_command('cut', store, '--height', value)}`"
    here, there = (json.dumps(v, ensure_ascii=False) for v in (value, published))
    return ConfigError(
        f"{key} is {here} here and {there} in the published run, and update keeps the "
        f"published model. Apply the change with {command}, or take it back."
    )
