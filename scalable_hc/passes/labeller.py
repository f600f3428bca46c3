"""The task of the labelling pass: one piece's rows in, its label file and its totals out."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa

from scalable_hc.checks.panel import Panel, PanelPicker
from scalable_hc.core.groups import looked_up
from scalable_hc.core.micro.centres import Assignment, Centres, CentreSums
from scalable_hc.features.column_sums import ColumnSums
from scalable_hc.features.encoder import Encoder, Unscaled
from scalable_hc.native.scaler import Tally
from scalable_hc.passes.draws import Collector, Draw, Kinds, joined, text_names
from scalable_hc.passes.tags import TagColumns, TagPicker
from scalable_hc.sources.pieces import FILE, ROW, Piece, Reader
from scalable_hc.store.labels import LabelFormat, part_name


@dataclass(frozen=True)
class Totals:
    """What the pass found in some pieces. Its size does not grow with their number."""

    sums: CentreSums
    tally: Tally
    column_sums: np.ndarray | None  # by centre, as `ColumnSums.by_group` gives them
    panel: Panel | None
    drawn_rows: pa.Table | None
    tags: pa.Table | None  # the ids and texts of the drawn rows
    first_zero_row: str  # where the first row with no direction is, under cosine

    @classmethod
    def combined(cls, parts: list[Self]) -> Self:
        column_sums = [part.column_sums for part in parts if part.column_sums is not None]
        panels = [part.panel for part in parts if part.panel is not None]
        return cls(
            sums=CentreSums.total([part.sums for part in parts]),
            tally=Tally.total([part.tally for part in parts]),
            column_sums=np.sum(column_sums, axis=0) if column_sums else None,
            panel=Panel.merged(panels) if panels else None,
            drawn_rows=joined(part.drawn_rows for part in parts),
            tags=joined(part.tags for part in parts),
            first_zero_row=next((p.first_zero_row for p in parts if p.first_zero_row), ""),
        )


@dataclass(frozen=True)
class Labeller:
    """Labels pieces. `run`, `update` and `predict` share it, so they agree."""

    reader: Reader
    encoder: Encoder
    centres: Centres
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
        sums, tallies = CentreSums.zeros(len(self.centres)), []
        kept_positions = draw.positions if self.keeps_drawn_rows else draw.positions[:0]
        collector = Collector(kept_positions, self.kinds)
        tags = TagPicker(TagColumns(self.labels.ids, self.texts), draw.positions)
        column_sums = picker = first_zero = None
        if self.profiles:
            column_sums = ColumnSums(encoder.number_scalings[:, :3], len(self.centres))
        if self.panel_threshold is not None:
            picker = PanelPicker(self.panel_threshold, draw.piece.number)

        few_values = text_names(self.kinds) - set(id_names)
        names = [*self.kinds, *id_names, *self.texts]
        batches = reader.batches(draw.piece, names, encoder.width, few_values)
        with self.labels.writer(f"{self.folder}/{part_name(draw.piece.number)}") as writer:
            for where, batch in batches:
                unscaled, weights = encoder.unscaled(batch), reader.weights(batch, where)
                assignment = self.centres.assign(unscaled.features)
                encoder.check_missing(assignment.tally, where)
                ids = [batch[name] for name in id_names]
                leaves = looked_up(self.leaf_of_centre, assignment.centres)
                writer.write(ids, leaves, self._distances(unscaled, assignment))

                if first_zero is None and assignment.tally.zero_rows:
                    first_zero = int(sums.rows.sum() + assignment.is_zero.argmax())
                sums.add(assignment, weights)
                tallies.append(assignment.tally)
                collector.add(batch, None if reader.weight is None else weights)
                tags.add(batch, None if reader.weight is None else weights)
                if column_sums is not None:
                    column_sums.add(encoder.summed(batch, unscaled), assignment.centres, weights)
                if picker is not None:
                    picker.add(ids, leaves)
        return Totals(
            sums=sums,
            tally=Tally.total(tallies),
            column_sums=None if column_sums is None else column_sums.by_group(),
            panel=None if picker is None else picker.panel(),
            drawn_rows=collector.table(),
            tags=tags.table(),
            first_zero_row="" if first_zero is None else self._place_of(draw.piece, first_zero),
        )

    def _distances(self, unscaled: Unscaled, assignment: Assignment) -> np.ndarray | None:
        """The search's own distances lack the last digits, so they are measured again."""
        if not self.labels.with_distance:
            return None
        gaps = unscaled.features.encoded().block - self.centres.points[assignment.centres].T
        lengths = np.sqrt(np.einsum("ij,ij->j", gaps, gaps))
        return lengths.clip(max=np.finfo(np.float32).max).astype(np.float32)

    def _place_of(self, piece: Piece, position: int) -> str:
        batches = [batch for _, batch in self.reader.batches(piece, [FILE, ROW])]
        row = pa.Table.from_batches(batches).slice(position, 1).to_pylist()[0]
        return f"row {row[ROW]} of {row[FILE]}"
