"""The verdict on a pilot: would a uniform sample have led to a different model?

A uniform sample reads the whole table. A pilot reads only the starts of some pieces, and the
labelling pass then draws the uniform sample on its way, at no cost. The two are compared here.
"""

from typing import NamedTuple

import numpy as np

from scalable_hc.core.micro.centres import Centres
from scalable_hc.core.micro.sums import CentreSums
from scalable_hc.features.encoder import Encoder
from scalable_hc.features.scaler import WILD
from scalable_hc.passes.sample import Drawn

# This share of the pilot's own rows counts as far from their centres.
_FAR_SHARE = 0.002
# Rows that a pilot missed are a group's, if they crowd into a stretch of the table.
_STRETCH_ROWS = 256
_MOST_FAR_IN_STRETCH = 12
_MOST_FAR_SHARE = 0.006
_MOST_SHIFTED_SHARE = 0.03
_MOST_NEW_WILD_VALUES = 10


class _Placed(NamedTuple):
    """A sample's rows at the pilot's centres."""

    centre_of_row: np.ndarray
    sq_distance_of_row: np.ndarray
    sums: CentreSums
    wild_shares: np.ndarray  # by feature


def pilot_stands(centres: Centres, encoder: Encoder, pilot: Drawn, uniform: Drawn) -> bool:
    """Return whether the centres cover every part of the table, and the pilot had its mix."""
    # The rows that centres were fitted on lie nearer to them than others can, so they are no guide.
    expected = _placed(centres, encoder, pilot.only_held_out())
    found = _placed(centres, encoder, uniform)
    # A wild value is taken as the median, where it would look covered.
    new_wild_share = (found.wild_shares - 2 * expected.wild_shares).max()
    if new_wild_share > _MOST_NEW_WILD_VALUES / uniform.rows.num_rows:
        return False
    return _is_covered(expected, found) and _has_same_mix(expected, found)


def _placed(centres: Centres, encoder: Encoder, drawn: Drawn) -> _Placed:
    assignment = centres.assign(encoder.unscaled(drawn.rows).features)
    sums = CentreSums.zeros(len(centres))
    sums.add(assignment, drawn.weights)
    wild_shares = assignment.tally.counts[:, WILD] / drawn.rows.num_rows
    return _Placed(assignment.centres, assignment.sq_distances, sums, wild_shares)


def _is_covered(expected: _Placed, found: _Placed) -> bool:
    # Each centre has its own usual distance; one with few rows leans on that of all.
    rows, distances = expected.centre_of_row, expected.sq_distance_of_row
    totals = np.bincount(rows, distances, len(expected.sums.rows))
    usual = (totals + 8 * distances.mean()) / (expected.sums.rows + 8)
    bound = np.quantile(distances / usual[rows].clip(1e-300), 1 - _FAR_SHARE)
    is_far = found.sq_distance_of_row > bound * usual[found.centre_of_row]
    by_stretch = np.add.reduceat(is_far, np.arange(0, len(is_far), _STRETCH_ROWS), dtype=int)
    return bool(is_far.mean() <= _MOST_FAR_SHARE and by_stretch.max() <= _MOST_FAR_IN_STRETCH)


def _has_same_mix(expected: _Placed, found: _Placed) -> bool:
    """Return whether little weight would have to change its centre, beyond what chance moves."""
    before, now = (p.sums.weights / p.sums.weights.sum() for p in (expected, found))
    deviations = np.sqrt(before * (1 / expected.sums.rows.sum() + 1 / found.sums.rows.sum()))
    by_chance = np.sqrt(2 / np.pi) * deviations.sum()
    return bool((np.abs(now - before).sum() - by_chance) / 2 <= _MOST_SHIFTED_SHARE)
