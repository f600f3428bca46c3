"""The scikit-learn face of the clustering that the commands fit."""

import os
import warnings
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, replace
from functools import cached_property
from typing import Any, Literal, Self

import numpy as np
from sklearn.base import (
    BaseEstimator,
    ClassNamePrefixFeaturesOutMixin,
    ClusterMixin,
    TransformerMixin,
)
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted, validate_data

from scalable_hc.cluster import cuts, fit
from scalable_hc.cluster.clustering import Clustering
from scalable_hc.cluster.min_share import with_min_share
from scalable_hc.cluster.oddness import OUTLIER
from scalable_hc.cluster.options import USUAL_GINI_THRESHOLD
from scalable_hc.cluster.tree.merges import over_rows
from scalable_hc.errors import ConfigError, InputError
from scalable_hc.estimator import fitting
from scalable_hc.estimator.fitting import ArrayRows, is_frame
from scalable_hc.estimator.parameters import recipe_of, threads_of, where_to_cut
from scalable_hc.hierarchy import (
    checked_weights,
    condensed_copy,
    in_memory,
    is_precomputed,
    warn_if_distances,
    warn_of_parts,
)
from scalable_hc.report import plots

_MADE_ON_FIRST_USE = ("linkage_matrix_", "children_")


def _has_coordinates(estimator: HierarchicalClustering) -> bool:
    return not (is_precomputed(estimator.metric) or callable(estimator.metric))


@dataclass(eq=False, repr=False)
class HierarchicalClustering(
    ClassNamePrefixFeaturesOutMixin, TransformerMixin, ClusterMixin, BaseEstimator
):
    """Hierarchical clustering of any number of rows, on micro-clusters or on the rows themselves.

    As in scikit-learn, nothing is scaled and nothing may be missing. Rows can be sparse.

    Parameters
    ----------
    n_clusters : int, "auto", a range such as "5..8", or None
        The clusters to cut the tree into. `distance_threshold`, if given, takes its place.
    linkage : str
        "ward", "average", "complete", "single", "weighted", "centroid", "median", "divisive" or
        "genie". "auto" takes Ward, Genie or single, whichever keeps near rows together best.
    metric : str or callable
        "euclidean" or "cosine". Linkages that do not work on means also take any SciPy metric,
        "precomputed", or a function: of two rows, or from all rows to their square distances.
    distance_threshold : float or None
        Undo as many final merges as there are heights of at least this. It holds for the rows,
        or else is refused.
    n_micro_clusters : int, "auto" or None
        None builds the exact tree. "auto" is 512, or 4,096 for Genie, and at least twice
        `n_clusters`; but it is the exact tree where the other parameters need that.
    n_neighbors : int or None
        Merge only along the leaves' nearest-neighbour graph.
    search : "auto", "exact" or "approximate"
        How that graph is found, or single linkage's spanning tree. "auto" approximates for many
        wide rows, given `n_neighbors` or `distance_threshold`.
    connectivity : sparse matrix, array, callable or None
        Merge only along this graph of the rows. Equal rows then stay separate leaves.
    gini_threshold : float
        For Genie: how uneven the clusters' weights may get, from 0 to 1.
    smoothing : int or "auto"
        For Genie: a leaf is no nearer to any other than to this many of its neighbours, which
        keeps noise from joining shapes. "auto" is 2 on micro-clusters and 0 on the rows.
    refine : bool or "auto"
        Settle the cut into cells with straight borders. "auto" does for Ward on micro-clusters,
        with no graph and no threshold.
    min_share : float
        No cluster holds less than this share of the weight.
    outliers : float or "auto"
        The oddest rows, up to this share of the weight, get the label -1 and shape nothing. "auto"
        takes the rows that are far out, and any noise between the clusters.
    compute_distances, compute_full_tree : bool or "auto"
        Taken as scikit-learn takes them. The whole tree and its heights are always there.
    n_jobs : int or None
        The number of threads, which does not change the result. None and -1 mean all cores.
    random_state : int, RandomState or None

    Attributes
    ----------
    labels_ : int32 (rows,)
        Each row's cluster, numbered from the heaviest, or -1 for an outlier.
    oddness_ : float32 (rows,)
        How far each row is from the nearest crowd of rows. The median row has 1.
    cluster_centers_ : (clusters, features)
        The weighted mean of each cluster's rows; under cosine, of its unit rows.
    children_, distances_, linkage_matrix_ : arrays of rows - 1 merges
        The tree over the rows, made on first use. The rows of a micro-cluster join at height 0.
    micro_labels_, micro_linkage_matrix_ : int32 (rows,) and (micro-clusters - 1, 4)
        Each row's micro-cluster, and the tree over those. On the exact tree, a micro-cluster is
        a distinct row.
    linkage_, linkage_reason_ : str
        The linkage that was used, and why "auto" chose it (or else None).
    n_clusters_, n_micro_clusters_, n_connected_components_ : int
    recall_ : float or None
        The share of true neighbours that an approximate search found, on a sample.
    n_leaves_ : int
        The leaves of `children_`, which are the rows.
    """

    n_clusters: int | str | None = 8
    _: KW_ONLY
    linkage: str = "ward"
    metric: str | Callable[..., float] = "euclidean"
    distance_threshold: float | None = None
    n_micro_clusters: int | str | None = "auto"
    n_neighbors: int | None = None
    search: str = "auto"
    connectivity: Any = None
    gini_threshold: float = USUAL_GINI_THRESHOLD
    smoothing: int | Literal["auto"] = "auto"
    refine: bool | Literal["auto"] = "auto"
    min_share: float = 0.0
    outliers: float | Literal["auto"] = 0.0
    compute_distances: bool = True
    compute_full_tree: bool | Literal["auto"] = "auto"
    n_jobs: int | None = None
    random_state: Any = 0

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = tags.input_tags.positive_only = is_precomputed(self.metric)
        tags.input_tags.sparse = not is_precomputed(self.metric)
        if not _has_coordinates(self):
            tags.transformer_tags = None
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "labels_")

    def __getstate__(self) -> dict[str, Any]:
        state = super().__getstate__()
        return {name: state[name] for name in state if name not in _MADE_ON_FIRST_USE}

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Build the tree and cut it. A row of weight w acts as w equal rows."""
        for of_earlier_fit in ("labels_", "cluster_centers_", "oddness_", *_MADE_ON_FIRST_USE):
            self.__dict__.pop(of_earlier_fit, None)
        X = self._validated(X, reset=True)
        rows = ArrayRows(X, str(self.metric).strip().lower() == "cosine", threads_of(self.n_jobs))
        if sample_weight is not None:
            rows.weigh(checked_weights(sample_weight, rows.n_rows))
        self._recipe = recipe_of(self.get_params(deep=False), rows.n_with_weight)
        self._model, self.micro_labels_ = self._fit_tree(X, rows)
        if self.connectivity is not None:
            warn_of_parts(self._model.tree.parts)

        # The fit saw only a sample. Cutting again numbers the clusters by their weight in all rows.
        k = self._recipe.k if isinstance(self._recipe.k, tuple) else (self._model.levels[0].k,)
        self._model = self._cut(k, None)
        self._set_attributes()
        return self

    @cached_property
    def linkage_matrix_(self) -> np.ndarray:
        check_is_fitted(self)
        return over_rows(self.micro_linkage_matrix_, self.micro_labels_)

    @cached_property
    def children_(self) -> np.ndarray:
        return self.linkage_matrix_[:, :2].astype(np.intp)

    @property
    def distances_(self) -> np.ndarray:
        return self.linkage_matrix_[:, 2]

    @available_if(_has_coordinates)
    def predict(self, X: Any) -> np.ndarray:
        """Return each row's cluster: that of its nearest leaf, within its cell if settled."""
        rows = self._new_rows(X)
        clusters = self._clusters_of(rows)
        if self._recipe.outliers:
            clusters[self._oddness.is_over(rows.oddness(self._oddness))] = OUTLIER
        return clusters

    @available_if(_has_coordinates)
    def score_samples(self, X: Any) -> np.ndarray:
        """Return minus each row's distance to its cluster's centre: higher is more typical."""
        rows = self._new_rows(X)
        return -rows.distances_to(self.cluster_centers_, self._clusters_of(rows))

    def transform(self, X: Any) -> np.ndarray:
        """Return each row's Euclidean distance to each cluster's centre, as (rows, clusters)."""
        return self._new_rows(X).distances_to_each(self.cluster_centers_)

    def cut(
        self, n_clusters: int | str | None = None, distance_threshold: float | None = None
    ) -> np.ndarray:
        """Return the fitted rows' labels under another cut. The estimator does not change."""
        check_is_fitted(self)
        if (n_clusters is None) == (distance_threshold is None):
            raise ConfigError("Pass either n_clusters or distance_threshold.")
        model = self._cut(*where_to_cut(n_clusters, distance_threshold))
        return self._labels_under(model)

    def plot_dendrogram(
        self,
        ax: Any = None,
        *,
        leaves: int | None = 40,
        level: int | None = None,
        labels: Any = None,
    ) -> Any:
        """Draw the top of the tree: at most `leaves` branches, or `level` splits deep.

        `labels` has a text for each row, or maps clusters to names.
        """
        check_is_fitted(self)
        return plots.plot_dendrogram(
            self._model, ax, leaves, level, labels, lambda: self.micro_labels_
        )

    @available_if(_has_coordinates)
    def plot_profiles(self, ax: Any = None) -> Any:
        """Draw the clusters' means as a heat map beside the tree, in the most telling features."""
        check_is_fitted(self)
        means, deviations = self.cluster_centers_, self._kept.block.std(axis=1)
        by_position = means[self._model.levels[0].ids]
        return plots.plot_profiles(
            self._model, plots.Means(self._names, by_position, deviations), ax
        )

    @available_if(_has_coordinates)
    def plot_segments(self, ax: Any = None) -> Any:
        """Draw a sample of the fitted rows on the two main components, or the only two features."""
        check_is_fitted(self)
        view = plots.project(self._kept.block, self._names)
        labels = self.labels_[self._kept_rows]
        return plots.plot_segments(view, labels, np.arange(self.n_clusters_), ax)

    @property
    def _names(self) -> list[str]:
        numbered = (f"x{n}" for n in range(self.n_features_in_))
        return list(getattr(self, "feature_names_in_", numbered))

    def _validated(self, X: Any, reset: bool) -> Any:
        """Check names and shape only. Values are checked block by block, which copies nothing."""
        if isinstance(X, str | os.PathLike):
            raise InputError("The estimator takes rows in memory. For files, use scalable_hc.run.")
        X = in_memory(X, self.metric)
        if is_frame(X) and all(X.shape):
            return validate_data(self, X, reset=reset, skip_check_array=True)
        return validate_data(self, X, reset=reset, accept_sparse="csr", ensure_all_finite=False)

    def _new_rows(self, X: Any) -> ArrayRows:
        check_is_fitted(self)
        unit_rows = self._recipe.method.metric == "cosine"
        return ArrayRows(self._validated(X, reset=False), unit_rows, threads_of(self.n_jobs))

    def _fit_tree(self, X: Any, rows: ArrayRows) -> fitting.Fitted:
        recipe, everyone = self._recipe, slice(None)
        graph = self.connectivity(X) if callable(self.connectivity) else self.connectivity
        if not _has_coordinates(self):
            given = rows.block(everyone).T if callable(self.metric) else np.asarray(X)
            distances = condensed_copy(given, self.metric)[0]
            return fitting.on_every_row(distances, rows.weights, graph, recipe)
        if rows.n_rows == rows.n_features:
            warn_if_distances(rows.block(everyone).T)

        sample = fitting.sample_for_oddness(rows, recipe)
        if recipe.outliers:  # They get no weight, and so shape nothing.
            self._oddness = fit.oddness_with_limit(sample, recipe)
            self.oddness_ = rows.oddness(self._oddness)
            rows.weigh(np.where(self._oddness.is_over(self.oddness_), 0, rows.weights))
        rng = np.random.default_rng(recipe.seed)
        # These rows are drawn on the map, and choose k for a later cut.
        self._kept_rows = rows.choice(plots.MAP_ROWS, rng)
        self._kept = rows.sample(self._kept_rows)
        if graph is None:
            model, leaf_of_row = fitting.on_sample(rows, recipe, rng)
        else:
            points = rows.block(everyone).T.copy()
            model, leaf_of_row = fitting.on_every_row(points, rows.weights, graph, recipe)
        if not recipe.outliers:
            self.oddness_ = rows.oddness(fit.oddness_for(model, sample, recipe))
        return model, leaf_of_row

    def _set_attributes(self) -> None:
        model = self._model
        self.labels_ = self._labels_under(model)
        self.micro_linkage_matrix_ = model.linkage_matrix
        self.linkage_, self.linkage_reason_ = model.method.linkage, model.why_linkage
        self.n_clusters_ = self._n_features_out = model.levels[0].k
        self.n_micro_clusters_ = len(model.leaves)
        self.n_leaves_ = len(self.labels_)
        self.n_connected_components_ = model.tree.parts
        self.recall_ = model.tree.recall
        if _has_coordinates(self):
            self.cluster_centers_ = model.leaves.means(model.segments_at())

    def _labels_under(self, model: Clustering) -> np.ndarray:
        labels = model.segments_at()[self.micro_labels_]
        if self._recipe.outliers:
            labels[self._oddness.is_over(self.oddness_)] = OUTLIER
        return labels

    def _clusters_of(self, rows: ArrayRows) -> np.ndarray:
        leaves = self._model.leaves
        cluster_of_centre = self._model.segments_at()[leaves.leaf_of_centre]
        return cluster_of_centre[rows.nearest(leaves.centres)]

    def _cut(self, k: Any, height: float | None) -> Clustering:
        n_rows, n_leaves = len(self.micro_labels_), len(self._model.leaves)
        if isinstance(k, tuple) and k[0] > n_rows:
            raise InputError(f"n_samples={n_rows} should be >= n_clusters={k[0]}.")
        if isinstance(k, tuple) and k[0] > n_leaves:
            warnings.warn(
                f"n_clusters is {k[0]}, but the tree has only {n_leaves} leaves, so there are "
                f"{n_leaves} clusters. Equal rows always share a leaf.",
                ConvergenceWarning,
                stacklevel=3,
            )
        recipe = replace(self._recipe, k=k, height=height)
        return with_min_share(cuts.cut(self._model, recipe, lambda: self._kept), recipe)


# `set_output` wraps these as the class is made, which would undo a decorator in its body.
for _name in ("transform", "fit_transform"):
    _method = getattr(HierarchicalClustering, _name)
    setattr(HierarchicalClustering, _name, available_if(_has_coordinates)(_method))
