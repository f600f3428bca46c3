"""Gives each column a role: the user's settings first, then `rules` on types and first rows."""

from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

from scalable_hc import limits
from scalable_hc.config.settings import Config, FeaturesConfig
from scalable_hc.engine import Engine
from scalable_hc.errors import ConfigError, InputError, listing
from scalable_hc.features import id_rules, rules, topics
from scalable_hc.features.rules import Role
from scalable_hc.tables.schema import Column, Kind, Schema
from scalable_hc.tables.table import Head, Table
from scalable_hc.tables.values import vector_size

_FIELD_OF_ID = Role("left out", "a field of the id")


@dataclass
class Roles:
    """Each column's role, and the settings that go by column.

    Names are as the table spells them; a config may encode their accents in another way.
    """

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
        """About how many values a row of the sample has."""
        return len(self.kinds) + sum(self.widths.values())

    @property
    def texts(self) -> tuple[str, ...]:
        return tuple(name for name, role in self.by_column.items() if role.use == "text")


def first_roles(table: Table, config: Config, engine: Engine) -> Roles:
    """Return the roles as far as they can be told without a sample. `fit_encoder` settles them."""
    schema, settings = table.schema, config.features
    seeks_id = config.input.id == "auto"
    ids = () if seeks_id else id_rules.checked_ids(schema, config.input.id)
    roles = _by_settings_and_type(table, settings, ids)
    check_width(len(_used_as(roles, "feature")))

    free = [name for name, role in roles.items() if not role.listed and role.use != "weight"]
    possible_ids = [schema[name] for name in free if seeks_id and id_rules.can_be_id(schema[name])]
    judged = _by_first_rows(table, roles, id_rules.id_candidates(possible_ids), engine)
    roles, ids = judged.roles, ids or judged.ids
    has_id = bool(ids) or not seeks_id

    lone = topics.lone_vector(schema, roles)
    if lone is not None:
        roles |= topics.roles_around(lone, schema, roles, Head(table, [lone], engine), has_id)
    maybe_ids = () if has_id else id_rules.unused_integers(possible_ids, roles)

    vectors = [name for name in _used_as(roles, "feature") if schema[name].kind == "vector"]
    maybe_texts = []
    if settings.text == "auto":
        excluded = _listed(schema, "features.exclude", settings.exclude)
        maybe_texts = topics.text_candidates(schema, roles, excluded | set(ids))
    head = Head(table, [*vectors, *maybe_texts], engine)
    roles |= topics.free_text(maybe_texts, head)

    widths = {name: vector_size(head.values(name, "vector")) for name in vectors}
    check_width(sum(widths.values()))
    if not _used_as(roles, "feature"):
        raise no_features_error(roles)
    kinds = {name: _read_as(schema[name]) for name in _used_as(roles, "feature", "profile")}
    kinds |= dict.fromkeys(maybe_ids, "number")
    return Roles(
        by_column=roles,
        ids=ids or id_rules.POSITION,
        kinds=kinds,
        widths=widths,
        scales=_by_feature(settings.scale, "features.scale", schema, roles),
        importance=_by_feature(settings.importance, "features.importance", schema, roles),
        missing_values=_missing_values(settings, schema),
        maybe_ids=maybe_ids,
    )


def _used_as(roles: dict[str, Role], *uses: str) -> list[str]:
    return [name for name, role in roles.items() if role.use in uses]


class _Judged(NamedTuple):
    roles: dict[str, Role]
    ids: tuple[str, ...]  # none unless a candidate is the id


def _by_first_rows(
    table: Table, by_type: dict[str, Role], id_candidates: list[Column], engine: Engine
) -> _Judged:
    """Read the first rows of the columns whose type leaves a doubt, and judge those."""
    schema, roles = table.schema, dict(by_type)
    unlisted = [name for name, role in roles.items() if not role.listed]
    doubtful = [name for name in unlisted if rules.needs_first_rows(schema[name], roles[name])]
    for_id = id_rules.columns_to_judge(id_candidates, schema)
    head = Head(table, [*doubtful, *for_id], engine)

    for name in doubtful:
        roles[name] = rules.by_first_rows(schema[name], roles[name], head)

    unused = [column for column in id_candidates if roles[column.name].use != "feature"]
    found = id_rules.first_id(unused, schema, head)
    for name in found:
        roles |= dict.fromkeys(schema.fields_of(schema[name]), _FIELD_OF_ID)
    return _Judged(roles | found, tuple(found))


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


def _read_as(column: Column) -> Kind:
    if column.is_category and column.kind == "number":
        return "text"
    kinds: dict[Kind, Kind] = {"empty": "number", "time": "text"}
    return kinds.get(column.kind, column.kind)


def _listed_role(column: Column, setting: str) -> Role:
    is_feature = setting != "features.describe"
    problem = f"{setting} lists {column.name!r}, which is {column.types_in_words()}."
    if column.kind == "mixed":
        raise InputError(f"{problem} Write the shards with one type.")
    if column.spells == "unclear number":
        raise InputError(
            f"Column {column.name!r} is {rules.AMBIGUOUS_NUMBERS.reason}. Store it as numbers, or "
            "write it without separators of thousands and with a decimal point."
        )
    if column.kind == "time" and is_feature:
        raise ConfigError(f"{problem} Derive a number from it first, such as days since.")
    if column.kind == "other" or (column.kind == "vector" and not is_feature):
        raise ConfigError(f"{problem} Only numbers, text and, as features, vectors can be used.")
    return Role("feature" if is_feature else "profile", f"in {setting}", listed=True)
