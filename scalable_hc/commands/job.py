"""A job: a held store, a new run folder in it, and an engine."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from scalable_hc.cluster.options import USUAL_MICRO_CLUSTERS, usual_micro_clusters
from scalable_hc.cluster.recipe import Recipe
from scalable_hc.columns.encoder import Encoder
from scalable_hc.config.settings import Config
from scalable_hc.engine import Engine, Progress
from scalable_hc.model import UsedIds
from scalable_hc.passes.label import LabelPass
from scalable_hc.passes.sample import Kinds, SamplePlan
from scalable_hc.result import Run, load
from scalable_hc.store.folders import WORK, Store
from scalable_hc.store.labels import measures_for
from scalable_hc.tables.table import Table, open_table
from scalable_hc.tables.text_rules import Known


@dataclass(frozen=True)
class Job:
    """What a command holds from taking the store's lock to publishing. Settings go beside it."""

    store: Store
    engine: Engine
    run_id: str
    previous: Run | None  # the run that was published when the job began
    used_ids: UsedIds  # the segment ids of all the runs that the store has published
    data: Any = None  # a frame in place of input.path
    began: float = field(default_factory=time.perf_counter)

    @property
    def folder(self) -> str:
        return self.store.folder(self.run_id)

    @property
    def labels_path(self) -> str:
        return f"{self.folder}/labels"

    def open_table(self, settings: Config, known: Known | None) -> Table:
        scratch = f"{self.folder}/{WORK}"
        return open_table(settings.input, self.engine, scratch, self.data, known)

    def label_pass(self, settings: Config, plan: SamplePlan) -> LabelPass:
        return LabelPass(plan, self.engine, self.labels_path, measures_for(settings.output))

    def label_pass_for(
        self, encoder: Encoder, settings: Config, table: Table, more: Kinds
    ) -> LabelPass:
        """Return the pass for a model that exists. Its sample holds `more` columns too."""
        own: Kinds = {c.name: "text" if c.answers else c.kind for c in encoder.columns}
        kinds, recipe = {**own, **more}, self.recipe(settings)
        # No tree is built on today's rows, so a bounded sample serves exact mode too.
        recipe = replace(recipe, clusters=recipe.clusters or USUAL_MICRO_CLUSTERS)
        width = max(encoder.width, len(kinds))
        plan = SamplePlan.for_fitting(table, kinds, width, recipe, settings.micro.sample)
        return self.label_pass(settings, plan)

    def recipe(self, settings: Config) -> Recipe:
        tree, cut, clusters = settings.tree, settings.cut, settings.micro.clusters
        if clusters == "auto":  # A fresh run decides this once it has counted the rows.
            clusters = usual_micro_clusters(tree.linkage, cut.most_segments)
        return Recipe(
            method=settings.method(),
            clusters=None if clusters == "rows" else clusters,
            k=None if isinstance(cut.k, str) else cut.k,
            height=cut.height,
            min_share=cut.min_share,
            outliers=cut.outliers,
            refine=cut.refine,
            seed=settings.seed,
            threads=self.engine.threads,
            always_suggests=True,
            spread=partial(self.engine.map, "neighbours"),
        )


@contextmanager
def started(
    config: Config,
    progress: Progress | None,
    read: Run | None = None,
    *,
    data: Any = None,
    client: Any = None,
) -> Iterator[Job]:
    """Yield a job. If it fails, the store is left as it was.

    `read` is the published run, if the caller has read it already and relies on it.
    """
    store = Store(config.output.path)
    with store.writing():
        current = store.current()
        if read is not None and read.run_id != current:
            raise store.overtaken()
        previous = read or (None if current is None else load(store.path))
        history = store.history()
        used_ids = UsedIds(history.next_id, history.births)
        # The engine closes first: its tasks must have stopped before their folder is cleared.
        with (
            store.new_run() as run_id,
            Engine(config.engine.scheduler, config.engine.workers, progress, client) as engine,
        ):
            yield Job(store, engine, run_id, previous, used_ids, data)
