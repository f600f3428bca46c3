"""Rows in memory, read a stretch at a time: arrays, memory maps and frames, never copied whole."""

from typing import Any, NamedTuple

import numpy as np

from scalable_hc.core.micro.centres import Centres
from scalable_hc.core.micro.sums import CentreSums
from scalable_hc.features.raw import RawColumns
from scalable_hc.features.scaler import RawRows, Tally
from scalable_hc.features.unit_rows import zero_rows_error
from scalable_hc.hierarchy import not_finite_error
from scalable_hc.native.threads import on_threads

_BATCH_VALUES = 1 << 19
_FEWEST_BATCH_ROWS = 1024
_MOST_TASKS = 64


def is_frame(X: Any) -> bool:
    return hasattr(X, "columns") and hasattr(X, "dtypes")


class Assigned(NamedTuple):
    centres: np.ndarray  # of each row
    sums: CentreSums


class ArrayRows:
    """`X` is a two-dimensional array, or a pandas or Polars frame."""

    def __init__(self, X: Any, unit_rows: bool) -> None:
        self._X, self._unit_rows = X, unit_rows
        self.n_rows, self.n_features = X.shape
        self._batch_rows = max(_FEWEST_BATCH_ROWS, _BATCH_VALUES // self.n_features)

    def block(self, rows: slice | np.ndarray) -> np.ndarray:
        """Return some rows as a checked block of its own."""
        encoded = self._raw(rows).encoded()
        _check_finite(encoded.tally)
        if encoded.tally.zero_rows:  # A pass over all rows counts them, and refuses them.
            self.assign(Centres(np.ones((1, self.n_features))), None, threads=1)
        return encoded.block

    def _raw(self, rows: slice | np.ndarray) -> RawRows:
        if hasattr(self._X, "iloc"):
            values = self._X.iloc[rows].to_numpy(np.float64, na_value=np.nan)
        else:
            values = self._X[rows].to_numpy() if is_frame(self._X) else self._X[rows]
        return RawRows.as_they_are(RawColumns([values.T], len(values)), self._unit_rows)

    def assign(self, centres: Centres, weights: np.ndarray | None, threads: int) -> Assigned:
        """Return each row's centre, and the sums by centre."""
        found, is_zero = np.empty(self.n_rows, np.int32), np.empty(self.n_rows, bool)

        def assign_batches(starts: np.ndarray) -> CentreSums:
            sums = CentreSums.zeros(len(centres))
            for start in starts.tolist():
                rows = slice(start, start + self._batch_rows)
                assignment = centres.assign(self._raw(rows))
                _check_finite(assignment.tally)
                found[rows], is_zero[rows] = assignment.centres, assignment.is_zero
                sums.add(
                    assignment, np.ones(len(found[rows])) if weights is None else weights[rows]
                )
            return sums

        starts = np.arange(0, self.n_rows, self._batch_rows)
        # With many centres, a task must outweigh the sums that it returns.
        n_tasks = np.clip(self.n_rows // len(centres), threads, _MOST_TASKS)
        tasks = np.array_split(starts, min(len(starts), n_tasks))
        sums = CentreSums.total(on_threads(assign_batches, tasks, threads))
        if is_zero.any():
            raise zero_rows_error(int(is_zero.sum()), f"row {is_zero.argmax()}")
        return Assigned(found, sums)


def _check_finite(tally: Tally) -> None:
    if tally.counts.any():
        raise not_finite_error()
