"""Divides leaves into a number of groups, none of which is lighter than a least weight.

The tree decides wherever it can. Going down from the root, a merge is undone if both of its sides
are heavy enough. A side that is too light is a *stray*, and stays with the group nearest to it.
Where the tree gives too few groups that way, heavy ones are sliced across their longest axis.

Where the tree followed a graph, each group stays connected in it: a stray joins a group that it
has an edge to, and a slice grows along the edges. Only a part of the graph that is too light to
stand alone joins a group that it does not touch.
"""

from collections.abc import Iterator
from typing import NamedTuple, Self

import numpy as np

from scalable_hc.cluster.leaves import Leaves
from scalable_hc.cluster.micro.centres import Centres
from scalable_hc.cluster.tree.cut import Subtrees
from scalable_hc.cluster.tree.distances import along_edges
from scalable_hc.cluster.tree.merges import Merges, spanning

OUTSIDE = -1
_AXIS_STEPS = 12
# How much of a slice's spare weight is kept for the slices inside it, and as a margin for the
# rows that the sample did not see. The rest is free to find a good border.
_KEPT_SPARE = 0.75

type _Part = tuple[np.ndarray, int]  # its members, and the number of slices that it is to give


class _Points(NamedTuple):
    """Some leaves as weighted points, and the edges among them if there is a graph."""

    points: np.ndarray
    weights: np.ndarray
    graph: np.ndarray | None

    def take(self, members: np.ndarray) -> Self:
        graph = self.graph
        if graph is not None:
            number = np.full(len(self.weights), OUTSIDE)
            number[members] = np.arange(len(members))
            graph = number[graph]
            graph = graph[graph.min(axis=1) != OUTSIDE]
        return type(self)(self.points[members], self.weights[members], graph)


class Divider:
    """Divides the leaves below a node of their tree. The root is the default."""

    def __init__(
        self,
        leaves: Leaves,
        matrix: np.ndarray,
        least: float,
        graph: np.ndarray | None = None,
        node: int | None = None,
    ) -> None:
        self._points, self._least, self._graph = leaves.centroids, least, graph
        self._subtrees = Subtrees(matrix, leaves.weights)
        if not self._points.shape[1]:  # Given distances only, the dendrogram is the one axis.
            self._points = np.argsort(self._subtrees.leaves(self._subtrees.root))[:, None] * 1.0
        self._node = self._subtrees.root if node is None else node
        # However heavy a leaf is, it fills only one group.
        self._useful_weights = np.minimum(leaves.weights, least)

    def groups_in_cut(self, k: int) -> int:
        """Return how many groups the tree's cut at `k` has, once its strays have joined them."""
        return 1 + sum(1 for _ in self._splits(lowest_node=self._subtrees.root + 2 - k))

    def divided(self, k: int) -> np.ndarray | None:
        """Return each leaf's group, from 0 to k - 1 or `OUTSIDE`; None if no way was found."""
        group = np.full(self._subtrees.n_leaves, OUTSIDE, np.int32)
        group[self._subtrees.leaves(self._node)] = 0
        came_from = [0]
        for new_group, moved in zip(range(1, k), self._moved_leaves(), strict=False):
            came_from.append(int(group[moved[0]]))
            group[moved] = new_group
        if len(came_from) == k:
            return group
        # Each group wastes some weight, so the fewer the tree makes, the more there can be.
        while self._least > 0 and came_from:
            sliced = self._sliced_further(group, len(came_from), k)
            if sliced is not None:
                return sliced
            for _ in range(1 + len(came_from) // 8):
                group[group == len(came_from) - 1] = came_from[-1]
                came_from.pop()
        return None

    def _splits(self, lowest_node: int) -> Iterator[tuple[int, list[int]]]:
        """Yield each node with two heavy sides, with the strays found since the split above it."""
        subtrees = self._subtrees
        strays_above: dict[int, list[int]] = {self._node: []}
        for node in range(self._node, max(lowest_node, subtrees.n_leaves) - 1, -1):
            if node not in strays_above:
                continue
            strays, children = strays_above.pop(node), subtrees.children[node - subtrees.n_leaves]
            lighter, heavier = sorted(children, key=subtrees.weights.__getitem__)
            if self._is_heavy(lighter):
                strays_above |= {lighter: [], heavier: []}
                yield node, strays
            elif self._is_heavy(heavier):
                strays.append(lighter)
                strays_above[heavier] = strays

    def _is_heavy(self, node: int) -> bool:
        weight = self._subtrees.weights[node]
        return weight >= self._least and weight > 0

    def _moved_leaves(self) -> Iterator[np.ndarray]:
        """Yield for each split the leaves of its second side, with the strays nearest to it."""
        subtrees = self._subtrees
        # By a side's main leaf, which is also that of the next split inside it.
        strays_of_side: dict[int, list[int]] = {}
        for node, new_strays in self._splits(lowest_node=0):
            sides = subtrees.children[node - subtrees.n_leaves]
            strays = np.array(new_strays + strays_of_side.pop(subtrees.main_leaf[node], []), int)
            nearest = self._nearest_side(strays, sides)
            if self._graph is not None and len(strays):
                nearest = self._adjacent_side(strays, sides, self._graph, nearest)
            for number, side in enumerate(sides):
                strays_of_side[subtrees.main_leaf[side]] = strays[nearest == number].tolist()
            moved = [sides[1], *strays[nearest == 1]]
            yield np.concatenate([subtrees.leaves(part) for part in moved])

    def _nearest_side(self, strays: np.ndarray, sides: list[int]) -> np.ndarray:
        """Return 0 or 1 for each stray: the side that has the leaf nearest to it."""
        if not len(strays):
            return strays
        first, second = map(self._subtrees.leaves, sides)
        points = self._points[[self._subtrees.main_leaf[stray] for stray in strays]]
        return (_nearest(points, self._points[np.append(first, second)]) >= len(first)).astype(int)

    def _adjacent_side(
        self, strays: np.ndarray, sides: list[int], graph: np.ndarray, nearest: np.ndarray
    ) -> np.ndarray:
        """Return the side that each stray reaches by the shortest edges, or else the `nearest`."""
        nodes = [*sides, *strays]
        number = np.full(self._subtrees.n_leaves, OUTSIDE)
        for own, node in enumerate(nodes):
            number[self._subtrees.leaves(node)] = own
        ends = number[graph]
        is_link = (ends.min(axis=1) != OUTSIDE) & (ends.max(axis=1) >= len(sides))
        lengths = along_edges(self._points, graph[is_link], "euclidean")
        links = Merges(ends[is_link], lengths).by_height()
        # With the sides joined first, no chain of strays can lead from one to the other.
        between_sides = Merges(np.array([[0, 1]]), np.zeros(1))
        needed = spanning(Merges.joined([between_sides, links]), len(nodes))[0]
        lowest_reached = spanning(needed.take(slice(1, None)), len(nodes))[1]
        return np.append([0, 1], nearest)[lowest_reached[len(sides) :]]

    def _sliced_further(self, group: np.ndarray, n_groups: int, k: int) -> np.ndarray | None:
        is_inside = group != OUTSIDE
        weights = np.bincount(group[is_inside], self._useful_weights[is_inside])
        if (weights // self._least).sum() < k:
            return None
        quotas = np.ones(n_groups, np.int64)
        for _ in range(k - n_groups):
            quotas[np.argmax(weights / (quotas + 1))] += 1
        parts = [(np.flatnonzero(group == own), quota) for own, quota in enumerate(quotas.tolist())]
        return _slices(_Points(self._points, self._useful_weights, self._graph), parts, self._least)


def _slices(whole: _Points, parts: list[_Part], least: float) -> np.ndarray | None:
    """Return each point's slice, by halving its part again and again. One in no part is outside."""
    slices, first = np.full(len(whole.weights), OUTSIDE, np.int32), 0
    for members, quota in parts:
        slices[members] = first
        if quota > 1:
            part = whole.take(members)
            halves = _halves(part, quota, least)
            inner = None if halves is None else _slices(part, halves, least)
            if inner is None:
                return None
            slices[members] += inner
        first += quota
    return slices


def _halves(whole: _Points, count: int, least: float) -> list[_Part] | None:
    """Return two parts, with weight for `count` slices of `least` between them."""
    points, weights, graph = whole
    centred = points - np.average(points, axis=0, weights=weights)
    ways = _ranks(centred, weights) if graph is None else _ranks_in_graph(centred, weights, graph)
    for rank in ways:
        order = np.argsort(rank, kind="stable")
        before = np.cumsum(weights[order])[:-1]
        after = weights.sum() - before
        is_border = np.diff(rank[order]) > 0
        for quota in dict.fromkeys((count // 2, count - count // 2, 1, count - 1)):
            # For each border, the weight that a slice gets on the poorer side.
            room = np.minimum(before / quota, after / (count - quota)) * is_border
            if room.max(initial=0) < least:
                continue
            borders = np.flatnonzero(room >= least + _KEPT_SPARE * (room.max() - least))
            sums = np.cumsum(centred[order] * weights[order, None], axis=0)[borders]
            error_removed = (sums**2).sum(axis=1) / (before[borders] * after[borders])
            end = 1 + borders[np.argmax(error_removed)]
            return [(order[:end], quota), (order[end:], count - quota)]
    return None


def _ranks(centred: np.ndarray, weights: np.ndarray) -> Iterator[np.ndarray]:
    """Yield ways to line up points. Later ones serve where a heavy point lies on the border."""
    along_axis = _ranked(centred @ _longest_axis(centred, weights))
    yield along_axis
    for start in (along_axis.argmin(), along_axis.argmax(), weights.argmax()):
        yield _ranked(((centred - centred[start]) ** 2).sum(axis=1))


def _ranks_in_graph(
    centred: np.ndarray, weights: np.ndarray, graph: np.ndarray
) -> Iterator[np.ndarray]:
    """Yield ways to line up points so that those below any rank are connected, as are the rest.

    Points are ranked by the length of their path from a start. One that this would cut off from
    the farthest point shares the rank of the point that cuts it off.
    """
    from scipy.sparse import coo_array, csgraph

    graph = _with_parts_linked(centred, weights, graph)
    shape, ends = (len(weights), len(weights)), tuple(graph.T.astype(np.int32))
    lengths = along_edges(centred, graph, "euclidean")
    # SciPy takes a length of 0 for no edge.
    paths = coo_array((lengths + (lengths.sum() or 1) / (10 * len(weights)), ends), shape).tocsr()
    along_axis = centred @ _longest_axis(centred, weights)
    starts = [along_axis.argmin(), along_axis.argmax(), weights.argmax()]
    for attempt in range(2 * len(starts)):
        rank = _ranked(csgraph.dijkstra(paths, directed=False, indices=starts[attempt]))
        farthest = rank.argmax()
        starts.append(farthest)
        # This tree holds each point's way to the farthest that keeps to the highest ranks.
        dips = coo_array((len(rank) - rank[graph].min(axis=1), ends), shape)
        ways = csgraph.minimum_spanning_tree(dips)
        order, next_on_way = csgraph.breadth_first_order(ways, farthest, directed=False)
        for point in order[1:]:
            rank[point] = min(rank[point], rank[next_on_way[point]])
        yield rank


def _with_parts_linked(points: np.ndarray, weights: np.ndarray, graph: np.ndarray) -> np.ndarray:
    """Return the graph, and an edge from each of its other parts to the heaviest one."""
    root = spanning(Merges(graph, np.zeros(len(graph))), len(weights))[1]
    in_heaviest = np.flatnonzero(root == np.bincount(root, weights).argmax())
    others = np.setdiff1d(root, in_heaviest)
    if not len(others):
        return graph
    nearest = _nearest(points[others], points[in_heaviest])
    return np.vstack([graph, np.column_stack([others, in_heaviest[nearest]])])


def _longest_axis(centred: np.ndarray, weights: np.ndarray) -> np.ndarray:
    axis = centred[np.argmax(weights * (centred**2).sum(axis=1))]
    for _ in range(_AXIS_STEPS):
        axis = (weights * (centred @ axis)) @ centred
        axis /= np.linalg.norm(axis) or 1.0
    return axis


def _ranked(values: np.ndarray) -> np.ndarray:
    return np.argsort(np.argsort(values, kind="stable"))


def _nearest(points: np.ndarray, candidates: np.ndarray) -> np.ndarray:
    return Centres(candidates, exact=True).of_block(np.ascontiguousarray(points.T))
