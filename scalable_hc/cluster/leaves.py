"""The leaves of a tree, micro-clusters or distinct rows, and how a sample gives the first ones."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from scalable_hc.cluster.groups import group_means, grouped
from scalable_hc.cluster.micro.centres import Centres, CentreSums
from scalable_hc.cluster.micro.kmeans import ROUGH_WORK, centres_by_density, fit_centres
from scalable_hc.cluster.micro.sample import Sample
from scalable_hc.cluster.options import USUAL_MICRO_CLUSTERS
from scalable_hc.cluster.recipe import Recipe

_POINTS_PER_STEP = 1_024

# Centres that only start the settling are moved again later, so fewer rows can place them.
_ROUGH_ROWS_PER_CENTRE = 32
_WORK_FOR_CELLS_ONLY = ROUGH_WORK // 64
_STRAY_SHARE_OF_MEAN = 1 / 16


@dataclass(frozen=True, eq=False)
class Leaves:
    """A leaf has a *centre*, used for every assignment, and a *centroid*, used for the tree.

    Centroids come from the sample. Rows, weights and errors do too, until they are `recounted`
    over the whole table. A leaf can have spare centres, such as rows of weight 0, that shaped
    nothing but must stay in the search.
    """

    centres: Centres
    leaf_of_centre: np.ndarray  # int32 (centres,)
    centroids: np.ndarray  # (leaves, features)
    weights: np.ndarray
    rows: np.ndarray
    sq_errors: np.ndarray  # weighted, from the rows to the centroid

    @classmethod
    def of_centres(
        cls, centres: Centres, leaf_of_centre: np.ndarray, centroids: np.ndarray, sums: CentreSums
    ) -> Self:
        """Return the leaves with these centroids, which hold the rows that `sums` counts."""
        # The sums measure to the centres, which lie a little beside the centroids.
        sq_errors = sums.sq_distances
        if centroids is not centres.points:
            offsets = _sq_distances(centres.points, centroids, leaf_of_centre)
            sq_errors = (sq_errors - sums.weights * offsets).clip(0)
        return cls(
            centres=centres,
            leaf_of_centre=leaf_of_centre,
            centroids=centroids,
            weights=grouped(sums.weights, leaf_of_centre),
            rows=grouped(sums.rows, leaf_of_centre),
            sq_errors=grouped(sq_errors, leaf_of_centre),
        )

    @classmethod
    def around(
        cls, centres: Centres, leaf_of_centre: np.ndarray, sums: CentreSums, means: np.ndarray
    ) -> Self:
        """Return the leaves around some rows, given their `sums` and `means` by centre."""
        centroids = group_means(means, sums.weights, leaf_of_centre)
        return cls.of_centres(centres, leaf_of_centre, centroids, sums)

    @classmethod
    def of_points(cls, points: np.ndarray, weights: np.ndarray) -> Self:
        """Return a leaf for each row of `points`."""
        return cls.of_rows(Centres(points, exact=True), np.arange(len(points)), weights)

    @classmethod
    def of_rows(cls, centres: Centres, centre_of_row: np.ndarray, weights: np.ndarray) -> Self:
        """Return a leaf for each of some distinct rows, given the one that each row equals."""
        rows, weights = np.bincount(centre_of_row), np.bincount(centre_of_row, weights)
        own_leaves = np.arange(len(centres), dtype=np.int32)
        return cls(centres, own_leaves, centres.points, weights, rows, np.zeros(len(centres)))

    def recounted(self, sums: CentreSums) -> Self:
        """Return the same leaves, holding other rows."""
        return self.of_centres(self.centres, self.leaf_of_centre, self.centroids, sums)

    def with_weight(self) -> Self:
        """Return the leaves without any that an update has left empty, each as its own centre."""
        live = self.weights > 0
        leaves = self.of_points(self.centroids[live], self.weights[live])
        return replace(leaves, rows=self.rows[live], sq_errors=self.sq_errors[live])

    def __len__(self) -> int:
        return len(self.weights)

    def of_block(self, block: np.ndarray) -> np.ndarray:
        return self.leaf_of_centre[self.centres.of_block(block)]

    def of_any_centre(self, by_centre: np.ndarray) -> np.ndarray:
        """Return by leaf a value that all the centres of a leaf share."""
        by_leaf = np.empty(len(self), by_centre.dtype)
        by_leaf[self.leaf_of_centre] = by_centre
        return by_leaf

    def parts_of_cells(self, group: np.ndarray) -> np.ndarray | None:
        """Return each centre's part, where groups of leaves divide cells; None if they do not."""
        cells = self.centres.cells
        if cells is None:
            return None
        pairs = cells.of_centre * np.int64(len(self)) + group[self.leaf_of_centre]
        parts, part_of_centre = np.unique(pairs, return_inverse=True)
        return part_of_centre if len(parts) > len(cells.points) else None

    def means(self, group: np.ndarray) -> np.ndarray:
        """Return the centroid of each group of leaves."""
        return group_means(self.centroids, self.weights, group)

    def sq_error(self, group: np.ndarray) -> float:
        """Return the squared error of all rows around the centroids of their groups."""
        sq_distances = _sq_distances(self.centroids, self.means(group), group)
        return float(self.sq_errors.sum() + self.weights @ sq_distances)

    def total_sq_error(self) -> float:
        return self.sq_error(np.zeros(len(self), np.int64))


def first_leaves(sample: Sample, recipe: Recipe) -> Leaves:
    """Return the distinct rows if they are wanted or few, or else micro-clusters."""
    rows = sample.distinct_rows(recipe.clusters) if sample.whole else None
    if rows is not None:
        centres = Centres(rows, exact=True)
        return Leaves.of_rows(centres, centres.of_block(sample.block), sample.weights)
    assert recipe.clusters is not None
    if recipe.method.traits.evens_sizes:
        points = centres_by_density(sample, recipe.clusters, recipe.seed, recipe.threads)
        return filled_leaves(sample, Centres(points), recipe.threads)
    fitted_on, rough = sample, recipe.settles(tree_is_exact=False)
    if rough:
        rng = np.random.default_rng(recipe.seed)
        fitted_on = sample.at_most(
            _ROUGH_ROWS_PER_CENTRE * max(recipe.clusters, USUAL_MICRO_CLUSTERS), rng
        )
    work = _WORK_FOR_CELLS_ONLY if recipe.cells_only else ROUGH_WORK
    points = fit_centres(fitted_on, recipe.clusters, recipe.seed, recipe.threads, rough, work)
    if len(points) < recipe.clusters and fitted_on is not sample:
        points = fit_centres(sample, recipe.clusters, recipe.seed, recipe.threads)
    centres = Centres(points)
    if recipe.method.neighbors is not None and len(centres) == recipe.clusters:
        centres = _without_strays(sample, centres, recipe.threads)
    return filled_leaves(sample, centres, recipe.threads)


def filled_leaves(sample: Sample, centres: Centres, threads: int) -> Leaves:
    """Return a leaf for each centre that wins a row. The others are dropped."""
    placement = sample.placed(centres, threads)
    while not placement.sums.rows.all():
        centres = centres.only(placement.sums.rows > 0)
        placement = sample.placed(centres, threads)
    own_leaves = np.arange(len(centres), dtype=np.int32)
    return Leaves.around(centres, own_leaves, placement.sums, placement.centroids)


def _without_strays(sample: Sample, centres: Centres, threads: int) -> Centres:
    """A centre on a few stray rows would bridge the gaps that a graph is there to respect."""
    sums, least_share = sample.placed(centres, threads).sums, _STRAY_SHARE_OF_MEAN / len(centres)
    enough_rows = sums.rows >= least_share * len(sample)
    return centres.only(enough_rows | (sums.weights >= least_share * sample.weights.sum()))


def _sq_distances(points: np.ndarray, targets: np.ndarray, own_target: np.ndarray) -> np.ndarray:
    """Measure from each point to its target, a few at a time: the points can be a whole table."""
    sq_distances = np.empty(len(points))
    for start in range(0, len(points), _POINTS_PER_STEP):
        part = slice(start, start + _POINTS_PER_STEP)
        gaps = points[part] - targets[own_target[part]]
        sq_distances[part] = (gaps * gaps).sum(axis=1)
    return sq_distances
