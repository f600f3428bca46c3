"""Fits a clustering to what is in memory: coordinates, a graph, or distances.

Coordinates are arrays, memory maps, sparse rows or frames. `ArrayRows` reads them a stretch at a
time, so they are never copied whole.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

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
from scalable_hc.cluster.tree.graph import edges_of_connectivity, edges_to, nearest_in
from scalable_hc.cluster.tree.merges import over_rows
from scalable_hc.errors import InputError
from scalable_hc.hierarchy import check_dense_fits, condensed_copy, is_sparse, not_finite_error
from scalable_hc.native.column_sums import TOTAL, ColumnSums
from scalable_hc.native.raw_columns import RawColumns
from scalable_hc.native.scaler import RawRows, Tally
from scalable_hc.native.threads import on_threads

_BATCH_VALUES = 1 << 19
_FEWEST_BATCH_ROWS = 1024
_MOST_TASKS = 64
# Oddness is fitted on a sample of so many values. A limit on it needs a larger one.
_FEWEST_ODDNESS_ROWS, _VALUES_FOR_LIMIT = 16_384, 1 << 21


@dataclass(frozen=True, eq=False)
class FittedRows:
    """A model, and the leaf of each row that it was fitted on."""

    model: Clustering
    leaf_of_row: np.ndarray

    @cached_property
    def matrix_over_rows(self) -> np.ndarray:
        return over_rows(self.model.linkage_matrix, self.leaf_of_row)

    @cached_property
    def children(self) -> np.ndarray:
        return self.matrix_over_rows[:, :2].astype(np.intp)

    def __getstate__(self) -> dict[str, Any]:
        return {"model": self.model, "leaf_of_row": self.leaf_of_row}


class Chosen(NamedTuple):
    """Some of the rows that have weight, and their numbers."""

    sample: Sample
    rows: np.ndarray


def n_with_weight(n_rows: int, weights: np.ndarray | None) -> int:
    return n_rows if weights is None else int(np.count_nonzero(weights))


def choose_rows(
    rows: ArrayRows, weights: np.ndarray | None, size: int, rng: np.random.Generator
) -> Chosen:
    """Return up to `size` rows, weighted so that they stand for all."""
    n_rows = n_with_weight(rows.n_rows, weights)
    whole = size >= n_rows
    chosen = np.arange(n_rows) if whole else np.sort(rng.choice(n_rows, size, replace=False))
    if weights is not None:
        chosen = np.flatnonzero(weights)[chosen]
    own_weights = np.ones(len(chosen)) if weights is None else weights[chosen]
    return Chosen(Sample(rows.block(chosen), own_weights * (n_rows / len(chosen)), whole), chosen)


def with_oddness(
    rows: ArrayRows,
    weights: np.ndarray | None,
    recipe: Recipe,
    fit_by: Callable[[np.ndarray | None], FittedRows],
) -> tuple[FittedRows, np.ndarray]:
    """Fit by weights in which the outliers have none. Return each row's oddness too."""
    size = max(_FEWEST_ODDNESS_ROWS, _VALUES_FOR_LIMIT // rows.n_features * bool(recipe.outliers))
    sample = choose_rows(rows, weights, size, np.random.default_rng(recipe.seed)).sample
    if recipe.outliers:
        oddness = fit.oddness_with_limit(sample, recipe)
        values = rows.oddness(oddness, recipe.threads)
        fitted = fit_by(np.where(oddness.is_over(values), 0, 1.0 if weights is None else weights))
    else:
        fitted = fit_by(weights)
        oddness = fit.oddness_for(fitted.model, sample, recipe)
        values = rows.oddness(oddness, recipe.threads)
    return replace(fitted, model=replace(fitted.model, oddness=oddness)), values


def on_coordinates(
    rows: ArrayRows, weights: np.ndarray | None, recipe: Recipe, rng: np.random.Generator
) -> FittedRows:
    """Fit on a sample, then assign every row."""
    size = recipe.sample_size(n_with_weight(rows.n_rows, weights), rows.n_features)
    sample = choose_rows(rows, weights, size, rng).sample
    if recipe.clusters is None and not sample.whole:
        return _on_all_rows(rows, weights, recipe, recipe.point_type(sample.block))
    model = fit.fit(sample, recipe)
    leaves = model.leaves
    if leaves.centres.exact and leaves.rows.sum() == len(sample):
        centre_of_row = rows.nearest(leaves.centres, recipe.threads)
    else:
        centre_of_row, leaves = rows.in_leaves(leaves, weights, recipe.threads)
    return FittedRows(replace(model, leaves=leaves), leaves.leaf_of_centre[centre_of_row])


def on_graph(
    rows: ArrayRows, weights: np.ndarray | None, connectivity: Any, recipe: Recipe
) -> FittedRows:
    """Every row is a leaf, also beside an equal one, as it has its own place in the graph."""
    points = rows.block(slice(None)).T.copy()
    weights = np.ones(len(points)) if weights is None else weights
    has_weight = weights > 0
    leaves = Leaves.of_points(points[has_weight], weights[has_weight])
    leaf_of_row = _numbered(has_weight)
    if not has_weight.all():
        leaf_of_row[~has_weight] = leaves.of_block(points[~has_weight].T)
    graph = _edges(connectivity, has_weight)
    return FittedRows(_model(leaves, leaves.centroids, graph, recipe), leaf_of_row)


def on_distances(
    distances: np.ndarray, weights: np.ndarray | None, connectivity: Any, recipe: Recipe
) -> FittedRows:
    """`distances` are square or condensed. A row without weight joins its nearest leaf."""
    condensed, n_rows = condensed_copy(distances)
    weights = np.ones(n_rows) if weights is None else weights
    has_weight = weights > 0
    leaf_of_row = _numbered(has_weight)
    if not has_weight.all():
        square = squareform(condensed)
        condensed = condensed_copy(square[np.ix_(has_weight, has_weight)])[0]
        leaf_of_row[~has_weight] = square[np.ix_(~has_weight, has_weight)].argmin(axis=1)
    leaves = Leaves.of_points(np.empty((has_weight.sum(), 0)), weights[has_weight])
    graph = None if connectivity is None else _edges(connectivity, has_weight)
    return FittedRows(_model(leaves, condensed, graph, recipe), leaf_of_row)


def _on_all_rows(
    rows: ArrayRows, weights: np.ndarray | None, recipe: Recipe, dtype: type
) -> FittedRows:
    """Fit on more rows than a `Sample` could hold, with each distinct one as a leaf."""
    weights = np.ones(rows.n_rows) if weights is None else weights
    points = rows.points(np.flatnonzero(weights), dtype, recipe.threads)
    model = fit.fit_rows(points, weights[weights > 0], recipe)
    return FittedRows(model, rows.nearest(model.leaves.centres, recipe.threads))


def _model(
    leaves: Leaves, points: np.ndarray, graph: np.ndarray | None, recipe: Recipe
) -> Clustering:
    method = recipe.method
    if graph is None and method.neighbors is not None and len(leaves) > 1:  # Only for distances.
        count = min(method.neighbors, len(leaves) - 1)
        graph = edges_to(nearest_in(points, len(leaves), count))
    tree = build_tree(points, leaves.weights, method, graph, recipe.threads)
    tree = tree._replace(graph=graph if recipe.min_share else None)
    return fit.of_tree(leaves, tree, recipe)


def _numbered(has_weight: np.ndarray) -> np.ndarray:
    """Return the leaf of each row that has weight. The numbers of the others mean nothing."""
    return np.cumsum(has_weight, dtype=np.int32) - 1


def _edges(connectivity: Any, has_weight: np.ndarray) -> np.ndarray:
    """Return the edges between the rows that have weight, numbered as leaves."""
    graph = edges_of_connectivity(connectivity, len(has_weight))
    if has_weight.all():
        return graph
    return _numbered(has_weight)[graph[has_weight[graph].all(axis=1)]]


def is_frame(X: Any) -> bool:
    """Return whether `X` is a pandas, Polars or Arrow table."""
    return hasattr(X, "columns") and hasattr(X, "shape")


class ArrayRows:
    """`X` is an array, a CSR matrix or a frame. With `unit_rows`, rows are brought to length 1."""

    def __init__(self, X: Any, unit_rows: bool) -> None:
        self._X, self._unit_rows = X, unit_rows
        self.n_rows, self.n_features = X.shape
        self._batch_rows = max(_FEWEST_BATCH_ROWS, _BATCH_VALUES // self.n_features)
        if is_frame(X):
            _check_numeric(X)

    def block(self, rows: slice | np.ndarray) -> np.ndarray:
        """Return some rows as a checked block (features, rows) of its own."""
        if is_sparse(self._X) and isinstance(rows, slice) and rows == slice(None):
            check_dense_fits(self.n_rows, self.n_features)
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
        assigner = BatchAssigner(centres, self.n_rows, _check_finite)

        def assign(batches: list[slice]) -> None:
            for rows in batches:
                assigner.assign(rows.start, self._raw(rows))

        self._in_tasks(assign, threads)
        return assigner.centre_of_row()

    def in_leaves(
        self, leaves: Leaves, weights: np.ndarray | None, threads: int
    ) -> tuple[np.ndarray, Leaves]:
        """Return each row's centre, and the leaves around all rows. The threads change neither."""
        centres = leaves.centres
        assigner = BatchAssigner(centres, self.n_rows, _check_finite)
        # No value is out of bounds, and sums measured from a centre keep their digits.
        origin, unbounded = centres.points[0], np.full(self.n_features, np.inf)
        bounds = np.column_stack([-unbounded, unbounded, origin])

        def assign(batches: list[slice]) -> tuple[CentreSums, np.ndarray]:
            sums, totals = CentreSums.zeros(len(centres)), ColumnSums(bounds, len(centres))
            for rows in batches:
                raw = self._raw(rows)
                assignment = assigner.assign(rows.start, raw)
                batch_weights = np.ones(len(raw)) if weights is None else weights[rows]
                scaled = RawRows.of_block(raw.encoded().block) if self._unit_rows else raw
                sums.add(assignment, batch_weights)
                totals.add(scaled.columns, assignment.centres, batch_weights)
            return sums, totals.by_group()[..., TOTAL].copy()

        # With many centres, a task must outweigh the sums that it returns.
        most_tasks = int(np.clip(self.n_rows // (16 * len(centres)), 1, _MOST_TASKS))
        part_sums, part_totals = zip(*self._in_tasks(assign, threads, most_tasks), strict=True)
        sums = CentreSums.total(part_sums)
        means = sums.centroids(centres, origin, part_totals)
        return assigner.centre_of_row(), Leaves.around(centres, leaves.leaf_of_centre, sums, means)

    def oddness(self, oddness: Oddness, threads: int) -> np.ndarray:
        values = np.empty(self.n_rows, np.float32)

        def measure(batches: list[slice]) -> None:
            for rows in batches:
                values[rows] = oddness.of(self._raw(rows))

        self._in_tasks(measure, threads)
        return values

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

    def distances_to_each(self, points: np.ndarray, threads: int) -> np.ndarray:
        """Return the Euclidean distances (rows, points)."""
        distances = np.empty((self.n_rows, len(points)))

        def measure(batches: list[slice]) -> None:
            for rows in batches:
                cdist(self.block(rows).T.copy(), points, out=distances[rows])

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
