"""Slices of a pandas, Polars or Arrow table's columns, as Arrow, without a copy of the whole."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import pyarrow as pa

from scalable_hc.arrays import whole
from scalable_hc.errors import InputError

_UNCONVERTIBLE = (ValueError, TypeError, OverflowError, pa.ArrowNotImplementedError)


class ArrowColumns:
    """The columns of an Arrow table."""

    def __init__(self, table: pa.Table) -> None:
        self.schema, self.n_rows = table.schema, table.num_rows
        self._columns = dict(zip(table.column_names, table.columns, strict=True))

    def read(self, name: str, start: int, stop: int) -> pa.Array:
        return whole(self._columns[name].slice(start, stop - start))


class PolarsColumns:
    """The columns of a Polars frame. Its Arrow stream would first join each column's chunks."""

    def __init__(self, frame: Any) -> None:
        self._columns = frame.to_dict()
        self.n_rows = len(frame)
        self.schema = pa.schema([(name, self.read(name, 0, 0).type) for name in self._columns])

    def read(self, name: str, start: int, stop: int) -> pa.Array:
        with _naming_the_column(name):
            return self._columns[name].slice(start, stop - start).to_arrow()


class PandasColumns:
    """The columns of a pandas frame, with the types and the index that `to_parquet` would write.

    Converting all of it at once would copy text, and numbers that pandas holds row by row.
    """

    def __init__(self, frame: Any) -> None:
        frame = _with_text_labels(frame)
        self.schema = _schema_of(frame)
        self.n_rows = len(frame)
        columns = [column.array for _, column in frame.items()]
        columns += [frame.index.get_level_values(n).array for n in range(frame.index.nlevels)]
        # The schema ends with the index, unless that only counts the rows.
        self._columns = dict(zip(self.schema.names, columns, strict=False))

    def read(self, name: str, start: int, stop: int) -> pa.Array:
        kind = self.schema.field(name).type
        with _naming_the_column(name):
            return whole(pa.array(self._columns[name][start:stop], kind, from_pandas=True))


# Each has a `schema`, `n_rows` and `read(name, start, stop)`.
FrameColumns = ArrowColumns | PolarsColumns | PandasColumns


def _schema_of(frame: Any) -> pa.Schema:
    repeated = frame.columns[frame.columns.duplicated()]
    if len(repeated):
        raise InputError(f"data has two columns named {repeated[0]!r}. Rename one.")
    try:
        return pa.Schema.from_pandas(frame)
    except _UNCONVERTIBLE as error:
        for name, column in frame.items():  # Arrow does not say which column it was.
            with _naming_the_column(name):
                pa.array(column, from_pandas=True)
        raise InputError(f"The index of data has no type in Arrow: {error}.") from None


def _with_text_labels(frame: Any) -> Any:
    """Return a pandas frame whose columns are named by text, and not by 0, 1, 2."""
    relabelled = frame.copy(deep=False)
    relabelled.columns = [str(label) for label in frame.columns]
    return relabelled


@contextmanager
def _naming_the_column(name: str) -> Iterator[None]:
    try:
        yield
    except _UNCONVERTIBLE as error:
        raise InputError(
            f"The column {name!r} of data mixes types, or has none in Arrow: {error}. "
            "Drop it, or convert it to text."
        ) from None
