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

# Light leaves have light neighbours, so more of those are needed.
_SEARCHED_PER_NEEDED = 3
_ROUNDED_DOWN = 1 - 1e-9


def smoothed(
    tree: Merges,
    graph: np.ndarray | None,
    points: np.ndarray,
    weights: np.ndarray,
    metric: str,
    smoothing: int,
    threads: int,
) -> Merges:
    """Return the shortest spanning tree under the longer edges, shortest edge first.

    It chooses among the edges of `graph`, or else those of `tree` and between near leaves.
    """
    n_leaves = len(weights)
    count = min(_SEARCHED_PER_NEEDED * smoothing, n_leaves - 1)
    near = nearest_others(points, count, threads, distances.NORMS[metric])
    held = weights[:, None] + np.cumsum(weights[near], axis=1)
    needed = (smoothing + 1) * weights.mean() * _ROUNDED_DOWN
    furthest_rank = np.count_nonzero(held < needed, axis=1).clip(max=count - 1)
    leaves = np.arange(n_leaves)
    to_furthest = np.column_stack([leaves, near[leaves, furthest_rank]])
    reach = distances.along_edges(points, to_furthest, metric)

    if graph is None:
        graph = np.concatenate([tree.pairs, edges.of_neighbors(near)])
    lengths = distances.along_edges(points, graph, metric)
    heights = np.maximum(lengths, reach[graph].max(axis=1))
    # All edges within a leaf's reach tie, and the truly shortest of them comes first.
    order = np.lexsort([lengths, heights])
    return spanning(Merges(graph[order], heights[order]), n_leaves)[0]
