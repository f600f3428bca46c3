"""Lengthens the edges of thinly spread leaves, so that noise is no bridge between dense shapes.

A leaf's *reach* is how far it must look to find the weight of `smoothing` average leaves besides
one of its own. An edge is then as long as the reach of either end, if that is more than its own
length. With equal weights this is the mutual reachability distance of Campello, Moulavi and
Sander (2013).
"""

import numpy as np

from scalable_hc.core.neighbours.nearest import nearest_others
from scalable_hc.core.tree import distances, edges
from scalable_hc.core.tree.merges import Merges, spanning
from scalable_hc.core.tree.method import Method

# Light leaves have light neighbours, so more of those are needed.
_SEARCHED_PER_NEEDED = 3
_ROUNDED_DOWN = 1 - 1e-9


def smoothed(
    tree: Merges,
    graph: np.ndarray | None,
    points: np.ndarray,
    weights: np.ndarray,
    method: Method,
    threads: int,
) -> Merges:
    """Return the shortest spanning tree under the longer edges, shortest edge first.

    It chooses among the edges of `graph`, or of the graph of `method.neighbors`. With neither,
    it chooses among the edges of `tree`, the plain spanning tree, and those between near leaves.
    """
    assert method.smoothing
    n_leaves, metric, smoothing = len(weights), method.metric, method.smoothing
    norm = distances.NORMS[metric]
    count = min(_SEARCHED_PER_NEEDED * smoothing, n_leaves - 1)
    near = nearest_others(points, count, threads, norm)
    held = weights[:, None] + np.cumsum(weights[near], axis=1)
    needed = (smoothing + 1) * weights.mean() * _ROUNDED_DOWN
    furthest_rank = np.count_nonzero(held < needed, axis=1).clip(max=count - 1)
    leaves = np.arange(n_leaves)
    to_furthest = np.column_stack([leaves, near[leaves, furthest_rank]])
    reach = distances.along_edges(points, to_furthest, metric)

    if graph is None and method.neighbors is not None:
        n_neighbours = min(method.neighbors, n_leaves - 1)
        graph = edges.of_neighbours(nearest_others(points, n_neighbours, threads, norm))
    elif graph is None:
        graph = np.concatenate([tree.pairs, edges.of_neighbours(near)])
    lengths = distances.along_edges(points, graph, metric)
    heights = np.maximum(lengths, reach[graph].max(axis=1))
    # All edges within a leaf's reach tie, and the truly shortest of them comes first.
    order = np.lexsort([lengths, heights])
    return spanning(Merges(graph[order], heights[order]), n_leaves)[0]
