"""Finds a table's columns in files that keep the names and types that they were written with.

A field of the table says how it is stored: by a field id, by some names, or both.
"""

import json
from collections.abc import Iterable, Sequence

import pyarrow as pa

_ID, _NAMES = b"PARQUET:field_id", b"stored_names"


def stored_as(field: pa.Field, field_id: int | None, names: Sequence[str]) -> pa.Field:
    """Return a table's field with what identifies it. The names serve in files without ids."""
    metadata = {_NAMES: json.dumps(list(names))}
    if field_id is not None:
        metadata[_ID] = str(field_id)
    return field.with_metadata(metadata).with_nullable(True)


def id_of(field: pa.Field) -> bytes | None:
    return (field.metadata or {}).get(_ID)


def stored_names(wanted: Iterable[pa.Field], stored: Iterable[pa.Field]) -> dict[str, str]:
    """Return the name in a file of each wanted field that the file has."""
    stored = list(stored)
    by_id = {id_of(field): field.name for field in stored if id_of(field) is not None}
    by_name = {field.name.lower(): field.name for field in stored}  # Spark ignores the case.
    by_name |= {field.name: field.name for field in stored}
    found = {}
    for field in wanted:
        if by_id and id_of(field) is not None:
            candidates = [by_id.get(id_of(field))]
        else:
            names = json.loads(field.metadata[_NAMES])
            candidates = [by_name.get(name) or by_name.get(name.lower()) for name in names]
        name = next(filter(None, candidates), None)
        if name is not None:
            found[field.name] = name
    return found


def conformed(values: pa.Array, kind: pa.DataType) -> pa.Array:
    """Return stored values in the table's type, with its names for the fields of structs."""
    if pa.types.is_struct(kind):
        names = stored_names(kind, values.type)
        children = [
            conformed(values.field(names[field.name]), field.type)
            if field.name in names
            else pa.nulls(len(values), field.type)
            for field in kind
        ]
        fields = [f.with_type(child.type) for f, child in zip(kind, children, strict=True)]
        return pa.StructArray.from_arrays(children, fields=fields, mask=values.is_null())
    # Vectors and dictionaries of text are understood as they come, and a cast would copy them.
    if values.type == kind or pa.types.is_nested(kind) or pa.types.is_dictionary(values.type):
        return values
    return values.cast(kind, safe=False)
