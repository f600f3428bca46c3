"""The oddest rows, in groups of alike ones, and the means that they distort.

No pass is needed. Each row of the kept sample stands for its part of its leaf, and a leaf with no
row there stands for itself. So a group that fills leaves of its own is counted exactly.
"""

import math
from typing import NamedTuple

import numpy as np

from scalable_hc.cluster.groups import grouped, looked_up
from scalable_hc.cluster.oddness import OUTLIER, fence
from scalable_hc.columns.encoder import Encoding
from scalable_hc.describe.kept_sample import RowStats
from scalable_hc.describe.tree_top import Outliers
from scalable_hc.model import Model
from scalable_hc.native.column_sums import MISSING_WEIGHT, TOTAL
from scalable_hc.wording import amount, shortened

_MOST_UNSEEN_LEAVES = 4_096
_SHOWN_SHARE = 0.01  # of the rows, even where none is far out
_GROUPS_TRIED, _GROUPS_SHOWN = 200, 6
# Rows are alike if they lie within this part of their distance to the nearest crowd.
_ALIKE = 0.45
# Ten times the rows rank like a quarter more oddness.
_POWER_OF_SIZE = 0.1
_MOST_COLUMNS, _LEAST_PART_OF_GAP = 3, 0.1
# Odd rows are few up to this share of their segment. They distort a mean if they move it by a
# standard deviation of the table's other rows, and by this share of itself.
_FEW, _DISTORTION = 0.25, 0.25


class OddGroup(NamedTuple):
    """A group as summary.json lists it. docs/store.md explains the keys."""

    rows: int
    oddness: float
    segment: int
    columns: list[str]
    description: str


class MovedMean(NamedTuple):
    """A segment's mean, with and without its odd rows."""

    segment: int
    column: str
    odd_rows: int
    mean: float
    without: float


class OddRows:
    """Arrays are by *stand-in*: each row of the kept sample, and then each leaf that it misses."""

    def __init__(self, model: Model, stats: RowStats, outliers: Outliers) -> None:
        """`stats` holds the whole kept sample, outliers too."""
        self._model, self._stats = model, stats
        leaves, seen = model.leaves, stats.sample_leaves
        # The outliers are one more leaf, the last.
        rows = np.append(leaves.rows, outliers.rows)
        weights = np.append(leaves.weights, outliers.weight)
        n_seen = np.bincount(seen % len(rows), minlength=len(rows))
        seen_weights = np.bincount(seen % len(rows), stats.sample_weights, len(rows))
        own_weights = stats.sample_weights * weights[seen] / seen_weights[seen]
        unseen = np.flatnonzero((leaves.weights > 0) & (n_seen[:-1] == 0))
        step = math.ceil(len(unseen) / _MOST_UNSEEN_LEAVES) or 1
        unseen = unseen[::step]
        sums, self._origin = stats.column_sums[unseen], stats.encoder.number_scalings[:, 2]
        means = _ratio(sums[..., TOTAL], weights[unseen, None] - sums[..., MISSING_WEIGHT])

        self._block = np.hstack([stats.scaled.block, leaves.centroids[unseen].T])
        self._values = np.vstack([stats.numbers.T, self._origin + means])
        self._leaves = np.append(seen, unseen).astype(np.int32)
        # How many rows each stands for, and their weight.
        self._rows = np.append(rows[seen] / n_seen[seen], step * rows[unseen])
        self._weights = np.append(own_weights, step * weights[unseen])
        self._segments = looked_up(model.levels[0].id_of_leaf, self._leaves)
        self._oddness = model.oddness.of_block(self._block)
        self._is_far = self._oddness > fence(self._oddness, self._weights)

    def groups(self, medians: np.ndarray) -> list[OddGroup]:
        """Return the oddest groups. `medians` are the table's, by number."""
        is_odd = self._oddness > np.quantile(self._oddness, 1 - _SHOWN_SHARE)
        is_odd |= self._is_far | (self._segments == OUTLIER)
        odd = np.flatnonzero(is_odd & (self._weights > 0))
        odd = odd[np.argsort(-self._oddness[odd], kind="stable")]
        points = self._block[:, odd].T
        gaps = points - self._model.oddness.nearest_anchors(points)
        found: list[np.ndarray] = []
        open_ = np.arange(len(odd))
        while len(open_) and len(found) < _GROUPS_TRIED:
            # Each feature counts as much as it makes the oddest open row odd.
            sq_gap = gaps[open_[0]] ** 2
            sq_apart = (points[open_] - points[open_[0]]) ** 2 @ sq_gap
            is_alike = sq_apart <= _ALIKE**2 * sq_gap @ sq_gap
            found.append(open_[is_alike])
            open_ = open_[~is_alike]
        oddness, rows = self._oddness[odd], self._rows[odd]
        found.sort(key=lambda at: -oddness[at].mean() * rows[at].sum() ** _POWER_OF_SIZE)
        groups = [self._group(odd[at], gaps[at], medians) for at in found[:_GROUPS_SHOWN]]
        return sorted(groups, key=lambda group: -group.oddness)

    def _group(self, members: np.ndarray, gaps: np.ndarray, medians: np.ndarray) -> OddGroup:
        encoder, weights = self._stats.encoder, self._weights[members]
        starts = [span.start for span in encoder.spans.values()]
        parts = np.add.reduceat((weights @ gaps) ** 2, starts)
        leading = np.argsort(-parts, kind="stable")[:_MOST_COLUMNS]
        n_columns = max(1, np.count_nonzero(parts[leading] >= _LEAST_PART_OF_GAP * parts.sum()))
        columns = [encoder.features[at] for at in leading[:n_columns]]
        segments, places = np.unique(self._segments[members], return_inverse=True)
        return OddGroup(
            rows=round(self._rows[members].sum()),
            oddness=float(np.average(self._oddness[members], weights=weights)),
            segment=int(segments[np.bincount(places, weights).argmax()]),
            columns=[column.name for column in columns],
            description=", ".join(self._phrase(column, members, medians) for column in columns),
        )

    def _phrase(self, column: Encoding, members: np.ndarray, medians: np.ndarray) -> str:
        name, stats = shortened(column.name), self._stats
        sampled = members[members < len(stats.sample_leaves)]
        if column.kind == "number":
            at = stats.encoder.place_of_number[column.name]
            values, weights = self._values[members, at], self._weights[members]
            mean = _ratio(weights @ np.nan_to_num(values), weights @ ~np.isnan(values))
            if np.isnan(mean):
                is_wild = column.is_usable(column.raw(stats.sample)[0, sampled]).any()
                return f"a wild {name}" if is_wild else f"no {name}"
            return f"{name} {amount(float(mean))} vs {amount(medians[at])}"
        if column.kind == "text" and len(sampled):
            values = [*map(shortened, column.categories), "a rare value", "missing"]
            codes = column.codes(stats.sample)[sampled] % len(values)
            return f"{name}: {values[np.bincount(codes).argmax()]}"
        text = stats.joined_texts[sampled[0]] if stats.joined_texts and len(sampled) else ""
        return f'like "{shortened(" ".join(text.split()), 120)}"' if text else f"unusual {name}"

    def moved_means(self) -> list[MovedMean]:
        """Return the means that a few far-out rows distort, the worst first."""
        leaves, level = self._model.leaves, self._model.levels[0]
        far = np.flatnonzero(self._is_far & (self._leaves != OUTLIER))
        if not len(far):
            return []
        sums, origin = self._stats.column_sums, self._origin
        totals = sums[..., TOTAL].copy()
        present = leaves.weights[:, None] - sums[..., MISSING_WEIGHT]

        def by_segment(by_leaf: np.ndarray) -> np.ndarray:
            return grouped(by_leaf, level.position_of_leaf)

        means = origin + _ratio(by_segment(totals), by_segment(present))
        # A leaf with a far-out row is summed again, from its other rows in the sample.
        totals[self._leaves[far]] = present[self._leaves[far]] = 0
        others = np.flatnonzero(np.isin(self._leaves, self._leaves[far]) & ~self._is_far)
        offsets, weights = self._values[others] - origin, self._weights[others, None]
        np.add.at(totals, self._leaves[others], weights * np.nan_to_num(offsets))
        np.add.at(present, self._leaves[others], weights * ~np.isnan(offsets))
        without = origin + _ratio(by_segment(totals), by_segment(present))

        odd_rows = np.bincount(level.position_of_leaf[self._leaves[far]], self._rows[far], level.k)
        are_few = (odd_rows > 0) & (odd_rows <= _FEW * by_segment(leaves.rows))
        shifts = np.abs(means - without)
        is_large = are_few[:, None] & (shifts > _DISTORTION * np.abs(without))
        if not is_large.any():
            return []
        deviations = np.ma.masked_invalid(self._values[~self._is_far]).std(axis=0).filled(0)
        sizes = shifts / deviations.clip(1e-100)
        names = [column.name for column in self._stats.encoder.numbers]
        # A flag's mean is a share, in which no row counts more than another.
        sizes[:, [column.transform == "0/1" for column in self._stats.encoder.numbers]] = 0
        is_moved = is_large & (sizes > 1)
        ids, counts = level.ids.tolist(), odd_rows.round().astype(int).tolist()
        return [
            MovedMean(ids[at], names[c], counts[at], means[at, c], without[at, c])
            for at, c in np.argwhere(is_moved)[np.argsort(-sizes[is_moved], kind="stable")]
        ]


def _ratio(above: np.ndarray, below: np.ndarray) -> np.ndarray:
    return above / np.where(below > 0, below, np.nan)
