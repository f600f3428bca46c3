"""The fields of a struct are columns with dotted names, such as `usage.calls`."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

_SPARK_VECTOR_FIELDS = ["type", "size", "indices", "values"]


class Nested(NamedTuple):
    """A field inside a struct column."""

    path: tuple[str, ...]  # the column's name, then one name for each level below
    type: pa.DataType

    def values(self, rows: pa.RecordBatch | pa.Table) -> pa.Array:
        """Return the field's values, null wherever a struct around it is."""
        column, *inner = self.path
        return pc.struct_field(rows[column], inner)


def is_spark_vector(kind: pa.DataType) -> bool:
    return pa.types.is_struct(kind) and [child.name for child in kind] == _SPARK_VECTOR_FIELDS


def has_fields(kind: pa.DataType) -> bool:
    return pa.types.is_struct(kind) and not is_spark_vector(kind)


def nested_fields(schema: pa.Schema) -> dict[str, Nested]:
    """Return the innermost fields by dotted name. A column that has such a name itself wins."""
    structs = [field for field in schema if has_fields(field.type)]
    taken = set(schema.names)
    by_name = {".".join(nested.path): nested for nested in _innermost(structs, ())}
    return {name: nested for name, nested in by_name.items() if name not in taken}


def names_and_types(schema: pa.Schema) -> tuple[tuple[str, pa.DataType], ...]:
    """Return those of each column, and then of each field of the structs among them."""
    columns = [(field.name, field.type) for field in schema]
    fields = [(name, nested.type) for name, nested in nested_fields(schema).items()]
    return (*columns, *fields)


def with_fields(rows: pa.RecordBatch | pa.Table) -> pa.RecordBatch | pa.Table:
    """Return the rows with a column added for each field of their structs."""
    for name, nested in nested_fields(rows.schema).items():
        rows = rows.append_column(name, nested.values(rows))
    return rows


def _innermost(fields: Iterable[pa.Field], above: tuple[str, ...]) -> Iterator[Nested]:
    for field in fields:
        path = (*above, field.name)
        if has_fields(field.type):
            yield from _innermost(field.type, path)
        else:
            yield Nested(path, field.type)
