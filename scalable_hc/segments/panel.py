"""The panel: the ids whose hash falls under a threshold.

The same ids are in it every week, and so is every copy of a repeated id. Moves between segments
and duplicates can therefore be measured with no join of the tables.
"""

from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa

from scalable_hc.arrays import to_numpy
from scalable_hc.sources.ids import hash_ids

_PANEL_IDS = 100_000
_LARGEST_HASH = 2**64 - 1


def threshold_for(n_rows: int) -> int:
    return min(_LARGEST_HASH, _LARGEST_HASH * _PANEL_IDS // n_rows)


class Panel(NamedTuple):
    threshold: int
    hashes: np.ndarray  # uint64; distinct and ascending once `merged`
    leaves: np.ndarray  # of each id's first row
    rows: np.ndarray
    null_ids: int = 0  # rows without an id, counted over the whole table

    @classmethod
    def of(cls, ids: list[pa.Array], leaves: np.ndarray, threshold: int) -> Self:
        hashes = hash_ids(ids)
        chosen, null_ids = hashes <= np.uint64(threshold), 0
        if all(column.null_count for column in ids):
            null = np.all([to_numpy(column.is_null(), bool) for column in ids], axis=0)
            chosen, null_ids = chosen & ~null, int(null.sum())
        rows = np.flatnonzero(chosen)
        return cls(threshold, hashes[rows], leaves[rows], np.ones(len(rows)), null_ids)

    @classmethod
    def merged(cls, panels: list[Self]) -> Self:
        thresholds, hashes, leaves, rows, null_ids = zip(*panels, strict=True)
        distinct, firsts, places = np.unique(np.concatenate(hashes), True, True)
        counts = np.bincount(places, np.concatenate(rows)).astype(np.int64)
        return cls(thresholds[0], distinct, np.concatenate(leaves)[firsts], counts, sum(null_ids))

    @property
    def duplicate_share(self) -> float | None:
        """The share of rows whose id is on more than one row."""
        return float(self.rows[self.rows > 1].sum() / self.rows.sum()) if len(self.rows) else None


class Moves(NamedTuple):
    pairs: np.ndarray  # (moves, 2): the segment before and now
    ids: np.ndarray  # how many of the panel's ids made each move
    arrived: int
    left: int

    @property
    def kept(self) -> float | None:
        stayed = self.ids[self.pairs[:, 0] == self.pairs[:, 1]].sum()
        return float(stayed / self.ids.sum()) if len(self.ids) else None


def moves(before: Panel, segments_before: np.ndarray, now: Panel, segments: np.ndarray) -> Moves:
    """Compare two panels under the lower of their thresholds. The arrays map leaves to ids."""
    threshold = np.uint64(min(before.threshold, now.threshold))
    _, old, new = np.intersect1d(before.hashes, now.hashes, assume_unique=True, return_indices=True)
    keys = segments_before[before.leaves[old]].astype(np.int64) << 32 | segments[now.leaves[new]]
    keys, counts = np.unique(keys, return_counts=True)
    arrived, left = (np.count_nonzero(p.hashes <= threshold) - len(old) for p in (now, before))
    return Moves(np.column_stack(np.divmod(keys, 1 << 32)), counts, int(arrived), int(left))
