"""Changes a tree as little as it takes for given groups of leaves to be one of its cuts."""

import numpy as np

from scalable_hc.core.tree.build import Tree
from scalable_hc.core.tree.merges import Merges, linkage_matrix, spanning
from scalable_hc.core.tree.subtrees import Subtrees

# Merges that were moved lie this far apart, so that a cut by height can tell them apart too.
_HEIGHT_STEP = 1e-6


def regrouped(tree: Tree, weights: np.ndarray, group: np.ndarray) -> Tree:
    """Return a tree whose cut at the number of groups gives those groups.

    Inside a group, and between groups, things join in the order in which they met in `tree`. So any
    cut that lies wholly inside the groups, or is made of whole groups, stays a cut. Heights change
    only where that order needs it.
    """
    subtrees, heights = Subtrees(tree.matrix, weights), tree.matrix[:, 2]
    inside = _merges_inside(subtrees, heights, group)
    children = tree.matrix[:, :2].astype(np.int64)
    old = Merges(np.array(subtrees.main_leaf)[children], heights)
    all_needed = spanning(Merges.joined([inside, old]), len(group))[0]
    between = all_needed.take(slice(len(inside.heights), None))
    lowest = _steps_above(inside.heights.max(initial=0), len(between.heights))
    between = Merges(between.pairs, np.maximum(between.heights, lowest))
    return tree._replace(matrix=linkage_matrix(Merges.joined([inside, between])))


def _merges_inside(subtrees: Subtrees, heights: np.ndarray, group: np.ndarray) -> Merges:
    """Return a merge for each time that two parts of one group meet."""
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
    # A merge is new unless it joined two nodes that both held this group alone.
    own_heights, is_new = heights[rows], ~np.array(is_unchanged, bool)
    # Parts that met only near the root would push every merge between groups up there.
    highest = _steps_above(own_heights[~is_new].max(initial=0), int(is_new.sum()))
    own_heights[is_new] = np.minimum(own_heights[is_new], highest)
    return Merges(np.array(pairs, np.int64).reshape(-1, 2), own_heights)


def _steps_above(height: float, count: int) -> np.ndarray:
    """Return `count` rising heights just above `height`."""
    return height * (1 + _HEIGHT_STEP * np.arange(1, count + 1))
