"""Drift per feature: the population stability index of today's sample against an earlier one."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa

from scalable_hc.features.encoder import Encoder, Encoding
from scalable_hc.segments.row_stats import RowStats

_DECILES = np.linspace(0.1, 0.9, 9)
_DOMINANT_SHARE = 0.1


class Shares(NamedTuple):
    """How a sample is spread over some bins."""

    of_bin: tuple[float, ...]
    size: float  # the number of equally weighted rows that would be as precise

    @classmethod
    def of(cls, bins: np.ndarray, weights: np.ndarray, n_bins: int) -> Self:
        shares = weights / weights.sum()
        return cls(tuple(np.bincount(bins, shares, n_bins).tolist()), float(1 / (shares @ shares)))


class Histogram(NamedTuple):
    """One number, text column or vector component. Bin 0 holds the missing and wild values."""

    edges: tuple[float, ...]  # none for text, which has a bin for each value and one for new ones
    of_rows: Shares
    of_weight: Shares | None  # none where rows weigh the same


@dataclass(frozen=True)
class Spread:
    """How a run's sample was spread over each feature: all that drift is measured against."""

    histograms: dict[str, tuple[Histogram, ...]]

    @classmethod
    def of(cls, stats: RowStats) -> Self:
        histograms = {}
        for column in stats.encoder.features:
            values = _values(column, stats.sample)
            histograms[column.name] = tuple(
                _histogram(column, component, _edges(column, component), stats.sample_weights)
                for component in values
            )
        return cls(histograms)

    def drift(self, encoder: Encoder, sample: pa.Table, weights: np.ndarray) -> dict[str, float]:
        """Return the index of each of the encoder's features that today's sample still has.

        It is the worst one: of a vector's components, and by rows or by weight. A few heavy rows
        can make the latter too noisy to show anything.
        """
        found = {}
        for column in encoder.features:
            if not column.can_read(sample):
                continue
            indexes = []
            pairs = zip(self.histograms[column.name], _values(column, sample), strict=True)
            for before, values in pairs:
                now = _histogram(column, values, before.edges, weights)
                indexes.append(_index(before.of_rows, now.of_rows))
                if before.of_weight and now.of_weight:
                    indexes.append(_index(before.of_weight, now.of_weight))
            found[column.name] = max(indexes)
        return found


def _values(column: Encoding, rows: pa.Table) -> list[np.ndarray]:
    """Return a text's codes, or else each component's values with NaN for missing and wild."""
    if column.kind == "text":
        return [column.codes(rows)]
    pairs = zip(column.raw(rows).astype(np.float64, order="C"), column.scalings, strict=True)
    return [np.where((raw >= s.low) & (raw <= s.high), raw, np.nan) for raw, s in pairs]


def _edges(column: Encoding, values: np.ndarray) -> tuple[float, ...]:
    """Return deciles, with a bin of its own for each value that a tenth of the rows hold."""
    if column.kind == "text":
        return ()
    distinct, counts = np.unique(values[~np.isnan(values)], return_counts=True)
    dominant = counts >= _DOMINANT_SHARE * counts.sum()
    edges = [distinct[dominant], np.nextafter(distinct[dominant], -np.inf)]
    # The other rows get deciles of their own, or a mostly-zero column would have two bins.
    others = np.repeat(distinct[~dominant], counts[~dominant])
    if len(others):
        edges.append(others[(_DECILES * len(others)).astype(int)])
    return tuple(np.sort(np.concatenate(edges)).tolist())


def _histogram(
    column: Encoding, values: np.ndarray, edges: tuple[float, ...], weights: np.ndarray
) -> Histogram:
    if column.kind == "text":
        bins, n_bins = values + 1, len(column.categories) + 2
    else:
        bins = np.where(np.isnan(values), 0, 1 + np.searchsorted(edges, values))
        n_bins = len(edges) + 2
    of_weight = Shares.of(bins, weights, n_bins) if weights.min() < weights.max() else None
    return Histogram(edges, Shares.of(bins, np.ones(len(bins)), n_bins), of_weight)


def _index(earlier: Shares, later: Shares) -> float:
    before, now = np.array(earlier.of_bin), np.array(later.of_bin)
    used, half_row = before + now > 0, 0.5 / min(earlier.size, later.size)
    index = ((now - before) * np.log((now + half_row) / (before + half_row)))[used].sum()
    # Two samples of one population can differ by this much, which would hold back small tables:
    # the index is a scaled chi-square, and this is its mean plus two deviations.
    freedom = used.sum() - 1
    chance = (freedom + 2 * np.sqrt(2 * freedom)) * (1 / earlier.size + 1 / later.size)
    return max(0.0, float(index - chance))
