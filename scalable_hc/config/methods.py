"""Which linkages, metrics and modes go together, for the config and for Python alike."""

from scalable_hc.errors import ConfigError, did_you_mean

USUAL_MICRO_CLUSTERS = 512

LINKAGES = ("ward", "average", "complete", "single", "centroid", "divisive")
CENTROID_LINKAGES = ("ward", "centroid", "divisive")
GRAPH_LINKAGES = ("ward", "average", "complete", "single")

# These keep their meaning between the centroids of micro-clusters.
GEOMETRIC_METRICS = ("euclidean", "cosine", "sqeuclidean", "cityblock", "chebyshev")
SCIPY_METRICS = (
    *("braycurtis", "canberra", "correlation", "dice", "hamming", "jaccard", "jensenshannon"),
    *("mahalanobis", "minkowski", "rogerstanimoto", "russellrao", "seuclidean", "sokalsneath"),
    "yule",
)
METRICS = (*GEOMETRIC_METRICS, *SCIPY_METRICS, "precomputed")
_ALIASES = {"l1": "cityblock", "manhattan": "cityblock", "l2": "euclidean"}


def choice(value: object, options: tuple[str, ...]) -> str:
    """Return the option that `value` names, in any letter case."""
    name = str(value).strip().lower()
    if _ALIASES.get(name, name) not in options:
        raise ConfigError(f"{value!r} is not an option. {did_you_mean(name, options)}")
    return _ALIASES.get(name, name)


def check_method(linkage: str, metric: str, *, exact: bool, graph: bool, refine: bool) -> None:
    """Refuse a mix of options that has no meaning."""
    if linkage in CENTROID_LINKAGES and metric not in ("euclidean", "cosine"):
        raise ConfigError(
            f"{linkage} linkage works on means, so its metric is euclidean or cosine, not "
            f"{metric}. Change the metric, or use average, complete or single linkage."
        )
    if not exact and metric not in GEOMETRIC_METRICS:
        raise ConfigError(
            f"The {metric} metric has no meaning between micro-clusters. Make every row a leaf "
            "(micro.clusters: rows, or n_micro_clusters=None), or use one of: "
            f"{', '.join(GEOMETRIC_METRICS)}."
        )
    if graph and linkage not in GRAPH_LINKAGES:
        raise ConfigError(
            f"{linkage} linkage cannot follow a graph of neighbors. Drop the graph, or use one "
            f"of: {', '.join(GRAPH_LINKAGES)}."
        )
    if refine and (graph or metric != "euclidean"):
        raise ConfigError(
            "refine runs k-means, which needs the euclidean metric and would undo a graph of "
            "neighbors. Turn refine off, or drop the other option."
        )
