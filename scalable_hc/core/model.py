"""The one kind of model, behind the commands, `Model.predict` and the estimator."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from scalable_hc.core.choose_k import Suggestion
from scalable_hc.core.leaves import Leaves
from scalable_hc.core.lineage import Lineage
from scalable_hc.core.segmentation import Segmentation
from scalable_hc.core.tree.build import Method, Tree
from scalable_hc.errors import ConfigError
from scalable_hc.features.unit_rows import zero_rows_error
from scalable_hc.sources.any_table import columns_of

if TYPE_CHECKING:
    from scalable_hc.features.encoder import Encoder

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
    encoder: "Encoder | None" = None  # none where the rows are numbers already
    lineage: Lineage = field(default_factory=Lineage)

    @property
    def linkage_matrix(self) -> np.ndarray:
        """The tree over the leaves, as SciPy's `dendrogram` and `fcluster` take it."""
        return self.tree.matrix

    @property
    def table_encoder(self) -> "Encoder":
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

    def predict(self, frame: Any, k: int | None = None) -> np.ndarray:
        """Return the segment id of each row of a pandas, Polars, Arrow, DuckDB or Dask table.

        `k` picks one of several levels.
        """
        encoder = self.table_encoder
        segment_of_centre = self.segments_at(k)[self.leaves.leaf_of_centre]
        table = columns_of(frame, [column.name for column in encoder.features])
        encoder.check_present(table.column_names, "the frame")
        labels, is_zero = np.empty(table.num_rows, np.int32), np.empty(table.num_rows, bool)
        step = max(1024, _PREDICT_VALUES // encoder.width)
        for start in range(0, table.num_rows, step):
            assignment = self.leaves.centres.assign(
                encoder.unscaled(table.slice(start, step)).features
            )
            encoder.check_missing(assignment.tally, "the frame")
            labels[start : start + step] = segment_of_centre[assignment.centres]
            is_zero[start : start + step] = assignment.is_zero
        if is_zero.any():
            raise zero_rows_error(int(is_zero.sum()), f"row {is_zero.argmax()}")
        return labels
