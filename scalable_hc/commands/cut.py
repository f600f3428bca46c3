"""`cut`: a new run from the published one's tree and labels. The input is never opened."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from scalable_hc.commands.finish import Labelled, check_segment_count, finish
from scalable_hc.commands.run import check_export
from scalable_hc.commands.summary import TABLE_KEYS
from scalable_hc.config.load import Overrides, check_overrides, load_config
from scalable_hc.core import fit
from scalable_hc.engine import Progress
from scalable_hc.errors import ConfigError, StoreError
from scalable_hc.passes.job import started
from scalable_hc.result import Path, Run, load
from scalable_hc.segments.matching import inherit_ids
from scalable_hc.store.labels import relabel

_SETTABLE = ("cut.stability", "output.export", "output.keep", "engine.scheduler", "engine.workers")


def cut(
    store: Path,
    k: int | str | Sequence[int] | None = None,
    height: float | None = None,
    overrides: Overrides | None = None,
    *,
    publish: bool = True,
    progress: Progress | None = None,
) -> Run:
    """Cut the published tree at `k` (a number, several, or "auto") or at `height`."""
    if (k is None) == (height is None):
        raise ConfigError("Say where to cut, with either -k or --height.")
    check_overrides(overrides, _SETTABLE, "cut")
    source = load(store)
    before = source.saved
    # Where the earlier job ran, exported and pruned says nothing about this one.
    output = {"path": source.store.path, "distance": before.settings["output"]["distance"]}
    config = load_config(
        before.settings | {"output": output, "engine": {}},
        {"cut.k": k, "cut.height": height, **(overrides or {})},
    )
    check_export(config)
    with started(config, progress, source) as job:
        refined = config.cut.refine is True
        why = "refine made its segments the leaves" if refined else "the run made no more"
        with job.engine.timing("fit"):
            model, suggestion = fit.cut(before.model, job.plan, why)
            check_segment_count(model)
            leaves = np.arange(len(model.leaves))
            weights = model.leaves.weights.clip(1e-300)  # An emptied segment keeps its id too.
            model = inherit_ids(model, before.model, leaves, leaves, weights, job.unused_id)
        task = partial(
            relabel, source.labels_path, f"{job.folder}/labels", before.ids, model.segments
        )
        rows = sum(job.engine.map("label", task, source.summary["label_files"]))
        if rows != source.summary["rows"]:
            raise StoreError(
                f"{source.labels_path} is damaged: it holds {rows:,} rows of the run's."
            )

        saved = replace(before, model=model, settings=config.model_dump(mode="json"))
        if not refined or k == "auto":
            saved = replace(saved, suggestion=suggestion)
        about = {key: source.summary[key] for key in TABLE_KEYS}
        return finish(job, Labelled("cut", saved, about, None), publish)
