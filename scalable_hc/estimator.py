"""The scikit-learn face of `fit.py`."""

import warnings
from numbers import Integral, Real
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator, ClusterMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_random_state
from sklearn.utils._param_validation import Interval, StrOptions
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted, validate_data

from scalable_hc import limits
from scalable_hc.array_rows import ArrayRows, is_frame
from scalable_hc.config.methods import USUAL_MICRO_CLUSTERS
from scalable_hc.core.fit import Plan, Sample, fit, grow, k_of, sample_size
from scalable_hc.core.micro.centres import Centres
from scalable_hc.core.micro.scan import Nearest
from scalable_hc.core.micro.sums import CentreSums
from scalable_hc.core.tree import edges
from scalable_hc.core.tree.build import build_tree
from scalable_hc.core.tree.cut import largest_first, segment_of_leaf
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
    n_clusters : int, "auto" or None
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
    refine : bool
        Improve the cut by k-means. The clusters then become the leaves.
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
        "n_clusters": [Interval(Integral, 1, None, closed="left"), StrOptions({"auto"}), None],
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
        "refine": ["boolean"],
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
        refine: bool = False,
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
        plan = self._plan()
        X = self._validated(X, reset=True)
        weights = None if sample_weight is None else checked_weights(sample_weight, X.shape[0])
        if plan.method.metric == "precomputed":
            tree = self._fit_distances(X, weights, plan)
        else:
            self._leaves, tree = self._fit_coordinates(X, weights, plan)
            self._leaf_weights = self._leaves.weights
        self.linkage_matrix_, self.n_connected_components_ = tree
        self.children_ = tree.matrix[:, :2].astype(np.intp)
        self.distances_ = tree.matrix[:, 2].copy()
        self.n_leaves_ = len(tree.matrix) + 1
        if self.refine and plan.k is None:  # The threshold or "auto" has decided the leaves.
            self._clusters = self._cut(self.n_leaves_, None)
        else:
            self._clusters = self._cut(*self._cut_asked())
        self.n_clusters_ = int(self._clusters.max()) + 1
        self.labels_ = self._clusters[self.leaf_labels_]
        return self

    @available_if(_has_coordinates)
    def predict(self, X: Any) -> np.ndarray:
        """Return the cluster of the leaf nearest to each row."""
        check_is_fitted(self)
        rows = ArrayRows(self._validated(X, reset=False), self._unit_rows)
        nearest = rows.assign(self._leaves.centres, summed=False)[0]
        return self._clusters[self._leaves.leaf_of_centre][nearest]

    def cut(
        self, n_clusters: int | str | None = None, distance_threshold: float | None = None
    ) -> np.ndarray:
        """Return the fitted rows' labels under another cut. The estimator does not change."""
        check_is_fitted(self)
        if (n_clusters is None) == (distance_threshold is None):
            raise ConfigError("Pass either n_clusters or distance_threshold.")
        type(self)(n_clusters, distance_threshold=distance_threshold)._validate_params()
        return self._cut(n_clusters, distance_threshold)[self.leaf_labels_]

    def plot_dendrogram(
        self, ax: Any = None, *, leaves: int | None = 40, level: int | None = None
    ) -> Any:
        """Draw the top of the tree: at most `leaves` branches, or `level` splits deep."""
        check_is_fitted(self)
        matrix, weights = self.linkage_matrix_, self._leaf_weights
        return plots.plot_dendrogram(matrix, weights, self._clusters, ax, leaves, level)

    @available_if(_has_coordinates)
    def plot_segments(self, ax: Any = None) -> Any:
        """Draw a sample of the fitted rows on the two main components, or the only two features."""
        check_is_fitted(self)
        names = getattr(self, "feature_names_in_", [f"x{n}" for n in range(self.n_features_in_)])
        view = projection.of_block(self._map_block, list(names))
        return plots.plot_segments(
            view, self.labels_[self._map_rows], np.arange(self.n_clusters_), ax
        )

    def _cut_asked(self) -> tuple[int | str | None, float | None]:
        if self.distance_threshold is not None:
            return None, self.distance_threshold
        if self.n_clusters is None:
            raise ConfigError('Set n_clusters to a number or "auto", or set distance_threshold.')
        return self.n_clusters, None

    def _plan(self) -> Plan:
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
            self.linkage, self.metric, *graph, exact=clusters is None, refine=self.refine
        )
        k, height = self._cut_asked()
        if isinstance(k, int | np.integer) and clusters is not None and k > clusters:
            raise ConfigError(f"n_clusters={k} needs n_micro_clusters of at least that, or None.")
        seed = check_random_state(self.random_state).randint(2**31)
        ks = None if k is None or isinstance(k, str) else (int(k),)
        return Plan(method, clusters, ks, height, self.refine, seed, CPU_COUNT, allow_fewer=True)

    def _validated(self, X: Any, reset: bool) -> Any:
        """Check names and shape only. Values are checked block by block, which copies nothing."""
        if is_frame(X) and all(X.shape):
            return validate_data(self, X, reset=reset, skip_check_array=True)
        return validate_data(self, X, reset=reset, ensure_all_finite=False)

    def _fit_coordinates(self, X: Any, weights: np.ndarray | None, plan: Plan) -> Any:
        self._unit_rows = plan.method.metric == "cosine"
        rows, rng = ArrayRows(X, self._unit_rows), np.random.default_rng(plan.seed)
        self._map_rows = rng.choice(rows.n_rows, min(rows.n_rows, projection.MAP_ROWS), False)
        self._map_block = rows.block(self._map_rows)
        if self.connectivity is not None:
            block = checked_block(rows.block(slice(None)), plan.method.metric)
            weights = np.ones(rows.n_rows) if weights is None else weights
            nearest = np.arange(rows.n_rows, dtype=np.int32)
            sums = CentreSums.of(
                block, weights, Nearest(nearest, np.zeros(len(nearest))), len(nearest)
            )
            centres = Centres(np.ascontiguousarray(block.T), exact=True)
            model = grow(centres, sums, plan, self._graph(X, weights > 0)).model
        else:

            def assign(centres: Centres) -> CentreSums:
                nonlocal nearest
                nearest, sums = rows.assign(centres, weights)
                return sums

            model = fit(_sample(rows, weights, plan, rng), assign, plan).model
        self.leaf_labels_ = model.leaves.leaf_of_centre[nearest]
        return model.leaves, model.tree

    def _fit_distances(self, X: Any, weights: np.ndarray | None, plan: Plan) -> Any:
        square = np.asarray(X)
        condensed, n_rows = condensed_copy(square)
        weights = np.ones(n_rows) if weights is None else weights
        live = weights > 0
        self.leaf_labels_ = (np.cumsum(live) - 1).astype(np.int32)
        if not live.all():
            condensed = condensed_copy(square[np.ix_(live, live)])[0]
            self.leaf_labels_[~live] = square[np.ix_(~live, live)].argmin(axis=1)
        self._leaf_weights = weights[live]
        return build_tree(
            condensed, self._leaf_weights, plan.method, self._graph(X, live), plan.threads
        )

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

    def _cut(self, n_clusters: int | str | None, height: float | None) -> np.ndarray:
        """Return each leaf's cluster."""
        matrix = self.linkage_matrix_
        k = k_of(matrix, height) if isinstance(n_clusters, str | None) else n_clusters
        if k > len(self.leaf_labels_):
            raise InputError(f"n_samples={len(self.leaf_labels_)} should be >= n_clusters={k}.")
        if k > self.n_leaves_:
            _warn_too_few(k, self.n_leaves_)
        positions = segment_of_leaf(matrix, min(k, self.n_leaves_))
        return largest_first(np.bincount(positions, self._leaf_weights))[positions]


def _warn_too_few(k: int, n_leaves: int) -> None:
    warnings.warn(
        f"n_clusters is {k}, but the tree has only {n_leaves} leaves, so there are {n_leaves} "
        "clusters. Equal rows always share a leaf.",
        ConvergenceWarning,
        stacklevel=4,
    )


def _sample(
    rows: ArrayRows, weights: np.ndarray | None, plan: Plan, rng: np.random.Generator
) -> Sample:
    weighted = None if weights is None else np.flatnonzero(weights)
    n_rows = rows.n_rows if weighted is None else len(weighted)
    size = sample_size(plan, n_rows, rows.n_features)
    chosen = np.arange(size) if size == n_rows else np.sort(rng.choice(n_rows, size, False))
    if weights is None or weighted is None:
        return Sample(rows.block(chosen), np.ones(size), size == n_rows)
    return Sample(rows.block(weighted[chosen]), weights[weighted[chosen]], size == n_rows)
