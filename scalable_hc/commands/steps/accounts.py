"""The account that a run gives of its segments: in the summary, the tables and the page."""

from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from typing import Any, Protocol

import numpy as np
import pyarrow as pa

from scalable_hc.commands.steps.outcome import Outcome
from scalable_hc.commands.steps.summary import Described
from scalable_hc.passes.job import Job
from scalable_hc.passes.members import pick_members
from scalable_hc.report.html import render_largest, render_report
from scalable_hc.segments.largest import Sizes, has_many_segments, overview_of_largest
from scalable_hc.segments.overview import TEXT_IN_SUMMARY, Overview
from scalable_hc.segments.row_stats import one_text_each
from scalable_hc.segments.stability import MOST_LEAVES_BY_DEFAULT, stability
from scalable_hc.segments.wording import shortened
from scalable_hc.store.segment_tables import tables_of, tables_of_many


class Account(Protocol):
    """What `finish` writes about the segments."""

    @property
    def described(self) -> Described: ...

    def tables(self) -> dict[str, pa.Table]: ...

    def page(self, summary: dict[str, Any], settings: dict[str, Any]) -> str: ...


def account_of(job: Job, outcome: Outcome) -> Account:
    """Return a full account, or with more segments than can be described, one of the largest."""
    if has_many_segments(outcome.saved.model):
        return _OfLargest(job, outcome)
    return _OfAll(job, outcome)


class _OfAll:
    """Every segment is described, and so is every cut that the page offers."""

    def __init__(self, job: Job, outcome: Outcome) -> None:
        saved, wanted = outcome.saved, job.config.cut.stability
        if wanted is None:
            wanted = len(saved.model.leaves) <= MOST_LEAVES_BY_DEFAULT
        # The overview is mostly Python and the refits mostly kernels, so they run well together.
        # The refits can take long, so they stay on the thread that a signal interrupts.
        with ThreadPoolExecutor(1) as background:
            overview = background.submit(Overview, saved.model, saved.row_stats)
            found = stability(saved.model, saved.row_stats, job.recipe) if wanted else {}
        self._overview = overview.result()
        self._overview.stability = found
        self._ids = saved.ids

    @property
    def described(self) -> Described:
        overview, k = self._overview, self._overview.model.levels[0].k
        names, shares = overview.row_stats.encoder.spans, overview.influence(k).tolist()
        influence = dict(zip(names, shares, strict=True))
        return Described(
            overview.segments, overview.scores, overview.tree_top.sq_error(k), influence
        )

    def tables(self) -> dict[str, pa.Table]:
        return tables_of(self._overview, self._ids)

    def page(self, summary: dict[str, Any], settings: dict[str, Any]) -> str:
        return render_report(self._overview, summary, settings)


class _OfLargest:
    """Every segment gets its size, and the largest get profiles and example rows too."""

    def __init__(self, job: Job, outcome: Outcome) -> None:
        self._saved = saved = outcome.saved
        self._sizes = Sizes.of(saved.model)
        self._largest_ids = self._sizes.ids[self._sizes.largest()]
        self._overview = overview_of_largest(saved.model, saved.row_stats)
        table = None if outcome.sample is None else outcome.sample.survey.table
        labels = f"{job.folder}/labels"
        self._members = pick_members(self._largest_ids, labels, saved, table, job.engine)

    @property
    def described(self) -> Described:
        model = self._saved.model
        k, leaves, matrix = model.levels[0].k, model.leaves, model.tree.matrix
        sq_error = leaves.sq_error(model.levels[0].position_of_leaf)
        total_sq_error = leaves.sq_error(np.zeros(len(leaves), np.int64))
        scores = {
            "k": k,
            "height": float(matrix[1 - k, 2]),
            "height_ratio": None,
            "silhouette": None,
            "variance_explained": 1 - sq_error / total_sq_error if total_sq_error else None,
        }
        return Described({k: self._records}, {k: scores}, sq_error, influence={})

    def tables(self) -> dict[str, pa.Table]:
        return tables_of_many(self._sizes, self._records, self._overview, *self._members)

    def page(self, summary: dict[str, Any], settings: dict[str, Any]) -> str:
        return render_largest(self._overview, self._sizes, self._texts, summary, settings)

    @cached_property
    def _records(self) -> list[dict[str, Any]]:
        """The largest segments, the largest first."""
        (records,) = self._overview.segments.values()
        by_id = {record["id"]: record for record in records}
        for segment, texts in self._texts.items():
            record = by_id[segment]
            record["central_text"] = record["central_text"] or shortened(texts[0], TEXT_IN_SUMMARY)
        return [by_id[segment] for segment in self._largest_ids.tolist()]

    @cached_property
    def _texts(self) -> dict[int, list[str]]:
        """By segment, the texts of its example rows."""
        segments, ids_and_texts = self._members
        of_rows = one_text_each(ids_and_texts.columns[len(self._saved.ids) :])
        texts: dict[int, list[str]] = {}
        # Without text columns there are no texts, and so no pairs.
        for segment, text in zip(segments.tolist(), of_rows, strict=False):
            if text:
                texts.setdefault(segment, []).append(text)
        return texts
