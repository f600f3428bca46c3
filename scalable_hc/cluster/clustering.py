"""What a fit gives, and how that follows the rows of a later day."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal, NamedTuple, Self

import numpy as np

from scalable_hc.cluster.groups import group_means
from scalable_hc.cluster.leaves import Leaves
from scalable_hc.cluster.micro.centres import Cells, Centres
from scalable_hc.cluster.micro.sample import Sample
from scalable_hc.cluster.oddness import Oddness
from scalable_hc.cluster.options import KRange, Method
from scalable_hc.cluster.segmentation import Segmentation
from scalable_hc.cluster.tree.build import Tree
from scalable_hc.errors import ConfigError

_MEASURES = {
    "jump": "Jump in merge height",
    "error": "Squared error, in percent below its trend",
    "silhouette": "Silhouette, discounted for the number of segments",
}


class Suggestion(NamedTuple):
    """The k that `auto` takes. Runs of version 0.3.0 and before kept no `rule` and no `curve`."""

    k: int
    clear: bool
    runners_up: tuple[int, ...]
    reason: str
    among: KRange | None = None  # the range that was asked for
    rule: Literal["jump", "error", "silhouette"] | None = None
    curve: tuple[tuple[int, float], ...] = ()  # each k with the rule's measure; higher is better

    @property
    def measure(self) -> str | None:
        return _MEASURES[self.rule] if self.rule else None


@dataclass(frozen=True)
class Reshaping:
    """What has shaped the segments besides the features: edits, a least share or an outcome."""

    # No fit repeats an edit or a regrouping for `min_share`. After one, stability and staleness
    # compare with a fit of this many segments, of which the present ones are about unions.
    natural_k: int | None = None
    # Whether a least share has drawn borders inside cells. k-means would move them back.
    keeps_borders: bool = False
    # Whether an outcome has moved the cells' points away from their means: see `steering`.
    has_steered_cells: bool = False

    def reshaped(self, k: int, new_parts: int = 0) -> Self:
        """Return the record after a change to `k` segments that divided `new_parts` of them."""
        return replace(self, natural_k=max(self.natural_k or 0, k) + new_parts)


@dataclass(frozen=True, eq=False)
class Clustering:
    """All that it takes to give a scaled row its segment.

    The `leaves` find a row's micro-cluster, and each of the `levels` says which segment that
    belongs to. Every level is a cut of `tree`, which `method` built. The first level is the one
    that labels call `segment`.
    """

    leaves: Leaves
    method: Method
    tree: Tree
    levels: tuple[Segmentation, ...]
    suggestion: Suggestion | None  # the k that `auto` would take, if that was worked out
    why_linkage: str | None = None  # where `linkage: auto` chose the method
    lineage: Reshaping = field(default_factory=Reshaping)
    oddness: Oddness | None = None  # fitted apart from the rest, and only on coordinates

    @property
    def linkage_matrix(self) -> np.ndarray:
        """The tree over the leaves, as SciPy's `dendrogram` and `fcluster` take it."""
        return self.tree.matrix

    @property
    def finest(self) -> Segmentation:
        return max(self.levels, key=lambda level: level.k)

    @property
    def n_cells(self) -> int | None:
        """The number of cells that the cut was settled into; None for a plain tree."""
        cells = self.leaves.centres.cells
        return None if cells is None else len(cells.points)

    @cached_property
    def cell_points(self) -> np.ndarray:
        """A plain tree has no cells, so the means of its segments stand in for them."""
        centres, of_centre = self.leaves.centres, self.leaves.leaf_of_centre
        if centres.cells is not None:
            return centres.cells.points
        weights, segments = self.leaves.weights, self.finest.position_of_leaf
        return group_means(centres.points, weights[of_centre], segments[of_centre])

    @cached_property
    def segments(self) -> dict[int, np.ndarray]:
        """By k, each leaf's segment id. The first level comes first."""
        return {level.k: level.id_of_leaf for level in self.levels}

    def segments_at(self, k: int | None = None) -> np.ndarray:
        if k is not None and k not in self.segments:
            raise ConfigError(f"k is {k}, but the model is cut at {list(self.segments)}.")
        return self.segments[self.levels[0].k if k is None else k]


def follow[C: Clustering](
    model: C,
    sample: Sample,
    move: bool,
    threads: int,
    fixed_borders: bool = False,
    leading: Sample | None = None,
) -> tuple[C, float | None]:
    """Move a model a little, to follow today's rows. Its tree and its segments stay.

    The cells take a step, then the centres inside them, if those may `move`. Outliers move nothing,
    and nor does a row that is not among the `leading` ones, if those are given. With
    `fixed_borders` only the centroids follow, which place no row.

    Each part of a cell that a finer cut has divided becomes a cell. Beside the model comes the
    share of rows that this moved, or None if no cell was divided.
    """
    leaves, centres, segments = model.leaves, model.leaves.centres, model.finest.position_of_leaf
    if centres.approximate:  # These leaves are too many for sums of every feature.
        return model, None
    if model.oddness is not None:
        sample, leading = model.oddness.inliers(sample), leading and model.oddness.inliers(leading)
    leading, moved_share = leading or sample, None
    if not len(sample):
        return model, None
    cells, lineage = centres.cells, model.lineage
    if cells is not None and not fixed_borders:
        stays_whole = lineage.keeps_borders or lineage.has_steered_cells
        parts = None if stays_whole else leaves.parts_of_cells(segments)
        if parts is not None:
            cells = Cells(leaves.means(leaves.of_any_centre(parts)), parts)
        # One step only: more would carry the borders far from the segments that people know.
        points = leading.placed(Centres(cells.points), threads).centroids
        if lineage.has_steered_cells:  # They move only as far as their means have.
            points += cells.points - leaves.means(leaves.of_any_centre(cells.of_centre))
        centres = replace(centres, cells=cells._replace(points=points))
        if parts is not None:
            before = segments[leaves.of_block(sample.block)]
            after = segments[leaves.leaf_of_centre[centres.of_block(sample.block)]]
            moved_share = float(np.mean(before != after))
    if move and not fixed_borders:
        centres = replace(centres, points=leading.placed(centres, threads).centroids)
    placement = sample.placed(centres, threads)
    leaves = Leaves.around(centres, leaves.leaf_of_centre, placement.sums, placement.centroids)
    return replace(model, leaves=leaves), moved_share
