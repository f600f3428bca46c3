"""The linkages and metrics, and the one check of which options go together.

The config, the estimator and `linkage` all get their `Method` from `checked_method`. This file
imports neither NumPy nor numba, so that a config is read before those are loaded.
"""

import math
from dataclasses import dataclass
from numbers import Real
from typing import Any, NamedTuple, Self

from scalable_hc import limits
from scalable_hc.errors import ConfigError, did_you_mean

USUAL_MICRO_CLUSTERS = 512
# A ring or a spiral takes many more leaves to trace than a round group does.
MICRO_CLUSTERS_FOR_SHAPES = 4_096
USUAL_GINI_THRESHOLD = 0.3
MOST_OUTLIERS = 0.5
SEARCHES = ("auto", "exact", "approximate")


class Linkage(NamedTuple):
    """What sets one linkage apart. Code asks this table, and never tests a linkage's name."""

    # The algorithm on coordinates, as `tree/build.py` names it. "all pairs" holds every pair's
    # distance; the others need linear memory.
    builder: str
    # How far a merged cluster is from a third one, as `tree/distances.py` names it. Without a rule,
    # the linkage cannot be built from distances alone.
    rule: str | None
    # It measures between means, so its metric is Euclidean, on the rows or on unit rows.
    on_means: bool = False
    follows_graph: bool = False
    # Both sides of a merge count the same, whatever they weigh.
    ignores_weights: bool = False
    # Half a height's square is a growth in squared error, which micro-clusters keep track of.
    measures_error: bool = False
    # It takes the edges of single linkage in Genie's order, and gets leaves that trace shapes.
    evens_sizes: bool = False
    # It stands for one of the others, which `fit` chooses.
    is_choice: bool = False


_GENIE = Linkage("spanning tree", "smallest", follows_graph=True, evens_sizes=True)
LINKAGE_TABLE = {
    "ward": Linkage("chains", "ward", on_means=True, follows_graph=True, measures_error=True),
    "average": Linkage("all pairs", "mean", follows_graph=True),
    "complete": Linkage("all pairs", "largest", follows_graph=True),
    "single": Linkage("spanning tree", "smallest", follows_graph=True),
    "weighted": Linkage("all pairs", "mean", ignores_weights=True),
    "centroid": Linkage("closest means", "centroid", on_means=True),
    "median": Linkage("closest means", "centroid", on_means=True, ignores_weights=True),
    "divisive": Linkage("splits", None, on_means=True, measures_error=True),
    "genie": _GENIE,
    "auto": _GENIE._replace(on_means=True, is_choice=True),
}
LINKAGES = tuple(LINKAGE_TABLE)
GRAPH_LINKAGES = tuple(name for name in LINKAGES if LINKAGE_TABLE[name].follows_graph)

# These keep their meaning between the centroids of micro-clusters.
GEOMETRIC_METRICS = ("euclidean", "cosine", "sqeuclidean", "cityblock", "chebyshev")
SCIPY_METRICS = (
    "braycurtis",
    "canberra",
    "correlation",
    "dice",
    "hamming",
    "jaccard",
    "jensenshannon",
    "mahalanobis",
    "minkowski",
    "rogerstanimoto",
    "russellrao",
    "seuclidean",
    "sokalsneath",
    "yule",
)
METRICS = (*GEOMETRIC_METRICS, *SCIPY_METRICS, "precomputed")
_METRICS_OF_MEANS = ("euclidean", "cosine")
_METRICS_OF_PRODUCTS = (*_METRICS_OF_MEANS, "sqeuclidean")
_ALIASES = {
    "l1": "cityblock",
    "manhattan": "cityblock",
    "l2": "euclidean",
    "chebychev": "chebyshev",
    "matching": "hamming",
}


@dataclass(frozen=True)
class Method:
    """How a tree is built.

    With `neighbors`, clusters merge only along the graph that links each leaf to that many nearest
    ones. `search` says whether that graph, or else the spanning tree of single linkage and Genie,
    may be found approximately; "auto" allows it for a large graph. `gini_threshold` and
    `smoothing` are Genie's. A smoothing of None is left open, for `Recipe.decided_for`.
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
    def can_approximate(self) -> bool:
        searches = self.neighbors is not None or self.traits.builder == "spanning tree"
        return searches and self.metric in _METRICS_OF_PRODUCTS


def checked_method(
    linkage: Any,
    metric: Any,
    neighbors: Any,
    search: Any,
    gini_threshold: Any,
    smoothing: Any,
    *,
    exact: bool,
    refine: bool = False,
    has_connectivity: bool = False,
    trust_distances: bool = False,
) -> Method:
    """Return the method that these options name, or refuse a mix that has no meaning.

    A function as the metric gives distances, and a smoothing of "auto" is left open. `exact` says
    that the leaves can be the rows, and `refine` that the cut is to be settled.

    Linkages on means need given distances to be Euclidean. With `trust_distances` they are taken
    to be, as in SciPy; without it they are refused, as in scikit-learn.
    """
    if neighbors is not None and has_connectivity:
        raise ConfigError("n_neighbors and connectivity both give a graph. Pass one of them.")
    smoothing = number("smoothing", smoothing, int, 0, limits.SMOOTHING, "auto")
    method = Method(
        linkage=choice(linkage, LINKAGES),
        metric="precomputed" if callable(metric) else choice(metric, METRICS),
        neighbors=number("n_neighbors", neighbors, int, 1, limits.NEIGHBORS, None),
        search=choice(search, SEARCHES),
        gini_threshold=number("gini_threshold", gini_threshold, float, 0, 1),
        smoothing=None if smoothing == "auto" else smoothing,
    )
    graph = neighbors is not None or has_connectivity
    _check_linkage(method, graph, trust_distances)
    _check_metric(method, graph, exact, refine)
    return method


def number(name: str, value: Any, kind: type, low: float, high: float, *others: str | None) -> Any:
    """Return a parameter as an int or a float from `low` to `high`, unless it is among `others`."""
    if isinstance(value, str | None) and value in others:
        return value
    is_in_range = isinstance(value, Real) and low <= float(value) <= high and value is not True
    if is_in_range and (kind is float or value % 1 == 0):
        return kind(value)
    noun = "a whole number" if kind is int else "a number"
    span = f"of at least {low}" if high == math.inf else f"from {low:,} to {high:,}"
    allowed = " or ".join([f"{noun} {span}", *map(repr, others)])
    raise ConfigError(f"{name} must be {allowed}, not {value!r}.")


def choice(value: object, options: tuple[str, ...]) -> str:
    """Return the option that `value` names, in any letter case."""
    name = str(value).strip().lower()
    option = _ALIASES.get(name, name)
    if option not in options:
        raise ConfigError(f"{value!r} is not an option. {did_you_mean(name, options)}")
    return option


def _check_linkage(method: Method, graph: bool, trust_distances: bool) -> None:
    linkage, metric, traits = method.linkage, method.metric, method.traits
    if graph and not traits.follows_graph:
        raise ConfigError(
            f"{linkage} linkage cannot follow a graph of neighbors. Drop the graph, or use one "
            f"of: {', '.join(GRAPH_LINKAGES)}."
        )
    if not traits.on_means or metric in _METRICS_OF_MEANS:
        return
    others = ", ".join(name for name in LINKAGES if not LINKAGE_TABLE[name].on_means)
    needs = f"{linkage} linkage works on means, so its metric is euclidean or cosine"
    if metric != "precomputed":
        raise ConfigError(f"{needs}, not {metric}. Change the metric, or use one of: {others}.")
    if not trust_distances:
        raise ConfigError(
            f"{needs}, not a function or precomputed. Use a linkage such as average, or pass "
            "Euclidean distances to scalable_hc.linkage."
        )
    # A rule finds the distances between means from those between all pairs of rows.
    if graph or traits.rule is None:
        raise ConfigError(
            f"{linkage} linkage{' on a graph' if graph else ''} needs coordinates, not "
            f"distances. Pass the rows, or use one of: {others}."
        )


def _check_metric(method: Method, graph: bool, exact: bool, refine: bool) -> None:
    metric = method.metric
    if not exact and metric not in GEOMETRIC_METRICS:
        raise ConfigError(
            f"The {metric} metric has no meaning between micro-clusters. Make every row a leaf "
            "(micro.clusters: rows, or n_micro_clusters=None), or use one of: "
            f"{', '.join(GEOMETRIC_METRICS)}."
        )
    if refine and (graph or metric not in _METRICS_OF_MEANS):
        raise ConfigError(
            "refine runs k-means, which needs the euclidean or cosine metric and would undo a "
            "graph of neighbors. Turn refine off, or drop the other option."
        )
    if method.smoothing and metric not in GEOMETRIC_METRICS:
        raise ConfigError(
            f"smoothing searches the rows' neighbours, which the {metric} metric does not allow. "
            f"Drop it, or use one of: {', '.join(GEOMETRIC_METRICS)}."
        )


@dataclass(frozen=True)
class KRange:
    """Asks for the best number of segments from `low` to `high`, both included."""

    low: int
    high: int

    def __post_init__(self) -> None:
        if not 2 <= self.low <= self.high <= limits.K_RANGE:
            raise ConfigError(
                f"a range goes from low to high within 2..{limits.K_RANGE}, and {self} does not."
            )

    def __str__(self) -> str:
        return f"{self.low}..{self.high}"

    @classmethod
    def parse(cls, text: str) -> Self:
        low, _, high = (part.strip() for part in text.partition(".."))
        if not (low.isdecimal() and high.isdecimal()):
            raise ConfigError(f"a range is two whole numbers, as in 5..8, not {text!r}.")
        return cls(int(low), int(high))


def most_segments(k: tuple[int, ...] | KRange | str | None) -> int:
    """Return the largest k that some levels or a range ask for; 1 where k is left open."""
    if isinstance(k, KRange):
        return k.high
    return max(k) if isinstance(k, tuple) else 1


def usual_micro_clusters(linkage: str, most_segments: int = 1) -> int:
    """Return the micro-clusters that `auto` stands for: at least two for each segment."""
    evens_sizes = LINKAGE_TABLE[linkage].evens_sizes
    return max(
        MICRO_CLUSTERS_FOR_SHAPES if evens_sizes else USUAL_MICRO_CLUSTERS, 2 * most_segments
    )
