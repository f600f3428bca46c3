"""Single linkage as a minimum spanning tree, by Boruvka's method. Memory is linear.

In each round, every group of joined points takes its *exit*: the shortest edge to another group.
"""

import numpy as np

from scalable_hc.core.neighbours import kdtree
from scalable_hc.core.neighbours.choice import tree_prunes
from scalable_hc.core.neighbours.kdtree import KDTree, Search, search_from
from scalable_hc.core.tree.distances import row_of
from scalable_hc.core.tree.merges import Merges, spanning
from scalable_hc.core.tree.pairwise import row_offsets
from scalable_hc.core.tree.wide_single import exact_spanning_tree
from scalable_hc.native.compiling import kernel

# Most edges lead to one of so few neighbours, and those are found once, on all threads.
_LISTED_NEIGHBOURS = 6


def merge_single(points: np.ndarray, norm: int, threads: int = 1) -> Merges:
    """Return the merges in order, with heights in the k-d tree's `norm`."""
    if norm == kdtree.SQUARED and not tree_prunes(points):
        return exact_spanning_tree(points, threads)
    index, n_points = kdtree.build(points, norm), len(points)
    search = kdtree.new_search(index)
    near, near_costs = kdtree.neighbours_and_costs(index, _LISTED_NEIGHBOURS, threads)
    # By slot: its nearest point in another group, where known, and a lower bound on the distance.
    partners, floors = np.full(n_points, -1), np.zeros(n_points)
    forest = Merges.blank(0)
    while len(forest.heights) < n_points - 1:
        exits = Merges(np.zeros((n_points, 2), np.int64), np.full(n_points, np.inf))
        _take_listed_exits(index.groups, near, near_costs, partners, floors, exits)
        undecided = np.flatnonzero(floors < exits.heights[index.groups[:n_points]])
        likeliest_first = undecided[np.argsort(floors[undecided], kind="stable")]
        _find_exits(index, search, likeliest_first, partners, floors, exits)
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
def _take_listed_exits(
    groups: np.ndarray,
    near: np.ndarray,
    near_costs: np.ndarray,
    partners: np.ndarray,
    floors: np.ndarray,
    exits: Merges,
) -> None:
    """Fill in the exits that need no search: a partner or a listed neighbour in another group."""
    pairs, costs = exits
    for slot in range(len(near)):
        group = groups[slot]
        if partners[slot] < 0 or groups[partners[slot]] == group:
            partners[slot] = -1
            for rank in range(near.shape[1]):
                floors[slot] = max(floors[slot], near_costs[slot, rank])
                if near[slot, rank] >= 0 and groups[near[slot, rank]] != group:
                    partners[slot] = near[slot, rank]
                    break
        if partners[slot] >= 0 and floors[slot] < costs[group]:
            pairs[group, 0], pairs[group, 1], costs[group] = slot, partners[slot], floors[slot]


@kernel
def _find_exits(
    index: KDTree,
    search: Search,
    order: np.ndarray,
    partners: np.ndarray,
    floors: np.ndarray,
    exits: Merges,
) -> None:
    """Find the shortest edge out of each group.

    A point's distance to the other groups only grows. `floors` keeps a lower bound on it, which
    is exact while the point's partner is outside its group, so most points need no new search.
    """
    pairs, costs = exits
    groups = index.groups
    for slot in order:
        group = groups[slot]
        if floors[slot] >= costs[group]:
            continue
        if partners[slot] < 0 or groups[partners[slot]] == group:
            # Looking further than needed buys a floor that lasts through later rounds.
            search_from(index, search, slot, 4 * costs[group])
            partners[slot], floors[slot] = search.slots[0], search.costs[0]
        if floors[slot] < costs[group]:
            pairs[group, 0], pairs[group, 1], costs[group] = slot, partners[slot], floors[slot]
