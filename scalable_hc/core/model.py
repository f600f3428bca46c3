"""The model that the commands store, and that gives new rows their segments."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, fields
from functools import cached_property
from typing import Any, Self, overload

import numpy as np

from scalable_hc.core.clustering import Clustering
from scalable_hc.core.input_shape import InputShape
from scalable_hc.core.lineage import Lineage
from scalable_hc.core.micro.centres import BatchAssigner
from scalable_hc.features.encoder import Encoder
from scalable_hc.features.one_row import RowReader
from scalable_hc.native.scaler import zero_rows_error
from scalable_hc.sources.any_table import columns_of

_PREDICT_VALUES = 1 << 20


@dataclass(frozen=True, eq=False, kw_only=True)
class Model(Clustering):
    """A clustering, with the `encoder` that scales a table's rows for it."""

    encoder: Encoder
    lineage: Lineage = field(default_factory=Lineage)
    input_shape: InputShape = field(default_factory=InputShape)  # known to a `Run`'s model

    @classmethod
    def of(cls, clustering: Clustering, encoder: Encoder) -> Self:
        parts = {part.name: getattr(clustering, part.name) for part in fields(Clustering)}
        parts["lineage"] = Lineage(**asdict(clustering.lineage))
        return cls(**parts, encoder=encoder)

    @property
    def table_encoder(self) -> Encoder:
        return self.encoder

    @property
    def segment_columns(self) -> dict[str, np.ndarray]:
        """By the name of its column in the labels, each leaf's segment id."""
        columns = {"segment": self.levels[0].id_of_leaf}
        if len(self.levels) > 1:
            columns |= {f"segment_k{level.k}": level.id_of_leaf for level in self.levels}
        return columns

    @overload
    def predict(self, frame: Mapping[str, Any], k: int | None = None) -> int: ...  # type: ignore[overload-overlap]

    @overload
    def predict(self, frame: object, k: int | None = None) -> np.ndarray: ...

    def predict(self, frame: Any, k: int | None = None) -> int | np.ndarray:
        """Return the segment id of each row of a pandas, Polars, Arrow, DuckDB or Dask table.

        A mapping from column to value is one row, and gets one id. `k` picks one of several levels.
        """
        segment_of_leaf = self.segments_at(k)
        if isinstance(frame, Mapping):
            return int(segment_of_leaf[self._leaf_of_row(frame)])
        return segment_of_leaf[self._leaves_of_table(frame)]

    def to_sql(self, table: str, dialect: str = "duckdb") -> str:
        """Return a SELECT that gives the rows of `table` their segments, under the run's filter.

        Its columns are those of the labels, less `micro_cluster` and `distance`. `dialect` is one
        of sqlglot's, such as postgres, snowflake, bigquery or spark.
        """
        from scalable_hc.core.sql.query import to_sql

        return to_sql(self, table, dialect)

    @cached_property
    def _row_reader(self) -> RowReader:
        return RowReader(self.table_encoder)

    def _leaf_of_row(self, row: Mapping[str, Any]) -> int:
        assignment = self.leaves.centres.assign(self._row_reader.read(row))
        self.table_encoder.check_missing(assignment.tally, "the row")
        if assignment.tally.zero_rows:
            raise zero_rows_error(1, "row 0")
        return self.leaves.leaf_of_centre[assignment.centres[0]]

    def _leaves_of_table(self, frame: Any) -> np.ndarray:
        encoder = self.table_encoder
        table = columns_of(frame, [column.name for column in encoder.features])
        encoder.check_present(table.column_names, "the frame")
        assigner = BatchAssigner(
            self.leaves.centres, table.num_rows, lambda met: encoder.check_missing(met, "the frame")
        )
        step = max(1024, _PREDICT_VALUES // encoder.width)
        for start in range(0, table.num_rows, step):
            assigner.assign(start, encoder.unscaled(table.slice(start, step)).features)
        return self.leaves.leaf_of_centre[assigner.centre_of_row()]
