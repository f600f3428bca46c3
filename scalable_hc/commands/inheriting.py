"""The settings of an `update`: it takes over the published run's, and keeps its model."""

import json
from dataclasses import replace
from typing import Any

from scalable_hc.cluster.options import KRange
from scalable_hc.config.load import load_config
from scalable_hc.config.settings import SECTIONS, Config
from scalable_hc.errors import ConfigError, shell_command
from scalable_hc.store.saved import Saved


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
# In these, auto or null leaves the choice open, and so agrees with whatever was chosen.
_MAY_BE_OPEN = (
    *("input.id", "features.columns", "features.text", "features.missing", "micro.clusters"),
    *("tree.linkage", "tree.smoothing", "cut.k", "cut.height", "cut.refine"),
)
_OPEN = ("auto", None)


def inherit(config: Config, published: Saved) -> tuple[Config, list[str]]:
    """Return the config with the published run's settings, and the keys that this changed.

    Refuse a config that changes the model.
    """
    now, then, chosen = _by_key(config), _by_key(published.settings), _as_chosen(published)
    given = _by_key(config, exclude_unset=True)
    settings, taken_over = dict(now), []
    for key, value in now.items():
        is_given = key in given and not (key in _MAY_BE_OPEN and value in _OPEN)
        if key in _FIXED:
            allowed = [_comparable(key, then[key]), _comparable(key, chosen[key])]
            agrees = _comparable(key, value) in allowed or _suits_the_cut(key, value, published)
            if not is_given or agrees:
                settings[key] = then[key]
            elif key not in _SHOWN:
                raise differs(key, value, chosen[key], config.output.path)
        elif key not in _OWN and not is_given and value != then[key]:
            settings[key] = then[key]
            taken_over.append(key)
    return load_config(None, settings), taken_over


def changed_keys(now: Config, then: Config) -> set[str]:
    """Return the settings that differ, but for those that only say where and how a job runs."""
    before = _by_key(then)
    return {key for key, value in _by_key(now).items() if key not in _OWN and value != before[key]}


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


def with_edited_cut(edited: Saved, before: Saved) -> Saved:
    """The settings get the k that there now is. A later `update` may still give the old cut."""
    model, then = edited.model, _by_key(before.settings)
    as_it_came_out = [level.k for level in before.model.levels]
    ways = [("cut.k", as_it_came_out), ("cut.k", then["cut.k"]), ("cut.height", then["cut.height"])]
    old_cuts = {_as_text(key, value) for key, value in ways if value not in _OPEN}
    all_cuts = tuple(sorted({*model.lineage.cuts_before_edits, *old_cuts}))
    model = replace(model, lineage=replace(model.lineage, cuts_before_edits=all_cuts))
    ks = tuple(level.k for level in model.levels)
    cut = edited.settings.cut.model_copy(update={"k": ks, "height": None})
    return replace(edited, model=model, settings=edited.settings.model_copy(update={"cut": cut}))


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


def _by_key(config: Config, exclude_unset: bool = False) -> dict[str, Any]:
    return _flat(config.model_dump(mode="json", exclude_unset=exclude_unset))


def _flat(settings: dict[str, Any]) -> dict[str, Any]:
    flat = {name: value for name, value in settings.items() if name not in SECTIONS}
    for name in SECTIONS:
        flat |= {f"{name}.{key}": value for key, value in settings.get(name, {}).items()}
    return flat


def _comparable(key: str, value: Any) -> Any:
    if key == "cut.k":
        return [value] if isinstance(value, int) else value
    return sorted(value) if isinstance(value, list) and key != "features.outcome" else value


def differs(key: str, value: Any, published: Any, store: str) -> ConfigError:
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
