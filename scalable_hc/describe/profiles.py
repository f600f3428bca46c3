"""Each node's rows in the columns' own units.

Counts, means and deviations are exact, from sums over all rows. Medians and the shares of text
values come from the kept sample.
"""

import re

import numpy as np

from scalable_hc.cluster.tree.cut import over_nodes
from scalable_hc.columns.encoder import Encoding
from scalable_hc.describe.kept_sample import RowStats
from scalable_hc.describe.tree_top import TreeTop
from scalable_hc.native.column_sums import MISSING_ROWS, MISSING_WEIGHT, SQUARES, TOTAL
from scalable_hc.native.compiling import kernel
from scalable_hc.native.threads import on_threads
from scalable_hc.tables.names import words

# Words in the name of a column whose values do not add up. `spend_30_days` is still an amount.
_NO_AMOUNT = re.compile(
    r"\b(rate|ratio|pct|percent|percentage|share|fraction|probability|per capita|avg|average|mean"
    r"|median|score|rating|index|idx|rank|level|temp|temperature|age|birth|recency|tenure|since)\b"
    r"|(?<!\d )(?<!last )(?<!per )\b([a-z]*(days|weeks|months|years)\b|(day|week|month|year|hour)$)"
)
# An amount has a long tail of large values, which lifts its mean this far above its median.
_SKEW_OF_AMOUNT = 1.2
_STRAY_SHARE = 0.02  # of a rate's values, that may be over 1


class Profiles:
    """Arrays are (nodes, encoder.numbers) unless noted, with NaN where a node has no value."""

    def __init__(self, tree_top: TreeTop, row_stats: RowStats, threads: int = 1) -> None:
        self._tree_top, self._row_stats = tree_top, row_stats
        self._branches = tree_top.branch_of_leaf[row_stats.sample_leaves]
        encoder, sums = row_stats.encoder, tree_top.sums(row_stats.column_sums)

        self.missing = sums[..., MISSING_ROWS].astype(np.int64)
        present = tree_top.weights[:, None] - sums[..., MISSING_WEIGHT]
        is_all_missing = self.missing == tree_top.rows[:, None]
        present[is_all_missing | (present <= 1e-12 * tree_top.weights[:, None])] = np.nan
        self.present = present  # the weight of the rows that have a value
        offsets = sums[..., TOTAL] / present
        self.means = offsets + encoder.number_scalings[:, 2]
        self.deviations = np.sqrt((sums[..., SQUARES] / present - offsets**2).clip(0))
        self.medians = self._medians(threads)

        totals = np.nan_to_num(self.means * present)
        is_amount = list(map(_is_amount, encoder.numbers, row_stats.numbers, strict=True))
        whole = np.where(is_amount, totals[-1], 0)
        self.shares_of_total = totals / np.where(whole > 0, whole, np.nan)  # for amounts only
        self.text_shares = {c.name: self._shares(c) for c in encoder.columns if c.kind == "text"}

        shares = row_stats.sample_weights / row_stats.sample_weights.sum()
        variances = np.array([_variance(feature, shares) for feature in row_stats.scaled.block])
        # (nodes, features): the scaled mean, in deviations from the table's
        self.contrasts = tree_top.centroids / np.sqrt(np.where(variances, variances, np.inf))
        self.strengths = self._strengths(variances)

    def _shares(self, text: Encoding) -> np.ndarray:
        """Return the shares of a text's values: (nodes, categories, then other, then missing)."""
        tree_top, row_stats, width = self._tree_top, self._row_stats, len(text.categories) + 2
        cells = self._branches * np.int64(width) + text.codes(row_stats.sample) % width
        by_branch = np.bincount(cells, row_stats.sample_weights, tree_top.n_branches * width)
        by_node = over_nodes(tree_top.matrix, by_branch.reshape(-1, width))
        totals = by_node.sum(axis=1, keepdims=True)
        return by_node / np.where(totals, totals, np.nan)

    def _strengths(self, variances: np.ndarray) -> np.ndarray:
        """Return the size of each feature column's contrast: (nodes, feature columns).

        A text is as strong as its most telling value. A vector is measured as a whole.
        """
        encoder = self._row_stats.encoder
        starts = [span.start for span in encoder.spans.values()]
        strengths = np.maximum.reduceat(np.abs(self.contrasts), starts, axis=1)
        for at, column in enumerate(encoder.features):
            if column.kind == "vector":
                span = encoder.spans[column.name]
                distances = np.linalg.norm(self._tree_top.centroids[:, span], axis=1)
                strengths[:, at] = distances / (np.sqrt(variances[span].sum()) or np.inf)
        return strengths.round(9)

    def _medians(self, threads: int) -> np.ndarray:
        """Return the medians, for the root and the nodes of `TreeTop.shown_k` only."""
        tree_top, branches = self._tree_top, self._branches
        shown = np.zeros(tree_top.root + 1, bool)
        shown[np.concatenate([[tree_top.root], *map(tree_top.nodes, tree_top.shown_k)])] = True
        # Each node's nearest shown ancestor; a row counts in the whole chain of them.
        above = np.full(tree_top.root + 1, -1)
        for node in range(tree_top.root, tree_top.n_branches - 1, -1):
            children = tree_top.matrix[node - tree_top.n_branches, :2].astype(int)
            above[children] = node if shown[node] else above[node]
        first_shown = np.where(shown, np.arange(len(shown)), above)[branches]
        medians = np.full(self.means.shape[::-1], np.nan)

        def fill(number: int) -> None:
            values = self._row_stats.numbers[number]
            rows = np.flatnonzero(~np.isnan(values))
            rows = rows[np.argsort(values[rows])]
            weights = self._row_stats.sample_weights[rows]
            by_branch = np.bincount(branches[rows], weights, tree_top.n_branches)
            halves = over_nodes(tree_top.matrix, by_branch) / 2
            _cross_halves(values[rows], weights, first_shown[rows], above, halves, medians[number])

        on_threads(fill, range(len(self._row_stats.numbers)), threads)
        return medians.T


def _is_amount(column: Encoding, values: np.ndarray) -> bool:
    """Return whether a column's total means something, unlike a rate's or an age's."""
    if column.kind != "number" or column.is_coordinate:
        return False
    values = values[~np.isnan(values)]
    if not len(values) or _NO_AMOUNT.search(" ".join(words(column.name))) or "%" in column.name:
        return False
    if values.min() >= 0:  # Fractions are rates, but flags can be counted.
        exceed_one = np.count_nonzero(values > 1) > _STRAY_SHARE * np.count_nonzero(values)
        return bool(exceed_one) or np.array_equal(values, np.floor(values))
    # Refunds may lessen a total, but not undo it. A temperature lies evenly around its mean.
    is_undone = -2 * values.clip(max=0).sum() >= values.clip(0).sum()
    return not is_undone and values.mean() > _SKEW_OF_AMOUNT * np.median(values)


def _variance(values: np.ndarray, shares: np.ndarray) -> float:
    """Return a feature's variance, which is exactly 0 for a constant one."""
    offsets = values - values[0]
    return np.square(offsets - offsets @ shares) @ shares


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
