"""Builds a `Config` from a file or a mapping, and says what is wrong with it: where, and why."""

import contextlib
import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from scalable_hc import limits
from scalable_hc.config import values, yaml_text
from scalable_hc.config.settings import SECTIONS, Config
from scalable_hc.config.yaml_text import Key
from scalable_hc.errors import ConfigError, did_you_mean

ConfigSource = str | os.PathLike[str] | Mapping[str, Any] | Config | None
Overrides = Mapping[str, Any]

_PATH_KEYS = (("input", "path"), ("output", "path"), ("output", "export"))
_CSV_ENDINGS = (".csv", ".tsv", ".csv.gz", ".tsv.gz")
# Overriding one way to cut drops the other from the file.
_RIVALS = {"cut.k": "height", "cut.height": "k"}


def load_config(
    source: ConfigSource,
    overrides: Overrides | None = None,
    spare_store: Callable[[], str] | None = None,
) -> Config:
    """Return the settings of a YAML file or a mapping, with dotted `overrides` applied.

    `spare_store` gives an `output.path` if they have none.
    """
    raw: dict[str, Any] = {}
    places: dict[Key, str] = {}
    if isinstance(source, Config):
        source = source.model_dump(exclude_unset=True)
    if isinstance(source, Mapping):
        for key in sorted(source, key=lambda key: "." in str(key)):  # whole sections first
            _override(raw, str(key), source[key])
    elif isinstance(source, str | os.PathLike):
        raw, places = _read_file(os.path.expanduser(source))
    elif source is not None:
        raise ConfigError(
            f"The config is a path or a mapping, not a {type(source).__name__}. "
            "To give a frame, write data=frame."
        )
    overrides = overrides or {}
    for dotted, value in overrides.items():
        places.pop(tuple(dotted.split(".")), None)
        _override(raw, dotted, value)
        rival = _RIVALS.get(dotted)
        if rival and value is not None and f"cut.{rival}" not in overrides:
            raw["cut"].pop(rival, None)
    output = raw.get("output") or {}
    if spare_store and isinstance(output, Mapping) and "path" not in output:
        _override(raw, "output.path", spare_store())
    try:
        return Config.model_validate(dict.fromkeys(SECTIONS) | raw)
    except ValidationError as error:
        raise ConfigError(_explained(error, places)) from None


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
    raw, folder = raw or {}, os.path.dirname(path)
    for section, key in _PATH_KEYS:
        # Whatever is wrong here is reported by validation, with its line.
        with contextlib.suppress(KeyError, TypeError, ValueError):
            _override(raw, f"{section}.{key}", _anchored(raw[section][key], folder))
    return raw, {key: f"{path}, line {line}: " for key, line in lines.items()}


def _anchored(value: Any, folder: str) -> Any:
    if isinstance(value, list):
        return [values.input_path(item, folder) for item in value]
    return values.input_path(value, folder)


def _override(raw: dict[str, Any], dotted: str, value: Any) -> None:
    """Set a key in copies of the mappings around it, which may be the caller's or YAML aliases."""
    # A third part is a column's name, which may itself hold dots.
    *parents, last = dotted.split(".", 2)
    for name in parents:
        raw[name] = dict(raw[name]) if isinstance(raw.get(name), Mapping) else {}
        raw = raw[name]
    raw[last] = value


_MOST_SETTINGS = 5
_SHORTCUTS = {"input.path": "--input", "output.path": "--output"}

# What was expected, by pydantic's type of error. The fields come from the error's context.
_EXPECTED = {
    "greater_than_equal": "a number of at least {ge:,.12g}",
    "less_than_equal": "a number of at most {le:,.12g}",
    "too_short": "a list of {min_length} or more values",
    "too_long": "at most {max_length} values",
    "literal_error": "{expected}",
    "dict_type": "a map from column to value",
    "int_parsing_size": "a smaller number",
    **dict.fromkeys(("int_type", "int_parsing", "int_from_float"), "a whole number"),
    **dict.fromkeys(("float_type", "float_parsing", "finite_number"), "a finite number"),
    **dict.fromkeys(("bool_type", "bool_parsing"), "true or false"),
}


def _explained(error: ValidationError, places: dict[Key, str]) -> str:
    """Return a line for each wrong setting. `places` says where in a file each one stands."""
    by_setting: dict[Key, list[ErrorDetails]] = defaultdict(list)
    # An unknown key often explains a missing one, so it comes first.
    for problem in sorted(error.errors(), key=lambda problem: problem["type"] == "missing"):
        key = tuple(map(str, problem["loc"][:2]))
        by_setting[key].append(problem)
    lines = [places.get(key, "") + _about(key, found) for key, found in by_setting.items()]
    return "\n".join(lines[:_MOST_SETTINGS])


def _about(key: Key, problems: list[ErrorDetails]) -> str:
    dotted = ".".join(key)
    match problems[0]["type"]:
        case "extra_forbidden" | "invalid_key":
            return f"Unknown key {dotted!r}. {_nearest_key(key)}"
        case "missing":
            return f"{dotted} is required. Set it in the config, or with {_SHORTCUTS[dotted]}."
        case "model_type":
            keys = ", ".join(SECTIONS[dotted].model_fields)
            return f"{dotted} is a section. Under it, indented, go: {keys}."

    # A setting with several forms has a problem for each. The form that the value got furthest
    # in is the one that the user meant, and a word such as "auto" is offered as a way out.
    meant = max(problems, key=lambda problem: (len(problem["loc"]), _fits_form(problem)))
    cause = _cause(meant)
    first = problems[0]
    if first["type"] == "literal_error" and meant["type"] != "literal_error":
        cause += f" It can also be {first['ctx']['expected']}."
    return f"{dotted}: {cause}" if dotted else cause


def _fits_form(problem: ErrorDetails) -> bool:
    if problem["type"] == "dict_type":
        return not isinstance(problem["input"], str)
    return problem["type"] not in ("literal_error", "is_instance_of")


def _cause(problem: ErrorDetails) -> str:
    if problem["type"] == "value_error":
        return str(problem["ctx"]["error"])
    if problem["type"] not in _EXPECTED:
        return f"{problem['msg']}."
    expected = _EXPECTED[problem["type"]].format_map(problem.get("ctx", {}))
    if problem["input"] is None:
        return f"it is empty. Write {expected}."
    return f"expected {expected}, not {problem['input']!r}."


def _nearest_key(key: Key) -> str:
    """Say where a misplaced key belongs, or else which key is spelled most like it."""
    settings: list[Key] = [("seed",)]
    for section, model in SECTIONS.items():
        settings += [(section, name) for name in model.model_fields]

    dotted_key = tuple(".".join(key).split("."))  # "cut.k: 5" written on one line
    homes = [setting for setting in settings if setting == dotted_key or setting[-1] == key[-1]]
    if len(homes) == 1:
        home = homes[0]
        where = f"indented under {home[0]}:" if len(home) > 1 else "at the top level."
        return f"Did you mean {'.'.join(home)!r}? It goes {where}"
    siblings = SECTIONS[key[0]] if len(key) > 1 else Config
    return did_you_mean(key[-1], siblings.model_fields)
