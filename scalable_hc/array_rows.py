"""Rows in memory as a source of blocks: arrays, memory maps and frames, never copied whole."""

from functools import partial
from typing import Any

import numpy as np

from scalable_hc.core.micro.centres import Centres
from scalable_hc.core.micro.sums import CentreSums
from scalable_hc.engine import Engine
from scalable_hc.features.unit_rows import normalise, zero_rows_error
from scalable_hc.hierarchy import check_finite

_BLOCK_VALUES = 1 << 17
_FEWEST_BLOCK_ROWS = 1024
_BLOCKS_PER_TASK = 8


def is_frame(X: Any) -> bool:
    return hasattr(X, "columns") and hasattr(X, "dtypes")


class ArrayRows:
    """`X` is a two-dimensional array, or a pandas or Polars frame."""

    def __init__(self, X: Any, unit_rows: bool) -> None:
        self._X, self._unit_rows = X, unit_rows
        self.n_rows, self.n_features = X.shape
        self._step = max(_FEWEST_BLOCK_ROWS, _BLOCK_VALUES // self.n_features)

    def block(self, rows: slice | np.ndarray) -> np.ndarray:
        """Return some rows as a checked block of its own. Zero rows are found by `assign`."""
        return self._checked(rows)[0]

    def _checked(self, rows: slice | np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        if hasattr(self._X, "iloc"):
            values = self._X.iloc[rows].to_numpy(np.float64, na_value=np.nan)
        else:
            values = self._X[rows].to_numpy() if is_frame(self._X) else self._X[rows]
        block = np.array(values.T, np.float64, order="C")
        check_finite(block)
        return block, normalise(block) if self._unit_rows else np.empty(0, np.int64)

    def assign(
        self, centres: Centres, weights: np.ndarray | None = None, summed: bool = True
    ) -> tuple[np.ndarray, CentreSums]:
        """Return each row's nearest centre and, if `summed`, the sums by centre."""
        nearest = np.empty(self.n_rows, np.int32)
        new_sums = partial(CentreSums.zeros, len(centres) * summed, self.n_features)
        # With many centres, a task must outweigh the sums that it returns.
        task_rows = self._step * max(_BLOCKS_PER_TASK, len(centres) * summed // self._step)

        def task(first: int) -> tuple[CentreSums, np.ndarray]:
            sums, zero_rows = new_sums(), []
            for start in range(first, min(first + task_rows, self.n_rows), self._step):
                rows = slice(start, start + self._step)
                block, zero = self._checked(rows)
                found = centres.nearest(block)
                nearest[rows] = found.centre
                zero_rows.append(start + zero)
                if summed:
                    sums.add(
                        block, np.ones(block.shape[1]) if weights is None else weights[rows], found
                    )
            return sums, np.concatenate(zero_rows)

        total, zero_rows = new_sums(), []
        with Engine() as engine:
            tasks = range(0, self.n_rows, task_rows)
            for sums, zero in engine.map("assign", task, tasks, total.banded_totals.nbytes):
                total.merge(sums)
                zero_rows.append(zero)
        if len(zero := np.concatenate(zero_rows)):
            raise zero_rows_error(len(zero), f"row {zero[0]}")
        return nearest, total
