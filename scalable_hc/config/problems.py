"""Turns pydantic's findings into messages that name the setting, its line and the way out."""

from collections import defaultdict

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from scalable_hc.config.settings import SECTIONS, Config
from scalable_hc.config.yaml_text import Key
from scalable_hc.errors import did_you_mean

_MOST_SETTINGS = 5
_SHORTCUTS = {"input.path": "--input", "output.path": "--output"}

# What was expected, by pydantic's type of error. The fields come from the error's context.
_EXPECTED = {
    "greater_than_equal": "a number of at least {ge:,.0f}",
    "less_than_equal": "a number of at most {le:,.0f}",
    "too_short": "at least {min_length} value",
    "too_long": "at most {max_length} values",
    "literal_error": "{expected}",
    "dict_type": "a map from column to value",
    "int_parsing_size": "a smaller number",
    **dict.fromkeys(("int_type", "int_parsing", "int_from_float"), "a whole number"),
    **dict.fromkeys(("float_type", "float_parsing", "finite_number"), "a finite number"),
    **dict.fromkeys(("bool_type", "bool_parsing"), "true or false"),
}


def explain(error: ValidationError, places: dict[Key, str]) -> str:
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
    return problem["type"] not in ("literal_error", "dict_type", "is_instance_of")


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
