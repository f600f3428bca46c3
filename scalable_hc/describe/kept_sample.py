"""What a run keeps of its rows, so that any cut can be described without the input."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import pyarrow as pa

from scalable_hc.arrays import to_arrow, to_strings
from scalable_hc.cluster.micro.sample import Sample
from scalable_hc.cluster.oddness import OUTLIER
from scalable_hc.cluster.tree.cut import Subtrees
from scalable_hc.columns.encoder import Encoder
from scalable_hc.columns.importance import alike_columns
from scalable_hc.describe.tree_top import TreeTop
from scalable_hc.errors import InputError

_FEWEST_KEPT_ROWS, _MOST_KEPT_ROWS = 4_096, 50_000
_KEPT_VALUES = 2 << 20
_FEWEST_KEPT_OF_BRANCH = 16
EXAMPLES = 5
ALL_OUTLIERS = (
    "Every row is an outlier to the published model, or nearly so. Look for other units or missing "
    "columns. If the rows are right, `scalable-hc run` fits a new model."
)
_ROWS_SEARCHED_FOR_DISTINCT_TEXTS = 200


def rows_to_keep(encoder: Encoder, n_sampled: int, seed: int) -> np.ndarray:
    """Return the places of the kept sample in a uniform sample of the table, in random order."""
    width = encoder.width + len(encoder.columns) // 4
    size = np.clip(_KEPT_VALUES // width, _FEWEST_KEPT_ROWS, _MOST_KEPT_ROWS)
    return np.random.default_rng(seed).permutation(n_sampled)[:size]


@dataclass(frozen=True, eq=False)
class RowStats:
    """Sums over all rows, and the *kept sample*, of which any first rows are a sample too."""

    encoder: Encoder
    column_sums: np.ndarray  # (leaves, encoder.numbers, 4), as `ColumnSums` gives them
    sample: pa.Table  # the encoder's columns and no id, in random order
    sample_weights: np.ndarray
    sample_leaves: np.ndarray  # -1 for an outlier
    sample_ids: pa.Table | None = None  # format 1 kept none
    sample_texts: pa.Table | None = None  # the columns of features.text, if there are any

    def without_outliers(self) -> Self:
        """Return the stats with a sample of the rows that the sums cover."""
        rows = np.flatnonzero(self.sample_leaves != OUTLIER)
        if len(rows) == len(self.sample_leaves):
            return self
        if not len(rows):
            raise InputError(ALL_OUTLIERS)
        tables = {name: getattr(self, name) for name in ("sample", "sample_ids", "sample_texts")}
        kept = {name: table and table.take(to_arrow(rows)) for name, table in tables.items()}
        weights, leaves = self.sample_weights[rows], self.sample_leaves[rows]
        return replace(self, sample_weights=weights, sample_leaves=leaves, **kept)

    @property
    def text_names(self) -> list[str]:
        return [] if self.sample_texts is None else self.sample_texts.column_names

    @cached_property
    def joined_texts(self) -> list[str] | None:
        """The text of each row of the kept sample, if the run has `features.text`."""
        return None if self.sample_texts is None else one_text_each(self.sample_texts.columns)

    @cached_property
    def alike(self) -> list[tuple[str, ...]]:
        """The groups of features that say nearly the same."""
        return alike_columns(self.encoder, self.sample, self.sample_weights)

    @cached_property
    def group_of_alike(self) -> dict[str, tuple[str, ...]]:
        """Each feature's group. Most are alone in theirs."""
        alone = {column.name: (column.name,) for column in self.encoder.features}
        return alone | {name: group for group in self.alike for name in group}

    @cached_property
    def numbers(self) -> np.ndarray:
        """The kept sample's values (encoder.numbers, rows), with NaN for missing and wild ones."""
        low, high = self.encoder.number_scalings.T[:2, :, None]
        values = np.reshape(self.encoder.profiled(self.sample), (-1, self.sample.num_rows))
        return np.where((values >= low) & (values <= high), values, np.nan)

    @cached_property
    def scaled(self) -> Sample:
        """The kept sample's features, as the model sees them."""
        return Sample(self.encoder.encode(self.sample).block, self.sample_weights)


def one_text_each(text_columns: list[pa.ChunkedArray]) -> list[str]:
    """Return each row's texts as one, which is empty if it has none."""
    columns = [to_strings(column) for column in text_columns]
    return ["\n".join(filter(None, parts)).strip() for parts in zip(*columns, strict=True)]


class NodeRows:
    """Rows of the kept sample, ordered so that those below any node lie side by side.

    `rows` are places in the kept sample, and `span(node)` is a node's part of them. Outliers come
    last, in no node's part.
    """

    def __init__(
        self, tree_top: TreeTop, row_stats: RowStats, rows: np.ndarray, at_most: int | None = None
    ) -> None:
        """Order `rows`, which ascend.

        To keep near `at_most`, the fullest branches are thinned, and their other rows weigh more.
        So a small segment keeps all the rows that it has.
        """
        self._subtrees = Subtrees(tree_top.matrix, np.ones(tree_top.n_branches))
        self._place_of_branch = np.argsort(self._subtrees.leaves(tree_top.root))
        place_of_leaf = np.append(
            self._place_of_branch[tree_top.branch_of_leaf], tree_top.n_branches
        )
        # NumPy sorts integers of up to 16 bits by radix, which is several times faster.
        places = place_of_leaf[row_stats.sample_leaves[rows]].astype(np.int16)
        order = np.argsort(places, kind="stable")
        rows, places = rows[order], places[order]
        weights = row_stats.sample_weights[rows]
        if at_most is not None and len(rows) > at_most:
            whole, kept = np.bincount(places, weights), _among_first(places, at_most)
            rows, places, weights = rows[kept], places[kept], weights[kept]
            weights = weights * whole[places] / np.bincount(places, weights)[places]
        self.rows, self.weights = rows, weights
        self._starts = np.searchsorted(places, np.arange(tree_top.n_branches + 1)).tolist()

    def span(self, node: int) -> slice:
        places = self._place_of_branch[self._subtrees.leaves(node)]
        return slice(self._starts[places[0]], self._starts[places[-1] + 1])


def _among_first(groups: np.ndarray, at_most: int) -> np.ndarray:
    """Mark the first items of ascending groups, as many of each as `at_most` allows."""
    rank_in_group = np.arange(len(groups)) - np.searchsorted(groups, groups)
    kept_by_quota = np.cumsum(np.bincount(rank_in_group))
    quota = int(np.searchsorted(kept_by_quota, at_most, "right"))
    return rank_in_group < max(_FEWEST_KEPT_OF_BRANCH, quota)


class Examples:
    """Finds any node's typical rows: those of the kept sample that lie nearest to its mean."""

    def __init__(self, tree_top: TreeTop, row_stats: RowStats) -> None:
        self._tree_top, self._row_stats = tree_top, row_stats
        self._ordered = NodeRows(tree_top, row_stats, np.arange(len(row_stats.sample_leaves)))
        self._points = row_stats.scaled.block.take(self._ordered.rows, axis=1)
        self._points -= tree_top.centre[:, None]
        self._sq_lengths = np.einsum("ij,ij->j", self._points, self._points)
        gaps = [~c.is_usable(c.raw(row_stats.sample)[0]) for c in row_stats.encoder.features]
        self._gaps = np.sum(gaps, axis=0)[self._ordered.rows]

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
        # A missing or wild value counts as the median, which makes its row look typical.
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


def _lowest(values: np.ndarray, count: int) -> np.ndarray:
    """Return the places of the `count` lowest values, in order; of equal ones the first."""
    highest_wanted = np.partition(values, count)[count] if len(values) > count else np.inf
    places = np.flatnonzero(values <= highest_wanted)
    return places[np.argsort(values[places], kind="stable")[:count]]
