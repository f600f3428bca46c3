"""Which linkages, metrics and modes go together, for the config and for Python alike."""

from typing import NamedTuple

from scalable_hc.errors import ConfigError, did_you_mean

USUAL_MICRO_CLUSTERS = 512
# A ring or a spiral takes many more leaves to trace than a round group does.
MICRO_CLUSTERS_FOR_SHAPES = 4_096
USUAL_GINI_THRESHOLD = 0.3
SEARCHES = ("auto", "exact", "approximate")


class Linkage(NamedTuple):
    """What sets one linkage apart. Code asks this table, and never tests a linkage's name."""

    # The algorithm on coordinates, a key of `core.tree.build`'s builders. "all pairs" holds every
    # pair's distance; the others need linear memory.
    builder: str
    # How far a merged cluster is from a third one, a key of `core.tree.rules`. Without a rule, the
    # linkage cannot be built from distances alone.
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
    # It stands for one of the others, which `core.fit` chooses.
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
_ANY_METRIC_LINKAGES = tuple(name for name in LINKAGES if not LINKAGE_TABLE[name].on_means)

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
_ALIASES = {
    "l1": "cityblock",
    "manhattan": "cityblock",
    "l2": "euclidean",
    "chebychev": "chebyshev",
    "matching": "hamming",
}


def usual_micro_clusters(linkage: str, most_segments: int = 1) -> int:
    """Return the micro-clusters that `auto` stands for: at least two for each segment."""
    evens_sizes = LINKAGE_TABLE[linkage].evens_sizes
    return max(
        MICRO_CLUSTERS_FOR_SHAPES if evens_sizes else USUAL_MICRO_CLUSTERS, 2 * most_segments
    )


def choice(value: object, options: tuple[str, ...]) -> str:
    """Return the option that `value` names, in any letter case."""
    name = str(value).strip().lower()
    option = _ALIASES.get(name, name)
    if option not in options:
        raise ConfigError(f"{value!r} is not an option. {did_you_mean(name, options)}")
    return option


def check_smoothing(metric: str, smoothing: int | None) -> None:
    if smoothing and metric not in GEOMETRIC_METRICS:
        raise ConfigError(
            f"smoothing searches the rows' neighbours, which the {metric} metric does not allow. "
            f"Drop it, or use one of: {', '.join(GEOMETRIC_METRICS)}."
        )


def check_method(linkage: str, metric: str, *, exact: bool, graph: bool, refine: bool) -> None:
    """Refuse a mix of options that has no meaning."""
    traits = LINKAGE_TABLE[linkage]
    if graph and not traits.follows_graph:
        raise ConfigError(
            f"{linkage} linkage cannot follow a graph of neighbors. Drop the graph, or use one "
            f"of: {', '.join(GRAPH_LINKAGES)}."
        )
    if traits.on_means and metric == "precomputed":
        # A rule finds the distances between means from those between all pairs of rows.
        if graph or traits.rule is None:
            raise ConfigError(
                f"{linkage} linkage{' on a graph' if graph else ''} needs coordinates, not "
                f"distances. Pass the rows, or use one of: {', '.join(_ANY_METRIC_LINKAGES)}."
            )
    elif traits.on_means and metric not in _METRICS_OF_MEANS:
        raise ConfigError(
            f"{linkage} linkage works on means, so its metric is euclidean or cosine, not "
            f"{metric}. Change the metric, or use one of: {', '.join(_ANY_METRIC_LINKAGES)}."
        )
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
