"""Each node's rows in the columns' own units.

Counts, means and deviations are exact, from sums over all rows. Medians and the shares of text
values come from the kept sample.
"""

from typing import NamedTuple

import numpy as np

from scalable_hc.core.tree.cut import over_nodes
from scalable_hc.features.column_sums import MISSING_ROWS, MISSING_WEIGHT, SQUARES, TOTAL
from scalable_hc.native.compiling import kernel
from scalable_hc.segments.row_stats import RowStats
from scalable_hc.segments.tree_top import TreeTop


class Profiles(NamedTuple):
    """Arrays are (nodes, encoder.numbers), with NaN where a node has no value."""

    missing: np.ndarray
    means: np.ndarray
    deviations: np.ndarray
    medians: np.ndarray  # for the root and the nodes of `TreeTop.shown_k` only
    text_shares: dict[str, np.ndarray]  # (nodes, categories, then other, then missing)
    contrasts: np.ndarray  # (nodes, features): the scaled mean, in deviations from the table's


def profile(tree_top: TreeTop, row_stats: RowStats) -> Profiles:
    encoder, sums = row_stats.encoder, tree_top.sums(row_stats.column_sums)
    branches = tree_top.branch_of_leaf[row_stats.sample_leaves]
    weights = row_stats.sample_weights
    missing = sums[..., MISSING_ROWS].astype(np.int64)
    present = tree_top.weights[:, None] - sums[..., MISSING_WEIGHT]
    present[
        (missing == tree_top.rows[:, None]) | (present <= 1e-12 * tree_top.weights[:, None])
    ] = np.nan
    offsets = sums[..., TOTAL] / present
    deviations = np.sqrt((sums[..., SQUARES] / present - offsets**2).clip(0))

    text_shares = {}
    for column in encoder.columns:
        if column.kind == "text":
            width = len(column.categories) + 2
            cells = branches * np.int64(width) + column.codes(row_stats.sample) % width
            by_branch = np.bincount(cells, weights, tree_top.n_branches * width).reshape(-1, width)
            by_node = over_nodes(tree_top.matrix, by_branch)
            totals = by_node.sum(axis=1, keepdims=True)
            text_shares[column.name] = by_node / np.where(totals, totals, np.nan)

    spreads = np.array([_spread(values, weights) for values in row_stats.scaled.block])
    contrasts = tree_top.centroids / np.where(spreads, spreads, np.inf)
    means = offsets + encoder.number_scalings[:, 2]
    medians = _medians(tree_top, row_stats, branches)
    return Profiles(missing, means, deviations, medians, text_shares, contrasts)


def _spread(values: np.ndarray, weights: np.ndarray) -> float:
    centred = values - values[0]
    centred -= np.average(centred, weights=weights)
    return float(np.sqrt(np.average(centred * centred, weights=weights)))


def _medians(tree_top: TreeTop, row_stats: RowStats, branches: np.ndarray) -> np.ndarray:
    shown = np.zeros(tree_top.root + 1, bool)
    shown[np.concatenate([[tree_top.root], *map(tree_top.nodes, tree_top.shown_k)])] = True
    # Each node's nearest shown ancestor; a row counts in the whole chain of them.
    above = np.full(tree_top.root + 1, -1)
    for node in range(tree_top.root, tree_top.n_branches - 1, -1):
        children = tree_top.matrix[node - tree_top.n_branches, :2].astype(int)
        above[children] = node if shown[node] else above[node]
    first_shown = np.where(shown, np.arange(len(shown)), above)[branches]

    encoder = row_stats.encoder
    medians = np.full((len(encoder.numbers), tree_top.root + 1), np.nan)
    for values, (low, high, *_), found in zip(
        encoder.profiled(row_stats.sample), encoder.number_scalings, medians, strict=True
    ):
        rows = np.flatnonzero((values >= low) & (values <= high))
        rows = rows[np.argsort(values[rows])]
        weights = row_stats.sample_weights[rows]
        halves = (
            over_nodes(tree_top.matrix, np.bincount(branches[rows], weights, tree_top.n_branches))
            / 2
        )
        _cross_halves(values[rows], weights, first_shown[rows], above, halves, found)
    return medians.T


@kernel
def _cross_halves(
    ascending: np.ndarray,
    weights: np.ndarray,
    nodes: np.ndarray,
    above: np.ndarray,
    left: np.ndarray,
    medians: np.ndarray,
) -> None:
    """Spend each node's half of the weight, `left`, on its rows; the median is where it ends."""
    for row in range(len(ascending)):
        node = nodes[row]
        while node >= 0:
            before = left[node]
            left[node] = before - weights[row]
            if before == 0:
                medians[node] = (medians[node] + ascending[row]) / 2
            elif 0 < before <= weights[row]:
                medians[node] = ascending[row]
            node = above[node]
