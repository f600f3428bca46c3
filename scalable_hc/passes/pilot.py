"""The pilot: a survey of a few pieces, which stands only if every other piece proves alike.

A survey of all pieces reads the whole table once more. Where the shards are alike, a few of
them place the centres as well, and the assign pass can verify that on every row for free.
"""

from typing import NamedTuple, Self

import numpy as np

from scalable_hc.core.micro.sums import CentreSums
from scalable_hc.features.scaler import WILD, Tally
from scalable_hc.sources.table import Table

_PILOT_PIECES = 4
_FEWEST_PIECES = 16
_FEWEST_SAMPLES_IN_TABLE = 16
# A group of 0.5% of one piece, in a place that the pilot did not see, exceeds this.
_CHI_SQUARE_MARGIN = 0.005
_ERROR_MARGIN = 1.15
_WILD_SHARE = 0.001


class Unlike(Exception):
    """A piece differs from the pilot, so the survey must read all pieces."""


def pilot_pieces(table: Table, size: int) -> list[int] | None:
    """Return evenly spread pieces that hold twice the sample, if skipping the rest pays."""
    rows = table.weighted_rows
    if len(rows) < _FEWEST_PIECES or rows.sum() < _FEWEST_SAMPLES_IN_TABLE * size:
        return None
    count = max(_PILOT_PIECES, int(np.ceil(2 * size / rows.mean())))
    chosen = ((np.arange(count) + 0.5) * len(rows) / count).astype(int)
    return chosen.tolist() if rows[chosen].sum() >= size else None


class Expectation(NamedTuple):
    shares: np.ndarray  # of the pilot's rows, by centre
    n_rows: int
    mean_sq_distance: float

    @classmethod
    def of(cls, sums: CentreSums) -> Self:
        n_rows = int(sums.rows.sum())
        return cls(sums.rows / n_rows, n_rows, sums.sq_distances.sum() / sums.weights.sum())

    def check(self, sums: CentreSums, tally: Tally) -> None:
        """Raise `Unlike` if a piece's rows fall elsewhere, or further out, than chance allows."""
        n_rows = sums.rows.sum()
        gaps = sums.rows / n_rows - self.shares
        chi_square = (gaps**2 / (self.shares + 1 / min(n_rows, self.n_rows))).sum()
        chance = 1.5 * len(gaps) * (1 / n_rows + 1 / self.n_rows)
        expected_error = self.mean_sq_distance * sums.weights.sum()
        if (
            chi_square > _CHI_SQUARE_MARGIN + chance
            or sums.sq_distances.sum() > (_ERROR_MARGIN + 5 / np.sqrt(n_rows)) * expected_error
            or tally.counts[:, WILD].max() > 10 + _WILD_SHARE * n_rows
        ):
            raise Unlike
