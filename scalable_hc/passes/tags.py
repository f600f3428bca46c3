"""The ids and texts of the sample's rows, from which examples and keywords are made.

They are picked out in the labelling pass, since the id is not always known before the sample is.
"""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from scalable_hc.arrays import texts, to_strings, undictionary, without_views
from scalable_hc.passes.draws import Collector, joined
from scalable_hc.sources.values import standardised

_MOST_CHARACTERS = 1_000


class TagColumns(NamedTuple):
    """The columns to pick."""

    ids: tuple[tuple[str, pa.DataType], ...]  # with their types in the labels
    texts: tuple[str, ...]


class TagPicker:
    """Picks the ids and texts of a draw's rows out of a piece's batches."""

    def __init__(self, columns: TagColumns, positions: np.ndarray) -> None:
        self._columns = columns
        self._names = [*dict(columns.ids), *columns.texts]
        self._collector = Collector(positions, kinds={})

    def add(self, batch: pa.RecordBatch, weights: np.ndarray | None) -> None:
        self._collector.add(batch.select(self._names), weights)

    def table(self) -> pa.Table | None:
        """Return the ids, then the start of each text."""
        return joined(map(self._standardised, self._collector.as_they_are()))

    def _standardised(self, rows: pa.Table) -> pa.Table:
        id_fields = without_views(pa.schema(self._columns.ids))
        ids = [undictionary(rows[field.name].cast(field.type)) for field in id_fields]
        starts = [_starts(standardised(rows[name], name, "text")) for name in self._columns.texts]
        return pa.Table.from_arrays([*ids, *starts], self._names)


def _starts(column: pa.Array) -> pa.Array:
    try:
        column.validate(full=True)
    except pa.ArrowInvalid:  # Some bytes are not UTF-8, which must not cost a run its labels.
        mended = (text and text[:_MOST_CHARACTERS] for text in to_strings(column))
        return texts(mended).cast(column.type)
    return pc.utf8_slice_codeunits(column, 0, _MOST_CHARACTERS)
