"""Makes a batch with just the wanted columns of one that a file or a frame has given."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from scalable_hc.arrays import texts, to_arrow
from scalable_hc.tables.structs import nested_fields


class Counter(NamedTuple):
    """A column that is stored nowhere, and holds `start + step * row`."""

    start: int
    step: int = 1


class Columns:
    """Where each wanted column comes from: `stored`, a struct in it, or neither.

    `implied` has the columns that are one text throughout, or count the rows. Any other is null.
    """

    def __init__(
        self, names: list[str], stored: pa.Schema, implied: Mapping[str, str | Counter | None]
    ) -> None:
        at_top, in_structs = set(stored.names), nested_fields(stored)
        self._plain = [name for name in names if name in at_top]
        self._nested = {name: in_structs[name] for name in names if name in in_structs}
        rest = [name for name in names if name not in at_top and name not in in_structs]
        self._implied = {name: implied.get(name) for name in rest}
        self.to_read = [*self._plain, *self._nested]

    @property
    def whole_columns(self) -> list[str]:
        """`to_read`, for a reader that cannot read one field of a struct alone."""
        structs = [nested.path[0] for nested in self._nested.values()]
        return list(dict.fromkeys([*self._plain, *structs]))

    def complete(self, read: pa.RecordBatch, first_row: int) -> pa.RecordBatch:
        """Return a batch of `to_read` with all the wanted columns, and no others."""
        batch = read
        # Asking for a column a.b also returns a struct a, if there is one.
        if self._nested or read.num_columns != len(self._plain):
            batch = read.select(self._plain)
        for name, nested in self._nested.items():
            batch = batch.append_column(name, nested.values(read))
        for name, implied in self._implied.items():
            batch = batch.append_column(name, _values(implied, first_row, read.num_rows))
        return batch


def _values(implied: str | Counter | None, first_row: int, n_rows: int) -> pa.Array:
    if isinstance(implied, Counter):
        return to_arrow(implied.start + implied.step * np.arange(first_row, first_row + n_rows))
    if implied is None:
        return pa.nulls(n_rows)
    codes = to_arrow(np.zeros(n_rows, np.int32))
    return pa.DictionaryArray.from_arrays(codes, texts([implied]))


def blank_batch(n_rows: int) -> pa.RecordBatch:
    """Return rows to complete when no stored column is wanted."""
    return pa.RecordBatch.from_arrays([pa.nulls(n_rows)], [""])
