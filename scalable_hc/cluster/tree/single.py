"""Single linkage as a minimum spanning tree, by Boruvka's method. Memory is linear.

In each round, every group of joined points takes its *exit*: the shortest edge to another group.

Each point has a list of its nearest others, and the first of them outside its group is its nearest
there. If it has none left, the last one gives a *floor*, since its distance to the other groups
only grows. It is searched again only if that is below its group's best: in few dimensions by the
k-d tree, and in many by matrix products, exactly or approximately.
"""

from collections.abc import Callable

import numpy as np

from scalable_hc.cluster.neighbours import is_quick_in_full, kdtree, tree_prunes
from scalable_hc.cluster.neighbours.approximate import ApproximateIndex, SearchWorkers
from scalable_hc.cluster.neighbours.exact import ExactIndex
from scalable_hc.cluster.neighbours.kdtree import KDTree, Search, search_from
from scalable_hc.cluster.neighbours.products import NOBODY, Neighbours
from scalable_hc.cluster.tree.distances import row_of, row_offsets
from scalable_hc.cluster.tree.merges import Merges, spanning
from scalable_hc.native.compiling import kernel

# Most edges lead to one of so few neighbours, and those are found once, on all threads.
_LISTED_NEIGHBOURS = 6

_LISTED_IN_MANY_DIMENSIONS = 8
# Parts that an approximate search leaves apart are joined through about so many of their points.
_BRIDGING_POINTS = 4_096

# Given each point's group, and some points: their nearest points of other groups.
type _ExitSearch = Callable[[np.ndarray, np.ndarray], Neighbours]


def merge_single(points: np.ndarray, norm: int, threads: int = 1) -> Merges:
    """Return the merges in order, with heights in the k-d tree's `norm`."""
    if norm == kdtree.SQUARED and not tree_prunes(points):
        return _exact_spanning_tree(points, threads)
    index, n_points = kdtree.build(points, norm), len(points)
    search = kdtree.new_search(index)
    lists = kdtree.neighbours(index, _LISTED_NEIGHBOURS, threads)
    forest = Merges.blank(0)
    while len(forest.heights) < n_points - 1:
        exits = Merges(np.zeros((n_points, 2), np.int64), np.full(n_points, np.inf))
        _take_listed_exits(index.groups, lists, exits)
        floors = lists.costs[:, -1]
        undecided = np.flatnonzero(floors < exits.heights[index.groups[:n_points]])
        likeliest_first = undecided[np.argsort(floors[undecided], kind="stable")]
        _find_exits(index, search, likeliest_first, lists, exits)
        exits = exits.take(np.isfinite(exits.heights)).by_height()
        forest, roots = spanning(Merges.joined([forest, exits]), n_points)
        index = kdtree.regrouped(index, roots)
    return Merges(index.point_of_slot[forest.pairs], forest.heights).by_height()


def merge_single_by_distances(condensed: np.ndarray, n_points: int) -> Merges:
    """Return the edges of the spanning tree in order, by Prim's method."""
    offsets, tree = row_offsets(n_points), Merges.blank(n_points - 1)
    is_outside = np.ones(n_points, bool)
    gaps, partners = np.full(n_points, np.inf), np.zeros(n_points, np.int64)
    newest = 0
    for step in range(n_points - 1):
        is_outside[newest], gaps[newest] = False, np.inf
        to_newest = row_of(condensed, offsets, newest)
        is_nearer = is_outside & (to_newest < gaps)
        gaps[is_nearer], partners[is_nearer] = to_newest[is_nearer], newest
        newest = int(gaps.argmin())
        tree.pairs[step], tree.heights[step] = (partners[newest], newest), gaps[newest]
    return tree.by_height()


@kernel
def _take_listed_exits(groups: np.ndarray, lists: Neighbours, exits: Merges) -> None:
    """Fill in the exits that need no search: a listed neighbour in another group."""
    pairs, costs = exits
    for slot in range(len(lists.points)):
        group = groups[slot]
        for rank in range(lists.points.shape[1]):
            other, cost = lists.points[slot, rank], lists.costs[slot, rank]
            if cost >= costs[group]:
                break
            if other != NOBODY and groups[other] != group:
                pairs[group, 0], pairs[group, 1], costs[group] = slot, other, cost


@kernel
def _find_exits(
    index: KDTree, search: Search, order: np.ndarray, lists: Neighbours, exits: Merges
) -> None:
    """Search from the slots in `order` whose floor is still below their group's exit.

    What is found takes the last place on the list, and so is the new floor.
    """
    pairs, costs = exits
    for slot in order:
        group = index.groups[slot]
        if lists.costs[slot, -1] < costs[group]:
            # Looking further than needed buys a floor that lasts through later rounds.
            other, cost = search_from(index, search, slot, 4 * costs[group])
            lists.points[slot, -1], lists.costs[slot, -1] = other, cost
            if cost < costs[group]:
                pairs[group, 0], pairs[group, 1], costs[group] = slot, other, cost


def _exact_spanning_tree(points: np.ndarray, threads: int) -> Merges:
    """Return the edges of a minimum spanning tree in order, with squared lengths."""
    index, everyone = ExactIndex.of(points), np.arange(len(points))

    def search(groups: np.ndarray, rows: np.ndarray) -> Neighbours:
        return index.regrouped(groups).neighbours(rows, _LISTED_IN_MANY_DIMENSIONS, threads)

    return _forest(search(everyone, everyone), search).by_height()


def approximate_spanning_tree(points: np.ndarray, workers: SearchWorkers) -> tuple[Merges, float]:
    """Return a short spanning tree in order, with squared lengths, and the search's recall.

    Every edge is the true distance of two points. So a cut can fail to join two close points,
    but it never joins two that no chain of close pairs links.
    """
    count = min(_LISTED_IN_MANY_DIMENSIONS, len(points) - 1)
    index, everyone = ApproximateIndex.of(points, count, workers.threads), np.arange(len(points))

    def search(groups: np.ndarray, rows: np.ndarray) -> Neighbours:
        return index.regrouped(groups).neighbours(rows, count, workers)

    lists = search(everyone, everyone)
    recall = index.recall(lists, workers.threads)
    # A pair that only one of its ends has found need not be any group's shortest way out.
    to_nearest = _edges(everyone, lists.points[:, 0], lists.costs[:, 0])
    forest, roots = _shortest(len(points), to_nearest, _forest(lists, search))
    if len(forest.heights) < len(points) - 1:
        forest = _shortest(len(points), forest, bridges(points, roots, workers))[0]
    return forest, recall


def bridges(points: np.ndarray, roots: np.ndarray, workers: SearchWorkers) -> Merges:
    """Return short edges that join the parts, in order. `roots` gives each point's part."""
    spread_out = np.arange(0, len(points), max(4, len(points) // _BRIDGING_POINTS))
    some = np.union1d(roots, spread_out)
    if is_quick_in_full(len(some), points.shape[1]):
        pairs, sq_lengths = _exact_spanning_tree(points[some], workers.threads)
    else:
        pairs, sq_lengths = approximate_spanning_tree(points[some], workers)[0]
    inside = Merges(np.column_stack([some, roots[some]]), np.full(len(some), -1.0))
    joining = spanning(Merges.joined([inside, Merges(some[pairs], sq_lengths)]), len(points))[0]
    return joining.take(joining.heights >= 0)


def _forest(lists: Neighbours, search: _ExitSearch) -> Merges:
    """Join each group to its nearest, until none finds a way out. `lists` is overwritten."""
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


def _exits(lists: Neighbours, groups: np.ndarray, rows: np.ndarray) -> Merges:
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
