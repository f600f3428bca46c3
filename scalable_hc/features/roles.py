"""Gives each column a role and a reason, as far as names, types and the first rows can tell."""

from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np
import pyarrow as pa

from scalable_hc import limits
from scalable_hc.arrays import to_numpy
from scalable_hc.config.settings import Config
from scalable_hc.engine import Engine
from scalable_hc.errors import ConfigError, InputError, counted, listing
from scalable_hc.features import names
from scalable_hc.sources.head import read_head
from scalable_hc.sources.ids import hash_ids
from scalable_hc.sources.pieces import FILE, ROW
from scalable_hc.sources.schema import Column, Kind, Schema
from scalable_hc.sources.table import Table
from scalable_hc.sources.values import standardised, vector_size

FEW_VALUES = 50
POSITION = (FILE, ROW)
_OUTPUT_COLUMNS = ("segment", "micro_cluster", "distance")
# A shard delivered twice must not cost a table its id; the checks report it.
_DISTINCT_SHARE_OF_ID = 0.9


class Role(NamedTuple):
    use: Literal["feature", "profile", "id", "weight", "left out"]
    reason: str
    listed: bool = False  # by the user, so the sample cannot overrule it


@dataclass
class Roles:
    by_column: dict[str, Role]
    ids: tuple[str, ...]
    kinds: dict[str, Kind]  # of the features and profiled columns
    widths: dict[str, int]  # of vectors
    scales: dict[str, str]
    importance: dict[str, float]

    @property
    def width(self) -> int:
        return len(self.kinds) + sum(self.widths.values())


def first_roles(table: Table, config: Config, engine: Engine) -> Roles:
    schema, settings = table.schema, config.features

    def listed(setting: str, wanted: str | tuple[str, ...]) -> list[str]:
        return [] if wanted == "auto" else [schema.named(name, setting).name for name in wanted]

    excluded = set(listed("features.exclude", settings.exclude))
    described = set(listed("features.describe", settings.describe))
    chosen = set(listed("features.columns", settings.columns)) - excluded
    if both := chosen & described:
        raise ConfigError(
            f"features.columns and features.describe both list {listing(sorted(both))}. "
            "Every feature is profiled anyway, so keep one of the two."
        )
    ids = None if config.input.id == "auto" else checked_ids(schema, config.input.id)
    if ids and len(ids) == 1 and ids[0] in chosen | described:
        raise ConfigError(f"{ids[0]!r} is input.id, so it cannot be a feature or be described.")

    roles: dict[str, Role] = {}
    for name, column in schema.items():
        if name in chosen or name in described:
            roles[name] = _listed_role(column, name in chosen)
        elif name == table.reader.weight:
            roles[name] = Role("weight", "input.weight")
        elif name in (ids or ()):
            roles[name] = Role("id", "input.id")
        elif name in excluded:
            roles[name] = Role("left out", "in features.exclude")
        elif settings.columns != "auto":
            roles[name] = Role("left out", "not in features.columns")
        else:
            roles[name] = _auto_role(column)
    check_width(sum(role.use == "feature" for role in roles.values()))

    maybe_ids = [] if ids is not None else _id_candidates(schema, roles)
    maybe_few = [n for n, role in roles.items() if role.use == "profile" and not role.listed]
    vectors = [name for name in chosen if schema[name].kind == "vector"]
    head = read_head(table, maybe_ids + maybe_few + vectors, engine)
    if ids is None:
        ids = next(((name,) for name in maybe_ids if _identifies_rows(head, name)), ())
        roles |= {name: Role("id", "named like an id, and distinct") for name in ids}
    for name in maybe_few:
        if roles[name].use == "profile" and _count_distinct(head, name)[0] > FEW_VALUES:
            roles[name] = Role("left out", "text with many values")

    used = [name for name, role in roles.items() if role.use in ("feature", "profile")]
    widths = {
        name: max(vector_size(standardised(batch[name], name, "vector")) for batch in head)
        for name in vectors
    }
    check_width(sum(widths.values()))
    if not any(role.use == "feature" for role in roles.values()):
        raise no_features_error(roles)
    return Roles(
        roles,
        ids or POSITION,
        {name: read_as(schema[name]) for name in used},
        widths,
        _by_feature(settings.scale, "features.scale", schema, roles),
        _by_feature(settings.importance, "features.importance", schema, roles),
    )


def _by_feature(setting: Any, key: str, schema: Schema, roles: dict[str, Role]) -> dict[str, Any]:
    if not isinstance(setting, dict):
        return {}
    found = {schema.named(name, key).name: value for name, value in setting.items()}
    for name in found:
        if (role := roles[name]).use != "feature":
            raise ConfigError(
                f"{key} names {name!r}, which is not a feature: {role.reason}. "
                "List it in features.columns, or drop the entry."
            )
    return found


def no_features_error(roles: dict[str, Role]) -> InputError:
    reasons = {name: role.reason for name, role in roles.items()}
    alike = " The features have only 1 distinct row." * ("constant" in reasons.values())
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
        if name in _OUTPUT_COLUMNS or name.startswith("segment_k"):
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
    kinds: dict[Kind, Kind] = {"empty": "number", "time": "text"}
    return kinds.get(column.kind, column.kind)


def _listed_role(column: Column, is_feature: bool) -> Role:
    setting = "features.columns" if is_feature else "features.describe"
    problem = f"{setting} lists {column.name!r}, which is {column.types_in_words()}."
    if column.kind == "mixed":
        raise InputError(f"{problem} Write the shards with one type.")
    if column.kind == "time" and is_feature:
        raise ConfigError(f"{problem} Derive a number from it first, such as days since.")
    if column.kind == "other" or (column.kind == "vector" and not is_feature):
        raise ConfigError(f"{problem} Only numbers, text and, as features, vectors can be used.")
    return Role("feature" if is_feature else "profile", f"in {setting}", listed=True)


def _auto_role(column: Column) -> Role:
    name = column.name
    if column.absent_from:
        lacking = counted(len(column.absent_from), "shard")
        return Role("left out", f"missing from {lacking}, such as {column.absent_from[0]}")
    if column.is_index or names.is_row_number(name):
        return Role("left out", "an index or row number")
    if (names.is_id(name) or names.is_code(name)) and not column.is_boolean:
        return Role("left out", f"named like {'an id' if names.is_id(name) else 'a code'}")
    if column.is_folder_key and column.kind != "text":
        return Role("left out", "a folder key")
    match column.kind:
        case "number":
            return Role("feature", "a boolean" if column.is_boolean else "a number")
        case "text":
            return Role(
                "profile", "a folder key" if column.is_folder_key else "text with few values"
            )
        case "time":
            return Role("left out", "a date or time")
        case "vector":
            return Role("left out", "a vector; list it in features.columns to use it")
        case "empty":
            return Role("left out", "all missing")
        case "mixed":
            return Role("left out", f"of mixed types: {column.types_in_words()}")
    return Role("left out", f"of a type that is not used: {next(iter(column.types))}")


def _id_candidates(schema: Schema, roles: dict[str, Role]) -> list[str]:
    """Return the columns that may identify rows, the likeliest first."""

    def rank(name: str) -> int | None:
        column = schema[name]
        if roles[name].use in ("feature", "weight") or roles[name].listed or column.absent_from:
            return None
        if column.kind in ("empty", "vector") or column.is_boolean or column.lossless_type is None:
            return None
        signs = [
            name.lower() == "id",
            names.is_id(name),
            column.is_index and not names.is_row_number(name),
            names.last_word(name) in ("no", "nr", "number"),
            column.is_index,
        ]
        return signs.index(True) if any(signs) and name not in _OUTPUT_COLUMNS else None

    ranks = {name: found for name in schema if (found := rank(name)) is not None}
    return sorted(ranks, key=ranks.__getitem__)


def _identifies_rows(head: list[pa.RecordBatch], name: str) -> bool:
    distinct, present = _count_distinct(head, name)
    enough = max(_DISTINCT_SHARE_OF_ID * present, sum(map(len, head)) / 2)
    return distinct >= enough or name.lower() == "id"


def _count_distinct(head: list[pa.RecordBatch], name: str) -> tuple[int, int]:
    """Return how many distinct values and how many values there are, nulls aside."""
    hashes = np.concatenate(
        [hash_ids([batch[name]])[to_numpy(batch[name].is_valid(), bool)] for batch in head]
    )
    return len(set(hashes.tolist())), len(hashes)
