"""The one pass over all rows: each is assigned, written to the labels and summed up."""

from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from scalable_hc.checks.panel import Panel, threshold_for
from scalable_hc.core.groups import grouped
from scalable_hc.core.model import Model
from scalable_hc.engine import Engine
from scalable_hc.features.id_rules import POSITION
from scalable_hc.native.scaler import Tally, zero_rows_error
from scalable_hc.passes.draws import Draw
from scalable_hc.passes.job import Job
from scalable_hc.passes.labeller import Labeller, Totals
from scalable_hc.passes.pilot import pilot_stands
from scalable_hc.passes.sample import Drawn
from scalable_hc.sources.pieces import FILE, ROW
from scalable_hc.sources.table import Table
from scalable_hc.store.labels import LabelFormat, SegmentColumns

_POSITION_TYPES = {FILE: pa.dictionary(pa.int32(), pa.string()), ROW: pa.int64()}


@dataclass(frozen=True)
class Labelled:
    """A table whose labels are written, and what was learnt on the way."""

    model: Model  # with the whole table's rows in its leaves
    ids: tuple[str, ...]
    column_sums: np.ndarray  # by leaf
    tally: Tally
    panel: Panel | None  # none where rows have no id of their own
    sample: Drawn  # uniform, also where the model came from a pilot
    tags: pa.Table  # the ids and texts of the sample's rows
    from_pilot: bool
    stands: bool  # false if the model came from a pilot that proved unlike the table


def label_table(
    job: Job, model: Model, ids: tuple[str, ...], texts: tuple[str, ...], fitted_on: Drawn
) -> Labelled:
    """Write the job's labels, over any that an earlier pass wrote."""
    survey, encoder, leaves = fitted_on.survey, model.table_encoder, model.leaves
    table, kinds = survey.table, survey.kinds
    if not fitted_on.is_pilot:
        summed = [column.name for column in (*encoder.features, *encoder.numbers)]
        kinds = {name: kinds[name] for name in (*summed, *table.reader.weight_columns)}
    labeller = Labeller(
        reader=table.reader,
        encoder=encoder,
        centres=leaves.centres,
        leaf_of_centre=leaves.leaf_of_centre,
        labels=label_format(table, ids, model, job.config.output.distance),
        folder=f"{job.folder}/labels",
        kinds=kinds,
        profiles=True,
        panel_threshold=None if ids == POSITION else threshold_for(int(table.rows.sum())),
        texts=texts,
        keeps_drawn_rows=fitted_on.is_pilot,
    )
    totals = label_pieces(labeller, survey.uniform_draws(), job.engine, "label")
    assert totals.column_sums is not None and totals.tags is not None

    sample, stands = fitted_on, True
    if fitted_on.is_pilot:
        assert totals.drawn_rows is not None
        sample = Drawn(survey, totals.drawn_rows.combine_chunks())
        with job.engine.timing("fit"):
            stands = pilot_stands(model, fitted_on, sample, totals.sums)
    return Labelled(
        model=replace(model, leaves=leaves.recounted(totals.sums)),
        ids=ids,
        column_sums=grouped(totals.column_sums, leaves.leaf_of_centre),
        tally=totals.tally,
        panel=totals.panel,
        sample=sample,
        tags=totals.tags.combine_chunks(),
        from_pilot=fitted_on.is_pilot,
        stands=stands,
    )


def label_pieces(labeller: Labeller, draws: list[Draw], engine: Engine, name: str) -> Totals:
    totals = engine.reduce(name, labeller, draws, Totals.combined)
    # Arrow keeps the readers' pages a while, and what follows would come on top of them.
    pa.default_memory_pool().release_unused()
    if totals.tally.zero_rows:
        raise zero_rows_error(totals.tally.zero_rows, totals.first_zero_row)
    return totals


def label_format(table: Table, ids: tuple[str, ...], model: Model, distance: bool) -> LabelFormat:
    schema = table.schema
    types = [schema[n].lossless_type if n in schema else _POSITION_TYPES[n] for n in ids]
    return LabelFormat(tuple(zip(ids, types, strict=True)), SegmentColumns.of(model), distance)
