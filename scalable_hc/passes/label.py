"""The one pass over all rows: each is assigned, written to the labels and summed up."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import groupby
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from scalable_hc.arrays import texts, to_arrow, to_strings, undictionary, without_views
from scalable_hc.checks.panel import Panel, PanelPicker, threshold_for
from scalable_hc.cluster.groups import grouped, looked_up
from scalable_hc.cluster.micro.centres import Assignment, CentreSums
from scalable_hc.cluster.oddness import OUTLIER
from scalable_hc.cluster.scores import Scorer
from scalable_hc.columns.encoder import Encoder
from scalable_hc.columns.ids import POSITION
from scalable_hc.describe.kept_sample import ALL_OUTLIERS
from scalable_hc.engine import Engine
from scalable_hc.errors import ConfigError, InputError
from scalable_hc.model import Model
from scalable_hc.native.column_sums import ColumnSums
from scalable_hc.native.scaler import RawRows, Tally, zero_rows_error
from scalable_hc.passes.sample import (
    Collector,
    Draw,
    Kinds,
    SamplePlan,
    TableSample,
    joined,
    text_names,
    uniform_draws,
)
from scalable_hc.store.labels import GROUP_ROWS, LabelFormat, SegmentColumns, part_name
from scalable_hc.tables.source import (
    FILE,
    LONGEST_BATCH_ROWS,
    ROW,
    USUAL_BATCH_ROWS,
    Piece,
    Reader,
    gathered,
)
from scalable_hc.tables.table import Table
from scalable_hc.tables.values import standardised

_POSITION_TYPES = {FILE: pa.dictionary(pa.int32(), pa.string()), ROW: pa.int64()}
_MOST_CHARACTERS = 1_000


@dataclass(frozen=True)
class Fit:
    """What a command has made of a sample: all that it takes to label the table."""

    model: Model
    ids: tuple[str, ...]  # the columns that name a row
    texts: tuple[str, ...]  # the columns of free text

    def encoder_for(self, uniform: TableSample) -> Encoder | None:
        """After a pilot, return the encoder to keep; None if `uniform` picks other columns."""
        return self.model.encoder


@dataclass(frozen=True)
class Labelled:
    """What was learnt of a table while its labels were written."""

    model: Model  # with the whole table's rows in its leaves
    ids: tuple[str, ...]
    centre_sums: CentreSums
    column_sums: np.ndarray  # by leaf
    tally: Tally
    panel: Panel | None  # none where rows have no id of their own
    sample: TableSample  # uniform, also where the model came from a pilot
    tags: pa.Table  # the ids and texts of the sample's rows
    from_pilot: bool
    outlier_weight: float


@dataclass(frozen=True)
class LabelPass:
    """Labels the table of `plan` into `folder`."""

    plan: SamplePlan
    engine: Engine
    folder: str
    measures: tuple[str, ...]

    def run(self, fit: Fit, uniform: TableSample | None) -> Labelled:
        """Write the labels, over any that an earlier pass wrote.

        A fit on a pilot has no `uniform` sample yet. It is then drawn on the way, at no extra cost.
        """
        model, table, kinds = fit.model, self.plan.table, self.plan.kinds
        encoder, leaves, from_pilot = model.encoder, model.leaves, uniform is None
        if not from_pilot:
            summed = [column.name for column in (*encoder.features, *encoder.numbers)]
            kinds = {name: kinds[name] for name in (*summed, *table.reader.weight_columns)}
        labeller = Labeller(
            reader=table.reader,
            encoder=encoder,
            scorer=model.scorer,
            leaf_of_centre=leaves.leaf_of_centre,
            labels=label_format(table, fit.ids, model, self.measures),
            folder=self.folder,
            kinds=kinds,
            profiles=True,
            panel_threshold=None if fit.ids == POSITION else threshold_for(int(table.rows.sum())),
            texts=fit.texts,
            keeps_drawn_rows=from_pilot,
        )
        draws = uniform_draws(table, self.plan.size, self.plan.seed)
        totals = label_pieces(labeller, draws, self.engine, "label")
        if not totals.sums.weights.any():
            raise InputError(ALL_OUTLIERS)
        assert totals.column_sums is not None and totals.tags is not None
        if uniform is None:
            assert totals.drawn_rows is not None
            uniform = TableSample(table, totals.drawn_rows.combine_chunks(), self.plan.seed)
        return Labelled(
            model=replace(model, leaves=leaves.recounted(totals.sums)),
            ids=fit.ids,
            centre_sums=totals.sums,
            column_sums=grouped(totals.column_sums, leaves.leaf_of_centre),
            tally=totals.tally,
            panel=totals.panel,
            sample=uniform,
            tags=totals.tags.combine_chunks(),
            from_pilot=from_pilot,
            outlier_weight=totals.outlier_weight,
        )


def label_pieces(labeller: Labeller, draws: list[Draw], engine: Engine, name: str) -> Totals:
    totals = engine.reduce(name, labeller, draws, Totals.combined)
    # Arrow keeps the readers' pages a while, and what follows would come on top of them.
    pa.default_memory_pool().release_unused()
    if totals.tally.zero_rows:
        raise zero_rows_error(totals.tally.zero_rows, totals.first_zero_row)
    return totals


def label_format(
    table: Table, ids: tuple[str, ...], model: Model, measures: tuple[str, ...]
) -> LabelFormat:
    for name in set(ids) & set(measures):
        raise ConfigError(f"output.scores writes a column {name!r}, so no id can have that name.")
    schema = table.schema
    types = [schema[n].lossless_type if n in schema else _POSITION_TYPES[n] for n in ids]
    return LabelFormat(tuple(zip(ids, types, strict=True)), SegmentColumns.of(model), measures)


@dataclass(frozen=True)
class Totals:
    """What the pass found in some pieces. Its size does not grow with their number."""

    sums: CentreSums  # like `column_sums`, without the outliers
    outlier_rows: int
    outlier_weight: float
    tally: Tally
    column_sums: np.ndarray | None  # by centre, as `ColumnSums.by_group` gives them
    panel: Panel | None
    drawn_rows: pa.Table | None
    tags: pa.Table | None  # the ids and texts of the drawn rows
    first_zero_row: str  # where the first row with no direction is, under cosine

    @property
    def rows(self) -> int:
        return int(self.sums.rows.sum()) + self.outlier_rows

    @classmethod
    def combined(cls, parts: list[Self]) -> Self:
        column_sums = [part.column_sums for part in parts if part.column_sums is not None]
        panels = [part.panel for part in parts if part.panel is not None]
        return cls(
            sums=CentreSums.total([part.sums for part in parts]),
            outlier_rows=sum(part.outlier_rows for part in parts),
            outlier_weight=sum(part.outlier_weight for part in parts),
            tally=Tally.total([part.tally for part in parts]),
            column_sums=np.sum(column_sums, axis=0) if column_sums else None,
            panel=Panel.merged(panels) if panels else None,
            drawn_rows=joined(part.drawn_rows for part in parts),
            tags=joined(part.tags for part in parts),
            first_zero_row=next((p.first_zero_row for p in parts if p.first_zero_row), ""),
        )


class _Placed(NamedTuple):
    """What the labels need of a batch."""

    ids: list[pa.Array]
    centres: np.ndarray
    measures: list[pa.Array]


@dataclass(frozen=True)
class Labeller:
    """The task that labels one piece. `run`, `update` and `predict` share it, so they agree."""

    reader: Reader
    encoder: Encoder
    scorer: Scorer
    leaf_of_centre: np.ndarray
    labels: LabelFormat
    folder: str
    kinds: Kinds  # the columns to read besides the ids, and to keep of the drawn rows
    profiles: bool = False  # whether to sum up the columns
    panel_threshold: int | None = None
    texts: tuple[str, ...] = ()  # the columns of free text
    keeps_drawn_rows: bool = True  # if not, only their ids and texts are kept

    def __call__(self, draw: Draw) -> Totals:
        reader, encoder, id_names = self.reader, self.encoder, self.labels.id_names
        # Outliers are summed up apart, as if at one more centre.
        n_centres, tag_names = len(self.scorer.centres) + 1, [*id_names, *self.texts]
        sums, tallies, zero_rows = CentreSums.zeros(n_centres), [], []
        collector = Collector(draw.positions, self.kinds)
        column_sums = None
        if self.profiles:
            column_sums = ColumnSums(encoder.number_scalings[:, :3], n_centres)

        def placed() -> Iterator[_Placed]:
            names, few_values = [*self.kinds, *tag_names], text_names(self.kinds) - set(id_names)
            # Long batches spare the GIL, but free text can be of any size.
            size = USUAL_BATCH_ROWS if self.texts else LONGEST_BATCH_ROWS
            for where, batch in reader.batches(draw.piece, names, encoder.width, few_values, size):
                unscaled, weights = encoder.unscaled(batch), reader.weights(batch, where)
                assignment, measures = self._assigned(unscaled.features)
                encoder.check_missing(assignment.tally, where)
                if assignment.tally.zero_rows:
                    zero_rows.append(int(sums.rows.sum() + assignment.is_zero.argmax()))
                sums.add(assignment, weights)
                tallies.append(assignment.tally)
                if column_sums is not None:
                    lengths = None if assignment.tally.counts.any() else assignment.lengths
                    numbers = encoder.summed(batch, unscaled, lengths)
                    column_sums.add(numbers, assignment.centres, weights)
                kept = batch if self.keeps_drawn_rows else batch.select(tag_names)
                collector.add(kept, None if reader.weight is None else weights)
                yield _Placed([batch[name] for name in id_names], assignment.centres, measures)

        panel = self._write(draw.piece, placed())
        return Totals(
            sums=CentreSums(sums.rows[:-1], sums.weights[:-1], sums.sq_distances[:-1]),
            outlier_rows=int(sums.rows[-1]),
            outlier_weight=float(sums.weights[-1]),
            tally=Tally.total(tallies),
            column_sums=None if column_sums is None else column_sums.by_group()[:-1],
            panel=panel,
            drawn_rows=collector.table() if self.keeps_drawn_rows else None,
            tags=tags_of(collector, self.labels.ids, self.texts),
            first_zero_row=self._place_of(draw.piece, zero_rows[0]) if zero_rows else "",
        )

    def _write(self, piece: Piece, batches: Iterator[_Placed]) -> Panel | None:
        """Write the labels and pick the panel, by row groups, since each step has a fixed cost."""
        leaf_of_centre = np.append(self.leaf_of_centre, np.int32(OUTLIER))
        threshold = self.panel_threshold
        picker = None if threshold is None else PanelPicker(threshold, piece.number)
        with self.labels.writer(f"{self.folder}/{part_name(piece.number)}") as write:
            for _, alike in groupby(batches, key=lambda batch: [ids.type for ids in batch.ids]):
                for group in gathered(alike, lambda batch: len(batch.centres), GROUP_ROWS):
                    ids, centres, measures = zip(*group, strict=True)
                    leaves = looked_up(leaf_of_centre, np.concatenate(centres))
                    write(self.labels.rows(_chained(ids), leaves, _chained(measures)))
                    if picker is not None:
                        picker.add(_chained(ids), leaves)
        return None if picker is None else picker.panel()

    def _assigned(self, rows: RawRows) -> tuple[Assignment, list[pa.Array]]:
        """Return the rows' centres, and their measures. An outlier's is one past the last."""
        wanted, centres, oddness = self.labels.measures, self.scorer.centres, self.scorer.oddness
        if "oddness" in wanted:
            assignment, scores = self.scorer.assign_and_score(rows)
            found = scores._asdict()
        else:
            assignment, found = centres.assign(rows), {}
        if "distance" in wanted:
            found["distance"] = self._distances(rows, assignment)
        if oddness.limit is not None:
            values = found["oddness"] if "oddness" in found else oddness.of(rows)
            assignment.centres[oddness.is_over(values)] = len(centres)
        return assignment, [to_arrow(found[name]) for name in wanted]

    def _distances(self, rows: RawRows, assignment: Assignment) -> np.ndarray:
        """The search's own distances lack the last digits, so they are measured again."""
        gaps = rows.encoded().block - self.scorer.centres.points[assignment.centres].T
        lengths = np.sqrt(np.einsum("ij,ij->j", gaps, gaps))
        return lengths.clip(max=np.finfo(np.float32).max).astype(np.float32)

    def _place_of(self, piece: Piece, position: int) -> str:
        batches = [batch for _, batch in self.reader.batches(piece, [FILE, ROW])]
        row = pa.Table.from_batches(batches).slice(position, 1).to_pylist()[0]
        return f"row {row[ROW]} of {row[FILE]}"


def _chained(batches: tuple[list[pa.Array], ...]) -> list[pa.ChunkedArray]:
    return [pa.chunked_array(column) for column in zip(*batches, strict=True)]


def tags_of(
    collector: Collector, ids: tuple[tuple[str, pa.DataType], ...], texts: tuple[str, ...]
) -> pa.Table | None:
    """Return the collected rows' ids, then the start of each text: for examples and keywords.

    The sample cannot hold them, since the id is not always known before the sample is.
    """
    id_fields, parts = without_views(pa.schema(ids)), []
    for rows in collector.as_they_are():
        columns = [undictionary(rows[field.name].cast(field.type)) for field in id_fields]
        columns += [_starts(standardised(rows[name], name, "text")) for name in texts]
        parts.append(pa.Table.from_arrays(columns, [*id_fields.names, *texts]))
    return joined(parts)


def _starts(column: pa.Array) -> pa.Array:
    try:
        column.validate(full=True)
    except pa.ArrowInvalid:  # Some bytes are not UTF-8, which must not cost a run its labels.
        mended = (text and text[:_MOST_CHARACTERS] for text in to_strings(column))
        return texts(mended).cast(column.type)
    return pc.utf8_slice_codeunits(column, 0, _MOST_CHARACTERS)
