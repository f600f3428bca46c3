"""Moves a model a little, to follow today's rows. Its tree and its segments stay."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from scalable_hc.core.leaves import Leaves
from scalable_hc.core.micro.centres import Cells, Centres
from scalable_hc.core.micro.sample import Sample
from scalable_hc.core.model import Model


class Followed(NamedTuple):
    model: Model
    # Where a finer cut had divided cells: the share of rows that straightening its borders moved.
    straightened_share: float | None


def follow(model: Model, sample: Sample, move: bool, threads: int) -> Followed:
    """Step the cells, then the centres inside them. Unless they may `move`, only count the rows."""
    leaves, centres, straightened_share = model.leaves, model.leaves.centres, None
    if centres.approximate:  # These leaves are too many for sums of every feature.
        return Followed(model, None)
    divided = _cells_of_finest_level(model)
    cells = divided or centres.cells
    if cells is not None:
        # One step only: more would carry the borders far from the segments that people know.
        points = sample.placed(Centres(cells.points), threads).centroids
        centres = replace(centres, cells=cells._replace(points=points))
    if divided is not None:
        straightened_share = _moved_share(model, centres, sample)
    if move:
        centres = replace(centres, points=sample.placed(centres, threads).centroids)
    leaves = Leaves.of_placement(centres, leaves.leaf_of_centre, sample.placed(centres, threads))
    return Followed(replace(model, leaves=leaves), straightened_share)


def _cells_of_finest_level(model: Model) -> Cells | None:
    """Return a cell for each part of a cell that has its own segment; None if none is divided."""
    leaves, cells = model.leaves, model.leaves.centres.cells
    if cells is None or model.lineage.keeps_borders:
        return None
    finest = model.finest
    pairs = cells.of_centre * np.int64(finest.k) + finest.position_of_leaf[leaves.leaf_of_centre]
    parts, part_of_centre = np.unique(pairs, return_inverse=True)
    if len(parts) == len(cells.points):
        return None
    return Cells(leaves.means(leaves.of_any_centre(part_of_centre)), part_of_centre)


def _moved_share(model: Model, centres: Centres, sample: Sample) -> float:
    leaves = model.leaves
    finest = model.finest
    segment_of_centre = finest.position_of_leaf[leaves.leaf_of_centre]
    before = segment_of_centre[leaves.centres.of_block(sample.block)]
    return float(np.mean(before != segment_of_centre[centres.of_block(sample.block)]))
