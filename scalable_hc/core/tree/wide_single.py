"""The spanning tree in many dimensions, by Boruvka's method on lists of nearest points."""

from collections.abc import Callable

import numpy as np

from scalable_hc.core.neighbours.approximate import ApproximateIndex, Workers
from scalable_hc.core.neighbours.choice import is_quick_in_full
from scalable_hc.core.neighbours.exact import ExactIndex
from scalable_hc.core.neighbours.products import NOBODY, Found
from scalable_hc.core.tree.merges import Merges, spanning

_LISTED = 8
# Parts that an approximate search leaves apart are joined through about so many of their points.
_BRIDGING_POINTS = 4_096

# Given each point's group, and some points: their nearest points of other groups.
Search = Callable[[np.ndarray, np.ndarray], Found]


def exact_spanning_tree(points: np.ndarray, threads: int) -> Merges:
    """Return the edges of a minimum spanning tree in order, with squared lengths."""
    index, everyone = ExactIndex.of(points), np.arange(len(points))

    def search(groups: np.ndarray, rows: np.ndarray) -> Found:
        return index.regrouped(groups).neighbours(rows, _LISTED, threads)

    return _forest(search(everyone, everyone), search).by_height()


def approximate_spanning_tree(points: np.ndarray, workers: Workers) -> tuple[Merges, float]:
    """Return a short spanning tree in order, with squared lengths, and the search's recall.

    Every edge is the true distance of two points. So a cut can fail to join two close points,
    but it never joins two that no chain of close pairs links.
    """
    count = min(_LISTED, len(points) - 1)
    index, everyone = ApproximateIndex.of(points, count, workers.threads), np.arange(len(points))

    def search(groups: np.ndarray, rows: np.ndarray) -> Found:
        return index.regrouped(groups).neighbours(rows, count, workers)

    lists = search(everyone, everyone)
    recall = index.recall(lists, workers.threads)
    # A pair that only one of its ends has found need not be any group's shortest way out.
    to_nearest = _edges(everyone, lists.points[:, 0], lists.costs[:, 0])
    forest, roots = _shortest(len(points), to_nearest, _forest(lists, search))
    if len(forest.heights) < len(points) - 1:
        forest = _shortest(len(points), forest, bridges(points, roots, workers))[0]
    return forest, recall


def bridges(points: np.ndarray, roots: np.ndarray, workers: Workers) -> Merges:
    """Return short edges that join the parts, in order. `roots` gives each point's part."""
    spread_out = np.arange(0, len(points), max(4, len(points) // _BRIDGING_POINTS))
    some = np.union1d(roots, spread_out)
    if is_quick_in_full(len(some), points.shape[1]):
        pairs, sq_lengths = exact_spanning_tree(points[some], workers.threads)
    else:
        pairs, sq_lengths = approximate_spanning_tree(points[some], workers)[0]
    inside = Merges(np.column_stack([some, roots[some]]), np.full(len(some), -1.0))
    joining = spanning(Merges.joined([inside, Merges(some[pairs], sq_lengths)]), len(points))[0]
    return joining.take(joining.heights >= 0)


def _forest(lists: Found, search: Search) -> Merges:
    """Join each group to its nearest, until none finds a way out. `lists` is overwritten.

    A point's first listed neighbour outside its group is its nearest there. If it has none left,
    the last one gives a floor, and it is searched again only if that is below its group's best.
    """
    n_points = len(lists.points)
    forest, groups = Merges.blank(0), np.arange(n_points)
    while len(forest.heights) < n_points - 1:
        # The largest group would cost most to search, and the others find it anyway.
        rows = np.flatnonzero(groups != np.bincount(groups).argmax())
        exits = _exits(lists, groups, rows)
        shortest = np.full(n_points, np.inf)
        np.minimum.at(shortest, groups[exits.pairs[:, 0]], exits.heights)
        unsure = rows[lists.costs[rows, -1] < shortest[groups[rows]]]
        if len(unsure):
            lists.points[unsure], lists.costs[unsure] = search(groups, unsure)
            exits = Merges.joined([exits, _exits(lists, groups, unsure)])
            np.minimum.at(shortest, groups[exits.pairs[:, 0]], exits.heights)
        if not len(exits.heights):
            break
        exits = exits.take(exits.heights == shortest[groups[exits.pairs[:, 0]]])
        forest, groups = spanning(Merges.joined([forest, exits.by_height()]), n_points)
    return forest


def _exits(lists: Found, groups: np.ndarray, rows: np.ndarray) -> Merges:
    """Return the edge to the first listed point of another group, for the `rows` that have one."""
    listed = lists.points[rows]
    is_outside = (groups[listed] != groups[rows, None]) & (listed != NOBODY)
    has_exit = is_outside.any(axis=1)
    rows, ranks = rows[has_exit], is_outside.argmax(axis=1)[has_exit]
    return _edges(rows, lists.points[rows, ranks], lists.costs[rows, ranks])


def _edges(starts: np.ndarray, ends: np.ndarray, sq_lengths: np.ndarray) -> Merges:
    return Merges(np.column_stack([starts, ends]), sq_lengths).take(ends != NOBODY)


def _shortest(n_points: int, *edges: Merges) -> tuple[Merges, np.ndarray]:
    """Return the minimum spanning forest of some edges in order, and each point's root."""
    return spanning(Merges.joined(list(edges)).by_height(), n_points)
