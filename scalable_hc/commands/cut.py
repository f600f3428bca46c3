"""`cut`: other segments from a run's tree and labels. The input is never opened."""

from collections.abc import Sequence
from dataclasses import replace

from scalable_hc import limits
from scalable_hc.commands.steps.rework import SETTABLE, reworking
from scalable_hc.commands.steps.segment_notes import names_left_behind, renumbered_column
from scalable_hc.config.load import Overrides, check_overrides
from scalable_hc.core import cuts
from scalable_hc.core.min_share import with_min_share
from scalable_hc.core.model import Model
from scalable_hc.core.segmentation import Segmentation, predecessor
from scalable_hc.engine import Progress
from scalable_hc.errors import ConfigError, shell_command
from scalable_hc.result import Path, Run
from scalable_hc.segments.largest import has_many_segments
from scalable_hc.segments.matching import SharedRows, inherit_ids
from scalable_hc.segments.numbering import CutNumbering, lineage_of, renumbered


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
            if "cut.min_share" in settings or not _comes_back(model.finest, before):
                model = with_min_share(model, recipe, earlier=before.finest)
            model = _numbered(model, before)
        notes = names_left_behind(before, model) + renumbered_column(before, model)
        notes += _way_back(work.source, model)
        return work.finish("cut", model, notes, publish)


def _comes_back(level: Segmentation, before: Model) -> bool:
    """Return whether any level of this model's runs has had exactly these segments."""
    if level.k > limits.SEGMENTS or has_many_segments(before):
        return False
    lineage = lineage_of(before)
    return lineage.level_of(lineage.keys(level), is_first=False) is not None


def _way_back(source: Run, model: Model) -> list[str]:
    """Return a note if regrouping has crossed the borders of the source's segments."""
    before = source.model
    if model.tree is before.tree:
        return []
    same_k = Segmentation.of_cut(model.tree.matrix, model.leaves.weights, before.finest.k)
    if _comes_back(same_k, before):
        return []
    command = shell_command("publish", source.store.path, source.run_id)
    return [f"For cut.min_share, rows crossed the earlier borders. To go back to those: {command}"]


def _numbered(model: Model, before: Model) -> Model:
    """Return the model with ids and names that continue those of `before`."""
    if has_many_segments(model, before):  # Too many to remember, so ids go by overlap alone.
        rows = SharedRows.of_one_tree(model.leaves.weights)
        return inherit_ids(model, before, rows, before.lineage.used)
    numbering = CutNumbering(before, model.finest.k)
    levels: list[Segmentation] = []
    lineage = lineage_of(replace(before, lineage=model.lineage))
    for level in model.levels:
        positions, is_first = level.position_of_leaf, not levels
        if model.tree is before.tree:
            numbered = numbering.level(level.k, lineage, is_first)
        else:  # `min_share` has regrouped the leaves.
            earlier = predecessor(before.levels, level.k, is_first)
            numbered = renumbered(earlier, positions, model.leaves.weights, lineage, is_first)
        levels.append(numbered.of(positions))
        lineage = numbered.lineage
    return replace(model, levels=tuple(levels), lineage=lineage)
