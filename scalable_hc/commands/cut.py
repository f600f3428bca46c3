"""`cut`: a new run from the published one's tree and labels. The input is never opened."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from scalable_hc.commands.finish import check_export, check_segment_count, finish
from scalable_hc.commands.outcome import Outcome
from scalable_hc.config.load import Overrides, check_overrides, load_config
from scalable_hc.core import fit
from scalable_hc.engine import Progress
from scalable_hc.errors import ConfigError, StoreError
from scalable_hc.passes.job import started
from scalable_hc.result import Path, Run, load
from scalable_hc.segments.matching import SharedRows, inherit_ids
from scalable_hc.store.labels import relabel

_SETTABLE = (
    *("cut.stability", "output.export", "output.replace", "output.keep"),
    *("engine.scheduler", "engine.workers"),
)


def cut(
    store: Path,
    k: int | str | Sequence[int] | None = None,
    height: float | None = None,
    overrides: Overrides | None = None,
    *,
    publish: bool = True,
    progress: Progress | None = None,
) -> Run:
    """Cut the published tree at `k` (a number, several, a range or "auto") or at `height`."""
    if (k is None) == (height is None):
        raise ConfigError("Say where to cut, with either -k or --height.")
    check_overrides(overrides, _SETTABLE, "cut")
    source = load(store)
    before = source.saved
    # Where the earlier job ran, exported and pruned says nothing about this one.
    output = {"path": source.store.path, "distance": before.settings.output.distance}
    config = load_config(
        before.settings.model_dump(mode="json") | {"output": output, "engine": {}},
        {"cut.k": k, "cut.height": height, **(overrides or {})},
    )
    check_export(config)
    with started(config, progress, source) as job:
        with job.engine.timing("fit"):
            model = fit.cut(before.model, job.recipe, lambda: before.row_stats.scaled)
            check_segment_count(model)
            same_leaves = SharedRows.of_one_tree(model.leaves.weights)
            model = inherit_ids(model, before.model, same_leaves, job.unused_id)
        task = partial(
            relabel, source.labels_path, f"{job.folder}/labels", before.ids, model.segments
        )
        rows = sum(job.engine.map("label", task, before.table.label_files))
        if rows != before.table.rows:
            raise StoreError(
                f"{source.labels_path} is damaged: it holds {rows:,} rows of the run's."
            )
        saved = replace(before, model=model, settings=config)
        return finish(job, Outcome("cut", saved, sample=None), publish)
