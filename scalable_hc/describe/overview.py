"""All that is known of a run's segments, worked out once for the summary, tables and page."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import cache, cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from scalable_hc.cluster.oddness import OUTLIER
from scalable_hc.cluster.recipe import Recipe
from scalable_hc.cluster.segmentation import Segmentation
from scalable_hc.describe.descriptions import Describer
from scalable_hc.describe.kept_sample import Examples, RowStats, one_text_each
from scalable_hc.describe.odd_groups import OddRows
from scalable_hc.describe.outcomes import Outcome
from scalable_hc.describe.profiles import Profiles
from scalable_hc.describe.quality import score_cuts, stability
from scalable_hc.describe.rules import Rules
from scalable_hc.describe.tree_top import Outliers, TreeTop
from scalable_hc.model import Model
from scalable_hc.wording import shortened

OF_OUTLIERS = "outliers, which fit no segment"
_MEANS_IN_SUMMARY, _TEXT_IN_SUMMARY = 5, 200
_MOST_LEAVES_FOR_STABILITY = 2_048


@dataclass(frozen=True, kw_only=True)
class SegmentRecord:
    """A segment as summary.json and segments.parquet list it. docs/store.md explains the keys."""

    id: int
    name: str | None = None
    parent: int | None  # the segment of the next coarser level that holds it
    rows: int
    share: float
    description: str
    rule: str | None = None
    rule_precision: float | None = None
    rule_recall: float | None = None
    keywords: list[str] | None  # none in a run without `features.text`
    central_text: str | None = None
    stability: float | None = None
    means: dict[str, float | None]  # of the most telling columns
    outcomes: list[dict[str, Any]] = field(default_factory=list)

    def as_json(self) -> dict[str, Any]:
        left_out = ("keywords", "central_text") if self.keywords is None else ()
        return {key: value for key, value in vars(self).items() if key not in left_out}


class Overview:
    """A model's segments, with their profiles and scores.

    `segments` is by k, in the order of ids, or else it has only the largest, the largest first.
    The kept sample would miss small ones of those, so `first_rows` brings some rows of each: their
    segments, and their ids and texts. `nodes` and `stability` are by k, then by id.

    `row_stats` leaves out the outliers, so that they shape nothing that is said of a segment.
    """

    def __init__(
        self,
        model: Model,
        row_stats: RowStats,
        outliers: Outliers,
        recipe: Recipe,
        with_stability: bool | None,
        first_rows: tuple[np.ndarray, pa.Table] | None,
    ) -> None:
        self.model, self.outliers, self.first_rows = model, outliers, first_rows
        self.row_stats = row_stats.without_outliers()
        self.tree_top = TreeTop(model, outliers.weight)
        if with_stability is None:
            with_stability = len(model.leaves) <= _MOST_LEAVES_FOR_STABILITY
        refits = with_stability and self.tree_top.largest is None
        _ = self.row_stats.scaled, self.row_stats.numbers  # Once, and not on each thread.
        # Describing is mostly Python and the rest mostly kernels, so they run well together.
        # The refits can take long, so they stay on the thread that a signal interrupts.
        with ThreadPoolExecutor(2) as background:
            described = background.submit(self._describe, row_stats, recipe.threads)
            scores = background.submit(score_cuts, self.tree_top, self.row_stats, recipe.threads)
            self.stability = stability(model, self.row_stats, recipe) if refits else {}
            self.odd_rows = OddRows(model, row_stats, outliers)
        described.result()
        self.scores = scores.result()
        names = row_stats.encoder.outcomes
        self.outcomes = [Outcome(name, self.tree_top, row_stats, self.profiles) for name in names]
        self.nodes = {level.k: self._listed_nodes(level) for level in model.levels}
        self.segments = {level.k: self._records(level) for level in model.levels}

    def _describe(self, with_outliers: RowStats, threads: int) -> None:
        tree_top, row_stats = self.tree_top, self.row_stats
        self.profiles = Profiles(tree_top, row_stats, threads)
        self.describer = Describer(tree_top, row_stats, self.profiles)
        # An outlier that meets a rule counts against its precision.
        self.rule_of = cache(Rules(tree_top, with_outliers, self.profiles.strengths).of)
        self.examples_of = cache(Examples(tree_top, row_stats).of)
        for k in tree_top.slider_k:  # These are remembered, and the page will ask for them.
            for node in tree_top.nodes(k).tolist():
                _ = self.rule_of(node), self.examples_of(node), self.describer.keywords(node)

    def listed(self, k: int) -> list[SegmentRecord]:
        """Return a level's `segments`, and then segment -1 if the model has one."""
        segments, outliers = self.segments[k], self.outliers
        if self.model.oddness.limit is None:
            return segments
        first = segments[0]
        record = SegmentRecord(
            id=OUTLIER,
            parent=None if first.parent is None else OUTLIER,
            rows=outliers.rows,
            share=outliers.share,
            description=OF_OUTLIERS,
            keywords=None if first.keywords is None else [],
            means=dict.fromkeys(first.means),
        )
        return [*segments, record]

    def by_id(self) -> list[tuple[int, int, int]]:
        """Return the k, id and node of each of `segments`, level by level in the order of ids."""
        return [(k, id_, nodes[id_]) for k, nodes in self.nodes.items() for id_ in sorted(nodes)]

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

    @cached_property
    def first_texts(self) -> dict[int, list[str]]:
        """By segment, the texts of `first_rows`."""
        texts: dict[int, list[str]] = {}
        if self.first_rows is not None:
            segments, tags = self.first_rows
            names = [name for name in self.row_stats.text_names if name in tags.column_names]
            for row, text in enumerate(one_text_each([tags[name] for name in names])):
                if text:
                    texts.setdefault(int(segments[row]), []).append(text)
        return texts

    def _listed_nodes(self, level: Segmentation) -> dict[int, int]:
        largest, nodes = self.tree_top.largest, self.tree_top.nodes_of(level)
        listed = np.argsort(level.ids) if largest is None else largest
        return dict(zip(level.ids[listed].tolist(), nodes[listed].tolist(), strict=True))

    def _records(self, level: Segmentation) -> list[SegmentRecord]:
        tree_top, numbers = self.tree_top, self.row_stats.encoder.numbers
        descriptions = self.describer.descriptions(tree_top.nodes(level.k).tolist())
        parents, stable = self._parents(level), self.stability.get(level.k, {})
        # A vector's mean length says nothing about a segment, and outcomes are shown apart.
        outcomes = self.row_stats.encoder.outcomes
        places = [at for name, at in self.telling_numbers(level.k).items() if name not in outcomes]
        telling = [at for at in places if numbers[at].kind != "vector"][:_MEANS_IN_SUMMARY]
        records = []
        for segment, node in self.nodes[level.k].items():
            rule = self.rule_of(node)
            record = SegmentRecord(
                id=segment,
                name=level.names.get(segment),
                parent=parents.get(segment),
                rows=int(tree_top.rows[node]),
                share=float(tree_top.shares[node]),
                description=descriptions[node],
                rule=rule.text if rule else None,
                rule_precision=rule.precision if rule else None,
                rule_recall=rule.recall if rule else None,
                keywords=self.describer.keywords(node) if self.row_stats.text_names else None,
                central_text=self._central_text(segment, self.examples_of(node)),
                stability=stable.get(segment),
                means={numbers[at].name: _or_none(self.profiles.means[node, at]) for at in telling},
                outcomes=[outcome.of_node(node) for outcome in self.outcomes],
            )
            records.append(record)
        return records

    def _parents(self, level: Segmentation) -> dict[int, int]:
        coarser = [other for other in self.model.levels if other.k < level.k]
        if not coarser:
            return {}
        above = max(coarser, key=lambda other: other.k)
        parents = above.id_of_leaf[level.first_leaves]
        return dict(zip(level.ids.tolist(), parents.tolist(), strict=True))

    def _central_text(self, segment: int, examples: np.ndarray) -> str | None:
        texts = self.row_stats.joined_texts
        central = texts[examples[0]] if texts and len(examples) else ""
        first = self.first_texts.get(segment, [""])[0]
        return shortened(central or first, _TEXT_IN_SUMMARY) or None


def _or_none(value: float) -> float | None:
    return None if np.isnan(value) else float(value)
