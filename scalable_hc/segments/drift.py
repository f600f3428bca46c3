"""Drift per feature: the population stability index between two runs' samples."""

import numpy as np
import pyarrow as pa

from scalable_hc.features.encoder import Encoding
from scalable_hc.segments.row_stats import RowStats

_DECILES = np.linspace(0.1, 0.9, 9)
_DOMINANT_SHARE = 0.1
_MOST_COMPONENTS = 16
_MOST_CATEGORIES = 20


def drift(before: RowStats, sample: pa.Table, weights: np.ndarray) -> dict[str, float]:
    """Return the index for each of the earlier run's features that today's sample still has."""
    found = {}
    for column in before.encoder.features:
        if column.can_read(sample):
            bins = _binned(column, before.sample, sample)
            indexes = [_index(old, before.sample_weights, new, weights) for old, new in bins]
            found[column.name] = float(np.mean(indexes))
    return found


def _binned(column: Encoding, before: pa.Table, now: pa.Table) -> list[list[np.ndarray]]:
    """Return both samples' bin numbers; for a vector, those of several components."""
    if column.kind == "text":
        return [[column.codes(rows).clip(max=_MOST_CATEGORIES) + 1 for rows in (before, now)]]
    old, new, binned = column.raw(before), column.raw(now), []
    for at in range(0, len(column.scalings), -(-len(column.scalings) // _MOST_COMPONENTS)):
        low, high = column.scalings[at][:2]
        edges = _edges(old[at][(old[at] >= low) & (old[at] <= high)])
        # Missing and wild values share bin 0.
        binned.append(
            [
                np.where((values >= low) & (values <= high), 1 + edges.searchsorted(values), 0)
                for values in (old[at], new[at])
            ]
        )
    return binned


def _edges(values: np.ndarray) -> np.ndarray:
    """Return deciles, with a bin of its own for each value that a tenth of the rows hold."""
    distinct, counts = np.unique(values, return_counts=True)
    dominant = counts >= _DOMINANT_SHARE * len(values)
    edges = [distinct[dominant], np.nextafter(distinct[dominant], -np.inf)]
    # The other rows get deciles of their own, or a mostly-zero column would have two bins.
    if len(others := np.repeat(distinct[~dominant], counts[~dominant])):
        edges.append(others[(_DECILES * len(others)).astype(int)])
    return np.sort(np.concatenate(edges))


def _index(old: np.ndarray, old_weights: np.ndarray, new: np.ndarray, weights: np.ndarray) -> float:
    n_bins = max(old.max(), new.max()) + 1
    before, now = (
        np.bincount(b, w, n_bins) / w.sum() for b, w in ((old, old_weights), (new, weights))
    )
    sizes = [1 / ((w / w.sum()) ** 2).sum() for w in (old_weights, weights)]
    used, half_row = before + now > 0, 0.5 / min(sizes)
    index = ((now - before) * np.log((now + half_row) / (before + half_row)))[used].sum()
    # Two samples of one population can differ by this much, which would hold back small tables:
    # the index is a scaled chi-square, and this is its mean plus two deviations.
    freedom = used.sum() - 1
    chance = (freedom + 2 * np.sqrt(2 * freedom)) * (1 / sizes[0] + 1 / sizes[1])
    return max(0.0, float(index - chance))
