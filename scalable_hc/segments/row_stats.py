"""What a run keeps of its rows, so that any cut can be described without the input."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import pyarrow as pa

from scalable_hc.arrays import to_arrow
from scalable_hc.core.model import Model
from scalable_hc.features.encoder import Encoder

_KEPT_ROWS = (4_096, 50_000)
_KEPT_VALUES = 2 << 20


@dataclass(frozen=True, eq=False)
class RowStats:
    encoder: Encoder
    column_sums: np.ndarray  # (leaves, encoder.numbers, 4), over all rows: see `sum_columns`
    sample: pa.Table  # the encoder's columns and no id, in random order
    sample_weights: np.ndarray
    sample_leaves: np.ndarray

    @classmethod
    def keep(
        cls, model: Model, column_sums: np.ndarray, sample: pa.Table, weights: np.ndarray, seed: int
    ) -> Self:
        encoder = model.table_encoder
        rows = kept_rows(sample.num_rows, encoder.width + len(encoder.columns) // 4, seed)
        kept = sample.select([column.name for column in encoder.columns]).take(to_arrow(rows))
        unplaced = cls(encoder, column_sums, kept, weights[rows], np.empty(0, np.int32))
        placed = replace(unplaced, sample_leaves=model.leaves.of_block(unplaced.block))
        vars(placed)["block"] = unplaced.block
        return placed

    @cached_property
    def block(self) -> np.ndarray:
        """The sample, encoded."""
        return self.encoder.encode(self.sample).block


def kept_rows(n_rows: int, width: int, seed: int) -> np.ndarray:
    """Return a bounded random choice of rows in random order, so that any prefix is a sample."""
    size = np.clip(_KEPT_VALUES // width, *_KEPT_ROWS)
    return np.random.default_rng(seed).permutation(n_rows)[:size]
