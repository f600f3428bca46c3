"""The panel: the ids whose hash falls under a threshold.

The same ids are in it every week, and so is every copy of a repeated id. Moves between segments
and duplicates can therefore be measured with no join of the tables. One id on very many rows is
seldom in the panel, so the hashes of as many random rows are kept beside it.
"""

from dataclasses import dataclass, field
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa

from scalable_hc.arrays import to_numpy
from scalable_hc.cluster.groups import looked_up
from scalable_hc.cluster.oddness import OUTLIER
from scalable_hc.tables.ids import hash_ids

PANEL_IDS = 100_000
_FREQUENT_HITS = 5
_LARGEST_HASH = 2**64 - 1


def threshold_for(n_rows: int) -> int:
    """Return the hash under which about 100,000 of so many ids fall."""
    return min(_LARGEST_HASH, _LARGEST_HASH * PANEL_IDS // n_rows)


@dataclass(frozen=True, eq=False)
class Panel:
    """The hashes of the ids under `threshold`, and where those ids are."""

    threshold: int
    hashes: np.ndarray  # uint64; distinct and ascending once `merged`
    leaves: np.ndarray  # of each id's first row; -1 for an outlier
    rows: np.ndarray  # how many rows have each id
    null_ids: int = 0  # rows without an id, counted over the whole table
    random_rows: np.ndarray = field(default_factory=lambda: np.empty(0, np.uint64))  # not saved

    @classmethod
    def merged(cls, panels: list[Self]) -> Self:
        hashes = np.concatenate([panel.hashes for panel in panels])
        distinct, firsts, places = np.unique(hashes, return_index=True, return_inverse=True)
        rows = np.bincount(places, np.concatenate([panel.rows for panel in panels]))
        return cls(
            threshold=panels[0].threshold,
            hashes=distinct,
            leaves=np.concatenate([panel.leaves for panel in panels])[firsts],
            rows=rows.astype(np.int64),
            null_ids=sum(panel.null_ids for panel in panels),
            random_rows=np.concatenate([panel.random_rows for panel in panels]),
        )

    @property
    def own_duplicate_share(self) -> float:
        """`duplicate_share` among the panel's own ids, which a saved panel can tell too."""
        return float(self.rows[self.rows > 1].sum() / max(1, self.rows.sum()))

    @property
    def duplicate_share(self) -> float | None:
        """The share of rows whose id is on more than one row; None if no row has an id."""
        hashes, counts = np.unique(self.random_rows, return_counts=True)
        if not len(hashes) and not len(self.rows):
            return None
        # Frequent ids are measured on the random rows, and all others on the panel.
        shares, is_frequent = counts / (counts.sum() or 1), counts >= _FREQUENT_HITS
        frequent_share = shares[is_frequent].sum()
        others = self.rows[~np.isin(self.hashes, hashes[is_frequent])]
        share_of_others = others[others > 1].sum() / max(1, others.sum())
        surely_repeated = shares[counts > 1].sum()
        estimate = frequent_share + (1 - frequent_share) * share_of_others
        return float(np.clip(estimate, surely_repeated, 1))


class PanelPicker:
    """Picks the panel out of a piece's batches."""

    def __init__(self, threshold: int, seed: int) -> None:
        self._threshold, self._rng = threshold, np.random.default_rng(seed)
        self._parts: list[Panel] = []

    def add(self, ids: list[pa.Array], leaves: np.ndarray) -> None:
        hashes, null_ids = hash_ids(ids), 0
        if all(column.null_count for column in ids):
            is_null = np.all([to_numpy(column.is_null(), bool) for column in ids], axis=0)
            hashes, leaves, null_ids = hashes[~is_null], leaves[~is_null], int(is_null.sum())
        chosen = np.flatnonzero(hashes <= np.uint64(self._threshold))
        n_random = self._rng.binomial(len(hashes), self._threshold / _LARGEST_HASH)
        random_rows = hashes[self._rng.choice(len(hashes), n_random, replace=False)]
        rows = np.ones(len(chosen))
        self._parts.append(
            Panel(self._threshold, hashes[chosen], leaves[chosen], rows, null_ids, random_rows)
        )

    def panel(self) -> Panel:
        return Panel.merged(self._parts)


class PanelMoves(NamedTuple):
    """What became of the panel's ids between two runs."""

    pairs: np.ndarray  # (moves, 2): the segment before and now
    ids: np.ndarray  # how many of the panel's ids made each move
    arrived: int
    left: int
    sampled_share: float  # of the table's ids, that are in both panels

    @property
    def kept(self) -> float | None:
        """Of the ids in both runs, the share that stayed in their segment."""
        stayed = self.ids[self.pairs[:, 0] == self.pairs[:, 1]].sum()
        return float(stayed / self.ids.sum()) if len(self.ids) else None


def moves(
    before: Panel, segments_before: np.ndarray, now: Panel, segments: np.ndarray
) -> PanelMoves:
    """Compare two panels under the lower of their thresholds. The arrays map leaves to ids."""
    threshold = np.uint64(min(before.threshold, now.threshold))
    _, old, new = np.intersect1d(before.hashes, now.hashes, assume_unique=True, return_indices=True)
    sources = looked_up(segments_before, before.leaves[old]).astype(np.int64) - OUTLIER
    targets = looked_up(segments, now.leaves[new]) - OUTLIER
    # One number for each pair of segments, which is quicker to count than rows of two.
    keys, counts = np.unique(sources << 32 | targets, return_counts=True)
    return PanelMoves(
        pairs=np.column_stack(np.divmod(keys, 1 << 32)) + OUTLIER,
        ids=counts,
        arrived=int(np.count_nonzero(now.hashes <= threshold)) - len(old),
        left=int(np.count_nonzero(before.hashes <= threshold)) - len(old),
        sampled_share=int(threshold) / _LARGEST_HASH,
    )
