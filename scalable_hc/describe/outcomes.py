"""How segments differ in a column that they were not made from: means, intervals and lifts."""

from typing import Any, NamedTuple

import numpy as np

from scalable_hc.cluster.oddness import OUTLIER
from scalable_hc.columns.outcomes import HELD_OUT_ONE_IN, outcome_values
from scalable_hc.describe.kept_sample import RowStats
from scalable_hc.describe.profiles import Profiles
from scalable_hc.describe.tree_top import TreeTop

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

        # In the rows that it is scored on: by branch their weight, and the weighted total of their
        # differences from the overall mean.
        n_branches = tree_top.n_branches
        if self._is_held_out:
            values = outcome_values(column, stats.sample)
            held_out = np.flatnonzero(~np.isnan(values) & (stats.sample_leaves != OUTLIER))
            held_out = held_out[held_out % HELD_OUT_ONE_IN == 0]
            branches = tree_top.branch_of_leaf[stats.sample_leaves[held_out]]
            weights, values = weights[held_out], values[held_out]
            offsets = values - weights @ values / (weights.sum() or 1)
            self._weights = np.bincount(branches, weights, n_branches)
            self._totals = np.bincount(branches, weights * offsets, n_branches)
            self._sq_error, self._n_rows = weights @ offsets**2, len(held_out)
        else:
            self._weights = np.nan_to_num(profiles.present[:n_branches, at])
            self._totals = self._weights * np.nan_to_num(means[:n_branches] - means[-1])
            self._sq_error, self._n_rows = profiles.present[-1, at] * variances[-1], rows[-1]

    def of_node(self, node: int) -> dict[str, Any]:
        return self._about | self._estimates[node]._asdict()

    def overall(self, k: int) -> dict[str, Any]:
        by_k = [{"k": n, "value": self._explained(n)} for n in self._tree_top.shown_k]
        scores = {"explained": self._explained(k), "by_k": by_k, "held_out": self._is_held_out}
        return self.of_node(self._tree_top.root) | scores

    def _explained(self, k: int) -> float | None:
        """Return the share of the variance that lies between a cut's segments, beyond chance."""
        segments = self._tree_top.segment_of_branch(k)
        weights, totals = np.bincount(segments, self._weights), np.bincount(segments, self._totals)
        size, n_filled = self._evenness * self._n_rows, np.count_nonzero(weights)
        if self._tree_top.largest is not None or size <= n_filled or not self._sq_error > 0:
            return None
        within = 1 - (totals**2 / np.where(weights, weights, 1)).sum() / self._sq_error
        return float(np.clip(1 - within * (size - 1) / (size - n_filled), 0, 1))
