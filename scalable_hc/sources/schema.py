"""One schema for shards from different writers."""

import unicodedata
from collections import Counter
from dataclasses import dataclass, field
from typing import Literal

import pyarrow as pa
from pyarrow import types

from scalable_hc.errors import ConfigError, InputError, did_you_mean, listing
from scalable_hc.sources.parquet.footers import Footer

Kind = Literal["number", "text", "time", "vector", "empty", "other", "mixed"]
_SPARK_VECTOR_FIELDS = ["type", "size", "indices", "values"]


def _is_text(kind: pa.DataType) -> bool:
    return types.is_string(kind) or types.is_large_string(kind) or types.is_string_view(kind)


def plain(kind: pa.DataType) -> pa.DataType:
    """Return the type of a dictionary's values, or any other type as it is."""
    return kind.value_type if types.is_dictionary(kind) else kind


def kind_of(arrow_type: pa.DataType) -> Kind:
    t = plain(arrow_type)
    if isinstance(t, pa.FixedShapeTensorType):
        t = t.storage_type
    if types.is_integer(t) or types.is_floating(t) or types.is_decimal(t) or types.is_boolean(t):
        return "number"
    if _is_text(t):
        return "text"
    if types.is_temporal(t):
        return "time"
    if types.is_list(t) or types.is_large_list(t) or types.is_fixed_size_list(t):
        return "vector" if kind_of(t.value_type) == "number" else "other"
    if types.is_struct(t) and [child.name for child in t] == _SPARK_VECTOR_FIELDS:
        return "vector"
    return "empty" if types.is_null(t) else "other"


@dataclass
class Column:
    name: str
    types: dict[pa.DataType, str] = field(default_factory=dict)  # each with a shard that has it
    absent_from: list[str] = field(default_factory=list)
    is_folder_key: bool = False
    is_index: bool = False

    @property
    def kind(self) -> Kind:
        kinds = set(map(kind_of, self.types)) - {"empty"}
        return "mixed" if len(kinds) > 1 else next(iter(kinds), "empty")

    @property
    def is_boolean(self) -> bool:
        return pa.bool_() in self.types

    @property
    def is_integer(self) -> bool:
        return all(types.is_integer(plain(t)) or types.is_null(t) for t in self.types)

    @property
    def lossless_type(self) -> pa.DataType | None:
        """Return a type that holds every shard's values unchanged, if there is one."""
        found = [t for t in self.types if not types.is_null(t)] or [pa.null()]
        if len(found) == 1:
            return found[0]
        found = list(map(plain, found))
        if all(map(_is_text, found)):
            return pa.large_string() if pa.large_string() in found else pa.string()
        if all(map(types.is_signed_integer, found)) or all(map(types.is_unsigned_integer, found)):
            return max(found, key=lambda t: t.bit_width)
        return found[0] if len(set(found)) == 1 else None

    def types_in_words(self) -> str:
        return listing((f"{kind} in {path}" for kind, path in self.types.items()), 3)


class Schema(dict[str, Column]):
    def named(self, name: str, setting: str) -> Column:
        """Return the column that a setting names. Accents match however they were typed."""
        if name in self:
            return self[name]
        for column in self.values():
            if unicodedata.normalize("NFC", column.name) == unicodedata.normalize("NFC", name):
                return column
        hint = did_you_mean(name, self)
        if "," in name:
            hint += " Several names go in brackets: [a, b]."
        raise ConfigError(f"{setting} names {name!r}, but the table has no such column. {hint}")


def unify(footers: list[Footer]) -> Schema:
    """Merge the schemas of shards that have rows. A column in a file wins over a folder key."""
    alike: dict[tuple[object, ...], list[Footer]] = {}
    for footer in footers:
        key = (id(footer.fields), footer.index_columns, *footer.shard.file.keys)
        alike.setdefault(key, []).append(footer)
    schema, layouts = Schema(), []
    for group in alike.values():
        shard, fields, index_columns = group[0]
        stored = dict(fields)
        if len(stored) < len(fields):
            twice = Counter(name for name, _ in fields).most_common(1)[0][0]
            raise InputError(f"{shard.file.path} has two columns named {twice!r}. Rename one.")
        if shard.range_index:
            stored[shard.range_index.name] = pa.int64()
        keys = {key: pa.string() for key in shard.file.keys if key not in stored}
        for name, arrow_type in (stored | keys).items():
            column = schema.setdefault(name, Column(name))
            column.types.setdefault(arrow_type, shard.file.path)
            column.is_folder_key |= name in shard.file.keys
            column.is_index |= name in index_columns
        layouts.append((stored.keys() | keys, group))
    for names, group in layouts:
        for name in schema.keys() - names:
            schema[name].absent_from += [footer.shard.file.path for footer in group]
    return schema
