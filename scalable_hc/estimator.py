"""The scikit-learn face of `fit.py`."""

import warnings
from dataclasses import replace
from numbers import Integral, Real
from typing import Any, ClassVar, Literal, Self

import numpy as np
from sklearn.base import BaseEstimator, ClusterMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_random_state
from sklearn.utils._param_validation import Interval, StrOptions
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted, validate_data

from scalable_hc import limits
from scalable_hc.array_rows import ArrayRows, is_frame
from scalable_hc.config.k_range import KRange
from scalable_hc.config.methods import USUAL_MICRO_CLUSTERS
from scalable_hc.core import fit as fitting
from scalable_hc.core.leaves import Leaves
from scalable_hc.core.micro.sample import Sample
from scalable_hc.core.model import Model
from scalable_hc.core.recipe import Recipe
from scalable_hc.core.tree import edges
from scalable_hc.core.tree.build import build_tree
from scalable_hc.engine import CPU_COUNT
from scalable_hc.errors import ConfigError, InputError
from scalable_hc.hierarchy import checked_block, checked_method, checked_weights, condensed_copy
from scalable_hc.report import plots, projection


def _has_coordinates(estimator: "HierarchicalClustering") -> bool:
    return estimator.metric != "precomputed"


class HierarchicalClustering(ClusterMixin, BaseEstimator):
    """Hierarchical clustering of any number of rows, on micro-clusters or on the rows themselves.

    As in scikit-learn, nothing is scaled and nothing may be missing.

    Parameters
    ----------
    n_clusters : int, "auto", a range such as "5..8", or None
        The clusters to cut the tree into. `distance_threshold`, if given, takes its place.
    linkage : {"ward", "average", "complete", "single", "centroid", "divisive"}
    metric : str
        "euclidean" or "cosine". Average, complete and single also take "sqeuclidean",
        "cityblock" and "chebyshev", and on the exact tree any SciPy metric or "precomputed".
    distance_threshold : float or None
        Undo as many final merges as there are heights of at least this.
    n_micro_clusters : int, "auto" or None
        None builds the exact tree. "auto" is 512, but exact with `connectivity` or
        precomputed distances.
    n_neighbors : int or None
        Merge only along the leaves' nearest-neighbour graph.
    connectivity : sparse matrix, array, callable or None
        Merge only along this graph of the rows. Equal rows then stay separate leaves.
    refine : bool or "auto"
        Settle the cut into cells with straight borders. "auto" does for Ward on micro-clusters,
        with no graph and no threshold.
    random_state : int, RandomState or None

    Attributes
    ----------
    labels_, leaf_labels_ : int32 (rows,)
        Each row's cluster, numbered from the heaviest, and its leaf.
    n_clusters_, n_leaves_, n_connected_components_ : int
    children_, distances_, linkage_matrix_ : arrays
        The tree over the leaves, in merge order.
    """

    _parameter_constraints: ClassVar[dict[str, Any]] = {
        "n_clusters": [Interval(Integral, 1, None, closed="left"), str, None],
        "linkage": [str],
        "metric": [str],
        "distance_threshold": [Interval(Real, 0, None, closed="left"), None],
        "n_micro_clusters": [
            Interval(Integral, 1, limits.MICRO_CLUSTERS, closed="both"),
            StrOptions({"auto"}),
            None,
        ],
        "n_neighbors": [Interval(Integral, 1, limits.NEIGHBORS, closed="both"), None],
        "connectivity": ["array-like", "sparse matrix", callable, None],
        "refine": ["boolean", StrOptions({"auto"})],
        "random_state": ["random_state"],
    }

    def __init__(
        self,
        n_clusters: int | str | None = 8,
        *,
        linkage: str = "ward",
        metric: str = "euclidean",
        distance_threshold: float | None = None,
        n_micro_clusters: int | str | None = "auto",
        n_neighbors: int | None = None,
        connectivity: Any = None,
        refine: bool | Literal["auto"] = "auto",
        random_state: Any = 0,
    ) -> None:
        self.n_clusters = n_clusters
        self.linkage = linkage
        self.metric = metric
        self.distance_threshold = distance_threshold
        self.n_micro_clusters = n_micro_clusters
        self.n_neighbors = n_neighbors
        self.connectivity = connectivity
        self.refine = refine
        self.random_state = random_state

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = tags.input_tags.positive_only = not _has_coordinates(self)
        return tags

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Build the tree and cut it. A row of weight w acts as w equal rows."""
        self._validate_params()
        self._recipe = self._checked_recipe()
        X = self._validated(X, reset=True)
        weights = None if sample_weight is None else checked_weights(sample_weight, X.shape[0])
        if not _has_coordinates(self):
            model = self._fit_distances(X, weights)
        elif self.connectivity is not None:
            model = self._fit_on_graph(X, weights)
        else:
            model = self._fit_coordinates(X, weights)
        self._model = model
        self.linkage_matrix_, self.n_connected_components_ = model.tree
        self.children_ = model.linkage_matrix[:, :2].astype(np.intp)
        self.distances_ = model.linkage_matrix[:, 2].copy()
        self.n_leaves_ = len(model.leaves)
        # Cut once more, so that clusters are numbered by their weight in all rows.
        is_given = isinstance(self._recipe.k, tuple)
        self._clusters = self._cut(self._recipe.k if is_given else (model.levels[0].k,), None)
        self.n_clusters_ = int(self._clusters.max()) + 1
        self.labels_ = self._clusters[self.leaf_labels_]
        return self

    @available_if(_has_coordinates)
    def predict(self, X: Any) -> np.ndarray:
        """Return each row's cluster: that of its nearest leaf, within its cell if settled."""
        check_is_fitted(self)
        leaves = self._model.leaves
        rows = self._rows(self._validated(X, reset=False))
        centres = rows.assign(leaves.centres, None, self._recipe.threads).centres
        return self._clusters[leaves.leaf_of_centre][centres]

    def cut(
        self, n_clusters: int | str | None = None, distance_threshold: float | None = None
    ) -> np.ndarray:
        """Return the fitted rows' labels under another cut. The estimator does not change."""
        check_is_fitted(self)
        if (n_clusters is None) == (distance_threshold is None):
            raise ConfigError("Pass either n_clusters or distance_threshold.")
        type(self)(n_clusters, distance_threshold=distance_threshold)._validate_params()
        return self._cut(_k_of(n_clusters), distance_threshold)[self.leaf_labels_]

    def plot_dendrogram(
        self, ax: Any = None, *, leaves: int | None = 40, level: int | None = None
    ) -> Any:
        """Draw the top of the tree: at most `leaves` branches, or `level` splits deep."""
        check_is_fitted(self)
        matrix, weights = self._model.linkage_matrix, self._model.leaves.weights
        return plots.plot_dendrogram(matrix, weights, self._clusters, ax, leaves, level)

    @available_if(_has_coordinates)
    def plot_segments(self, ax: Any = None) -> Any:
        """Draw a sample of the fitted rows on the two main components, or the only two features."""
        check_is_fitted(self)
        names = getattr(self, "feature_names_in_", [f"x{n}" for n in range(self.n_features_in_)])
        view = projection.of_block(self._map_sample.block, list(names))
        return plots.plot_segments(
            view, self.labels_[self._map_rows], np.arange(self.n_clusters_), ax
        )

    def _checked_recipe(self) -> Recipe:
        rows_are_leaves = self.connectivity is not None or not _has_coordinates(self)
        clusters = self.n_micro_clusters
        if isinstance(clusters, str):
            clusters = None if rows_are_leaves else USUAL_MICRO_CLUSTERS
        elif clusters is not None and rows_are_leaves:
            raise ConfigError(
                "connectivity and precomputed distances describe rows, not micro-clusters. Leave "
                'n_micro_clusters at "auto", or use n_neighbors for a graph on micro-clusters.'
            )
        graph = self.n_neighbors, self.connectivity
        method = checked_method(
            self.linkage, self.metric, *graph, exact=clusters is None, refine=self.refine is True
        )
        if self.n_clusters is None and self.distance_threshold is None:
            raise ConfigError('Set n_clusters to a number or "auto", or set distance_threshold.')
        k = _k_of(self.n_clusters) if self.distance_threshold is None else None
        if isinstance(k, tuple) and clusters is not None and k[0] > clusters:
            raise ConfigError(
                f"n_clusters={k[0]} needs n_micro_clusters of at least that, or None."
            )
        return Recipe(
            method=method,
            clusters=clusters,
            k=k,
            height=self.distance_threshold,
            refine=self.refine if isinstance(self.refine, str) else bool(self.refine),
            seed=check_random_state(self.random_state).randint(2**31),
            threads=CPU_COUNT,
            allow_fewer=True,
        )

    def _validated(self, X: Any, reset: bool) -> Any:
        """Check names and shape only. Values are checked block by block, which copies nothing."""
        if is_frame(X) and all(X.shape):
            return validate_data(self, X, reset=reset, skip_check_array=True)
        return validate_data(self, X, reset=reset, ensure_all_finite=False)

    def _rows(self, X: Any) -> ArrayRows:
        return ArrayRows(X, unit_rows=self._recipe.method.metric == "cosine")

    def _fit_coordinates(self, X: Any, weights: np.ndarray | None) -> Model:
        rows, rng = self._rows(X), np.random.default_rng(self._recipe.seed)
        self._keep_map_rows(rows, weights, rng)
        size = self._recipe.sample_size(_n_weighted(rows, weights), rows.n_features)
        model = fitting.fit(_sample(rows, weights, size, rng)[0], self._recipe)
        centres, sums = rows.assign(model.leaves.centres, weights, self._recipe.threads)
        self.leaf_labels_ = model.leaves.leaf_of_centre[centres]
        return replace(model, leaves=model.leaves.recounted(sums))

    def _keep_map_rows(
        self, rows: ArrayRows, weights: np.ndarray | None, rng: np.random.Generator
    ) -> None:
        self._map_sample, self._map_rows = _sample(rows, weights, projection.MAP_ROWS, rng)

    def _fit_on_graph(self, X: Any, weights: np.ndarray | None) -> Model:
        """Every row is a leaf, also beside an equal one, as it has its own place in the graph."""
        recipe, rows = self._recipe, self._rows(X)
        self._keep_map_rows(rows, weights, np.random.default_rng(recipe.seed))
        points = checked_block(rows.block(slice(None)), recipe.method.metric).T.copy()
        weights = np.ones(len(points)) if weights is None else weights
        live = weights > 0
        self.leaf_labels_ = (np.cumsum(live) - 1).astype(np.int32)
        leaves = Leaves.of_points(points[live], weights[live])
        if not live.all():
            self.leaf_labels_[~live] = leaves.of_block(points[~live].T)
        graph = self._graph(X, live)
        tree = build_tree(leaves.centroids, leaves.weights, recipe.method, graph, recipe.threads)
        return fitting.of_tree(leaves, tree, recipe)

    def _fit_distances(self, X: Any, weights: np.ndarray | None) -> Model:
        recipe, square = self._recipe, np.asarray(X)
        condensed, n_rows = condensed_copy(square)
        weights = np.ones(n_rows) if weights is None else weights
        live = weights > 0
        self.leaf_labels_ = (np.cumsum(live) - 1).astype(np.int32)
        if not live.all():
            condensed = condensed_copy(square[np.ix_(live, live)])[0]
            self.leaf_labels_[~live] = square[np.ix_(~live, live)].argmin(axis=1)
        leaves = Leaves.of_points(np.empty((live.sum(), 0)), weights[live])
        graph = self._graph(X, live)
        tree = build_tree(condensed, leaves.weights, recipe.method, graph, recipe.threads)
        return fitting.of_tree(leaves, tree, recipe)

    def _graph(self, X: Any, live: np.ndarray) -> np.ndarray | None:
        """Return the edges of `connectivity` between the rows that have weight."""
        if self.connectivity is None:
            return None
        matrix = self.connectivity(X) if callable(self.connectivity) else self.connectivity
        graph = edges.of_connectivity(matrix, len(live))
        return (
            graph
            if live.all()
            else (np.cumsum(live, dtype=np.int32) - 1)[graph[live[graph].all(1)]]
        )

    def _cut(self, k: Any, height: float | None) -> np.ndarray:
        """Return each leaf's cluster."""
        if isinstance(k, tuple) and k[0] > len(self.leaf_labels_):
            raise InputError(f"n_samples={len(self.leaf_labels_)} should be >= n_clusters={k[0]}.")
        if isinstance(k, tuple) and k[0] > self.n_leaves_:
            _warn_too_few(k[0], self.n_leaves_)
        recipe = replace(self._recipe, k=k, height=height)
        return fitting.cut(self._model, recipe, lambda: self._map_sample).segments_at()


def _k_of(n_clusters: int | str | None) -> tuple[int] | KRange | None:
    if n_clusters is None or n_clusters == "auto":
        return None
    return KRange.parse(n_clusters) if isinstance(n_clusters, str) else (int(n_clusters),)


def _warn_too_few(k: int, n_leaves: int) -> None:
    warnings.warn(
        f"n_clusters is {k}, but the tree has only {n_leaves} leaves, so there are {n_leaves} "
        "clusters. Equal rows always share a leaf.",
        ConvergenceWarning,
        stacklevel=4,
    )


def _n_weighted(rows: ArrayRows, weights: np.ndarray | None) -> int:
    return rows.n_rows if weights is None else int(np.count_nonzero(weights))


def _sample(
    rows: ArrayRows, weights: np.ndarray | None, size: int, rng: np.random.Generator
) -> tuple[Sample, np.ndarray]:
    """Return up to `size` of the rows that have weight, and their numbers."""
    n_rows = _n_weighted(rows, weights)
    whole = size >= n_rows
    chosen = np.arange(n_rows) if whole else np.sort(rng.choice(n_rows, size, replace=False))
    if weights is None:
        return Sample(rows.block(chosen), np.ones(len(chosen)), whole), chosen
    chosen = np.flatnonzero(weights)[chosen]
    return Sample(rows.block(chosen), weights[chosen], whole), chosen
