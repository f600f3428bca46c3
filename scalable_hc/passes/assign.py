"""Pass 2: every row goes to its nearest centre."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa

from scalable_hc.core.micro.centres import Centres
from scalable_hc.core.micro.scan import Nearest
from scalable_hc.core.micro.sums import CentreSums
from scalable_hc.features.column_sums import ColumnSums
from scalable_hc.features.encoder import Encoder
from scalable_hc.features.raw import RawColumns
from scalable_hc.features.scaler import Encoded, Tally
from scalable_hc.features.unit_rows import zero_rows_error
from scalable_hc.passes.pilot import Expectation
from scalable_hc.passes.sample import Collector, Draw, Kinds, text_names
from scalable_hc.sources import files
from scalable_hc.sources.pieces import FILE, ROW, Piece, Reader


@dataclass
class ZeroRows:
    """Under cosine, the rows with no direction: counted over the whole pass, then refused."""

    count: int = 0
    first: str = ""

    def merge(self, other: Self) -> None:
        self.count, self.first = self.count + other.count, self.first or other.first

    def refuse(self) -> None:
        if self.count:
            raise zero_rows_error(self.count, self.first)


class Placed(NamedTuple):
    path: str
    batch: pa.RecordBatch
    encoded: Encoded
    found: Nearest


@dataclass(frozen=True)
class Placer:
    """Reads, encodes and places a piece's rows. `run` and `predict` share it, so they agree."""

    reader: Reader
    encoder: Encoder
    centres: Centres

    def place(
        self, piece: Piece, kinds: Kinds, zero_rows: ZeroRows, extra: tuple[str, ...] = ()
    ) -> Iterator[Placed]:
        """Yield each batch. Its block is overwritten by the next one."""
        names = [*kinds, *extra, *[FILE, ROW] * self.encoder.unit_rows]
        few_values = text_names(kinds) - set(extra)
        for path, batch in self.reader.batches(piece, names, self.encoder.width, few_values):
            encoded = self.encoder.encode(batch, path)
            if len(zero := np.flatnonzero(encoded.is_zero)):
                first = f"row {batch[ROW][zero[0]]} of {batch[FILE][zero[0]]}"
                zero_rows.merge(ZeroRows(len(zero), first))
            yield Placed(path, batch, encoded, self.centres.nearest(encoded.block))

    def distances(self, placed: Placed) -> np.ndarray:
        gaps = placed.encoded.block - self.centres.points[placed.found.centre].T
        lengths = np.sqrt(np.einsum("ij,ij->j", gaps, gaps))
        return lengths.clip(max=np.finfo(np.float32).max).astype(np.float32)


class Spill(NamedTuple):
    """Where pass 2 leaves each row's centre for pass 3, which keeps memory flat."""

    prefix: str
    n_centres: int
    with_distance: bool

    @property
    def record(self) -> np.dtype:
        centre = ("centre", "<u2" if self.n_centres <= 1 << 16 else "<u4")
        return np.dtype([centre, *[("distance", "<f4")] * self.with_distance])

    def path(self, piece: Piece) -> str:
        return f"{self.prefix}-{piece.number}"


@dataclass
class Assigned:
    sums: CentreSums
    column_sums: ColumnSums
    tally: Tally
    zero_rows: ZeroRows

    @classmethod
    def zeros(cls, encoder: Encoder, n_centres: int) -> Self:
        return cls(
            CentreSums.zeros(n_centres, encoder.width),
            ColumnSums(encoder.number_scalings[:, :3], n_centres),
            Tally(np.zeros((encoder.width, 3), np.int64)),
            ZeroRows(),
        )

    def merge(self, other: Self) -> None:
        self.sums.merge(other.sums)
        self.column_sums._banded += other.column_sums._banded
        self.tally = Tally.total([self.tally, other.tally])
        self.zero_rows.merge(other.zero_rows)


def assign_piece(
    placer: Placer, kinds: Kinds, spill: Spill, expected: Expectation | None, draw: Draw
) -> tuple[Assigned, pa.Table | None]:
    """Sum up a piece by centre, and pick out the drawn rows on the way."""
    reader, encoder = placer.reader, placer.encoder
    assigned, collector = Assigned.zeros(encoder, spill.n_centres), Collector(draw.positions, kinds)
    with files.writing(spill.path(draw.piece), durable=False) as sink:
        for placed in placer.place(draw.piece, kinds, assigned.zero_rows):
            path, batch, encoded, found = placed
            weights = reader.weights(batch, path)
            assigned.sums.add(encoded.block, weights, found)
            numbers = RawColumns(encoder.profiled(batch), batch.num_rows)
            assigned.column_sums.add(numbers, found.centre, weights)
            assigned.tally = Tally.total([assigned.tally, encoded.tally])
            collector.add(batch, None if reader.weight is None else weights)
            records = np.empty(batch.num_rows, spill.record)
            records["centre"] = found.centre
            if spill.with_distance:
                records["distance"] = placer.distances(placed)
            sink.write(records.view(np.uint8))
    if expected is not None:
        expected.check(assigned.sums, assigned.tally)
    return assigned, collector.table()
