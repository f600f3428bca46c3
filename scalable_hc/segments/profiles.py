"""Each node's rows in the columns' own units.

Counts, means and deviations are exact, from sums over all rows. Medians and the shares of text
values come from the kept sample.
"""

from typing import NamedTuple

import numpy as np

from scalable_hc.features.kernels import MISSING_ROWS, MISSING_WEIGHT, SQUARES, TOTAL
from scalable_hc.kernels import kernel
from scalable_hc.segments.crown import Crown
from scalable_hc.segments.evidence import Evidence
from scalable_hc.tree.cut import over_nodes


class Profiles(NamedTuple):
    """Arrays are (nodes, encoder.numbers), with NaN where a node has no value."""

    missing: np.ndarray
    means: np.ndarray
    deviations: np.ndarray
    medians: np.ndarray  # for the root and the nodes of `Crown.shown_k` only
    text_shares: dict[str, np.ndarray]  # (nodes, categories, then other, then missing)
    contrasts: np.ndarray  # (nodes, features): the scaled mean, in deviations from the table's


def profile(crown: Crown, evidence: Evidence) -> Profiles:
    encoder, sums = evidence.encoder, crown.sums(evidence.column_sums)
    branches = crown.branch_of_leaf[evidence.sample_leaves]
    weights = evidence.sample_weights
    missing = sums[..., MISSING_ROWS].astype(np.int64)
    present = crown.weights[:, None] - sums[..., MISSING_WEIGHT]
    present[(missing == crown.rows[:, None]) | (present <= 1e-12 * crown.weights[:, None])] = np.nan
    offsets = sums[..., TOTAL] / present
    deviations = np.sqrt((sums[..., SQUARES] / present - offsets**2).clip(0))

    text_shares = {}
    for column in encoder.columns:
        if column.kind == "text":
            width = len(column.categories) + 2
            cells = branches * np.int64(width) + column.codes(evidence.sample) % width
            by_branch = np.bincount(cells, weights, crown.n_branches * width).reshape(-1, width)
            by_node = over_nodes(crown.matrix, by_branch)
            totals = by_node.sum(axis=1, keepdims=True)
            text_shares[column.name] = by_node / np.where(totals, totals, np.nan)

    spreads = np.array([_spread(values, weights) for values in evidence.block])
    contrasts = crown.centroids / np.where(spreads, spreads, np.inf)
    means = offsets + encoder.number_scalings[:, 2]
    medians = _medians(crown, evidence, branches)
    return Profiles(missing, means, deviations, medians, text_shares, contrasts)


def _spread(values: np.ndarray, weights: np.ndarray) -> float:
    centred = values - values[0]
    centred -= np.average(centred, weights=weights)
    return float(np.sqrt(np.average(centred * centred, weights=weights)))


def _medians(crown: Crown, evidence: Evidence, branches: np.ndarray) -> np.ndarray:
    shown = np.zeros(crown.root + 1, bool)
    shown[np.concatenate([[crown.root], *map(crown.nodes, crown.shown_k)])] = True
    # Each node's nearest shown ancestor; a row counts in the whole chain of them.
    above = np.full(crown.root + 1, -1)
    for node in range(crown.root, crown.n_branches - 1, -1):
        children = crown.matrix[node - crown.n_branches, :2].astype(int)
        above[children] = node if shown[node] else above[node]
    first_shown = np.where(shown, np.arange(len(shown)), above)[branches]

    encoder = evidence.encoder
    medians = np.full((len(encoder.numbers), crown.root + 1), np.nan)
    for values, (low, high, *_), found in zip(
        encoder.profiled(evidence.sample), encoder.number_scalings, medians, strict=True
    ):
        rows = np.flatnonzero((values >= low) & (values <= high))
        rows = rows[np.argsort(values[rows])]
        weights = evidence.sample_weights[rows]
        halves = (
            over_nodes(crown.matrix, np.bincount(branches[rows], weights, crown.n_branches)) / 2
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
