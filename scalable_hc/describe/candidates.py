"""What a run says of its candidates: what it would say of them as segments."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from scalable_hc.cluster.candidates import with_segment
from scalable_hc.cluster.groups import grouped
from scalable_hc.describe.descriptions import Describer
from scalable_hc.describe.kept_sample import RowStats
from scalable_hc.describe.profiles import Profiles
from scalable_hc.describe.tree_top import TreeTop
from scalable_hc.model import Model
from scalable_hc.native.column_sums import ColumnSums


class Candidate(NamedTuple):
    """A group of new rows, which `edit --add` can make a segment."""

    number: int
    share: float  # of the kept sample
    description: str
    keywords: list[str] | None  # none in a run without `features.text`
    point: list[float]


def describe_candidates(
    points: Sequence[np.ndarray], model: Model, stats: RowStats
) -> tuple[Candidate, ...]:
    """Return the candidates at these points, less any that the kept sample has no row of."""
    model = replace(model, oddness=replace(model.oddness, limit=None))  # Outliers count too.
    published, added = model, list[np.ndarray]()
    for point in points:
        if larger := with_segment(model, point, model.finest.ids.max() + 1, stats.scaled):
            model, added = larger, [*added, point]
    if not added:
        return ()
    tree_top, stats = TreeTop(model), _in_leaves_of(model, stats)
    describer = Describer(tree_top, stats, Profiles(tree_top, stats))
    segments = tree_top.nodes_of(model.finest)
    nearest = published.finest.position_of_leaf[published.leaves.of_block(np.column_stack(added))]
    nodes = segments[-len(added) :].tolist()
    descriptions = describer.of_candidates(nodes, segments[nearest].tolist())
    return tuple(
        Candidate(
            number=number,
            share=float(tree_top.shares[node]),
            description=descriptions[node],
            keywords=describer.keywords(node) if stats.text_names else None,
            point=added[number].tolist(),
        )
        for number, node in enumerate(nodes)
    )


def _in_leaves_of(model: Model, stats: RowStats) -> RowStats:
    """Return the stats as if the kept sample were the table, and the model had labelled it."""
    encoder, leaves = stats.encoder, model.leaves
    centres = leaves.centres.of_block(stats.scaled.block)
    sums = ColumnSums(encoder.number_scalings[:, :3], len(leaves.centres))
    sums.add(
        encoder.summed(stats.sample, encoder.unscaled(stats.sample)), centres, stats.sample_weights
    )
    by_leaf = grouped(sums.by_group(), leaves.leaf_of_centre)
    return replace(stats, column_sums=by_leaf, sample_leaves=leaves.leaf_of_centre[centres])
