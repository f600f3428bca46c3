"""A segment's typical rows: those of the kept sample that lie nearest to its mean."""

from functools import cached_property

import numpy as np
import pyarrow.compute as pc

from scalable_hc.arrays import to_numpy
from scalable_hc.segments.node_rows import NodeRows
from scalable_hc.segments.row_stats import RowStats
from scalable_hc.segments.tree_top import TreeTop

EXAMPLES = 5
_ROWS_SEARCHED_FOR_DISTINCT_TEXTS = 200


class Examples:
    """Finds the typical rows of any node."""

    def __init__(self, tree_top: TreeTop, row_stats: RowStats) -> None:
        self._tree_top, self._row_stats = tree_top, row_stats
        self._ordered = NodeRows.of(tree_top, row_stats, np.arange(len(row_stats.sample_leaves)))
        self._points = row_stats.scaled.block.take(self._ordered.rows, axis=1)
        self._points -= tree_top.centre[:, None]
        self._sq_lengths = np.einsum("ij,ij->j", self._points, self._points)

    def of(self, node: int) -> np.ndarray:
        """Return up to five places in the kept sample, the most typical first."""
        span = self._ordered.span(node)
        rows = self._ordered.rows[span]
        if not len(rows):
            return rows
        # But for a constant, this is the squared distance to the mean.
        remoteness = (
            self._sq_lengths[span] - 2 * self._tree_top.centroids[node] @ self._points[:, span]
        )
        # A missing value counts as the median, which makes a row with many look typical.
        gaps = self._gaps[span]
        if gaps.any():
            remoteness[gaps > np.ceil(gaps.mean() - 0.5)] += 1 + np.ptp(remoteness)

        texts = self._row_stats.joined_texts
        if texts is None:
            return rows[_lowest(remoteness, EXAMPLES)]
        row_of_text: dict[str, int] = {}
        for row in rows[_lowest(remoteness, _ROWS_SEARCHED_FOR_DISTINCT_TEXTS)].tolist():
            row_of_text.setdefault(texts[row], row)
        blank_last = sorted(row_of_text, key=lambda text: not text)
        return np.array([row_of_text[text] for text in blank_last[:EXAMPLES]])

    @cached_property
    def _gaps(self) -> np.ndarray:
        """For each of the ordered rows, how many of its features are null."""
        sample = self._row_stats.sample
        gaps = np.zeros(sample.num_rows, np.int32)
        for column in self._row_stats.encoder.features:
            gaps += to_numpy(pc.is_null(sample[column.name], nan_is_null=True), bool)
        return gaps[self._ordered.rows]


def _lowest(values: np.ndarray, count: int) -> np.ndarray:
    """Return the places of the `count` lowest values, in order; of equal ones the first."""
    highest_wanted = np.partition(values, count)[count] if len(values) > count else np.inf
    places = np.flatnonzero(values <= highest_wanted)
    return places[np.argsort(values[places], kind="stable")[:count]]
