"""Rows in memory, read a stretch at a time: arrays, memory maps and frames, never copied whole."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from scalable_hc.arrays import to_arrow, to_numpy
from scalable_hc.core.micro.all_rows import as_points
from scalable_hc.core.micro.centres import Centres
from scalable_hc.core.micro.sums import CentreSums
from scalable_hc.errors import InputError
from scalable_hc.features.column_sums import TOTAL, ColumnSums
from scalable_hc.features.raw import RawColumns
from scalable_hc.features.scaler import RawRows, Tally
from scalable_hc.features.unit_rows import zero_rows_error
from scalable_hc.hierarchy.checks import not_finite_error
from scalable_hc.native.threads import on_threads

_BATCH_VALUES = 1 << 19
_FEWEST_BATCH_ROWS = 1024
_MOST_TASKS = 64


def is_frame(X: Any) -> bool:
    """Return whether `X` is a pandas, Polars or Arrow table."""
    return hasattr(X, "columns") and hasattr(X, "shape")


class Assigned(NamedTuple):
    """Rows at their centres."""

    centres: np.ndarray  # of each row
    sums: CentreSums
    centroids: np.ndarray  # (centres, features); a centre with no weight stands for its own


class ArrayRows:
    """`X` is a two-dimensional array or a frame. With `unit_rows`, rows are brought to length 1."""

    def __init__(self, X: Any, unit_rows: bool) -> None:
        self._X, self._unit_rows = X, unit_rows
        self.n_rows, self.n_features = X.shape
        self._batch_rows = max(_FEWEST_BATCH_ROWS, _BATCH_VALUES // self.n_features)
        if is_frame(X):
            _check_numeric(X)

    def block(self, rows: slice | np.ndarray) -> np.ndarray:
        """Return some rows as a checked block (features, rows) of its own."""
        encoded = self._raw(rows).encoded()
        _check_finite(encoded.tally)
        if encoded.tally.zero_rows:  # A pass over all rows counts them, and refuses them.
            self.nearest(Centres(np.ones((1, self.n_features))), threads=1)
        return encoded.block

    def points(self, rows: np.ndarray, dtype: type, threads: int) -> np.ndarray:
        """Return some rows as checked points (rows, features) of that type."""
        points = np.empty((len(rows), self.n_features), dtype)

        def fill(start: int) -> None:
            part = slice(start, start + self._batch_rows)
            points[part] = as_points(self.block(rows[part]).T, dtype)

        on_threads(fill, range(0, len(rows), self._batch_rows), threads)
        return points

    def nearest(self, centres: Centres, threads: int) -> np.ndarray:
        """Return each row's centre."""
        found, is_zero = np.empty(self.n_rows, np.int32), np.empty(self.n_rows, bool)

        def assign(batches: list[slice]) -> None:
            for rows in batches:
                assignment = centres.assign(self._raw(rows))
                _check_finite(assignment.tally)
                found[rows], is_zero[rows] = assignment.centres, assignment.is_zero

        self._in_tasks(assign, threads)
        _check_directions(is_zero)
        return found

    def assigned(self, centres: Centres, weights: np.ndarray | None, threads: int) -> Assigned:
        """Return each row's centre, and the sums by centre. The threads do not change them."""
        found, is_zero = np.empty(self.n_rows, np.int32), np.empty(self.n_rows, bool)
        # No value is out of bounds, and sums measured from a centre keep their digits.
        origin, unbounded = centres.points[0], np.full(self.n_features, np.inf)
        bounds = np.column_stack([-unbounded, unbounded, origin])

        def assign(batches: list[slice]) -> tuple[CentreSums, np.ndarray]:
            sums, totals = CentreSums.zeros(len(centres)), ColumnSums(bounds, len(centres))
            for rows in batches:
                raw = self._raw(rows)
                assignment = centres.assign(raw)
                _check_finite(assignment.tally)
                found[rows], is_zero[rows] = assignment.centres, assignment.is_zero
                batch_weights = np.ones(len(raw)) if weights is None else weights[rows]
                scaled = RawRows.of_block(raw.encoded().block) if self._unit_rows else raw
                sums.add(assignment, batch_weights)
                totals.add(scaled.columns, assignment.centres, batch_weights)
            return sums, totals.by_group()[..., TOTAL].copy()

        # With many centres, a task must outweigh the sums that it returns.
        most_tasks = int(np.clip(self.n_rows // (16 * len(centres)), 1, _MOST_TASKS))
        part_sums, part_totals = zip(*self._in_tasks(assign, threads, most_tasks), strict=True)
        _check_directions(is_zero)
        sums, centroids = CentreSums.total(list(part_sums)), centres.points.copy()
        has_weight = sums.weights > 0
        totals = np.sum(part_totals, axis=0)[has_weight]
        centroids[has_weight] = origin + totals / sums.weights[has_weight, None]
        return Assigned(found, sums, centroids)

    def distances_to(
        self, points: np.ndarray, point_of_row: np.ndarray, threads: int
    ) -> np.ndarray:
        """Return the Euclidean distance from each row to its own one of `points`."""
        distances = np.empty(self.n_rows)

        def measure(batches: list[slice]) -> None:
            for rows in batches:
                gaps = self.block(rows).T - points[point_of_row[rows]]
                distances[rows] = np.linalg.norm(gaps, axis=1)

        self._in_tasks(measure, threads)
        return distances

    def _in_tasks[Result](
        self, task: Callable[[list[slice]], Result], threads: int, most_tasks: int = _MOST_TASKS
    ) -> list[Result]:
        starts = np.arange(0, self.n_rows, self._batch_rows)
        tasks = [
            [slice(start, start + self._batch_rows) for start in part.tolist()]
            for part in np.array_split(starts, min(len(starts), most_tasks))
        ]
        return on_threads(task, tasks, threads)

    def _raw(self, rows: slice | np.ndarray) -> RawRows:
        columns = _columns(self._X, rows)
        return RawRows.as_they_are(RawColumns(columns, columns[0].shape[-1]), self._unit_rows)


def _columns(X: Any, rows: slice | np.ndarray) -> list[np.ndarray]:
    """Return some rows as `RawColumns` takes them, with NaN for null."""
    if isinstance(X, pa.Table | pa.RecordBatch):
        table = X[rows] if isinstance(rows, slice) else X.take(to_arrow(rows))
        return [to_numpy(column, np.float64, np.nan) for column in table.columns]
    if hasattr(X, "iloc"):
        return [X.iloc[rows].to_numpy(np.float64, na_value=np.nan).T]
    return [X[rows].to_numpy().T if is_frame(X) else X[rows].T]


def _check_numeric(frame: Any) -> None:
    """Name the first column that does not hold plain numbers, judging by its first rows."""
    is_arrow = isinstance(frame, pa.Table | pa.RecordBatch)
    head = frame.iloc[:64] if hasattr(frame, "iloc") else frame[:64]
    for at, name in enumerate(frame.column_names if is_arrow else frame.columns):
        column = head.iloc[:, at] if hasattr(head, "iloc") else head[name]
        if not _holds_numbers(np.asarray(column)):
            raise InputError(
                f"Cannot convert the column {name!r} to one number a row. Drop or encode it "
                "first, and give vectors as a two-dimensional array. scalable_hc.run takes text, "
                "dates, vectors and structs as they are."
            )


def _holds_numbers(values: np.ndarray) -> bool:
    if values.ndim != 1 or values.dtype.kind in "mMcV":
        return False
    if values.dtype.kind in "biuf":
        return True
    # Missing values come in several types, and are refused later with a message of their own.
    present = [value for value in values if type(value).__name__ not in ("NoneType", "NAType")]
    try:
        return np.array(present, np.float64).ndim == 1
    except TypeError, ValueError:
        return False


def _check_finite(tally: Tally) -> None:
    if tally.counts.any():
        raise not_finite_error()


def _check_directions(is_zero: np.ndarray) -> None:
    if is_zero.any():
        raise zero_rows_error(int(is_zero.sum()), f"row {is_zero.argmax()}")
