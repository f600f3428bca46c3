"""`duplicate_of`: the rows that can be dropped after single linkage at a height.

A segment is a chain, whose ends can be far apart, so one row cannot stand for it. In the table's
order, a row is kept unless a kept row of its segment lies within the height.
"""

import math
from collections.abc import Callable
from functools import partial, reduce

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from scalable_hc import files
from scalable_hc.arrays import null_where, to_arrow, to_numpy, undictionary, without_views
from scalable_hc.cluster.micro.row_index import RowIndex
from scalable_hc.cluster.neighbours import is_quick_in_full, kdtree
from scalable_hc.cluster.tree.distances import NORMS, all_pairs, along_edges, row_offsets
from scalable_hc.model import Model
from scalable_hc.store.model_folder import parquet_bytes, parquet_table
from scalable_hc.store.saved import Saved

LEFT_OUT = (
    "These labels have no duplicate_of, which needs a tree of these very rows. `run` builds one, "
    "with micro.clusters: rows."
)
# Up to so many leaves, measuring from each kept one is quicker than a search.
_FEW_LEAVES = 128


def are_sought(saved: Saved) -> bool:
    return saved.settings.tree.linkage == "single" and saved.settings.cut.height is not None


def rows_are_leaves(saved: Saved) -> bool:
    """The labels keep only a row's leaf, which after an `update` can be far from the row."""
    leaves = saved.model.leaves
    is_unmoved = leaves.centroids is leaves.centres.points
    return leaves.centres.exact and is_unmoved and not leaves.sq_errors.any()


def mark(folder: str, saved: Saved, threads: int) -> int:
    """Add the column to the label files in `folder`; return how many rows are duplicates."""
    height = saved.settings.cut.height
    assert height is not None
    paths = [f"{folder}/{name}" for name in saved.table.label_files]
    parts = [parquet_table(files.read(path)) for path in paths]
    labels = pa.concat_tables(parts).select([*saved.ids, "micro_cluster"])
    *ids, leaves = map(undictionary, labels.cast(without_views(labels.schema)).columns)
    lacks_id = to_numpy(reduce(pc.and_, map(pc.is_null, ids)), bool)
    # A row with no id cannot be pointed to, so it has its turn last.
    order = np.argsort(lacks_id, kind="stable")
    kept = _kept_rows(saved.model, to_numpy(leaves, np.int32), order, height, threads)
    id_of_row = ids[0] if len(ids) == 1 else pa.StructArray.from_arrays(ids, saved.ids)
    column = id_of_row.take(null_where(to_arrow(kept), kept == np.arange(len(kept))))
    n_duplicates = len(column) - column.null_count
    for path, part in zip(paths, parts, strict=True):
        marked = part.append_column("duplicate_of", column[: len(part)])
        files.write(path, parquet_bytes(marked))
        column = column[len(part) :]
    return n_duplicates


def _kept_rows(
    model: Model, leaf_of_row: np.ndarray, order: np.ndarray, height: float, threads: int
) -> np.ndarray:
    """Return the kept row that stands for each row. Rows take their turns in this `order`."""
    order = order[leaf_of_row[order] >= 0]  # An outlier has no leaf, and is kept.
    firsts = order[np.sort(np.unique(leaf_of_row[order], return_index=True)[1])]
    first_of_leaf = np.empty(len(model.leaves), np.int64)
    first_of_leaf[leaf_of_row[firsts]] = firsts
    kept_leaves = _Thinning(model, height, threads).kept_for(leaf_of_row[firsts])
    kept = np.arange(len(leaf_of_row))
    kept[order] = first_of_leaf[kept_leaves[leaf_of_row[order]]]
    return kept


class _Thinning:
    """Finds for each leaf a kept one within the height."""

    def __init__(self, model: Model, height: float, threads: int) -> None:
        self._height, self._may_approximate = height, model.leaves.centres.approximate
        self._points, self._metric = model.leaves.centres.points, model.method.metric
        self._segment = model.levels[0].position_of_leaf
        self._kept = np.arange(len(model.leaves))
        self._lengths = _edge_measure(model, threads)

    def kept_for(self, leaves: np.ndarray) -> np.ndarray:
        """Return by leaf the one that stands for it. `leaves` are those with rows, in turn."""
        leaves = leaves[np.argsort(self._segment[leaves], kind="stable")]
        sizes = np.bincount(self._segment[leaves])
        is_large = (sizes > _FEW_LEAVES) & (self._metric in NORMS)
        self._thin_in_rounds(leaves[~is_large[self._segment[leaves]]])
        for size, end in zip(sizes[is_large], np.cumsum(sizes)[is_large], strict=True):
            self._thin_by_halves(leaves[end - size : end])
        return self._kept

    def _thin_in_rounds(self, leaves: np.ndarray) -> None:
        """In each round every segment keeps its first open leaf. `leaves` go segment by segment."""
        while len(leaves):
            is_first = np.diff(self._segment[leaves], prepend=-1) != 0
            firsts = leaves[is_first][np.cumsum(is_first) - 1]
            leaves = self._drop_near(leaves[~is_first], firsts[~is_first])

    def _thin_by_halves(self, leaves: np.ndarray) -> None:
        """Thin the first half of a segment, then what its kept leaves leave open of the second."""
        if len(leaves) <= _FEW_LEAVES:
            self._thin_in_rounds(leaves)
            return
        earlier, later = np.array_split(leaves, 2)
        self._thin_by_halves(earlier)
        kept = earlier[self._kept[earlier] == earlier]
        self._thin_by_halves(self._drop_near(later, kept[self._nearest(kept, later)]))

    def _drop_near(self, leaves: np.ndarray, kept: np.ndarray) -> np.ndarray:
        """Drop each of `leaves` that is near its partner in `kept`; return the others."""
        is_near = self._lengths(np.column_stack([leaves, kept])) < self._height
        self._kept[leaves[is_near]] = kept[is_near]
        return leaves[~is_near]

    def _nearest(self, among: np.ndarray, leaves: np.ndarray) -> np.ndarray:
        points, queries, norm = self._points[among], self._points[leaves], NORMS[self._metric]
        if norm != kdtree.SQUARED:
            return kdtree.nearest(kdtree.build(points, norm), queries)[0]
        is_quick = is_quick_in_full(math.isqrt(len(among) * len(leaves)), points.shape[1])
        return RowIndex(points, self._may_approximate and not is_quick).nearest(queries)[0]


def _edge_measure(model: Model, threads: int) -> Callable[[np.ndarray], np.ndarray]:
    """Return a function that measures pairs of leaves (pairs, 2) as the tree did."""
    points, metric = model.leaves.centres.points, model.method.metric
    if metric in NORMS:
        return partial(along_edges, points, metric=metric)
    condensed = all_pairs(points, model.leaves.weights, metric, threads)
    offsets = row_offsets(len(points))
    return lambda pairs: condensed[offsets[pairs.min(axis=1)] + pairs.max(axis=1)]
