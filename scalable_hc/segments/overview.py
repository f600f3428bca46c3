"""Everything known about a model's segments, worked out once for the store and the report."""

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from scalable_hc.core.model import Model
from scalable_hc.core.segmentation import Segmentation
from scalable_hc.segments.describe import Describer
from scalable_hc.segments.examples import Examples
from scalable_hc.segments.keywords import Keywords
from scalable_hc.segments.profiles import profile
from scalable_hc.segments.row_stats import RowStats
from scalable_hc.segments.rules import Rule, Rules
from scalable_hc.segments.scores import score_cuts
from scalable_hc.segments.tree_top import TreeTop
from scalable_hc.segments.wording import shortened

_MEANS_IN_SUMMARY = 5
TEXT_IN_SUMMARY = 200


class Portrait(NamedTuple):
    """Who is below one node of the tree."""

    rule: Rule | None
    keywords: list[str]
    examples: np.ndarray  # places in the kept sample, the most typical first


class Overview:
    """A model's profiles and scores.

    `stability` is by k, then by a segment's position. Whoever measures it sets it before any use.
    """

    def __init__(self, model: Model, row_stats: RowStats) -> None:
        assert model.suggestion is not None
        suggestion = model.suggestion
        self.model, self.row_stats, self.suggestion = model, row_stats, suggestion
        self.stability: dict[int, np.ndarray] = {}
        self.tree_top = tree_top = TreeTop(model)
        self.profiles = profile(tree_top, row_stats)
        ks = [*tree_top.shown_k, suggestion.k, *suggestion.runners_up]
        self.scores = score_cuts(tree_top, row_stats, ks)

        texts = row_stats.joined_texts
        self._keywords = None if texts is None else Keywords(tree_top, row_stats, texts)
        self._rules = Rules(tree_top, row_stats)
        self._examples = Examples(tree_top, row_stats)
        self._portraits: dict[int, Portrait] = {}
        self._describer = Describer(
            tree_top, self.profiles, row_stats.encoder, lambda node: self.portrait(node).keywords
        )

    def portrait(self, node: int) -> Portrait:
        if node not in self._portraits:
            self._portraits[node] = Portrait(
                rule=self._rules.of(node, self.profiles.strengths[node]),
                keywords=self._keywords.of(node) if self._keywords else [],
                examples=self._examples.of(node),
            )
        return self._portraits[node]

    def descriptions(self, nodes: np.ndarray) -> list[str]:
        """Return a different description for each node of one cut."""
        return self._describer.descriptions(nodes.tolist())

    @cached_property
    def segments(self) -> dict[int, list[dict[str, Any]]]:
        """By k, a record for each segment, in the order of ids."""
        return {level.k: self._records(level) for level in self.model.levels}

    def nodes_by_id(self, level: Segmentation) -> np.ndarray:
        return self.tree_top.nodes_of(level)[np.argsort(level.ids)]

    def influence(self, k: int) -> np.ndarray:
        """Return each feature column's share of the variance between the segments of a cut."""
        nodes = self.tree_top.nodes(k)
        between = self.tree_top.shares[nodes] @ self.tree_top.centroids[nodes] ** 2
        starts = [span.start for span in self.row_stats.encoder.spans.values()]
        by_column = np.add.reduceat(between, starts)
        return by_column / by_column.sum() if k > 1 and by_column.any() else 0 * by_column

    def telling_numbers(self, k: int) -> dict[str, int]:
        """Return the numbers' places by name: features first, those that differ most leading."""
        encoder, nodes = self.row_stats.encoder, self.tree_top.nodes(k)
        between = self.tree_top.shares[nodes] @ self.profiles.strengths[nodes] ** 2
        strength = dict(zip(encoder.spans, between.round(9), strict=True))
        return dict(
            sorted(encoder.place_of_number.items(), key=lambda item: -strength.get(item[0], -1))
        )

    def _records(self, level: Segmentation) -> list[dict[str, Any]]:
        tree_top, numbers = self.tree_top, self.row_stats.encoder.numbers
        nodes, parents = tree_top.nodes_of(level), self._parents(level)
        descriptions = self.descriptions(nodes)
        stability = self.stability.get(level.k, np.full(level.k, np.nan))
        # A vector's mean length says nothing about a segment.
        telling = [
            at for at in self.telling_numbers(level.k).values() if numbers[at].kind != "vector"
        ]
        records = []
        for position in np.argsort(level.ids):
            node, segment = nodes[position], int(level.ids[position])
            means = self.profiles.means[node]
            records.append(
                {
                    "id": segment,
                    "name": level.names.get(segment),
                    "parent": parents[position],
                    "rows": int(tree_top.rows[node]),
                    "share": float(tree_top.shares[node]),
                    "description": descriptions[position],
                    **self._portrait_fields(self.portrait(node)),
                    "stability": _or_none(stability[position]),
                    "means": {
                        numbers[at].name: _or_none(means[at]) for at in telling[:_MEANS_IN_SUMMARY]
                    },
                }
            )
        return records

    def _parents(self, level: Segmentation) -> list[int | None]:
        """Return, by position, the segment of the next coarser level that holds each segment."""
        coarser = [other for other in self.model.levels if other.k < level.k]
        if not coarser:
            return [None] * level.k
        above = max(coarser, key=lambda other: other.k)
        return above.id_of_leaf[level.first_leaves].tolist()

    def _portrait_fields(self, portrait: Portrait) -> dict[str, Any]:
        text, precision, recall = portrait.rule or (None, None, None)
        fields: dict[str, Any] = {"rule": text, "rule_precision": precision, "rule_recall": recall}
        texts = self.row_stats.joined_texts
        if texts is not None:
            central = texts[portrait.examples[0]] if len(portrait.examples) else ""
            fields["keywords"] = portrait.keywords
            fields["central_text"] = shortened(central, TEXT_IN_SUMMARY) or None
        return fields


def _or_none(value: float) -> float | None:
    return None if np.isnan(value) else float(value)
