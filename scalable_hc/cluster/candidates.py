"""Groups of rows that no segment was made for: finds them, and makes a segment of one.

A *candidate* is the point of a cell that is not there yet. It *takes* the rows that lie nearer to
it than to any cell, so adding it moves no row between the others. It is new if it takes far more
of today's rows than of the published run's.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from scalable_hc import limits
from scalable_hc.cluster.clustering import Clustering
from scalable_hc.cluster.leaves import Leaves
from scalable_hc.cluster.micro.centres import Cells, Centres
from scalable_hc.cluster.micro.kmeans import fit_centres
from scalable_hc.cluster.micro.sample import Sample
from scalable_hc.cluster.tree.build import Tree, build_nested_tree
from scalable_hc.cluster.tree.merges import Merges, linkage_matrix, merges_of
from scalable_hc.cluster.tree.regroup import regrouped

_MOST_CANDIDATES, _MOST_ROWS = 5, 16_384
_USUAL = 0.9  # of the published rows; one that lies further out than those fits badly
_STARTS_AT_ODD_ROWS, _ODD_ROWS_PER_START, _STARTS_AT_CENTRES = 32, 6, 16
_STEPS = 5
_FEWEST_ROWS, _LEAST_LIFT = 10, 3
_BEYOND_CHANCE = 8  # as a log of odds, which the best of all the starts seldom has by chance
# A cell that keeps less than this part of its rows has moved, and an update follows it.
_LEAST_KEPT_BY_CELL = 0.5
_LEAST_KNOWN_SHARE, _MOST_SHIFTED_SHARE = 0.1, 0.15
_FEWEST_NEW_LEAVES, _MOST_NEW_LEAVES = 4, 64


class _Rows:
    """A sample, with each row's cell. Points count from `origin`, so that float32 is enough."""

    def __init__(self, sample: Sample, cells: Centres, origin: np.ndarray) -> None:
        self.cells, self.to_cells, *_ = sample.placed(cells)  # squared distances, like all here
        self.shares = (sample.weights / sample.weights.sum()).astype(np.float32)
        self.block = (sample.block - origin[:, None]).astype(np.float32)
        self._sq_lengths = np.einsum("ij,ij->j", self.block, self.block)

    def to_points(self, points: np.ndarray) -> np.ndarray:
        return (-2 * points) @ self.block + self._sq_lengths + (points**2).sum(axis=1)[:, None]

    def share_left_in(self, cell: int, taken: np.ndarray) -> float:
        return self.shares[~taken & (self.cells == cell)].sum() / (self.shares[~taken].sum() or 1)


def find_candidates(
    model: Clustering, before: Sample, today: Sample, known: Sequence[np.ndarray], seed: int
) -> list[np.ndarray]:
    """Return the points of the groups that are new since `before`, the best first.

    The `known` ones were candidates then. They stay new until a person accepts them.
    """
    if model.leaves.centres.approximate or model.finest.k + _MOST_CANDIDATES > limits.SEGMENTS:
        return []
    rng, cells = np.random.default_rng(seed), Centres(model.cell_points)
    before = without_candidates(model, known, before.at_most(_MOST_ROWS, rng))
    today = today.at_most(_MOST_ROWS, rng)
    origin = today.block.mean(axis=1)
    old, new = _Rows(before, cells, origin), _Rows(today, cells, origin)
    starts = np.vstack([*known, *_starts(model, before, today, seed)])
    usual = float(np.quantile(old.to_cells, _USUAL))
    points, to_old, to_new = _stepped(old, new, (starts - origin).astype(np.float32), usual)
    was_taken, taken = to_old < old.to_cells, to_new < new.to_cells

    # A loose heap would leave most of its rows fitting badly, and so comes last.
    fitting = taken & (to_new < usual)
    tightness = (fitting.sum(axis=1) + 1) / (taken.sum(axis=1) + 1)
    scores = (taken @ new.shares - was_taken @ old.shares) * tightness**2
    found, is_free = [], np.ones(len(today), bool)
    for best in np.argsort(-scores, kind="stable"):
        own = taken[best] & is_free
        if own.sum() > taken[best].sum() / 2 and _is_new(old, was_taken[best], new, own):
            found.append(origin + points[best])
            is_free &= ~own
    return [] if not found or _has_shifted(old, new, is_free) else found[:_MOST_CANDIDATES]


def _starts(model: Clustering, before: Sample, today: Sample, seed: int) -> list[np.ndarray]:
    """Return where to look: among the odd rows, and at the centres that have gained the most.

    A new topic that is much like an old one has few odd rows.
    """
    centres, oddness = model.leaves.centres, model.oddness
    now, then = today.placed(centres), before.placed(centres)
    expected = (then.sums.rows + 1) * len(today) / len(before)
    gains = (now.sums.rows - expected) / np.sqrt(expected)
    starts = [now.centroids[np.argsort(-gains, kind="stable")[:_STARTS_AT_CENTRES]]]

    assert oddness is not None
    limit = np.quantile(oddness.of_block(before.block), _USUAL)
    odd = today.take(np.flatnonzero(oddness.of_block(today.block) > limit))
    if n_groups := min(_STARTS_AT_ODD_ROWS, len(odd) // _ODD_ROWS_PER_START):
        starts.append(fit_centres(odd, n_groups, seed, rough=True))
    return starts


def _stepped(old: _Rows, new: _Rows, points: np.ndarray, usual: float) -> tuple[np.ndarray, ...]:
    """Return the points after some k-means steps, and their distances to the old and new rows.

    Each steps by itself, to the mean of what it takes today less what it would have taken before,
    up to half. A row is measured as if it had no part in that mean: otherwise any few rows in many
    features would seem a group. Rows that it fits worse than is `usual` pull less, or a loose heap
    would draw it away from a tight group.
    """

    def pulls(rows: _Rows, to_points: np.ndarray) -> np.ndarray:
        fit = (usual / to_points.clip(usual)) ** 2 if usual else 1
        return (to_points < rows.to_cells) * rows.shares * fit

    to_old, to_new = old.to_points(points), new.to_points(points)
    for _ in range(_STEPS):
        plus, minus = pulls(new, to_new), pulls(old, to_old)
        has, had = plus.sum(axis=1, keepdims=True), minus.sum(axis=1, keepdims=True)
        discounted = np.minimum(had, has / 2)
        net = (has - discounted).clip(1e-30)
        plus, minus = plus / net, minus * (discounted / had.clip(1e-30) / net)
        points = np.where(has > 0, plus @ new.block.T - minus @ old.block.T, points)
        to_old = old.to_points(points) / (1 + minus) ** 2
        to_new = new.to_points(points) / (1 - plus).clip(1e-3) ** 2
    return points, to_old, to_new


def _is_new(old: _Rows, was_taken: np.ndarray, new: _Rows, taken: np.ndarray) -> bool:
    """Return whether a point takes far more rows than it did, even if its cell has grown."""
    counts = np.array([taken.sum(), was_taken.sum() + 1])
    if counts[0] < _FEWEST_ROWS:
        return False
    cell = int(np.bincount(new.cells[taken]).argmax())
    was_left = old.share_left_in(cell, was_taken)
    growth = new.share_left_in(cell, taken) / was_left if was_left else 1.0
    sizes = np.array([len(taken) * max(1, growth), len(was_taken)])
    rates = counts / sizes
    log_odds = counts @ np.log(rates * sizes.sum() / counts.sum())
    is_striking = rates[0] >= _LEAST_LIFT * rates[1] and log_odds >= _BEYOND_CHANCE
    return bool(is_striking and growth >= _LEAST_KEPT_BY_CELL)


def _has_shifted(old: _Rows, new: _Rows, is_known: np.ndarray) -> bool:
    """Return whether even the rows that no candidate takes lie elsewhere in some feature.

    A new group leaves the others as they were, and a broken column does not. This is Kolmogorov's
    distance at the deciles, once the old rows are weighted to fill the cells as today's do.
    """
    now = new.shares * is_known
    if now.sum() < _LEAST_KNOWN_SHARE:
        return True
    growth = np.bincount(new.cells, now, old.cells.max() + 1)[old.cells]
    then = old.shares * growth / np.bincount(old.cells, old.shares)[old.cells]
    now, then = now / now.sum(), then / (then.sum() or 1)
    deciles = np.quantile(old.block, np.linspace(0.1, 0.9, 9), axis=1, keepdims=True)
    gaps = [(old.block <= edge) @ then - (new.block <= edge) @ now for edge in deciles]
    by_chance = np.sqrt(now @ now + then @ then)
    return bool(np.abs(gaps).max() > _MOST_SHIFTED_SHARE + by_chance)


def _taken(model: Clustering, points: Sequence[np.ndarray], sample: Sample) -> np.ndarray:
    cells = model.cell_points
    return Centres(np.vstack([cells, *points])).of_block(sample.block) >= len(cells)


def without_candidates(model: Clustering, points: Sequence[np.ndarray], sample: Sample) -> Sample:
    """Return the rows that no candidate takes; all of them if that would leave none."""
    if not points:
        return sample
    others = np.flatnonzero(~_taken(model, points, sample))
    return sample.take(others) if len(others) else sample


def with_segment[C: Clustering](model: C, point: np.ndarray, id_: int, sample: Sample) -> C | None:
    """Return the model with one more segment in each level; None if it would get no row.

    Its leaves come last, and the others keep their centres. All leaves now hold the sample.
    """
    centres, n_leaves = model.leaves.centres, len(model.leaves)
    rows = sample.take(np.flatnonzero(_taken(model, [point], sample)))
    if not len(rows):
        return None
    wanted = np.clip(n_leaves * len(rows) // len(sample), _FEWEST_NEW_LEAVES, _MOST_NEW_LEAVES)
    own = fit_centres(rows, min(int(wanted), len(rows)), seed=0)
    cells = centres.cells and Cells(
        np.vstack([centres.cells.points, point]),
        np.append(centres.cells.of_centre, [len(centres.cells.points)] * len(own)),
    )
    centres = replace(centres, points=np.vstack([centres.points, own]), cells=cells)
    leaf_of_centre = np.append(model.leaves.leaf_of_centre, n_leaves + np.arange(len(own)))
    assert model.oddness is not None
    oddness = model.oddness.with_crowd(rows)
    placement = oddness.inliers(sample).placed(centres)
    leaves = Leaves.around(
        centres, leaf_of_centre.astype(np.int32), placement.sums, placement.centroids
    )
    levels = [level.with_segment(id_, len(own)) for level in model.levels]
    tree = _grafted(model, leaves, host=int(model.leaves.of_block(point[:, None])[0]))
    for level in sorted(levels, key=lambda level: -level.k):
        tree = regrouped(tree, leaves.weights, level.position_of_leaf)
    return replace(model, leaves=leaves, tree=tree, levels=tuple(levels), oddness=oddness)


def _grafted(model: Clustering, leaves: Leaves, host: int) -> Tree:
    """Return the tree with a branch of the new leaves, which meets the segment of `host`."""
    new, segments = np.arange(len(model.leaves), len(leaves)), model.finest.position_of_leaf
    segment = segments[host]
    points = np.vstack([model.leaves.means(segments)[segment], leaves.centroids[new]])
    weights = np.append(model.leaves.weights[segments == segment].sum(), leaves.weights[new])
    method, group = replace(model.method, neighbors=None), np.arange(len(points)).clip(max=1)
    branch = merges_of(build_nested_tree(points, weights.clip(1e-9), group, method, 1).matrix)
    parts = [
        merges_of(model.tree.matrix),
        branch._replace(pairs=np.append(host, new)[branch.pairs]),
    ]
    # Each part's own order must last, even where its heights fall.
    ranks = np.concatenate([np.maximum.accumulate(part.heights) for part in parts])
    merges = Merges.joined(parts).take(np.argsort(ranks, kind="stable"))
    return model.tree._replace(matrix=linkage_matrix(merges))
