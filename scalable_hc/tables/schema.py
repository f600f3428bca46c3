"""One schema for shards from different writers.

The fields of a struct are columns with dotted names, such as `usage.calls`.
"""

import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types

from scalable_hc.errors import ConfigError, InputError, did_you_mean, listing
from scalable_hc.tables.text_format import Kind, TextFormat

__all__ = ["Kind"]


_SPARK_VECTOR_FIELDS = ["type", "size", "indices", "values"]

type Fields = tuple[tuple[str, pa.DataType], ...]


def _is_text(kind: pa.DataType) -> bool:
    return types.is_string(kind) or types.is_large_string(kind) or types.is_string_view(kind)


def plain(kind: pa.DataType) -> pa.DataType:
    """Return the type of a dictionary's values, or any other type as it is."""
    return kind.value_type if types.is_dictionary(kind) else kind


def kind_of(arrow_type: pa.DataType) -> Kind:
    t = plain(arrow_type)
    if isinstance(t, pa.FixedShapeTensorType):
        t = t.storage_type
    if types.is_integer(t) or types.is_floating(t) or types.is_decimal(t):
        return "number"
    if types.is_boolean(t) or types.is_duration(t):
        return "number"
    if _is_text(t):
        return "text"
    if types.is_temporal(t):
        return "time"
    if types.is_list(t) or types.is_large_list(t) or types.is_fixed_size_list(t):
        return "vector" if kind_of(t.value_type) == "number" else "other"
    if is_spark_vector(t):
        return "vector"
    return "empty" if types.is_null(t) else "other"


class Layout(NamedTuple):
    """The columns of one shard. The fields of its structs are among them, with dotted names."""

    fields: Fields
    folder_keys: tuple[str, ...] = ()
    index_columns: tuple[str, ...] = ()
    categories: tuple[str, ...] = ()  # columns that their writer declares to be categories
    ordered: tuple[str, ...] = ()  # those of them that have an order


@dataclass
class Column:
    """One column across all shards, which may each give it another type or lack it."""

    name: str
    types: dict[pa.DataType, str] = field(default_factory=dict)  # each with a shard that has it
    absent_from: list[str] = field(default_factory=list)
    is_folder_key: bool = False
    is_index: bool = False
    is_category: bool = False
    is_ordered: bool = False  # whether it is a category whose order is known
    format: TextFormat | None = None  # how it is read from text, in a CSV file or as it is stored

    @property
    def kind(self) -> Kind:
        """The kind of its values as they are read."""
        return self.format.kind if self.format and self.is_stored_as_text else self._stored_kind

    @property
    def is_stored_as_text(self) -> bool:
        return self._stored_kind == "text"

    @property
    def spells(self) -> str | None:
        return self.format.type if self.format else None

    @property
    def _stored_kind(self) -> Kind:
        kinds = set(map(kind_of, self.types)) - {"empty"}
        return "mixed" if len(kinds) > 1 else next(iter(kinds), "empty")

    @property
    def is_boolean(self) -> bool:
        return pa.bool_() in self.types or self.spells == "flag"

    @property
    def is_integer(self) -> bool:
        return all(types.is_integer(plain(t)) or types.is_null(t) for t in self.types)

    @property
    def is_duration(self) -> bool:
        return any(map(types.is_duration, self.types)) or self.spells == "duration"

    @property
    def is_struct(self) -> bool:
        return any(map(has_fields, self.types))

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
    """The columns of a table by name, in the order in which the shards have them."""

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

    def fields_of(self, column: Column) -> list[str]:
        """Return the columns that a struct stands for. Any other column stands for itself."""
        structs = [pa.schema({column.name: kind}) for kind in column.types if has_fields(kind)]
        names = [name for struct in structs for name in nested_fields(struct)]
        return list(dict.fromkeys(names)) or [column.name]


def unify(shards: Iterable[tuple[str, Layout]]) -> Schema:
    """Merge the layouts of named shards. A column in a file wins over a folder key."""
    # Shards that share their fields are told apart without comparing each type.
    alike: dict[tuple[object, ...], tuple[Layout, list[str]]] = {}
    for shard, layout in shards:
        key = (id(layout.fields), *layout[1:])
        alike.setdefault(key, (layout, []))[1].append(shard)

    schema, names_in_shards = Schema(), []
    for layout, group in alike.values():
        stored = dict(layout.fields)
        if len(stored) < len(layout.fields):
            twice = Counter(name for name, _ in layout.fields).most_common(1)[0][0]
            raise InputError(f"{group[0]} has two columns named {twice!r}. Rename one.")
        keys = {key: pa.string() for key in layout.folder_keys if key not in stored}
        for name, arrow_type in (stored | keys).items():
            column = schema.setdefault(name, Column(name))
            column.types.setdefault(arrow_type, group[0])
            column.is_folder_key |= name in layout.folder_keys
            column.is_index |= name in layout.index_columns
            column.is_category |= name in layout.categories
            if types.is_dictionary(arrow_type):
                column.is_ordered |= arrow_type.ordered
            else:  # Parquet keeps no dictionary of numbers, so their own order must serve.
                column.is_ordered |= name in layout.ordered and kind_of(arrow_type) == "number"
        names_in_shards.append((stored.keys() | keys, group))
    for names, group in names_in_shards:
        for name in schema.keys() - names:
            schema[name].absent_from += group
    return schema


class Nested(NamedTuple):
    """A field inside a struct column."""

    path: tuple[str, ...]  # the column's name, then one name for each level below
    type: pa.DataType

    def values(self, rows: pa.RecordBatch | pa.Table) -> pa.Array:
        """Return the field's values, null wherever a struct around it is."""
        column, *inner = self.path
        return pc.struct_field(rows[column], inner)


def is_spark_vector(kind: pa.DataType) -> bool:
    return types.is_struct(kind) and [child.name for child in kind] == _SPARK_VECTOR_FIELDS


def has_fields(kind: pa.DataType) -> bool:
    return types.is_struct(kind) and not is_spark_vector(kind)


def nested_fields(schema: pa.Schema) -> dict[str, Nested]:
    """Return the innermost fields by dotted name. A column that has such a name itself wins."""
    structs = [column for column in schema if has_fields(column.type)]
    taken = set(schema.names)
    by_name = {".".join(nested.path): nested for nested in _innermost(structs, ())}
    return {name: nested for name, nested in by_name.items() if name not in taken}


def names_and_types(schema: pa.Schema) -> Fields:
    """Return those of each column, and then of each field of the structs among them."""
    fields = [(name, nested.type) for name, nested in nested_fields(schema).items()]
    return (*zip(schema.names, schema.types, strict=True), *fields)


def with_fields(rows: pa.RecordBatch | pa.Table) -> pa.RecordBatch | pa.Table:
    """Return the rows with a column added for each field of their structs."""
    for name, nested in nested_fields(rows.schema).items():
        rows = rows.append_column(name, nested.values(rows))
    return rows


def _innermost(fields: Iterable[pa.Field], above: tuple[str, ...]) -> Iterator[Nested]:
    for child in fields:
        path = (*above, child.name)
        if has_fields(child.type):
            yield from _innermost(child.type, path)
        else:
            yield Nested(path, child.type)
