"""A short rule for each segment, such as `recency <= 30 and spend > 1500`.

Half of the kept sample finds the rule, and the other half measures it. `conditions` says what a
rule can ask of a column, and `search` picks the conditions.
"""

from typing import NamedTuple

import numpy as np

from scalable_hc.segments.node_rows import NodeRows
from scalable_hc.segments.row_stats import RowStats
from scalable_hc.segments.rules.conditions import binned
from scalable_hc.segments.rules.search import RuleSearch
from scalable_hc.segments.tree_top import TreeTop

_MOST_FITTED_ROWS, _MOST_HELD_OUT_ROWS = 3_500, 10_000
_FEWEST_FITTED_MEMBERS = 4
_MOST_COLUMNS_TRIED = 16


class Rule(NamedTuple):
    """A rule as SQL, and how well it matches its segment."""

    text: str
    precision: float  # the share of the rule's rows that are in the segment
    recall: float  # the share of the segment's rows that meet the rule


class Rules:
    """Finds rules on the features that are numbers or text. A vector's components mean nothing."""

    def __init__(self, tree_top: TreeTop, row_stats: RowStats) -> None:
        rows = np.arange(len(row_stats.sample_leaves))
        first_half, second_half = np.array_split(rows, 2)
        self._fitted = NodeRows.of(tree_top, row_stats, first_half, _MOST_FITTED_ROWS)
        self._held_out = NodeRows.of(tree_top, row_stats, second_half, _MOST_HELD_OUT_ROWS)

        features = row_stats.encoder.features
        self._places = [at for at, column in enumerate(features) if column.kind != "vector"]
        self._columns = [
            binned(features[at], row_stats.sample, self._fitted.rows, self._held_out.rows)
            for at in self._places
        ]
        self._search = RuleSearch(self._columns, self._fitted.weights)

    def of(self, node: int, strengths: np.ndarray) -> Rule | None:
        """Return a node's rule, or None where the sample has too few of its rows for one.

        `strengths` says how far each feature column sets the node apart.
        """
        fitted, held_out = self._fitted.span(node), self._held_out.span(node)
        is_too_small = fitted.stop - fitted.start < _FEWEST_FITTED_MEMBERS
        if is_too_small or held_out.stop == held_out.start or not self._columns:
            return None
        tried = np.argsort(-strengths[self._places], kind="stable")[:_MOST_COLUMNS_TRIED]
        found = self._search.best(fitted, tried)
        if not found:
            return None

        texts, weights = [], self._held_out.weights
        meets = np.ones(len(weights), bool)
        for condition in found:
            column = self._columns[condition.column]
            comparison = column.comparison(condition)
            texts.append(str(comparison))
            meets &= column.held_out_meet(comparison)
        met_weights = weights * meets
        hits = met_weights[held_out].sum()
        misses = met_weights[: held_out.start].sum() + met_weights[held_out.stop :].sum()
        precision = hits / (hits + misses) if hits else 0.0
        return Rule(" and ".join(texts), float(precision), float(hits / weights[held_out].sum()))
