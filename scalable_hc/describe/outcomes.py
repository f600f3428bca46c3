"""How segments differ in a column that they were not made from: means, intervals and lifts."""

from typing import Any, NamedTuple

import numpy as np

from scalable_hc.cluster.oddness import OUTLIER
from scalable_hc.columns.outcomes import HELD_OUT_ONE_IN, outcome_values
from scalable_hc.describe.kept_sample import RowStats
from scalable_hc.describe.profiles import Profiles
from scalable_hc.describe.tree_top import TreeTop
from scalable_hc.native.column_sums import MISSING_WEIGHT

_CONFIDENCE = 0.95


class Estimate(NamedTuple):
    """A column's mean in some rows. A figure is None where the rows cannot give it."""

    rows: int  # those with a value
    mean: float | None
    low: float | None
    high: float | None
    lift: float | None  # the mean, as a multiple of that of all rows
    is_rate: bool  # whether the values are all 0 or 1


def estimates(
    rows: np.ndarray, sizes: np.ndarray, means: np.ndarray, variances: np.ndarray
) -> list[Estimate]:
    """Return one for each group. In every array, the last entry is that of all rows.

    `sizes` is how many independent rows would be as precise. The interval is Student's, or for a
    rate Wilson's, which is right at 0% and 100% too.
    """
    from scipy.special import ndtri, stdtrit

    level = (1 + _CONFIDENCE) / 2
    # Values of 0 and 1 are their own squares.
    is_rate = bool(np.isclose(variances[-1], means[-1] * (1 - means[-1]), rtol=1e-7, atol=0))
    with np.errstate(divide="ignore", invalid="ignore"):
        if is_rate:
            means, pull = means.clip(0, 1), ndtri(level) ** 2 / sizes
            middles = (means + pull / 2) / (1 + pull)
            reach = np.sqrt(pull * means * (1 - means) + pull**2 / 4) / (1 + pull)
            lows, highs = (middles - reach).clip(0, means), (middles + reach).clip(means, 1)
        else:
            reach = stdtrit(sizes - 1, level) * np.sqrt(variances.clip(0) / (sizes - 1))
            lows, highs = means - reach, means + reach
    lifts = means / (means[-1] if means[-1] > 0 else np.nan)
    figures = np.column_stack([means, lows, highs, lifts])
    known = np.where(np.isfinite(figures), figures, np.array(None)).tolist()
    return [Estimate._make([int(n), *own, is_rate]) for n, own in zip(rows, known, strict=True)]


class _Spread(NamedTuple):
    """How an outcome is spread over the branches of a tree, in the rows that it is scored on."""

    weights: np.ndarray
    totals: np.ndarray  # of the weighted differences from the overall mean
    sq_error: float
    rows: int


class Outcome:
    """One of `features.outcome`, in each node of a tree. `stats` has the whole kept sample."""

    def __init__(self, name: str, tree_top: TreeTop, stats: RowStats, profiles: Profiles) -> None:
        at, weights = stats.encoder.place_of_number[name], stats.sample_weights
        column, rows = stats.encoder.numbers[at], tree_top.rows - profiles.missing[:, at]
        self._tree_top, self._is_held_out = tree_top, stats.encoder.is_steered
        self._about = {"column": name, "value": column.answers[1] if column.answers else None}
        self._evenness = weights.mean() ** 2 / np.mean(weights**2)  # Unequal weights say less.
        means, variances = profiles.means[:, at], profiles.deviations[:, at] ** 2
        self._estimates = estimates(rows, self._evenness * rows, means, variances)
        if self._is_held_out:
            self._spread = _in_held_out_rows(outcome_values(column, stats.sample), tree_top, stats)
        else:
            present = tree_top.weights - tree_top.sums(stats.column_sums[:, at, MISSING_WEIGHT])
            by_node = np.where(np.isnan(means), 0, [present, present * (means - means[-1])])
            weights, totals = by_node[:, : tree_top.n_branches]
            self._spread = _Spread(weights, totals, present[-1] * variances[-1], rows[-1])

    def of_node(self, node: int) -> dict[str, Any]:
        return self._about | self._estimates[node]._asdict()

    def overall(self, k: int) -> dict[str, Any]:
        by_k = [{"k": n, "value": self._explained(n)} for n in self._tree_top.shown_k]
        scores = {"explained": self._explained(k), "by_k": by_k, "held_out": self._is_held_out}
        return self.of_node(self._tree_top.root) | scores

    def _explained(self, k: int) -> float | None:
        """Return the share of the variance that lies between a cut's segments, beyond chance."""
        segments, spread = self._tree_top.segment_of_branch(k), self._spread
        weights, totals = (np.bincount(segments, by_branch) for by_branch in spread[:2])
        size, n_filled = self._evenness * spread.rows, np.count_nonzero(weights)
        if self._tree_top.largest is not None or size <= n_filled or not spread.sq_error > 0:
            return None
        within = 1 - (totals**2 / np.where(weights, weights, 1)).sum() / spread.sq_error
        return float(np.clip(1 - within * (size - 1) / (size - n_filled), 0, 1))


def _in_held_out_rows(values: np.ndarray, tree_top: TreeTop, stats: RowStats) -> _Spread:
    rows = np.flatnonzero(~np.isnan(values) & (stats.sample_leaves != OUTLIER))
    rows = rows[rows % HELD_OUT_ONE_IN == 0]
    branches, weights = (
        tree_top.branch_of_leaf[stats.sample_leaves[rows]],
        stats.sample_weights[rows],
    )
    offsets = values[rows] - weights @ values[rows] / (weights.sum() or 1)
    sums = (np.bincount(branches, of, tree_top.n_branches) for of in (weights, weights * offsets))
    return _Spread(next(sums), next(sums), weights @ offsets**2, len(rows))
