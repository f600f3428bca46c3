"""Builds a `Config` from a file or a mapping, and overrides."""

import contextlib
import os
from collections.abc import Iterable, Mapping
from typing import Any

from pydantic import ValidationError

from scalable_hc import limits
from scalable_hc.config import problems, values, yaml_text
from scalable_hc.config.settings import SECTIONS, Config
from scalable_hc.config.yaml_text import Key
from scalable_hc.errors import ConfigError, did_you_mean

ConfigSource = str | os.PathLike[str] | Mapping[str, Any] | Config | None
Overrides = Mapping[str, Any]

_PATH_KEYS = (("input", "path"), ("output", "path"), ("output", "export"))
_CSV_ENDINGS = (".csv", ".tsv", ".csv.gz", ".tsv.gz")
# Overriding one way to cut drops the other from the file.
_RIVALS = {"cut.k": "height", "cut.height": "k"}


def load_config(source: ConfigSource, overrides: Overrides | None = None) -> Config:
    """Return the settings of a YAML file or a mapping, with dotted `overrides` applied."""
    places: dict[Key, str] = {}
    if isinstance(source, Config):
        source = source.model_dump(exclude_unset=True)
    if source is None or isinstance(source, Mapping):
        raw = _nested(source or {})
    elif isinstance(source, str | os.PathLike):
        raw, places = _read_file(os.path.expanduser(source))
    else:
        raise ConfigError(
            f"The config is a path or a mapping, not a {type(source).__name__}. "
            "To give a frame, write data=frame."
        )
    overrides = overrides or {}
    for dotted, value in overrides.items():
        places.pop(tuple(dotted.split(".")), None)
        _override(raw, dotted, _copied(value))
        rival = _RIVALS.get(dotted)
        if rival and value is not None and f"cut.{rival}" not in overrides:
            raw["cut"].pop(rival, None)
    try:
        return Config.model_validate(dict.fromkeys(SECTIONS) | raw)
    except ValidationError as error:
        raise ConfigError(problems.explain(error, places)) from None


def with_data(overrides: Overrides | None, data: Any) -> Overrides | None:
    """Return the overrides with a frame, if there is one, in place of `input.path`."""
    return overrides if data is None else {**(overrides or {}), "input.path": values.FRAME}


def parse_assignments(assignments: Iterable[str]) -> dict[str, Any]:
    """Return the overrides that `--set key=value` options stand for."""
    overrides = {}
    for assignment in assignments:
        dotted, equals, value = assignment.partition("=")
        if not equals:
            raise ConfigError(f"--set {dotted}: write key=value, as in --set tree.linkage=ward.")
        overrides[dotted.strip()] = yaml_text.parse(value, f"--set {dotted}").value
    return overrides


def check_overrides(overrides: Overrides | None, allowed: tuple[str, ...], command: str) -> None:
    for dotted in overrides or {}:
        if dotted not in allowed:
            raise ConfigError(f"{command} cannot set {dotted!r}. {did_you_mean(dotted, allowed)}")


def _copied(value: Any) -> Any:
    return {k: _copied(v) for k, v in value.items()} if isinstance(value, Mapping) else value


def _nested(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Return a copy in which each dotted key, such as "cut.k", is in its section."""
    dotted = [key for key in settings if isinstance(key, str) and "." in key]
    raw = {key: _copied(value) for key, value in settings.items() if key not in dotted}
    for key in dotted:
        _override(raw, key, _copied(settings[key]))
    return raw


def _read_file(path: str) -> tuple[dict[str, Any], dict[Key, str]]:
    try:
        with open(path, "rb") as file:
            source = file.read(limits.CONFIG_BYTES + 1)
    except OSError as error:
        folder_hint = " To name a table, use --input, and to name a store, --output."
        hint = folder_hint if os.path.isdir(path) else ""
        raise ConfigError(f"Cannot read the config {path}: {error.strerror}.{hint}") from None
    if source.startswith(b"PAR1") or path.lower().endswith(_CSV_ENDINGS):
        raise ConfigError(f"{path} is a table, not a config. Name it with --input.")
    raw, lines = yaml_text.parse(source, path)
    if not isinstance(raw, dict | None):
        raise ConfigError(f"{path} must hold sections such as input: and output:.")
    raw = _copied(raw or {})
    for section, key in _PATH_KEYS:
        # Whatever is wrong here is reported by validation, with its line.
        with contextlib.suppress(KeyError, TypeError, ValueError):
            raw[section][key] = _anchored(raw[section][key], os.path.dirname(path))
    return raw, {key: f"{path}, line {line}: " for key, line in lines.items()}


def _anchored(value: Any, folder: str) -> Any:
    if isinstance(value, list):
        return [values.input_path(item, folder) for item in value]
    return values.input_path(value, folder)


def _override(raw: dict[str, Any], dotted: str, value: Any) -> None:
    # A third part is a column's name, which may itself hold dots.
    *parents, last = dotted.split(".", 2)
    for name in parents:
        if not isinstance(raw.get(name), dict):
            raw[name] = {}
        raw = raw[name]
    raw[last] = value
