"""The first pass: the sample that a model is fitted on."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np
import pyarrow as pa

from scalable_hc.arrays import to_arrow
from scalable_hc.core.micro.sample import Sample
from scalable_hc.core.recipe import Recipe
from scalable_hc.engine import Engine
from scalable_hc.features.encoder import Encoder
from scalable_hc.passes.alike import are_alike
from scalable_hc.passes.draws import (
    Collector,
    Draw,
    Kinds,
    joined,
    pilot_draws,
    text_names,
    uniform_draws,
)
from scalable_hc.sources.pieces import Reader
from scalable_hc.sources.table import Table

_FEWEST_PIECES_FOR_PILOT = 16
_FEWEST_SAMPLES_FOR_PILOT = 16
_HELD_OUT_ONE_IN = 5
# Opening a piece costs a page of each column, so a few serve as the pilot if they are alike.
_SCOUTED_PIECES, _PILOT_PIECES = 4, 128


@dataclass(frozen=True)
class Survey:
    """Which sample of a table is wanted."""

    table: Table
    kinds: Kinds  # the columns, and what each is read as
    width: int  # about how many values a row holds
    size: int
    seed: int

    @classmethod
    def for_fitting(
        cls, table: Table, kinds: Kinds, width: int, recipe: Recipe, wanted: int | str = "auto"
    ) -> Self:
        n_rows = int(table.weighted_rows.sum())
        size = recipe.sample_size(n_rows, width, wanted if isinstance(wanted, int) else None)
        with_weight: Kinds = {**kinds, **dict.fromkeys(table.reader.weight_columns, "number")}
        return cls(table, with_weight, width, size, recipe.seed)

    @property
    def pilot_pays(self) -> bool:
        """Whether the table is so large that reading all of it only for the sample is a waste."""
        rows = self.table.weighted_rows
        has_many_samples = rows.sum() >= _FEWEST_SAMPLES_FOR_PILOT * self.size
        return len(rows) >= _FEWEST_PIECES_FOR_PILOT and bool(has_many_samples)

    def uniform_draws(self) -> list[Draw]:
        return uniform_draws(self.table, self.size, self.seed)


@dataclass(frozen=True)
class Drawn:
    """A sample of a table, in table order, with standardised columns."""

    survey: Survey
    rows: pa.Table
    # For a pilot, which is from the starts of some pieces: more such rows, to judge it by.
    held_out: pa.Table | None = None

    @property
    def is_pilot(self) -> bool:
        return self.held_out is not None

    @property
    def weights(self) -> np.ndarray:
        return self.survey.table.reader.weights(self.rows)

    def only_held_out(self) -> Self:
        """Return a pilot without the rows that were fitted on. A uniform sample keeps them."""
        return replace(self, rows=self.held_out) if self.is_pilot else self

    def thinned(self, size: int) -> Self:
        """Return at most `size` of the rows, chosen at random."""
        chosen = np.random.default_rng(self.survey.seed).permutation(self.rows.num_rows)[:size]
        return replace(self, rows=self.rows.take(to_arrow(np.sort(chosen))))

    def encoded(self, encoder: Encoder) -> Sample:
        """Return the rows scaled, and weighted to stand for all: Ward's heights go by weight."""
        n_rows = self.survey.table.weighted_rows.sum()
        block = encoder.encode(self.rows).block_to_fit_on()
        weights = self.weights * (n_rows / self.rows.num_rows)
        return Sample(block, weights, whole=bool(self.rows.num_rows == n_rows))


def draw_sample(survey: Survey, engine: Engine, pilot: bool = False) -> Drawn:
    """Return a uniform sample or, if that is wanted and can be had, a pilot."""
    rows = _pilot_rows(survey, engine) if pilot else None
    if rows is None:
        return Drawn(survey, _read(survey, survey.uniform_draws(), engine))
    is_held_out = np.arange(rows.num_rows) % _HELD_OUT_ONE_IN == 0
    return Drawn(survey, rows.filter(to_arrow(~is_held_out)), rows.filter(to_arrow(is_held_out)))


def _pilot_rows(survey: Survey, engine: Engine) -> pa.Table | None:
    """Return None where pieces have too few rows for a pilot, as under a narrow filter."""
    size = survey.size * _HELD_OUT_ONE_IN // (_HELD_OUT_ONE_IN - 1)
    for n_pieces in (_SCOUTED_PIECES, _PILOT_PIECES):
        draws = pilot_draws(survey.table, size, n_pieces, survey.seed)
        counts = [len(draw.positions) for draw in draws]
        if 2 * sum(counts) < size:
            continue
        rows = _read(survey, draws, engine)
        if n_pieces == _PILOT_PIECES or are_alike(rows, counts, survey.kinds):
            return rows
    return None


def _read(survey: Survey, draws: list[Draw], engine: Engine) -> pa.Table:
    task = partial(_sample_piece, survey.table.reader, survey.kinds, survey.width)
    with_rows = [draw for draw in draws if len(draw.positions)]
    rows: pa.Table = engine.reduce("survey", task, with_rows, joined)
    return rows.combine_chunks()


def _sample_piece(reader: Reader, kinds: Kinds, width: int, draw: Draw) -> pa.Table | None:
    collector = Collector(draw.positions, kinds)
    needed = int(draw.positions[-1]) + 1
    for path, batch in reader.batches(draw.piece, kinds, width, text_names(kinds), needed):
        collector.add(batch, None if reader.weight is None else reader.weights(batch, path))
        if collector.has_all:
            break
    return collector.table()
