"""The settings that `update` takes over from the published run."""

import json
from typing import Any, NamedTuple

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
    *("input.weight", "micro.clusters", "cut.k", "cut.height", "cut.refine"),
)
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
    "micro.clusters": "auto",
    "tree.linkage": "auto",
    "tree.smoothing": "auto",
    "cut.k": "auto",
    "cut.height": None,
    "cut.refine": "auto",
}


class Inherited(NamedTuple):
    """The config that an `update` runs with."""

    config: Config
    keys: list[str]  # of the settings that were taken over, and differ from their defaults


def inherit(config: Config, published: Saved) -> Inherited:
    """Return the config with the published run's settings; refuse one that changes the model."""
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
            if is_given and not agrees:
                raise _differs(key, value, chosen[key], config.output.path)
            settings[key] = then[key]
        elif key not in _OWN and not is_given and value != then[key]:
            settings[key] = then[key]
            taken_over.append(key)
    return Inherited(load_config(None, settings), taken_over)


def has_same_settings(config: Config, published: Saved) -> bool:
    """Return whether a run with this config would record what the published one does.

    Naming the id that `auto` chose changes nothing, unless it repeats: only a named one must not.
    The caller compares the id's columns.
    """
    now, then = (_flat(one.model_dump(mode="json")) for one in (config, published.settings))
    id_repeats = published.panel is not None and published.panel.own_duplicate_share > 0
    ignored = _OWN if id_repeats else (*_OWN, "input.id")
    return all(now[key] == then[key] for key in now if key not in ignored)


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
    return sorted(value) if isinstance(value, list) else value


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
