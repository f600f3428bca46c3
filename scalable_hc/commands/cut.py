"""`cut`: other segments from a run's tree and labels. The input is never opened."""

from collections.abc import Sequence
from dataclasses import replace

from scalable_hc.commands.finish import check_segment_count
from scalable_hc.commands.rework import SETTABLE, reworking
from scalable_hc.config.load import Overrides, check_overrides
from scalable_hc.core import fit
from scalable_hc.core.model import Model
from scalable_hc.engine import Progress
from scalable_hc.errors import ConfigError
from scalable_hc.result import Path, Run
from scalable_hc.segments.numbering import CutNumbering, lineage_of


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
            model = fit.cut(work.model, work.job.recipe, lambda: work.saved.row_stats.scaled)
            check_segment_count(model)
            model = _numbered(model, work.model)
        return work.finish("cut", replace(work.saved, model=model), [], publish)


def _numbered(model: Model, before: Model) -> Model:
    numbering = CutNumbering(before, max(level.k for level in model.levels))
    levels, lineage = [], lineage_of(before)
    for level in model.levels:
        numbered = numbering.at(level.k, lineage)
        levels.append(numbered.of(level.position_of_leaf))
        lineage = numbered.lineage
    return replace(model, levels=tuple(levels), lineage=lineage)
