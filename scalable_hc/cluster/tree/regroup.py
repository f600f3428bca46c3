"""Changes a tree as little as it takes for given groups of leaves to be one of its cuts."""

import numpy as np

from scalable_hc.cluster.tree.build import Tree
from scalable_hc.cluster.tree.cut import Subtrees
from scalable_hc.cluster.tree.merges import Merges, linkage_matrix, spanning

# Merges that were moved lie this far apart, so that a cut by height can tell them apart too.
_HEIGHT_STEP = 1e-6


def regrouped(
    tree: Tree, weights: np.ndarray, group: np.ndarray, graph: np.ndarray | None = None
) -> Tree:
    """Return a tree whose cut at the number of groups gives those groups.

    Inside a group, and between groups, things join in the order in which they met in `tree`. So any
    cut that lies wholly inside the groups, or is made of whole groups, stays a cut. Heights change
    only where that order needs it. With a `graph`, things join along its edges wherever there are
    any, so that every cut is as connected as the groups are.
    """
    subtrees, heights = Subtrees(tree.matrix, weights), tree.matrix[:, 2]
    meetings, is_unchanged = _meetings_inside(subtrees, group)
    unchanged, crossing = meetings.take(is_unchanged), Merges.blank(0)
    if graph is not None:
        along_edges = Merges(graph, _meeting_rows(subtrees, graph))
        is_inside = group[graph[:, 0]] == group[graph[:, 1]]
        preferred = Merges.joined([unchanged, along_edges.take(is_inside)]).by_height()
        meetings = spanning(Merges.joined([preferred, meetings]), len(group))[0]
        crossing = along_edges.take(~is_inside).by_height()
    inside = _at_heights(meetings, heights)
    is_new = ~np.isin(meetings.heights, unchanged.heights)
    # Parts that met only near the root would push every merge between groups up there.
    highest = _steps_above(inside.heights[~is_new].max(initial=0), int(is_new.sum()))
    inside.heights[is_new] = np.minimum(inside.heights[is_new], highest)

    children = tree.matrix[:, :2].astype(np.int64)
    old = Merges(np.array(subtrees.main_leaf)[children], heights)
    offered = Merges.joined([inside, _at_heights(crossing, heights), old])
    all_needed = spanning(offered, len(group))[0]
    between = all_needed.take(slice(len(inside.heights), None))
    lowest = _steps_above(inside.heights.max(initial=0), len(between.heights))
    between = Merges(between.pairs, np.maximum(between.heights, lowest))
    return tree._replace(matrix=linkage_matrix(Merges.joined([inside, between])))


def _meetings_inside(subtrees: Subtrees, group: np.ndarray) -> tuple[Merges, np.ndarray]:
    """Return a merge for each time that two parts of one group meet, and which are unchanged.

    A *meeting* has the row of the tree's matrix in place of a height. It is unchanged if it joined
    two nodes that both held this group alone.
    """
    # For each node that is not merged yet: a leaf of each group that it holds.
    held = {leaf: {own: leaf} for leaf, own in enumerate(group.tolist())}
    pairs, rows, is_unchanged = [], [], []
    for row, children in enumerate(subtrees.children):
        fewer, more = sorted((held.pop(child) for child in children), key=len)
        for own, leaf in fewer.items():
            if own in more:
                pairs.append((leaf, more[own]))
                rows.append(row)
                is_unchanged.append(len(more) == 1)
        more.update(fewer)
        held[subtrees.n_leaves + row] = more
    meetings = Merges(np.array(pairs, np.int64).reshape(-1, 2), np.array(rows, np.int64))
    return meetings, np.array(is_unchanged, bool)


def _meeting_rows(subtrees: Subtrees, graph: np.ndarray) -> np.ndarray:
    """Return for each edge the row of the tree's matrix in which its ends meet.

    In a dendrogram each merge stands in one gap between two leaves, and two leaves meet in the
    latest of the merges that stand between them.
    """
    place = np.argsort(subtrees.leaves(subtrees.root))
    gaps = place[[subtrees.leaves(left)[-1] for left, _ in subtrees.children]]
    first, last = np.sort(place[graph], axis=1).T
    rows = np.empty(len(graph), np.int64)
    latest, width = np.argsort(gaps), 1  # the latest merge in the `width` gaps from each one on
    while len(latest):
        fits = last - first >= width
        rows[fits] = np.maximum(latest[first[fits]], latest[last[fits] - width])
        latest, width = np.maximum(latest[:-width], latest[width:]), 2 * width
    return rows


def _at_heights(meetings: Merges, heights: np.ndarray) -> Merges:
    return Merges(meetings.pairs, heights[meetings.heights.astype(np.int64)])


def _steps_above(height: float, count: int) -> np.ndarray:
    """Return `count` rising heights just above `height`."""
    return height * (1 + _HEIGHT_STEP * np.arange(1, count + 1))
