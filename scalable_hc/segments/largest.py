"""A threshold can give nearly as many segments as rows. Then only the largest are described."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from scalable_hc import limits
from scalable_hc.core.choose_k import Suggestion
from scalable_hc.core.leaves import Leaves
from scalable_hc.core.micro.sums import grouped
from scalable_hc.core.model import Model
from scalable_hc.core.segmentation import Segmentation
from scalable_hc.core.tree.build import Tree
from scalable_hc.core.tree.merges import Merges, linkage_matrix
from scalable_hc.segments.overview import Overview
from scalable_hc.segments.row_stats import RowStats

N_DESCRIBED = 100
# In an overview of the largest segments, all the others make one with this id.
THE_REST = -1


class Sizes(NamedTuple):
    """The first level's segments, by position."""

    ids: np.ndarray
    rows: np.ndarray
    shares: np.ndarray

    @classmethod
    def of(cls, model: Model) -> Sizes:
        level, leaves = model.levels[0], model.leaves
        rows = np.bincount(level.position_of_leaf, leaves.rows).astype(np.int64)
        shares = np.bincount(level.position_of_leaf, leaves.weights) / leaves.weights.sum()
        return cls(level.ids, rows, shares)

    def largest(self) -> np.ndarray:
        """Return the positions of the segments that are described, the largest first."""
        return np.lexsort((self.ids, -self.shares))[:N_DESCRIBED]

    def listed(self) -> np.ndarray:
        """Return the positions that a summary lists: all by id, or else the largest."""
        return self.largest() if len(self.ids) > limits.SEGMENTS else np.argsort(self.ids)


def has_many_segments(*models: Model) -> bool:
    return any(model.finest.k > limits.SEGMENTS for model in models)


def overview_of_largest(model: Model, row_stats: RowStats) -> Overview:
    """Return the overview of a small model: a leaf for each large segment, and one for the rest.

    Its profiles are true. Its tree and its scores mean nothing.
    """
    level, leaves = model.levels[0], model.leaves
    largest = Sizes.of(model).largest()
    n_leaves = len(largest) + 1
    place = np.full(level.k, len(largest), np.int32)
    place[largest] = np.arange(len(largest))
    new_leaf = place[level.position_of_leaf]

    means = leaves.means(new_leaf).astype(np.float64)
    few = Leaves.of_points(means, grouped(leaves.weights, new_leaf))
    chain = np.column_stack([np.zeros(n_leaves - 1, np.int64), np.arange(1, n_leaves)])
    ids = np.append(level.ids[largest], THE_REST).astype(np.int32)
    small = Model(
        leaves=replace(few, rows=grouped(leaves.rows, new_leaf)),
        method=model.method,
        tree=Tree(linkage_matrix(Merges(chain, np.ones(len(chain))))),
        levels=(Segmentation(np.arange(n_leaves, dtype=np.int32), ids, level.names),),
        suggestion=Suggestion(n_leaves, clear=False, runners_up=(), reason=""),
        encoder=model.encoder,
    )
    small_stats = replace(
        row_stats,
        column_sums=grouped(row_stats.column_sums, new_leaf),
        sample_leaves=new_leaf[row_stats.sample_leaves],
    )
    return Overview(small, small_stats)
