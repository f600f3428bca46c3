"""The edges of a graph on the leaves: int32 (edges, 2), each once, lower end first, sorted."""

from typing import Any

import numpy as np

from scalable_hc.core.neighbours.approximate import ApproximateIndex, Workers
from scalable_hc.core.neighbours.exact import ExactIndex
from scalable_hc.core.neighbours.products import NOBODY
from scalable_hc.core.tree.distances import row_of
from scalable_hc.core.tree.pairwise import row_offsets
from scalable_hc.core.tree.wide_single import approximate_spanning_tree
from scalable_hc.errors import InputError


def of_neighbours(neighbors: np.ndarray) -> np.ndarray:
    """Return the edges from each leaf to its row of `neighbors` (leaves, count)."""
    leaves = np.arange(len(neighbors), dtype=np.int32)[:, None]
    return undirected(leaves, np.where(neighbors == NOBODY, leaves, neighbors), len(neighbors))


def by_products(points: np.ndarray, count: int, threads: int) -> np.ndarray:
    """Return the edges from each point to its `count` nearest."""
    everyone = np.arange(len(points))
    return of_neighbours(ExactIndex.of(points).neighbours(everyone, count, threads).points)


def approximate(
    points: np.ndarray, count: int | None, workers: Workers
) -> tuple[np.ndarray, float]:
    """Return the edges from each point to `count` near ones, and the recall of their search.

    Without a `count`, the edges are those of a short spanning tree.
    """
    if count is None:
        (pairs, _), recall = approximate_spanning_tree(points, workers)
        return undirected(pairs[:, 0], pairs[:, 1], len(points)), recall
    count = min(count, len(points) - 1)
    index = ApproximateIndex.of(points, count, workers.threads, close_first=False)
    found = index.neighbours(np.arange(len(points)), count, workers)
    recall = index.recall(found, workers.threads)
    del index  # It is several times the size of the graph.
    return of_neighbours(found.points), recall


def nearest_in(condensed: np.ndarray, n_leaves: int, count: int) -> np.ndarray:
    """Return each leaf's `count` nearest leaves by condensed distances."""
    offsets = row_offsets(n_leaves)
    rows = (row_of(condensed, offsets, leaf) for leaf in range(n_leaves))
    return np.array([np.argsort(row, kind="stable")[:count].copy() for row in rows])


def of_connectivity(connectivity: Any, n_leaves: int) -> np.ndarray:
    """Return the edges of a square matrix. Every stored entry is one, a stored zero too.

    A graph of distances stores a zero between equal rows.
    """
    from scipy import sparse

    matrix = sparse.coo_array(connectivity)
    if matrix.shape != (n_leaves, n_leaves):
        raise InputError(
            f"connectivity has shape {matrix.shape}, but needs a row and a column for each of "
            f"the {n_leaves:,} rows."
        )
    if getattr(connectivity, "format", "") == "bsr":  # Its blocks hold zeros that nobody stored.
        stored = matrix.data != 0
        return undirected(matrix.row[stored], matrix.col[stored], n_leaves)
    return undirected(matrix.row, matrix.col, n_leaves)


def undirected(starts: np.ndarray, ends: np.ndarray, n_leaves: int) -> np.ndarray:
    """Return the edges between `starts` and `ends`, without loops and repeats."""
    keys = np.minimum(starts, ends, dtype=np.int64)
    keys *= n_leaves
    keys += np.maximum(starts, ends)
    keys = keys[starts != ends]
    keys.sort()
    first = np.ones(len(keys), bool)
    first[1:] = keys[1:] != keys[:-1]
    edges = np.empty((first.sum(), 2), np.int32)
    np.divmod(keys[first], n_leaves, out=(edges[:, 0], edges[:, 1]), casting="unsafe")
    return edges
