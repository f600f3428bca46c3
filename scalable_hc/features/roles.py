"""Gives each column a role: the user's settings first, then `rules` on types and first rows."""

from dataclasses import dataclass, field
from functools import partial
from typing import Any

from scalable_hc import limits
from scalable_hc.config.settings import Config, FeaturesConfig
from scalable_hc.engine import Engine
from scalable_hc.errors import ConfigError, InputError, listing
from scalable_hc.features import names, rules, topics
from scalable_hc.features.distinctness import Copies
from scalable_hc.features.rules import Role
from scalable_hc.sources.head import Head
from scalable_hc.sources.schema import Column, Kind, Schema
from scalable_hc.sources.source import FILE, ROW
from scalable_hc.sources.table import Table
from scalable_hc.sources.values import vector_size

POSITION = (FILE, ROW)
_OUTPUT_COLUMNS = ("segment", "segment_name", "micro_cluster", "distance")
_COLUMNS_TO_COMPARE_ROWS = 8
_MOST_UNUSED_INTEGERS = 3
_FIELD_OF_ID = Role("left out", "a field of the id")


@dataclass
class Roles:
    """Each column's role, and the settings by column under the columns' true names."""

    by_column: dict[str, Role]
    ids: tuple[str, ...]
    kinds: dict[str, Kind]  # how to read each column that the sample needs
    widths: dict[str, int]  # of vectors
    scales: dict[str, str]
    importance: dict[str, float]
    missing_values: dict[str, tuple[float | str, ...]] = field(default_factory=dict)
    maybe_ids: tuple[str, ...] = ()  # unused integers, sampled only to see if one is the id

    @property
    def width(self) -> int:
        return len(self.kinds) + sum(self.widths.values())

    @property
    def texts(self) -> tuple[str, ...]:
        return tuple(name for name, role in self.by_column.items() if role.use == "text")


def first_roles(table: Table, config: Config, engine: Engine) -> Roles:
    """Return the roles as far as they can be told without a sample. `fit_encoder` settles them."""
    schema, settings = table.schema, config.features
    ids = None if config.input.id == "auto" else checked_ids(schema, config.input.id)
    roles = _by_settings_and_type(table, settings, ids or ())
    check_width(sum(role.use == "feature" for role in roles.values()))

    listed = [name for name, role in roles.items() if role.listed and role.use != "text"]
    unlisted = [name for name, role in roles.items() if not role.listed]
    doubtful = [name for name in unlisted if rules.needs_first_rows(schema[name], roles[name])]
    listed_text = [name for name in listed if schema[name].kind == "text"]
    possible = [schema[n] for n in unlisted if roles[n].use != "weight" and can_be_id(schema[n])]
    candidates = rules.id_candidates(possible) if ids is None else []
    compared = _to_compare_rows(schema) if candidates else []
    wanted = [*doubtful, *listed_text]
    if candidates:
        wanted += [FILE, *compared, *(column.name for column in candidates)]
    head = Head(table, wanted, engine)

    for name in doubtful:
        roles[name] = rules.by_first_rows(schema[name], roles[name], head)
    numbers_as_text = [name for name in doubtful if roles[name] == rules.NUMBERS_AS_TEXT]
    numbers_as_text += [name for name in listed_text if _is_listed_number(schema[name], head)]
    if ids is None:
        unused = [column for column in candidates if roles[column.name].use != "feature"]
        found = _first_id(unused, head, Copies({name: head.hashes(name) for name in compared}))
        for name in found:
            roles |= dict.fromkeys(schema.fields_of(schema[name]), _FIELD_OF_ID)
        roles, ids = roles | found, tuple(found)
    has_id = bool(ids) or config.input.id != "auto"
    lone = topics.lone_vector(schema, roles)
    if lone is not None:
        roles |= topics.roles_around(lone, schema, roles, Head(table, [lone], engine), has_id)
    maybe_ids = () if has_id else _unused_integers(possible, roles)

    vectors = [n for n in roles if roles[n].use == "feature" and schema[n].kind == "vector"]
    maybe_texts = []
    if settings.text == "auto":
        excluded = _listed(schema, "features.exclude", settings.exclude)
        maybe_texts = topics.text_candidates(schema, roles, excluded | set(ids or ()))
    head = Head(table, [*vectors, *maybe_texts], engine)
    roles |= topics.free_text(maybe_texts, head)

    widths = {name: vector_size(head.values(name, "vector")) for name in vectors}
    check_width(sum(widths.values()))
    if not any(role.use == "feature" for role in roles.values()):
        raise no_features_error(roles)
    used = [name for name, role in roles.items() if role.use in ("feature", "profile")]
    kinds = {name: read_as(schema[name]) for name in used}
    kinds |= dict.fromkeys([*numbers_as_text, *maybe_ids], "number")
    return Roles(
        by_column=roles,
        ids=ids or POSITION,
        kinds=kinds,
        widths=widths,
        scales=_by_feature(settings.scale, "features.scale", schema, roles),
        importance=_by_feature(settings.importance, "features.importance", schema, roles),
        missing_values=_missing_values(settings, schema),
        maybe_ids=maybe_ids,
    )


def _by_settings_and_type(
    table: Table, settings: FeaturesConfig, ids: tuple[str, ...]
) -> dict[str, Role]:
    schema = table.schema
    listed = partial(_listed, schema)
    excluded = listed("features.exclude", settings.exclude)
    described = listed("features.describe", settings.describe)
    included = listed("features.include", settings.include) - excluded
    chosen = included | (listed("features.columns", settings.columns) - excluded)
    if chosen & described:
        setting = "features.include" if included & described else "features.columns"
        raise ConfigError(
            f"{setting} and features.describe both list {listing(sorted(chosen & described))}. "
            "Every feature is profiled anyway, so keep one of the two."
        )
    if len(ids) == 1 and ids[0] in chosen | described:
        raise ConfigError(f"{ids[0]!r} is input.id, so it cannot be a feature or be described.")
    within_ids = listed("input.id", tuple(name for name in ids if name in schema))

    roles: dict[str, Role] = {}
    for name, column in schema.items():
        if name in included:
            roles[name] = _listed_role(column, "features.include")
        elif name in chosen:
            roles[name] = _listed_role(column, "features.columns")
        elif name in described:
            roles[name] = _listed_role(column, "features.describe")
        elif name == table.reader.weight:
            roles[name] = Role("weight", "input.weight")
        elif name in ids:
            roles[name] = Role("id", "input.id")
        elif name in within_ids:
            roles[name] = _FIELD_OF_ID
        elif name in excluded:
            roles[name] = Role("left out", "in features.exclude")
        elif settings.columns != "auto":
            roles[name] = Role("left out", "not in features.columns")
        else:
            roles[name] = rules.by_type(column)
    for name in listed("features.text", settings.text) - excluded:
        roles[name] = topics.listed_text(schema[name], roles[name])
    return roles


def _listed(schema: Schema, setting: str, wanted: str | tuple[str, ...]) -> set[str]:
    columns = [] if wanted == "auto" else [schema.named(name, setting) for name in wanted]
    return {name for column in columns for name in schema.fields_of(column)}


def can_be_id(column: Column) -> bool:
    """Return whether `auto` may choose the column: labels must be able to carry it unchanged."""
    if column.absent_from or column.lossless_type is None or _is_output_column(column.name):
        return False
    return not (column.kind in ("empty", "vector") or column.is_boolean or column.is_duration)


def _is_output_column(name: str) -> bool:
    return name in _OUTPUT_COLUMNS or name.startswith("segment_k")


def spread_over(columns: list[str]) -> list[str]:
    """Return a few of the columns, from all over the table, by which to tell rows apart."""
    step = 1 + (len(columns) - 1) // _COLUMNS_TO_COMPARE_ROWS
    return columns[:: max(1, step)]


def _to_compare_rows(schema: Schema) -> list[str]:
    numbers = [c.name for c in schema.values() if c.kind == "number" and not c.is_index]
    return spread_over(numbers)


def _first_id(candidates: list[Column], head: Head, copies: Copies) -> dict[str, Role]:
    for column in candidates:
        role = rules.identifies_rows(column, head, copies)
        if role:
            return {column.name: role}
    return {}


def _unused_integers(columns: list[Column], roles: dict[str, Role]) -> tuple[str, ...]:
    """Return the indexes, and the first few integers that only the settings leave out."""
    unused = [c for c in columns if c.is_integer and roles[c.name].use == "left out"]
    indexes = [column.name for column in unused if column.is_index]
    others = [c.name for c in unused if rules.by_type(c).use == "feature"]
    unnamed = [name for name in others if not names.is_id(name) and not names.is_code(name)]
    return (*indexes, *unnamed[:_MOST_UNUSED_INTEGERS])


def _is_listed_number(column: Column, head: Head) -> bool:
    role = rules.text_as_numbers(column, head)
    if role == rules.AMBIGUOUS_NUMBERS:
        raise InputError(
            f"Column {column.name!r} is {role.reason}. Store it as numbers, or write it without "
            "separators of thousands and with a decimal point."
        )
    return role == rules.NUMBERS_AS_TEXT


def _missing_values(settings: FeaturesConfig, schema: Schema) -> dict[str, tuple[float | str, ...]]:
    found = {}
    for name, values in settings.missing_values.items():
        column = schema.named(name, "features.missing_values")
        if column.kind in ("vector", "other"):
            raise ConfigError(
                f"features.missing_values names {name!r}, which is {column.types_in_words()}. "
                "It applies to numbers and text."
            )
        found[column.name] = values
    return found


def _by_feature(setting: Any, key: str, schema: Schema, roles: dict[str, Role]) -> dict[str, Any]:
    if not isinstance(setting, dict):
        return {}
    found = {schema.named(name, key).name: value for name, value in setting.items()}
    for name in found:
        role = roles[name]
        if role.use != "feature":
            raise ConfigError(
                f"{key} names {name!r}, which is not a feature: {role.reason}. "
                "List it in features.include, or drop the entry."
            )
    return found


def no_features_error(roles: dict[str, Role]) -> InputError:
    reasons = {name: role.reason for name, role in roles.items()}
    alike = " The features have only 1 distinct row." if "constant" in reasons.values() else ""
    return InputError(
        f"No column can be a feature.{alike} Left out: "
        f"{listing((f'{name!r} ({reason})' for name, reason in reasons.items()), 12)}. "
        "To use one anyway, list it in features.columns."
    )


def check_width(n_features: int) -> None:
    if n_features > limits.FEATURES:
        raise ConfigError(
            f"There are {n_features:,} features, over the limit of {limits.FEATURES:,}. "
            "List fewer in features.columns."
        )


def checked_ids(schema: Schema, wanted: str | tuple[str, ...]) -> tuple[str, ...]:
    """Return the id columns by their true names, if they can be copied unchanged."""
    ids = []
    for name in wanted:
        if name in POSITION and name not in schema:
            ids.append(name)
            continue
        column = schema.named(name, "input.id")
        ids.append(column.name)
        if _is_output_column(name):
            raise ConfigError(f"input.id: the labels have their own column {name!r}. Rename it.")
        if column.absent_from:
            raise InputError(f"The id {name!r} is missing from {listing(column.absent_from, 3)}.")
        if column.lossless_type is None:
            raise InputError(
                f"The id {name!r} is {column.types_in_words()}. No type holds them all "
                "unchanged, so write the shards with one type."
            )
    return tuple(ids)


def read_as(column: Column) -> Kind:
    if column.is_category and column.kind == "number":
        return "text"
    kinds: dict[Kind, Kind] = {"empty": "number", "time": "text"}
    return kinds.get(column.kind, column.kind)


def _listed_role(column: Column, setting: str) -> Role:
    is_feature = setting != "features.describe"
    problem = f"{setting} lists {column.name!r}, which is {column.types_in_words()}."
    if column.kind == "mixed":
        raise InputError(f"{problem} Write the shards with one type.")
    if column.kind == "time" and is_feature:
        raise ConfigError(f"{problem} Derive a number from it first, such as days since.")
    if column.kind == "other" or (column.kind == "vector" and not is_feature):
        raise ConfigError(f"{problem} Only numbers, text and, as features, vectors can be used.")
    return Role("feature" if is_feature else "profile", f"in {setting}", listed=True)
