"""A segmentation: which segment each leaf belongs to, and what the segments are called."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Self

import numpy as np

from scalable_hc.cluster.tree.cut import largest_first, segment_of_leaf


@dataclass(frozen=True, eq=False)
class Segmentation:
    """The leaves of a tree, divided into `k` segments.

    A segment has a *position* from 0 to k - 1, by which arrays are indexed, and an *id*, which
    users see and which lasts from run to run.
    """

    position_of_leaf: np.ndarray  # int32 (leaves,)
    ids: np.ndarray  # int32 (k,), by position
    names: Mapping[int, str] = field(default_factory=dict)  # by id, for those that have one

    @classmethod
    def of_cut(cls, matrix: np.ndarray, weights: np.ndarray, k: int) -> Self:
        """Cut a tree into `k` segments, with ids from 0 for the heaviest."""
        return cls.by_size(segment_of_leaf(matrix, k), weights)

    @classmethod
    def by_size(cls, position_of_leaf: np.ndarray, weights: np.ndarray) -> Self:
        return cls(position_of_leaf, largest_first(np.bincount(position_of_leaf, weights)))

    @classmethod
    def of_ids(cls, id_of_leaf: np.ndarray, names: Mapping[int, str]) -> Self:
        ids, positions = np.unique(id_of_leaf, return_inverse=True)
        own_names = {id_: names[id_] for id_ in ids.tolist() if id_ in names}
        return cls(positions.astype(np.int32), ids, own_names)

    def with_segment(self, id_: int, n_leaves: int) -> Self:
        """Return the segmentation of a tree that has gained some leaves, as one more segment."""
        positions = np.append(self.position_of_leaf, np.full(n_leaves, self.k, np.int32))
        return type(self)(positions, np.append(self.ids, np.int32(id_)), self.names)

    @property
    def k(self) -> int:
        return len(self.ids)

    @cached_property
    def id_of_leaf(self) -> np.ndarray:
        return self.ids[self.position_of_leaf]

    @cached_property
    def first_leaves(self) -> np.ndarray:
        """One leaf of each segment, by position."""
        return np.unique(self.position_of_leaf, return_index=True)[1]
