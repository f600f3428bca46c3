"""Fits a large table's model on a pilot, and fits again if the table proves unlike it.

A uniform sample reads the whole table. A pilot reads only the starts of some pieces, and the
labelling pass then draws the uniform sample on its way, at no cost. The pilot stands unless that
sample would have led to a different model.
"""

import logging
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from scalable_hc.arrays import to_arrow, to_numpy, whole
from scalable_hc.cluster.micro.centres import CentreSums
from scalable_hc.engine import Engine
from scalable_hc.errors import ConfigError, InputError
from scalable_hc.model import Model
from scalable_hc.native.scaler import WILD
from scalable_hc.passes.label import Fit, Labelled, LabelPass
from scalable_hc.passes.sample import Draw, Kinds, SamplePlan, TableSample, draw_uniform, read_draws
from scalable_hc.tables.table import Table
from scalable_hc.tables.values import vector_block, vector_size

# Drawing a pilot.
_FEWEST_PIECES = 16
_FEWEST_SAMPLES = 16
# Opening a piece costs a page of each column, so a few serve as the pilot if they are alike.
_SCOUTED_PIECES, _MOST_PIECES = 4, 128
_TAKEN_ONE_IN = 2  # of the rows at the start of a piece
_HELD_OUT_ONE_IN = 5

# Comparing its pieces.
_MOST_DEVIATIONS = 5
_COMPONENTS = 16
_ROWS_FOR_QUANTILES = 1_000

# Judging it.
_FAR_SHARE = 0.002  # of the pilot's own rows, which count as far from their centres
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

log = logging.getLogger(__name__)


def fit_and_label[F: Fit](
    label: LabelPass, fit_on: Callable[[TableSample], F], may_pilot: bool = True
) -> tuple[F, Labelled]:
    """Fit on a pilot where that pays, or else on a uniform sample, and label the table."""
    plan, engine = label.plan, label.engine
    piloted = _fit_on_pilot(plan, engine, fit_on) if may_pilot and _pilot_pays(plan) else None
    if piloted is None:
        uniform = draw_uniform(plan, engine)
    else:
        fit, forecast = piloted
        labelled = label.run(fit, uniform=None)
        uniform = labelled.sample
        with engine.timing("fit"):
            if _stands(fit.model, forecast, labelled) and (encoder := fit.encoder_for(uniform)):
                return fit, replace(labelled, model=replace(labelled.model, encoder=encoder))
        log.info("The pilot was unlike the whole table, so the model is fitted again.")
    fit = fit_on(uniform)
    return fit, label.run(fit, uniform)


def _pilot_pays(plan: SamplePlan) -> bool:
    """Return whether the table is so large that reading all of it for a sample is a waste."""
    rows = plan.table.weighted_rows
    return len(rows) >= _FEWEST_PIECES and bool(rows.sum() >= _FEWEST_SAMPLES * plan.size)


def _fit_on_pilot[F: Fit](
    plan: SamplePlan, engine: Engine, fit_on: Callable[[TableSample], F]
) -> tuple[F, _Forecast] | None:
    """Return None where no pilot can be had, or none that gives a model."""
    # What a pilot lacks, such as a column that varies, the table may have.
    with suppress(ConfigError, InputError):
        if pilot := draw_pilot(plan, engine):
            fit = fit_on(pilot.fitted_on)
            with engine.timing("fit"):
                return fit, _Forecast(*(_placed(fit.model, rows) for rows in pilot))
    return None


class Pilot(NamedTuple):
    """Rows from the starts of some pieces: most to fit on, and the rest to judge the fit by."""

    fitted_on: TableSample
    held_out: TableSample


def draw_pilot(plan: SamplePlan, engine: Engine, most_pieces: int = _MOST_PIECES) -> Pilot | None:
    """Return None where pieces have too few rows for a pilot, as under a narrow filter."""
    size = plan.size * _HELD_OUT_ONE_IN // (_HELD_OUT_ONE_IN - 1)
    for n_pieces in (_SCOUTED_PIECES, most_pieces):
        draws = _pilot_draws(plan.table, size, n_pieces, plan.seed)
        counts = [len(draw.positions) for draw in draws]
        if 2 * sum(counts) < size:
            continue
        rows = read_draws(plan, draws, engine)
        if n_pieces == most_pieces or are_alike(rows, counts, plan.kinds):
            is_held_out = np.arange(rows.num_rows) % _HELD_OUT_ONE_IN == 0
            return Pilot(
                fitted_on=TableSample(plan.table, rows.filter(to_arrow(~is_held_out)), plan.seed),
                held_out=TableSample(plan.table, rows.filter(to_arrow(is_held_out)), plan.seed),
            )
    return None


def _pilot_draws(table: Table, size: int, n_pieces: int, seed: int) -> list[Draw]:
    """Choose about `size` rows from the starts of `n_pieces` pieces, first to last in the table."""
    rows = table.weighted_rows
    shares = rows / rows.sum()
    if len(rows) > n_pieces:
        marked = np.searchsorted(np.cumsum(rows), np.linspace(1, rows.sum(), n_pieces))
        shares = np.bincount(marked, minlength=len(rows)) / n_pieces
    counts = np.minimum(rows, np.round(shares * size).astype(np.int64))
    rng, draws = np.random.default_rng(seed), []
    for n in np.flatnonzero(counts):
        head = min(rows[n], _TAKEN_ONE_IN * counts[n])
        draws.append(Draw(table.pieces[n], np.sort(rng.choice(head, counts[n], replace=False))))
    return draws


def are_alike(rows: pa.Table, counts: list[int], kinds: Kinds) -> bool:
    """Return whether the stretches of `rows` that `counts` gives could be from one population."""
    starts = np.cumsum([0, *counts[:-1]])
    for trait in _traits(rows, kinds):
        overall = trait.mean()
        shares = np.add.reduceat(trait, starts, dtype=np.int64) / counts
        # A trait that is all but absent would otherwise differ by a single row.
        deviations = np.sqrt((overall * (1 - overall) + 10 / len(trait)) / counts)
        if (np.abs(shares - overall) > _MOST_DEVIATIONS * deviations).any():
            return False
    return True


def _traits(rows: pa.Table, kinds: Kinds) -> Iterator[np.ndarray]:
    """Yield for each of some questions, such as "is the age low?", the answer of each row."""
    for name, kind in kinds.items():
        values = whole(rows[name])
        if kind == "number":
            yield from _low_and_high(to_numpy(values, np.float64, np.nan))
        elif kind == "text":
            yield to_numpy(pc.is_in(values, values[:1]), bool)
        elif vector_size(values):
            for component in vector_block(values, name, vector_size(values))[:_COMPONENTS]:
                yield from _low_and_high(component)


def _low_and_high(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    some = np.sort(values[:: max(1, len(values) // _ROWS_FOR_QUANTILES)])
    some = some[: max(1, np.count_nonzero(~np.isnan(some)))]
    return values <= some[len(some) // 3], values >= some[2 * len(some) // 3]


class _Placed(NamedTuple):
    """A sample's rows at the pilot's centres."""

    centre_of_row: np.ndarray
    sq_distance_of_row: np.ndarray
    sums: CentreSums
    wild_shares: np.ndarray  # by feature


class _Forecast(NamedTuple):
    """What a pilot says of the table. Its rows are let go, as the pass needs the memory."""

    fitted_on: _Placed
    held_out: _Placed


def _stands(model: Model, forecast: _Forecast, labelled: Labelled) -> bool:
    """Return whether the centres cover every part of the table, and the pilot had its mix."""
    # The rows that centres were fitted on lie nearer to them than others can, so they are no guide.
    expected, found = forecast.held_out, _placed(model, labelled.sample)
    # A wild value is taken as the median, where it would look covered.
    new_wild_share = (found.wild_shares - 2 * expected.wild_shares).max()
    if new_wild_share > _MOST_NEW_WILD_VALUES / labelled.sample.rows.num_rows:
        return False
    if not (_is_covered(expected, found) and _has_same_mix(expected, found)):
        return False
    if model.leaves.centres.exact:  # These are an earlier run's rows, which stay where they are.
        return True
    return not _misses_a_group(model, forecast.fitted_on, found, labelled.centre_sums)


def _placed(model: Model, sample: TableSample) -> _Placed:
    centres, encoder = model.leaves.centres, model.encoder
    assignment = centres.assign(encoder.unscaled(sample.rows).features)
    sums = CentreSums.zeros(len(centres))
    sums.add(assignment, sample.weights)
    wild_shares = assignment.tally.counts[:, WILD] / sample.rows.num_rows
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
