"""Passes 1 and 2: sample the table, then assign all of it to centres fitted on the sample."""

import logging
from collections.abc import Callable
from functools import partial
from typing import TypeVar

import numpy as np

from scalable_hc.core.fit import Plan, Sample, sample_size
from scalable_hc.core.micro.centres import Centres
from scalable_hc.core.micro.sums import CentreSums, grouped
from scalable_hc.core.model import Model
from scalable_hc.errors import ConfigError, InputError
from scalable_hc.features.encoder import Encoder
from scalable_hc.passes.assign import Assigned, Placer, Spill, assign_piece
from scalable_hc.passes.job import Job
from scalable_hc.passes.pilot import Expectation, Unlike, pilot_pieces
from scalable_hc.passes.sample import Draw, Kinds, draw, joined, read_sample
from scalable_hc.segments.row_stats import RowStats
from scalable_hc.sources.table import Table
from scalable_hc.store.folders import WORK

Result = TypeVar("Result")

log = logging.getLogger(__name__)


class Survey:
    """A sample of a table. After `assign`, `rows` is a uniform sample of all pieces."""

    assigned: Assigned
    spill: Spill

    def __init__(
        self, job: Job, table: Table, kinds: Kinds, width: int, size: int, pilot: list[int] | None
    ) -> None:
        self._job, self._table, self._size = job, table, size
        self._kinds: Kinds = {**kinds, **dict.fromkeys(table.reader.weight_columns, "number")}
        self.is_pilot, self.began_assigning = pilot is not None, False
        draws = draw(table, size, job.config.seed, pilot)
        self.rows = read_sample(table, draws, self._kinds, width, job.engine)

    @property
    def weights(self) -> np.ndarray:
        return self._table.reader.weights(self.rows)

    def sample(self, encoder: Encoder) -> Sample:
        whole = self._size == self._table.weighted_rows.sum()
        return Sample(encoder.encode(self.rows).block, self.weights, whole)

    def assign(self, encoder: Encoder, sample: Sample, centres: Centres) -> CentreSums:
        job, table, self.began_assigning = self._job, self._table, True
        kinds, expected = self._kinds, None
        if self.is_pilot:
            expected = Expectation.of(sample.assign(centres))
            draws = draw(table, self._size, job.config.seed)
        else:
            draws = [Draw(piece, np.empty(0, np.int64)) for piece in table.pieces]
            read = {c.name for c in (*encoder.features, *encoder.numbers)} | {table.reader.weight}
            kinds = {name: kind for name, kind in kinds.items() if name in read}
        # On a cluster, a pilot's last tasks may still be writing when the second attempt begins.
        prefix = f"{job.folder}/{WORK}/{'pilot' if self.is_pilot else 'centres'}"
        self.spill = Spill(prefix, len(centres), job.config.output.distance)
        placer = Placer(table.reader, encoder, centres)
        task = partial(assign_piece, placer, kinds, self.spill, expected)
        self.assigned, parts = Assigned.zeros(encoder, len(centres)), []
        result_bytes = 5 * self.assigned.sums.banded_totals.nbytes
        for assigned, rows in job.engine.map("assign", task, draws, result_bytes):
            self.assigned.merge(assigned)
            parts.append(rows)
        self.assigned.zero_rows.refuse()
        if self.is_pilot:
            self.rows = joined(parts)
        return self.assigned.sums

    def row_stats(self, model: Model) -> RowStats:
        by_centre = self.assigned.column_sums.by_group()
        column_sums = grouped(by_centre, model.leaves.leaf_of_centre)
        return RowStats.keep(model, column_sums, self.rows, self.weights, self._job.config.seed)


def surveyed(
    job: Job,
    table: Table,
    kinds: Kinds,
    width: int,
    plan: Plan,
    attempt: Callable[[Survey], Result],
) -> Result:
    """Return `attempt(survey)` on a pilot if that stands, or else on a survey of all pieces."""
    wanted, n_rows = job.config.micro.sample, int(table.weighted_rows.sum())
    size = sample_size(plan, n_rows, width, wanted if isinstance(wanted, int) else None)
    # With as few centres as `refine` leaves, an unlike piece could pass for alike.
    if not plan.refine and (pilot := pilot_pieces(table, size)):
        survey = Survey(job, table, kinds, width, size, pilot)
        try:
            return attempt(survey)
        except Unlike:
            log.info("The shards differ from one another, so all of them are sampled.")
        except (ConfigError, InputError):
            # What a pilot lacks, such as a column that varies, the table may have.
            if survey.began_assigning:
                raise
        del survey
    return attempt(Survey(job, table, kinds, width, size, None))
