"""The verdict on a pilot: would a uniform sample have led to a different model?

A uniform sample reads the whole table. A pilot reads only the starts of some pieces, and the
labelling pass then draws the uniform sample on its way, at no cost. The two are compared here.
"""

from typing import NamedTuple

import numpy as np

from scalable_hc.core.micro.centres import Centres, CentreSums
from scalable_hc.core.model import Model
from scalable_hc.features.encoder import Encoder
from scalable_hc.native.scaler import WILD
from scalable_hc.passes.sample import Drawn

# This share of the pilot's own rows counts as far from their centres.
_FAR_SHARE = 0.002
# Rows that a pilot missed are a group's, if they crowd into a stretch of the table.
_STRETCH_ROWS = 256
_MOST_FAR_IN_STRETCH = 12
_MOST_FAR_SHARE = 0.006
_MOST_SHIFTED_SHARE = 0.03
_MOST_NEW_WILD_VALUES = 10
# A centre is suspect if it has this many times the error that the pilot foretold, and if the
# surplus is this share of the whole table's error.
_SUSPECT_RATIO, _SUSPECT_SHARE = 2, 0.005
# A model serves the rows that it was fitted on a little better than any others.
_ERROR_MARGIN = 1.25
# As a log of odds: 13 rows that all lie beyond the pilot's, which chance gives once in 20,000.
_BEYOND_CHANCE = 10
_MOST_COUNTED_ERRORS = 2_048


class _Placed(NamedTuple):
    """A sample's rows at the pilot's centres."""

    centre_of_row: np.ndarray
    sq_distance_of_row: np.ndarray
    sums: CentreSums
    wild_shares: np.ndarray  # by feature


def pilot_stands(model: Model, pilot: Drawn, uniform: Drawn, all_rows: CentreSums) -> bool:
    """Return whether the centres cover every part of the table, and the pilot had its mix."""
    centres, encoder = model.leaves.centres, model.table_encoder
    # The rows that centres were fitted on lie nearer to them than others can, so they are no guide.
    expected = _placed(centres, encoder, pilot.only_held_out())
    found = _placed(centres, encoder, uniform)
    # A wild value is taken as the median, where it would look covered.
    new_wild_share = (found.wild_shares - 2 * expected.wild_shares).max()
    if new_wild_share > _MOST_NEW_WILD_VALUES / uniform.rows.num_rows:
        return False
    if not (_is_covered(expected, found) and _has_same_mix(expected, found)):
        return False
    if centres.exact:  # These are an earlier run's rows, which no sample moves to a new group.
        return True
    return not _misses_a_group(model, _placed(centres, encoder, pilot), found, all_rows)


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


def _misses_a_group(model: Model, pilot: _Placed, uniform: _Placed, all_rows: CentreSums) -> bool:
    """Return whether the table has a far-off group, however small, of which the pilot had too few.

    A row's error is its squared distance to its centre, plus that centre's to its segment's mean.
    Summed over all rows, it shows the centres at which the pilot foretold too little. But one row
    of a heavy tail can do that, and no new fit would help. So the uniform sample must confirm it.
    """
    leaves, segment_of_leaf = model.leaves, model.finest.position_of_leaf
    means = leaves.means(segment_of_leaf)[segment_of_leaf[leaves.leaf_of_centre]]
    to_mean = ((leaves.centres.points - means) ** 2).sum(axis=1)

    def error_by_centre(sums: CentreSums) -> np.ndarray:
        return (sums.sq_distances + sums.weights * to_mean) / sums.weights.sum()

    foretold, actual = error_by_centre(pilot.sums), error_by_centre(all_rows)
    is_suspect = actual > _SUSPECT_RATIO * foretold
    is_suspect &= actual - foretold > _SUSPECT_SHARE * actual.sum()

    in_pilot, in_uniform = (
        p.sq_distance_of_row + to_mean[p.centre_of_row] for p in (pilot, uniform)
    )
    uniform_share = len(in_uniform) / (len(in_uniform) + len(in_pilot))
    at_suspects = (
        (in_pilot[pilot.centre_of_row == centre], in_uniform[uniform.centre_of_row == centre])
        for centre in np.flatnonzero(is_suspect)
    )
    # A group can also be spread over many centres, of which none stands out.
    places = [(in_pilot, in_uniform), *at_suspects]
    return any(_has_more_large_errors(*errors, uniform_share) for errors in places)


def _has_more_large_errors(in_pilot: np.ndarray, in_uniform: np.ndarray, share: float) -> bool:
    """Return whether, above some size, far more of the errors than `share` are the uniform's.

    Only counts matter here, so it makes no difference how heavy the table's tails are.
    """
    sizes = np.sort(in_uniform)[::-1][:_MOST_COUNTED_ERRORS]
    of_uniform = np.arange(1, len(sizes) + 1)
    of_pilot = len(in_pilot) - np.sort(in_pilot).searchsorted(sizes / _ERROR_MARGIN)
    of_both = of_uniform + of_pilot
    found = of_uniform / of_both
    log_odds = of_uniform * np.log(found / share)
    log_odds += of_pilot * np.log(np.maximum(of_pilot, 1) / of_both / (1 - share))
    return bool(((found > share) & (log_odds > _BEYOND_CHANCE)).any())
