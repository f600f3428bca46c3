"""What pandas notes in a footer and the types do not show: the index, and the categories."""

import json
from typing import NamedTuple

import pyarrow as pa


class RangeIndex(NamedTuple):
    """A named index of evenly spaced integers, which pandas stores only as a note."""

    name: str
    start: int
    step: int


class PandasNotes(NamedTuple):
    """The columns of the index, how to make it if it is not stored, and the categorical columns."""

    index_columns: tuple[str, ...] = ()
    range_index: RangeIndex | None = None
    categories: tuple[str, ...] = ()


def read_notes(schema: pa.Schema, n_rows: int) -> PandasNotes:
    # Other tools copy the notes without keeping them true, so doubt them.
    try:
        notes = json.loads(schema.metadata[b"pandas"])
        categorical = [c for c in notes["columns"] if c["pandas_type"] == "categorical"]
        categories = tuple(str(c.get("field_name", c["name"])) for c in categorical)
        for index in notes["index_columns"]:
            if isinstance(index, dict) and isinstance(index["name"], str):
                name, span = index["name"], range(index["start"], index["stop"], index["step"])
                if len(span) == n_rows and name not in schema.names:
                    return PandasNotes((name,), RangeIndex(name, span.start, span.step), categories)
        stored = tuple(index for index in notes["index_columns"] if isinstance(index, str))
        return PandasNotes(stored, None, categories)
    except KeyError, TypeError, ValueError:
        return PandasNotes()


def with_stored_index(metadata: dict[bytes, bytes], name: str) -> dict[bytes, bytes]:
    """Return a schema's metadata, changed to say that the column `name` holds the index."""
    notes = json.loads(metadata[b"pandas"]) | {"index_columns": [name]}
    return metadata | {b"pandas": json.dumps(notes).encode()}
