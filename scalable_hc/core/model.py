"""The one kind of model: an encoder, leaves, a tree over them, and each leaf's segments."""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from scalable_hc.core.micro.centres import Centres
from scalable_hc.core.tree.build import Method, Tree
from scalable_hc.core.tree.cut import segment_of_leaf
from scalable_hc.errors import ConfigError, InputError
from scalable_hc.features.unit_rows import zero_rows_error

if TYPE_CHECKING:
    from scalable_hc.features.encoder import Encoder

_PREDICT_VALUES = 1 << 18


@dataclass(frozen=True, eq=False)
class Leaves:
    """A leaf has a *centre*, used for every assignment, and a *centroid*, used for the tree.

    A centre that won no weight is no leaf. It stays in the search, so that `predict` repeats the
    run, and belongs to the nearest leaf.
    """

    centres: Centres
    leaf_of_centre: np.ndarray
    centroids: np.ndarray  # (leaves, features)
    weights: np.ndarray
    rows: np.ndarray
    sq_errors: np.ndarray  # weighted, from the rows to the centroid

    def __len__(self) -> int:
        return len(self.weights)

    def of_block(self, block: np.ndarray) -> np.ndarray:
        return self.leaf_of_centre[self.centres.nearest(block).centre]


class Level(NamedTuple):
    """One cut of the tree. `ids` are the segments' ids, in the order of `tree.cut.nodes_at`."""

    ids: np.ndarray

    @property
    def k(self) -> int:
        return len(self.ids)


@dataclass(frozen=True, eq=False)
class Model:
    leaves: Leaves
    method: Method
    tree: Tree
    levels: tuple[Level, ...]
    encoder: "Encoder | None" = None  # none where the rows are numbers already

    @property
    def linkage_matrix(self) -> np.ndarray:
        """The tree over the leaves, as SciPy's `dendrogram` and `fcluster` take it."""
        return self.tree.matrix

    @property
    def table_encoder(self) -> "Encoder":
        assert self.encoder is not None
        return self.encoder

    @cached_property
    def segments(self) -> dict[int, np.ndarray]:
        """By k, each leaf's segment id. The first level comes first."""
        matrix = self.tree.matrix
        return {level.k: level.ids[segment_of_leaf(matrix, level.k)] for level in self.levels}

    def segments_at(self, k: int | None = None) -> np.ndarray:
        if k is not None and k not in self.segments:
            raise ConfigError(f"k is {k}, but the model is cut at {list(self.segments)}.")
        return self.segments[self.levels[0].k if k is None else k]

    def predict(self, frame: Any, k: int | None = None) -> np.ndarray:
        """Return the segment id of each row of a pandas, Polars or Arrow table.

        `k` picks one of several levels.
        """
        encoder, segments = self.table_encoder, self.segments_at(k)
        table = _arrow_table(frame, encoder)
        labels = np.empty(table.num_rows, np.int32)
        step = max(1024, _PREDICT_VALUES // encoder.width)
        zero_rows: list[int] = []
        for start in range(0, table.num_rows, step):
            encoded = encoder.encode(table.slice(start, step), "the frame")
            zero_rows.extend(start + np.flatnonzero(encoded.is_zero))
            labels[start : start + step] = segments[self.leaves.of_block(encoded.block)]
        if zero_rows:
            raise zero_rows_error(len(zero_rows), f"row {zero_rows[0]}")
        return labels


def _arrow_table(frame: Any, encoder: "Encoder") -> Any:
    import pyarrow as pa

    names = [column.name for column in encoder.features]
    if isinstance(frame, pa.Table | pa.RecordBatch):
        encoder.check_present(frame.column_names, "the frame")
        return frame.select(names)
    if not hasattr(frame, "columns"):
        raise InputError(f"predict takes a pandas, Polars or Arrow table, not {type(frame)}.")
    by_name = {str(name): name for name in frame.columns}
    encoder.check_present(by_name, "the frame")
    try:
        return pa.table(frame[[by_name[name] for name in names]]).select(names)
    except (pa.ArrowInvalid, pa.ArrowTypeError) as error:
        raise InputError(f"A column of the frame mixes types: {error}") from None
