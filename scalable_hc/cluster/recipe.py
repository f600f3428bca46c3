"""How a clustering is to be fitted, on how many rows, and whether those fit in memory."""

from dataclasses import dataclass, replace
from typing import Literal, Self

import numpy as np

from scalable_hc import limits
from scalable_hc.cluster.micro.row_index import point_type
from scalable_hc.cluster.neighbours import approximates, is_beyond_exact
from scalable_hc.cluster.neighbours.approximate import Map
from scalable_hc.cluster.options import USUAL_MICRO_CLUSTERS, KRange, Method, usual_micro_clusters
from scalable_hc.cluster.tree.distances import check_tree_fits
from scalable_hc.errors import counted

# A micro-cluster is a mean of rows already, so it needs little.
_SMOOTHING_OF_MICRO_CLUSTERS = 2
_SAMPLE_ROWS = 131_072
_FEWEST_DESCRIBED_ROWS = 4_096
_SAMPLE_VALUES = 4 << 20
_FEWEST_ROWS_PER_CENTRE = 32
_USUAL_ROWS_PER_CENTRE = 256
# Centres that only trace shapes need not be placed well.
_TRACING_CENTRES_PER_CENTRE = 8
# About how many copies of the rows are alive at once.
_COPIES_FOR_EXACT_TREE = 16
_COPIES_FOR_CENTRES = 6
_EDGE_BYTES = 60
_COPIES_OF_GATHERED_ROWS = 3

# Up to here, the exact tree of a linkage on means takes seconds in any number of features.
_MOST_ROWS_FOR_EXACT_MEANS = 50_000

type WantedK = tuple[int, ...] | KRange | None  # a k for each level, or else k is chosen


@dataclass(frozen=True)
class Recipe:
    """The settings of `fit`."""

    method: Method
    clusters: int | None  # None makes every distinct row a leaf
    k: WantedK = None
    height: float | None = None  # instead of k
    min_share: float = 0.0  # of the weight, for each segment
    outliers: float | Literal["auto"] = 0.0  # the share of the weight that gets no segment
    refine: bool | Literal["auto"] = "auto"
    seed: int = 0
    threads: int = 1
    allow_fewer: bool = False  # fewer segments than k, where there are too few leaves
    rivals: int = 4  # how many arrangements of the cells compete on real rows
    cells_only: bool = False  # no micro-clusters inside the cells, and so no finer cut
    always_suggests: bool = False  # find the k that `auto` would take, even where k is given
    spread: Map | None = None  # runs the tasks of an approximate search, in place of the threads

    @property
    def k_range(self) -> KRange | None:
        return self.k if isinstance(self.k, KRange) else None

    @property
    def chooses_k(self) -> bool:
        return self.height is None and not isinstance(self.k, tuple)

    @property
    def follows_shapes(self) -> bool:
        has_links = self.method.traits.builder == "spanning tree" or self.method.neighbors
        return bool(has_links) and self.height is None

    def settles(self, tree_is_exact: bool) -> bool:
        """Return whether the cut is settled. k-means lowers the error that Ward goes by."""
        if self.refine != "auto":
            return self.refine
        is_plain_ward = self.method.linkage == "ward" and self.method.neighbors is None
        return is_plain_ward and self.height is None and not tree_is_exact

    def decided_for(self, points: np.ndarray, tree_is_exact: bool) -> Self:
        """Return the recipe with Genie's smoothing and `search: auto` decided for these leaves.

        On the rows Genie is plain, unless some smoothing is asked for. Without a threshold or a
        graph, a spanning tree is SciPy's at any size.
        """
        method = self.method
        if method.smoothing is None and method.traits.evens_sizes:
            method = replace(method, smoothing=0 if tree_is_exact else _SMOOTHING_OF_MICRO_CLUSTERS)
        is_open = method.search == "auto" and method.neighbors is None
        if is_open and self._may_approximate and approximates(points, "auto"):
            method = replace(method, search="approximate")
        return replace(self, method=method)

    def gathers_rows(self, n_rows: int, n_features: int) -> bool:
        """Return whether the rows are leaves, but too many for a `Sample`: see `fit_rows`."""
        is_plain = self.clusters is None and self.refine is not True
        is_plain = is_plain and not self.method.traits.is_choice
        return is_plain and self._may_approximate and is_beyond_exact(n_rows, n_features)

    def point_type(self, block: np.ndarray) -> type:
        """Return the type in which to gather the rows, judging by a block of some of them."""
        if self.height is None or self.method.metric == "euclidean" or self.method.traits.on_means:
            return point_type(block, self.height)
        return point_type(block, self.height**0.5)  # The other metrics are squares of distances.

    @property
    def _may_approximate(self) -> bool:
        method = self.method
        if method.search == "auto" and method.neighbors is None and self.height is None:
            return False
        return method.can_approximate and method.search != "exact"

    def sample_size(self, n_rows: int, n_features: int, wanted: int | None = None) -> int:
        """Return how many rows to fit on, or refuse at once a job that cannot fit in memory."""
        check_tree_fits(self.method, min(n_rows, self.clusters or n_rows))
        if self.gathers_rows(n_rows, n_features):
            # The graph is gone by the time that saving makes the last copy.
            one_copy, of_graph = 4 * n_features, _EDGE_BYTES * (self.method.neighbors or 0)
            row_bytes = (_COPIES_OF_GATHERED_ROWS - 1) * one_copy + max(one_copy, of_graph)
            _check_fits(n_rows, n_features, row_bytes, "Cluster fewer rows, or shorter vectors.")
            # The sample only fits the scaling and describes the segments.
            return min(n_rows, wanted or max(_FEWEST_DESCRIBED_ROWS, _SAMPLE_VALUES // n_features))
        if self.clusters is None:
            size, way_out = n_rows, "Use micro-clusters, and cut by k in place of any height."
            row_bytes = 8 * _COPIES_FOR_EXACT_TREE * (n_features + 4)
            row_bytes += _EDGE_BYTES * (self.method.neighbors or 0)
        else:
            centres = self.clusters
            if self.method.traits.evens_sizes:
                centres //= _TRACING_CENTRES_PER_CENTRE
            usual = max(_SAMPLE_ROWS, _USUAL_ROWS_PER_CENTRE * centres)
            narrow_enough = min(usual, _SAMPLE_VALUES // n_features)
            auto = max(_FEWEST_ROWS_PER_CENTRE * centres, narrow_enough)
            size, way_out = min(n_rows, wanted or auto), "Lower micro.sample or micro.clusters."
            row_bytes = 8 * _COPIES_FOR_CENTRES * (n_features + 4)
        _check_fits(size, n_features, row_bytes, way_out)
        return size


def _check_fits(size: int, n_features: int, row_bytes: int, way_out: str) -> None:
    holding = f"Holding {size:,} rows of {counted(n_features, 'feature')} takes about"
    limits.check_memory(size * row_bytes, holding, way_out)


def automatic_clusters(
    method: Method, height: float | None, n_rows: int, most_segments: int
) -> int | None:
    """Return the micro-clusters that `auto` stands for. None makes every distinct row a leaf.

    A cut at a height must hold for the rows, so it gets their own tree where that is affordable.
    """
    if height is None:
        return usual_micro_clusters(method.linkage, most_segments)
    if method.traits.on_means and n_rows > _MOST_ROWS_FOR_EXACT_MEANS:
        return USUAL_MICRO_CLUSTERS
    return None
