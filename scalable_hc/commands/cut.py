"""`cut`: other segments from a run's tree and labels. The input is never opened."""

from collections.abc import Sequence

from scalable_hc import identity
from scalable_hc.cluster import cuts
from scalable_hc.cluster.min_share import with_min_share
from scalable_hc.cluster.segmentation import Segmentation
from scalable_hc.commands.steps.rework import SETTABLE, reworking
from scalable_hc.config.load import Overrides, check_overrides
from scalable_hc.config.settings import CutConfig
from scalable_hc.engine import Progress
from scalable_hc.errors import ConfigError, shell_command
from scalable_hc.model import Model
from scalable_hc.result import Path, Run


def cut(
    store: Path,
    k: int | str | Sequence[int] | None = None,
    height: float | None = None,
    overrides: Overrides | None = None,
    *,
    run: str | None = None,
    publish: bool = True,
    progress: Progress | None = None,
) -> Run:
    """Cut a tree at `k` (a number, several, a range or "auto") or at `height`.

    The tree is the published run's, unless `run` gives the id of another.
    """
    if (k is None) == (height is None):
        raise ConfigError("Say where to cut, with either -k or --height.")
    check_overrides(overrides, SETTABLE, "cut")
    settings = {"cut.k": k, "cut.height": height, **(overrides or {})}
    with reworking(store, run, settings, progress) as work:
        with work.job.engine.timing("fit"):
            before, recipe = work.model, work.job.recipe
            model = cuts.cut(before, recipe, lambda: work.saved.row_stats.scaled)
            # Segments that come back stay as they were, even if an update has shrunk one.
            if "cut.min_share" in settings or not identity.has_had(before, model.finest):
                model = with_min_share(model, recipe, earlier=before.finest)
            model, notes = identity.after_cut(model, before)
        notes += _way_back(work.source, model)
        return work.finish(["cut", *_as_options(work.job.config.cut)], model, notes, publish)


def _as_options(where: CutConfig) -> list[str]:
    if where.height is not None:
        return ["--height", str(where.height)]
    return ["-k", ",".join(map(str, where.k)) if isinstance(where.k, tuple) else str(where.k)]


def _way_back(source: Run, model: Model) -> list[str]:
    """Return a note if regrouping has crossed the borders of the source's segments."""
    before = source.model
    if model.tree is before.tree:
        return []
    same_k = Segmentation.of_cut(model.tree.matrix, model.leaves.weights, before.finest.k)
    if identity.has_had(before, same_k):
        return []
    command = shell_command("publish", source.store.path, source.run_id)
    return [f"For cut.min_share, rows crossed the earlier borders. To go back to those: {command}"]
