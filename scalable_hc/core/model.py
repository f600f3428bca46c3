"""The one kind of model, behind the commands, `Model.predict` and the estimator."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, overload

import numpy as np

from scalable_hc.core.choose_k import Suggestion
from scalable_hc.core.input_shape import InputShape
from scalable_hc.core.leaves import Leaves
from scalable_hc.core.lineage import Lineage
from scalable_hc.core.segmentation import Segmentation
from scalable_hc.core.tree.build import Tree
from scalable_hc.core.tree.method import Method
from scalable_hc.errors import ConfigError
from scalable_hc.features.encoder import Encoder
from scalable_hc.features.one_row import RowReader
from scalable_hc.features.unit_rows import zero_rows_error
from scalable_hc.sources.any_table import columns_of

_PREDICT_VALUES = 1 << 20


@dataclass(frozen=True, eq=False)
class Model:
    """All that it takes to give a row its segment.

    The `encoder` scales a row, the `leaves` find its micro-cluster, and each of the `levels` says
    which segment that belongs to. Every level is a cut of `tree`, which `method` built. The first
    level is the one that labels call `segment`.
    """

    leaves: Leaves
    method: Method
    tree: Tree
    levels: tuple[Segmentation, ...]
    suggestion: Suggestion | None  # the k that `auto` would take, if that was worked out
    encoder: Encoder | None = None  # none where the rows are numbers already
    why_linkage: str | None = None  # where `linkage: auto` chose the method
    lineage: Lineage = field(default_factory=Lineage)
    input_shape: InputShape = field(default_factory=InputShape)  # known to a `Run`'s model

    @property
    def linkage_matrix(self) -> np.ndarray:
        """The tree over the leaves, as SciPy's `dendrogram` and `fcluster` take it."""
        return self.tree.matrix

    @property
    def table_encoder(self) -> Encoder:
        assert self.encoder is not None
        return self.encoder

    @property
    def finest(self) -> Segmentation:
        return max(self.levels, key=lambda level: level.k)

    @property
    def n_cells(self) -> int | None:
        """The number of cells that the cut was settled into; None for a plain tree."""
        cells = self.leaves.centres.cells
        return None if cells is None else len(cells.points)

    @cached_property
    def segments(self) -> dict[int, np.ndarray]:
        """By k, each leaf's segment id. The first level comes first."""
        return {level.k: level.id_of_leaf for level in self.levels}

    def segments_at(self, k: int | None = None) -> np.ndarray:
        if k is not None and k not in self.segments:
            raise ConfigError(f"k is {k}, but the model is cut at {list(self.segments)}.")
        return self.segments[self.levels[0].k if k is None else k]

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
        centres, is_zero = np.empty(table.num_rows, np.int32), np.empty(table.num_rows, bool)
        step = max(1024, _PREDICT_VALUES // encoder.width)
        for start in range(0, table.num_rows, step):
            rows = encoder.unscaled(table.slice(start, step)).features
            assignment = self.leaves.centres.assign(rows)
            encoder.check_missing(assignment.tally, "the frame")
            centres[start : start + step] = assignment.centres
            is_zero[start : start + step] = assignment.is_zero
        if is_zero.any():
            raise zero_rows_error(int(is_zero.sum()), f"row {is_zero.argmax()}")
        return self.leaves.leaf_of_centre[centres]
