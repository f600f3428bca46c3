"""`update`: label today's rows with the published model, nudged to follow them."""

import json
import logging
from dataclasses import replace
from functools import partial
from typing import Any

from scalable_hc.commands.finish import Labelled, finish
from scalable_hc.commands.publish import export_labels
from scalable_hc.commands.run import check_export, fresh_run
from scalable_hc.commands.summary import about_table
from scalable_hc.config.load import ConfigSource, Overrides, load_config
from scalable_hc.config.methods import USUAL_MICRO_CLUSTERS
from scalable_hc.config.settings import Config
from scalable_hc.core.fit import follow
from scalable_hc.core.model import Model
from scalable_hc.engine import Progress
from scalable_hc.errors import ConfigError, shell_command
from scalable_hc.features.roles import Role, checked_ids
from scalable_hc.passes.job import Job, started
from scalable_hc.passes.label import label_table
from scalable_hc.passes.survey import Survey, surveyed
from scalable_hc.result import Run
from scalable_hc.sources.table import Table, open_table
from scalable_hc.store.saved_model import Saved

# The settings that made the model. `update` inherits them, and cannot change them.
_FIXED = {
    "input": ("weight",),
    "features": ("columns", "exclude", "scale", "importance", "describe", "missing"),
    "micro": ("clusters",),
    "tree": ("linkage", "metric", "neighbors"),
    "cut": ("k", "height", "refine"),
}
# With the same files and these, a run would only repeat the published one.
_LABEL_SETTINGS = (("input", "filter"), ("output", "distance"), ("micro", "sample"))

log = logging.getLogger(__name__)


def update(
    config: ConfigSource = None,
    overrides: Overrides | None = None,
    *,
    publish: bool = True,
    progress: Progress | None = None,
) -> Run:
    """Run the scheduled job. It takes what `run` takes, and on an empty store it is `run`."""
    with started(load_config(config, overrides), progress) as job:
        if job.previous is None:
            return fresh_run(job, publish)
        job.config = _inherited(job.config, job.previous)
        return _update(job, job.previous, publish)


def _update(job: Job, previous: Run, publish: bool) -> Run:
    config, before = job.config, previous.saved
    encoder, settings = before.model.table_encoder, config.model_dump(mode="json")
    table = open_table(config.input, job.engine)
    encoder.check_present(table.schema, "today's table")
    ids = checked_ids(table.schema, before.ids if config.input.id == "auto" else config.input.id)
    if _is_unchanged(previous, table, ids, settings):
        log.info(f"The input and the settings are unchanged since run {previous.run_id}.")
        if publish:  # A job that died while exporting is finished here.
            export_labels(previous, config.output.export, job.engine)
        return Run(job.store, previous.summary | {"status": "unchanged"})
    check_export(config)

    def attempt(survey: Survey) -> tuple[Survey, Model]:
        sample = survey.sample(encoder)
        assign = partial(survey.assign, encoder, sample)
        return survey, follow(before.model, sample, assign, move=config.micro.clusters != "rows")

    with job.engine.timing("fit"):
        kinds = {column.name: column.kind for column in encoder.columns}
        # No tree is built on today's rows, so a bounded sample serves exact mode too.
        plan = replace(job.plan, clusters=job.plan.clusters or USUAL_MICRO_CLUSTERS)
        survey, model = surveyed(job, table, kinds, max(encoder.width, len(kinds)), plan, attempt)
        row_stats = survey.row_stats(model)
    panel = label_table(job, table, ids, model, survey.spill)

    saved = Saved(model, row_stats, before.suggestion, ids, panel, settings)
    about = about_table(table, config.input.path, _roles(previous, table, ids), survey, saved)
    return finish(job, Labelled("update", saved, about, survey), publish)


def _is_unchanged(previous: Run, table: Table, ids: tuple[str, ...], now: dict[str, Any]) -> bool:
    then = previous.saved.settings
    return (
        (table.fingerprint, ids) == (previous.summary["input"]["fingerprint"], previous.saved.ids)
        and now["seed"] == then["seed"]
        and all(now[section][key] == then[section][key] for section, key in _LABEL_SETTINGS)
    )


def _inherited(config: Config, previous: Run) -> Config:
    """Return the config with the published run's fixed settings; refuse any that it sets anew."""
    then, now = previous.saved.settings, config.model_dump(mode="json")
    chosen = previous.saved.resolved_settings()
    for section, keys in _FIXED.items():
        for key in keys:
            value, published = now[section][key], then[section][key]
            given = key in getattr(config, section).model_fields_set
            open_choice = key in ("columns", "k") and value == "auto"
            unused = key == "height" and value is None
            allowed = [_comparable(key, v) for v in (published, chosen[section][key])]
            if given and not (open_choice or unused) and _comparable(key, value) not in allowed:
                raise _differs(f"{section}.{key}", value, chosen[section][key], config)
            now[section][key] = published
    if now["input"]["id"] == "auto":
        now["input"]["id"] = then["input"]["id"]
    return load_config(now)


def _comparable(key: str, value: Any) -> Any:
    if key == "k":
        return [value] if isinstance(value, int) else value
    return sorted(value) if isinstance(value, list) else value


def _differs(setting: str, value: Any, published: Any, config: Config) -> ConfigError:
    command = "`scalable-hc run` with this config"
    if setting == "cut.k":
        command = f"`{shell_command('cut', config.output.path, '-k', ','.join(map(str, value)))}`"
        value = value if len(value) > 1 else value[0]
    elif setting == "cut.height":
        command = f"`{shell_command('cut', config.output.path, '--height', value)}`"
    here, there = (json.dumps(v, ensure_ascii=False) for v in (value, published))
    return ConfigError(
        f"{setting} is {here} here and {there} in the published run, and update keeps the "
        f"published model. Apply the change with {command}, or take it back."
    )


def _roles(previous: Run, table: Table, ids: tuple[str, ...]) -> dict[str, Role]:
    roles = {c["name"]: Role(c["role"], c["reason"]) for c in previous.summary["columns"]}
    new = Role("left out", "not in the published model")
    today = {name: roles.get(name, new) for name in table.schema}
    for name, role in today.items():
        if (name in ids) != (role.use == "id") and role.use not in ("feature", "profile"):
            today[name] = Role("id", "input.id") if name in ids else new
    return today | {name: role for name, role in roles.items() if role.use == "profile"}
