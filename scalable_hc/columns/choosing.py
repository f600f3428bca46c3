"""Gives each column a first role: by the user's settings, or else by its type and first rows."""

from dataclasses import dataclass

from scalable_hc import limits
from scalable_hc.columns.ids import POSITION, IdSearch, can_be_id, checked_ids, unused_integers
from scalable_hc.columns.roles import (
    AMBIGUOUS_NUMBERS,
    EMBEDDING,
    Role,
    around_lone_vector,
    by_first_rows,
    by_type,
    free_text,
    needs_first_rows,
    text_candidates,
    used_as,
)
from scalable_hc.config.settings import ColumnType, Config, FeaturesConfig
from scalable_hc.engine import Engine
from scalable_hc.errors import ConfigError, InputError, listing
from scalable_hc.tables.schema import Column, Kind, Schema
from scalable_hc.tables.table import Head, Table
from scalable_hc.tables.values import vector_size

_FIELD_OF_ID = Role("left out", "a field of the id")


@dataclass
class Roles:
    """Each column's role, and what the sample needs in order to settle them."""

    by_column: dict[str, Role]
    ids: tuple[str, ...]
    kinds: dict[str, Kind]  # how to read each column that the sample needs
    width: int  # about how many values a row of the sample has
    settings: FeaturesConfig  # from `_with_true_names`
    orders: dict[str, tuple[str, ...]]  # the values of the table's own ordered categories
    maybe_ids: tuple[str, ...]  # unused integers, sampled only to see if one is the id

    @property
    def texts(self) -> tuple[str, ...]:
        return tuple(used_as(self.by_column, "text"))


def first_roles(table: Table, config: Config, engine: Engine) -> Roles:
    """Return the roles as far as they can be told without a sample. `fit_encoder` settles them."""
    schema, settings = table.schema, _with_true_names(config.features, table.schema)
    seeks_id = config.input.id == "auto"
    ids = () if seeks_id else checked_ids(schema, config.input.id)
    _check_conflicts(settings, ids, table.reader.weight)
    roles = _by_settings_and_type(table, settings, ids)
    check_width(len(used_as(roles, "feature")))

    free = [name for name, role in roles.items() if not role.listed and role.use != "weight"]
    possible_ids = [schema[name] for name in free if seeks_id and can_be_id(schema[name])]
    roles = _by_first_rows(table, roles, IdSearch(possible_ids, schema), engine)
    ids = ids or tuple(used_as(roles, "id"))
    has_id = bool(ids) or not seeks_id
    roles |= around_lone_vector(table, roles, has_id, engine)
    maybe_ids = () if has_id else unused_integers(possible_ids, roles)

    vectors = [name for name in used_as(roles, "feature") if schema[name].kind == "vector"]
    maybe_texts = text_candidates(schema, roles) if settings.text == "auto" else []
    maybe_texts = [name for name in maybe_texts if name not in (*settings.exclude, *ids)]
    ordered = [name for name in used_as(roles, "feature", "profile") if schema[name].is_ordered]
    head = Head(table, [*vectors, *maybe_texts, *ordered], engine)
    roles |= free_text(maybe_texts, head)

    n_components = sum(vector_size(head.values(name, "vector")) for name in vectors)
    check_width(n_components)
    used = used_as(roles, "feature", "profile")
    if not used:
        raise no_features_error(roles)
    _check_entries(settings, schema, roles)
    kinds = {name: _read_as(schema[name], settings.types.get(name)) for name in used}
    kinds |= dict.fromkeys(maybe_ids, "number")
    orders = {name: head.order(name) for name in ordered}
    width = len(kinds) + n_components
    return Roles(roles, ids or POSITION, kinds, width, settings, orders, maybe_ids)


def with_embedding_defaults(config: Config, roles: dict[str, Role]) -> Config:
    """Compare embeddings by their direction from the table's mean, unless the user chose a way.

    The texts of one table have much in common, and so their vectors share a large part. How much
    of it a text has says how usual the text is, and not what it is about.
    """
    has_method = bool(config.tree.model_fields_set) or config.micro.clusters == "rows"
    has_units = "scale" in config.features.model_fields_set or config.cut.height is not None
    if has_method or has_units or EMBEDDING not in roles.values():
        return config
    features = config.features.model_copy(update={"scale": "centred"})
    tree = config.tree.model_copy(update={"metric": "cosine"})
    return config.model_copy(update={"features": features, "tree": tree})


def _with_true_names(settings: FeaturesConfig, schema: Schema) -> FeaturesConfig:
    """Spell the columns as the table does, since a config may encode accents in another way.

    In a list, a struct stands for its fields.
    """
    spelt: dict[str, object] = {}
    for key, value in settings:
        setting = f"features.{key}"
        if isinstance(value, dict):
            spelt[key] = {schema.named(name, setting).name: value[name] for name in value}
        elif isinstance(value, tuple):
            columns = [schema.named(name, setting) for name in value]
            fields = (name for column in columns for name in schema.fields_of(column))
            spelt[key] = tuple(dict.fromkeys(fields))
    return settings.model_copy(update=spelt)


def _listed_features(settings: FeaturesConfig) -> dict[str, str]:
    """Return by column the setting that makes it a feature."""
    columns, excluded = () if settings.columns == "auto" else settings.columns, {*settings.exclude}
    listed = dict.fromkeys(columns, "features.columns")
    listed |= dict.fromkeys(settings.include, "features.include")
    return {name: setting for name, setting in listed.items() if name not in excluded}


def _check_conflicts(settings: FeaturesConfig, ids: tuple[str, ...], weight: str | None) -> None:
    chosen = _listed_features(settings)
    if taken := set(settings.outcome) & {*chosen, *ids, weight}:
        raise ConfigError(
            f"features.outcome lists {listing(sorted(taken))}, which is also a feature, the id or "
            "the weight. An outcome shapes no segment, so keep one of the two."
        )
    if settings.importance == "outcome" and not settings.outcome:
        raise ConfigError("features.importance is outcome, so name one in features.outcome.")
    if both := sorted(chosen.keys() & settings.describe):
        raise ConfigError(
            f"{chosen[both[0]]} and features.describe both list {listing(both)}. "
            "Every feature is profiled anyway, so keep one of the two."
        )
    if len(ids) == 1 and ids[0] in (*chosen, *settings.describe):
        raise ConfigError(f"{ids[0]!r} is input.id, so it cannot be a feature or be described.")


def _by_settings_and_type(
    table: Table, settings: FeaturesConfig, ids: tuple[str, ...]
) -> dict[str, Role]:
    schema, listed, excluded = table.schema, _listed_features(settings), set(settings.exclude)
    listed |= dict.fromkeys(settings.describe, "features.describe")
    listed |= dict.fromkeys(settings.outcome, "features.outcome")
    id_columns = [schema[name] for name in ids if name in schema]
    within_ids = {name for column in id_columns for name in schema.fields_of(column)}

    roles: dict[str, Role] = {}
    for name, column in schema.items():
        if name in listed:
            roles[name] = _listed_role(column, listed[name])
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
        elif name in settings.types:
            roles[name] = _listed_role(column, "features.types")
        else:
            roles[name] = by_type(column)
    if settings.text != "auto":
        for name in set(settings.text) - excluded:
            roles[name] = _listed_text(schema[name], roles[name])
    return roles


def _listed_role(column: Column, setting: str) -> Role:
    is_feature = setting not in ("features.describe", "features.outcome")
    problem = f"{setting} lists {column.name!r}, which is {column.types_in_words()}."
    if column.kind == "mixed":
        raise InputError(f"{problem} Write the shards with one type.")
    if column.spells == "unclear number":
        raise InputError(
            f"Column {column.name!r} is {AMBIGUOUS_NUMBERS.reason}. Store it as numbers, or "
            "write it without separators of thousands and with a decimal point."
        )
    if column.kind == "time" and is_feature:
        raise ConfigError(f"{problem} Derive a number from it first, such as days since.")
    if column.kind == "other" or (column.kind == "vector" and not is_feature):
        raise ConfigError(f"{problem} Only numbers, text and, as features, vectors can be used.")
    return Role("feature" if is_feature else "profile", f"in {setting}", listed=True)


def _listed_text(column: Column, role: Role) -> Role:
    """Return the role of a column in features.text, which would otherwise have `role`."""
    if role.listed or role.use in ("id", "weight"):
        raise ConfigError(
            f"features.text lists {column.name!r}, which has another use ({role.reason}). "
            "Keep one of the two."
        )
    if column.kind not in ("text", "empty"):
        raise ConfigError(
            f"features.text lists {column.name!r}, which is {column.types_in_words()}, not text."
        )
    return Role("text", "in features.text", listed=True)


def _by_first_rows(
    table: Table, roles: dict[str, Role], search: IdSearch, engine: Engine
) -> dict[str, Role]:
    """Read the first rows of the columns whose type leaves a doubt, and judge those."""
    schema = table.schema
    unlisted = [name for name, role in roles.items() if not role.listed]
    doubtful = [name for name in unlisted if needs_first_rows(schema[name], roles[name])]
    head = Head(table, [*doubtful, *search.columns_to_read], engine)

    roles = roles | {name: by_first_rows(schema[name], roles[name], head) for name in doubtful}
    found = search.first_id(head, roles)
    for name in found:
        roles |= dict.fromkeys(schema.fields_of(schema[name]), _FIELD_OF_ID)
    return roles | found


def _read_as(column: Column, declared: ColumnType | None) -> Kind:
    if declared:
        return "number" if declared == "number" else "text"
    if column.is_category and column.kind == "number":
        return "text"
    kinds: dict[Kind, Kind] = {"empty": "number", "time": "text"}
    return kinds.get(column.kind, column.kind)


def _check_entries(settings: FeaturesConfig, schema: Schema, roles: dict[str, Role]) -> None:
    """Refuse an entry for a column that its setting cannot apply to."""
    for key, entries in settings:
        for name in entries if isinstance(entries, dict) else ():
            if key in ("scale", "importance") and roles[name].use != "feature":
                raise ConfigError(
                    f"features.{key} names {name!r}, which is not a feature: {roles[name].reason}. "
                    "List it in features.include, or drop the entry."
                )
            if key in ("types", "missing_values") and schema[name].kind in ("vector", "other"):
                raise ConfigError(
                    f"features.{key} names {name!r}, which is {schema[name].types_in_words()}. "
                    "It applies to numbers and text."
                )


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
