"""Everything known about a model's segments, worked out once for the store and the report."""

from functools import cached_property
from typing import Any

import numpy as np

from scalable_hc.core.model import Model
from scalable_hc.core.segmentation import Segmentation
from scalable_hc.segments.describe import describe
from scalable_hc.segments.profiles import profile
from scalable_hc.segments.row_stats import RowStats
from scalable_hc.segments.scores import score_cuts
from scalable_hc.segments.tree_top import TreeTop

_MEANS_IN_SUMMARY = 5


class Overview:
    """A model's profiles and scores. `stability` is by k, then by a segment's position."""

    def __init__(
        self,
        model: Model,
        row_stats: RowStats,
        stability: dict[int, np.ndarray],
    ) -> None:
        assert model.suggestion is not None
        suggestion = model.suggestion
        self.model, self.row_stats, self.suggestion = model, row_stats, suggestion
        self.stability = stability
        self.tree_top = TreeTop(model)
        self.profiles = profile(self.tree_top, row_stats)
        ks = [*self.tree_top.shown_k, suggestion.k, *suggestion.runners_up]
        self.scores = score_cuts(self.tree_top, row_stats, ks)

    def description(self, node: int) -> str:
        return describe(node, self.tree_top, self.profiles, self.row_stats.encoder)

    @cached_property
    def segments(self) -> dict[int, list[dict[str, Any]]]:
        """By k, a record for each segment, in the order of ids."""
        return {level.k: self._records(level) for level in self.model.levels}

    def nodes_by_id(self, level: Segmentation) -> np.ndarray:
        return self.tree_top.nodes_of(level)[np.argsort(level.ids)]

    def telling_numbers(self, k: int) -> dict[str, int]:
        """Return the numbers' places by name: features first, those that differ most leading."""
        encoder, nodes = self.row_stats.encoder, self.tree_top.nodes(k)
        between = self.tree_top.shares[nodes] @ self.profiles.contrasts[nodes] ** 2
        strength = {name: between[span].mean().round(9) for name, span in encoder.spans.items()}
        return dict(
            sorted(encoder.place_of_number.items(), key=lambda item: -strength.get(item[0], -1))
        )

    def _records(self, level: Segmentation) -> list[dict[str, Any]]:
        tree_top, parents = self.tree_top, [None] * level.k
        coarser = [other for other in self.model.levels if other.k < level.k]
        if coarser:
            above = max(coarser, key=lambda other: other.k)
            parents = above.id_of_leaf[level.first_leaves].tolist()
        stability = self.stability.get(level.k, np.full(level.k, np.nan))
        telling = dict(list(self.telling_numbers(level.k).items())[:_MEANS_IN_SUMMARY])
        records = [
            {
                "id": int(level.ids[at]),
                "parent": parents[at],
                "rows": int(tree_top.rows[node]),
                "share": float(tree_top.shares[node]),
                "description": self.description(node),
                "stability": None if np.isnan(stability[at]) else float(stability[at]),
                "means": {
                    name: None if np.isnan(mean := self.profiles.means[node, at]) else float(mean)
                    for name, at in telling.items()
                },
            }
            for at, node in enumerate(tree_top.nodes_of(level))
        ]
        return sorted(records, key=lambda record: record["id"])
