"""Merging with no graph, where any two clusters may join: the algorithm for each linkage."""

import numpy as np

from scalable_hc.core.tree import distances
from scalable_hc.core.tree.divisive import split_down
from scalable_hc.core.tree.means import merge_closest, merge_ward
from scalable_hc.core.tree.measuring import condensed_distances
from scalable_hc.core.tree.merges import Merges
from scalable_hc.core.tree.method import Method
from scalable_hc.core.tree.pairwise import merge_pairwise
from scalable_hc.core.tree.single import merge_single, merge_single_by_distances


def merge_freely(points: np.ndarray, weights: np.ndarray, method: Method, threads: int) -> Merges:
    """Return all merges in order. For Genie they are the spanning tree's edges, shortest first."""
    builder = method.traits.builder if method.metric in distances.NORMS else "all pairs"
    return _BUILDERS[builder](points, weights, method, threads)


def _by_all_pairs(points: np.ndarray, weights: np.ndarray, method: Method, threads: int) -> Merges:
    condensed = condensed_distances(points, weights, method, threads)
    if method.traits.evens_sizes:
        return merge_single_by_distances(condensed, len(weights))
    return merge_pairwise(condensed, weights, method.rule, method.traits.ignores_weights)


def _by_spanning_tree(
    points: np.ndarray, weights: np.ndarray, method: Method, threads: int
) -> Merges:
    pairs, lengths = merge_single(points, distances.NORMS[method.metric], threads)
    return Merges(pairs, distances.from_norm(lengths, method.metric))


def _by_chains(points: np.ndarray, weights: np.ndarray, method: Method, threads: int) -> Merges:
    return merge_ward(distances.near_origin(points), weights, threads)


def _by_closest_means(
    points: np.ndarray, weights: np.ndarray, method: Method, threads: int
) -> Merges:
    ignore_weights = method.traits.ignores_weights
    return merge_closest(distances.near_origin(points), weights, ignore_weights, threads)


def _by_splits(points: np.ndarray, weights: np.ndarray, method: Method, _: int) -> Merges:
    return split_down(distances.near_origin(points), weights)


# Each takes the points, their weights, the method and a number of threads.
_BUILDERS = {
    "all pairs": _by_all_pairs,
    "spanning tree": _by_spanning_tree,
    "chains": _by_chains,
    "closest means": _by_closest_means,
    "splits": _by_splits,
}
