"""The Parquet files that `moves` writes."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from scalable_hc.arrays import texts, to_arrow, to_numpy
from scalable_hc.sources import files

# The number of ids for each pair of a segment before and a segment after.
Counts = Counter[tuple[int, int]]
ABSENT = -1  # in such a pair, for an id that came or left


@dataclass(frozen=True)
class MovesWriter:
    """Writes moves as numbered parts, with the segments' names if either run has any."""

    folder: str
    schema: pa.Schema  # of the tables that `LabelJoin` gives
    names_before: dict[int, str]
    names: dict[int, str]

    def write_part(self, number: int, tables: Iterable[pa.Table]) -> Counts:
        """Write one file, even with no moves, so that readers find the columns."""
        counts: Counts = Counter()
        schema = self._with_names(pa.Table.from_batches([], self.schema)).schema
        few_values = schema.names[schema.names.index("segment_before") :]
        with (
            files.writing(f"{self.folder}/part-{number:06}.parquet", durable=False) as sink,
            pq.ParquetWriter(
                sink, schema, use_dictionary=few_values, write_page_checksum=True
            ) as parquet,
        ):
            for table in filter(len, tables):
                parquet.write_table(self._with_names(table))
                counts.update(_counted(table))
        return counts

    def _with_names(self, table: pa.Table) -> pa.Table:
        if not (self.names_before or self.names):
            return table
        before = _named(table["segment_before"], self.names_before)
        table = table.append_column("segment_name_before", before)
        return table.append_column("segment_name", _named(table["segment"], self.names))


def _named(segments: pa.ChunkedArray, names: dict[int, str]) -> pa.ChunkedArray:
    places = pc.index_in(segments, to_arrow(np.array(list(names), np.int32)))
    return pc.take(texts(names.values()), places)


def _counted(table: pa.Table) -> dict[tuple[int, int], int]:
    sides = [to_numpy(table[name], np.int32, ABSENT) for name in ("segment_before", "segment")]
    # Each pair as one number, because unique rows take NumPy many times as long.
    packed, counts = np.unique(np.column_stack(sides).view(np.int64), return_counts=True)
    pairs = [(source, target) for source, target in packed.view(np.int32).reshape(-1, 2).tolist()]
    return dict(zip(pairs, counts.tolist(), strict=True))
