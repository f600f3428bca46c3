"""Fits a clustering to what is in memory: coordinates, a graph, or distances.

Coordinates are arrays, memory maps, sparse rows or frames. `ArrayRows` reads them a stretch at a
time, so they are never copied whole.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
from scipy.spatial.distance import cdist, squareform

from scalable_hc.arrays import to_arrow, to_numpy
from scalable_hc.cluster import fit
from scalable_hc.cluster.clustering import Clustering
from scalable_hc.cluster.leaves import Leaves
from scalable_hc.cluster.micro.centres import BatchAssigner, Centres, CentreSums
from scalable_hc.cluster.micro.row_index import as_points
from scalable_hc.cluster.micro.sample import Sample
from scalable_hc.cluster.oddness import Oddness
from scalable_hc.cluster.recipe import Recipe
from scalable_hc.cluster.tree.build import build_tree
from scalable_hc.cluster.tree.graph import edges_of_connectivity, nearest_edges
from scalable_hc.errors import InputError
from scalable_hc.hierarchy import check_dense_fits, is_sparse, not_finite_error
from scalable_hc.native.column_sums import TOTAL, ColumnSums
from scalable_hc.native.raw_columns import RawColumns
from scalable_hc.native.scaler import RawRows, Tally
from scalable_hc.native.threads import on_threads

_BATCH_VALUES = 1 << 19
_FEWEST_BATCH_ROWS = 1024
_MOST_TASKS = 64
# Oddness is fitted on a sample of so many values. A limit on it needs a larger one.
_FEWEST_ODDNESS_ROWS, _VALUES_FOR_LIMIT = 16_384, 1 << 21

type Fitted = tuple[Clustering, np.ndarray]  # a model, and the leaf of each row


def sample_for_oddness(rows: ArrayRows, recipe: Recipe) -> Sample:
    size = max(_FEWEST_ODDNESS_ROWS, _VALUES_FOR_LIMIT // rows.n_features * bool(recipe.outliers))
    return rows.sample(rows.choice(size, np.random.default_rng(recipe.seed)))


def on_sample(rows: ArrayRows, recipe: Recipe, rng: np.random.Generator) -> Fitted:
    """Fit on a sample, or on all rows where those are too many for one. Then assign every row."""
    size = recipe.sample_size(rows.n_with_weight, rows.n_features)
    sample = rows.sample(rows.choice(size, rng))
    if recipe.clusters is None and not sample.whole:
        numbers = np.flatnonzero(rows.weights)
        points = rows.points(numbers, recipe.point_type(sample.block))
        model = fit.fit_rows(points, rows.weights[numbers], recipe)
    else:
        model = fit.fit(sample, recipe)
    leaves = model.leaves
    if leaves.centres.exact and leaves.rows.sum() == rows.n_with_weight:
        centre_of_row = rows.nearest(leaves.centres)
    else:
        centre_of_row, leaves = rows.in_leaves(leaves)
    return replace(model, leaves=leaves), leaves.leaf_of_centre[centre_of_row]


def on_every_row(
    given: np.ndarray, weights: np.ndarray, connectivity: Any, recipe: Recipe
) -> Fitted:
    """Fit on points (rows, features) with a graph, or on condensed distances.

    Each row with weight is a leaf, also beside an equal one, as it has its own place in a graph.
    A row without weight joins its nearest leaf.
    """
    method, has_weight = recipe.method, weights > 0
    leaf_of_row = np.cumsum(has_weight, dtype=np.int32) - 1
    graph = None if connectivity is None else edges_of_connectivity(connectivity, len(weights))
    if not has_weight.all():
        if graph is not None:
            graph = leaf_of_row[graph[has_weight[graph].all(axis=1)]]
        given, leaf_of_row[~has_weight] = _only(given, has_weight)
    points = given if given.ndim == 2 else np.empty((has_weight.sum(), 0))
    leaves = Leaves.of_points(points, weights[has_weight])
    if method.neighbors is not None and len(leaves) > 1:  # Only for distances.
        graph = nearest_edges(given, leaves.weights, method, recipe.threads)
    tree = build_tree(given, leaves.weights, method, graph, recipe.threads)
    tree = tree._replace(graph=graph if recipe.min_share else None)
    return fit.fit_on(leaves, tree, None, recipe), leaf_of_row


def _only(given: np.ndarray, kept: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the points or distances of the kept rows, and each other row's nearest of them."""
    if given.ndim == 2:
        return given[kept], Centres(given[kept], exact=True).of_block(given[~kept].T)
    square = squareform(given)
    return squareform(square[np.ix_(kept, kept)]), square[np.ix_(~kept, kept)].argmin(axis=1)


def is_frame(X: Any) -> bool:
    """Return whether `X` is a pandas, Polars or Arrow table."""
    return hasattr(X, "columns") and hasattr(X, "shape")


class ArrayRows:
    """`X` is an array, a CSR matrix or a frame. With `unit_rows`, rows are brought to length 1."""

    def __init__(self, X: Any, unit_rows: bool, threads: int) -> None:
        self._X, self._unit_rows, self._threads = X, unit_rows, threads
        self.n_rows, self.n_features = X.shape
        self.weights, self.n_with_weight = np.broadcast_to(1.0, self.n_rows), self.n_rows
        if is_frame(X):
            _check_numeric(X)

    def weigh(self, weights: np.ndarray) -> None:
        self.weights, self.n_with_weight = weights, int(np.count_nonzero(weights))

    def choice(self, size: int, rng: np.random.Generator) -> np.ndarray:
        """Return the numbers of up to `size` rows that have weight."""
        among = self.n_with_weight
        rows = np.sort(rng.choice(among, size, replace=False)) if size < among else np.arange(among)
        return rows if among == self.n_rows else np.flatnonzero(self.weights)[rows]

    def sample(self, rows: np.ndarray) -> Sample:
        """Return a `choice` of rows, weighted so that they stand for all."""
        weights = self.weights[rows] * (self.n_with_weight / len(rows))
        return Sample(self.block(rows), weights, whole=len(rows) == self.n_with_weight)

    def block(self, rows: slice | np.ndarray) -> np.ndarray:
        """Return some rows as a checked block (features, rows) of its own."""
        if is_sparse(self._X) and isinstance(rows, slice) and rows == slice(None):
            check_dense_fits(self.n_rows, self.n_features)
        encoded = self._raw(rows).encoded()
        _check_finite(encoded.tally)
        if encoded.tally.zero_rows:  # A pass over all rows counts them, and refuses them.
            self.nearest(Centres(np.ones((1, self.n_features))))
        return encoded.block

    def points(self, rows: np.ndarray, dtype: type) -> np.ndarray:
        """Return some rows as checked points (rows, features) of that type."""
        points = np.empty((len(rows), self.n_features), dtype)
        return self._filled(points, lambda batch: as_points(self.block(rows[batch]).T, dtype))

    def nearest(self, centres: Centres) -> np.ndarray:
        """Return each row's centre."""
        assigner = BatchAssigner(centres, self.n_rows, _check_finite)

        def assign(batch: slice) -> None:
            assigner.assign(batch.start, self._raw(batch))

        on_threads(assign, self._batches(self.n_rows), self._threads)
        return assigner.centre_of_row()

    def in_leaves(self, leaves: Leaves) -> tuple[np.ndarray, Leaves]:
        """Return each row's centre, and the leaves around all rows. The threads change neither."""
        centres, batches = leaves.centres, self._batches(self.n_rows)
        assigner = BatchAssigner(centres, self.n_rows, _check_finite)
        # No value is out of bounds, and sums measured from a centre keep their digits.
        origin, unbounded = centres.points[0], np.full(self.n_features, np.inf)
        bounds = np.column_stack([-unbounded, unbounded, origin])

        def assign(part: np.ndarray) -> tuple[CentreSums, np.ndarray]:
            sums, totals = CentreSums.zeros(len(centres)), ColumnSums(bounds, len(centres))
            for batch in part:
                raw, weights = self._raw(batch), self.weights[batch].copy()
                assignment = assigner.assign(batch.start, raw)
                scaled = RawRows.of_block(raw.encoded().block) if self._unit_rows else raw
                sums.add(assignment, weights)
                totals.add(scaled.columns, assignment.centres, weights)
            return sums, totals.by_group()[..., TOTAL].copy()

        # With many centres, a task must outweigh the sums that it returns.
        n_tasks = np.clip(self.n_rows // (16 * len(centres)), 1, min(_MOST_TASKS, len(batches)))
        parts = np.array_split(np.array(batches), n_tasks)
        part_sums, part_totals = zip(*on_threads(assign, parts, self._threads), strict=True)
        sums = CentreSums.total(part_sums)
        means = sums.centroids(centres, origin, part_totals)
        return assigner.centre_of_row(), Leaves.around(centres, leaves.leaf_of_centre, sums, means)

    def oddness(self, oddness: Oddness) -> np.ndarray:
        values = np.empty(self.n_rows, np.float32)
        return self._filled(values, lambda batch: oddness.of(self._raw(batch)))

    def distances_to(self, points: np.ndarray, point_of_row: np.ndarray) -> np.ndarray:
        """Return the Euclidean distance from each row to its own one of `points`."""

        def measure(batch: slice) -> np.ndarray:
            return np.linalg.norm(self.block(batch).T - points[point_of_row[batch]], axis=1)

        return self._filled(np.empty(self.n_rows), measure)

    def distances_to_each(self, points: np.ndarray) -> np.ndarray:
        """Return the Euclidean distances (rows, points)."""
        distances = np.empty((self.n_rows, len(points)))

        def measure(batch: slice) -> None:
            cdist(self.block(batch).T.copy(), points, out=distances[batch])

        on_threads(measure, self._batches(self.n_rows), self._threads)
        return distances

    def _filled(self, values: np.ndarray, of_batch: Callable[[slice], np.ndarray]) -> np.ndarray:
        def fill(batch: slice) -> None:
            values[batch] = of_batch(batch)

        on_threads(fill, self._batches(len(values)), self._threads)
        return values

    def _batches(self, n_rows: int) -> list[slice]:
        step = max(_FEWEST_BATCH_ROWS, _BATCH_VALUES // self.n_features)
        return [slice(start, start + step) for start in range(0, n_rows, step)]

    def _raw(self, rows: slice | np.ndarray) -> RawRows:
        columns = _columns(self._X, rows)
        return RawRows.as_they_are(RawColumns(columns, columns[0].shape[-1]), self._unit_rows)


def _columns(X: Any, rows: slice | np.ndarray) -> list[np.ndarray]:
    """Return some rows as `RawColumns` takes them, with NaN for null."""
    if isinstance(X, pa.Table | pa.RecordBatch):
        table = X[rows] if isinstance(rows, slice) else X.take(to_arrow(rows))
        return [to_numpy(column, np.float64, np.nan) for column in table.columns]
    if is_sparse(X):
        return [X[rows].toarray().T]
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
