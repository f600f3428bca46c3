"""How a model is to be fitted, for the commands and the estimator alike."""

from dataclasses import dataclass
from typing import Literal

from scalable_hc import limits
from scalable_hc.config.k_range import KRange
from scalable_hc.core.tree.build import Method, check_tree_fits
from scalable_hc.errors import ConfigError, counted

_SAMPLE_ROWS = 131_072
_SAMPLE_VALUES = 8 << 20
_FEWEST_ROWS_PER_CENTRE = 32
_USUAL_ROWS_PER_CENTRE = 256
# About how many copies of the rows are alive at once.
_COPIES_FOR_EXACT_TREE = 16
_COPIES_FOR_CENTRES = 6
_EDGE_BYTES = 60


@dataclass(frozen=True)
class Recipe:
    """The settings of `core.fit.fit`."""

    method: Method
    clusters: int | None  # None makes every distinct row a leaf
    k: tuple[int, ...] | KRange | None = None  # a k for each level, or else k is chosen
    height: float | None = None  # instead of k
    min_share: float = 0.0  # of the weight, for each segment
    refine: bool | Literal["auto"] = "auto"
    seed: int = 0
    threads: int = 1
    allow_fewer: bool = False  # fewer segments than k, where there are too few leaves
    rivals: int = 4  # how many arrangements of the cells compete on real rows
    cells_only: bool = False  # no micro-clusters inside the cells, and so no finer cut
    always_suggests: bool = False  # find the k that `auto` would take, even where k is given

    @property
    def k_range(self) -> KRange | None:
        return self.k if isinstance(self.k, KRange) else None

    @property
    def chooses_k(self) -> bool:
        return self.height is None and not isinstance(self.k, tuple)

    def settles(self, tree_is_exact: bool) -> bool:
        """Return whether the cut is settled. k-means lowers the error that Ward goes by."""
        if self.refine != "auto":
            return self.refine
        is_plain_ward = self.method.linkage == "ward" and self.method.neighbors is None
        return is_plain_ward and self.height is None and not tree_is_exact

    def sample_size(self, n_rows: int, n_features: int, wanted: int | None = None) -> int:
        """Return how many rows to fit on, or refuse at once a job that cannot fit in memory."""
        check_tree_fits(self.method, min(n_rows, self.clusters or n_rows))
        if self.clusters is None:
            size, way_out = n_rows, "Use micro-clusters, and cut by k in place of any height."
            row_bytes = 8 * _COPIES_FOR_EXACT_TREE * (n_features + 4)
            row_bytes += _EDGE_BYTES * (self.method.neighbors or 0)
        else:
            usual = max(_SAMPLE_ROWS, _USUAL_ROWS_PER_CENTRE * self.clusters)
            narrow_enough = min(usual, _SAMPLE_VALUES // n_features)
            auto = max(_FEWEST_ROWS_PER_CENTRE * self.clusters, narrow_enough)
            size, way_out = min(n_rows, wanted or auto), "Lower micro.sample or micro.clusters."
            row_bytes = 8 * _COPIES_FOR_CENTRES * (n_features + 4)
        needed, budget = size * row_bytes, limits.memory_budget_bytes()
        if needed > budget:
            raise ConfigError(
                f"Holding {size:,} rows of {counted(n_features, 'feature')} takes about "
                f"{needed / 2**30:,.1f} GiB, and {budget / 2**30:,.1f} GiB can be used "
                f"({limits.memory_limit()}). {way_out}"
            )
        return size
