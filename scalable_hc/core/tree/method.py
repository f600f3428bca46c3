"""What a tree is built by: a linkage, a metric and a graph, and the memory that they need."""

from dataclasses import dataclass

from scalable_hc import limits
from scalable_hc.config.methods import LINKAGE_TABLE, USUAL_GINI_THRESHOLD, Linkage
from scalable_hc.core.tree import distances
from scalable_hc.core.tree.rules import RULES
from scalable_hc.errors import ConfigError


@dataclass(frozen=True)
class Method:
    """How a tree is built.

    With `neighbors`, clusters merge only along the graph that links each leaf to that many nearest
    ones. `search` says whether that graph, or else the spanning tree of single linkage and Genie,
    may be found approximately; "auto" allows it for a large graph. `gini_threshold` and
    `smoothing` are Genie's. A smoothing of None is left open, for `Recipe.with_smoothing`.
    """

    linkage: str = "ward"
    metric: str = "euclidean"
    neighbors: int | None = None
    search: str = "auto"
    gini_threshold: float = USUAL_GINI_THRESHOLD
    smoothing: int | None = None

    @property
    def traits(self) -> Linkage:
        return LINKAGE_TABLE[self.linkage]

    @property
    def rule(self) -> int:
        """The linkage's rule, as the kernels take it."""
        assert self.traits.rule is not None  # check_method has refused the linkages without one.
        return RULES[self.traits.rule]

    @property
    def can_approximate(self) -> bool:
        searches = self.neighbors is not None or self.traits.builder == "spanning tree"
        return searches and distances.NORMS.get(self.metric) == distances.SQUARED


def check_tree_fits(method: Method, n_leaves: int) -> None:
    """Refuse a tree that needs every pair's distance, where those do not fit in memory."""
    is_free = method.neighbors is None
    if method.metric not in distances.NORMS or (is_free and method.traits.builder == "all pairs"):
        check_pairs_fit(n_leaves, f"{method.linkage} linkage with the {method.metric} metric")


def check_pairs_fit(n_leaves: int, purpose: str) -> None:
    needed, budget = 4 * n_leaves * (n_leaves - 1), limits.memory_budget_bytes()
    if needed > budget:
        raise ConfigError(
            f"{purpose} on {n_leaves:,} leaves needs every pair's distance: "
            f"{needed / 2**30:,.1f} GiB, and {budget / 2**30:,.1f} GiB can be used "
            f"({limits.memory_limit()}). Use "
            "micro-clusters (micro.clusters: 512, or n_micro_clusters=512) and a number of "
            "clusters in place of any height; or else a graph of neighbors, or Euclidean ward or "
            "single linkage, which need linear memory."
        )
