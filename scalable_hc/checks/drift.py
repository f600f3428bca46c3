"""How today's rows differ from those that a run kept.

`update` measures each feature's population stability index. `predict` asks only whether the new
rows lie where the model has seen rows.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa

from scalable_hc.checks import Check
from scalable_hc.columns.encoder import Encoder, Encoding
from scalable_hc.model import Model

_DECILES = np.linspace(0.1, 0.9, 9)
_DOMINANT_SHARE = 0.1
_DRIFT_VALUES, _FEWEST_DRIFT_ROWS = 2 << 20, 8_192

# These are for `check_inside`.
_TIMES_AS_MANY = 3
# A value is outside if it passes the seen range by this share of it.
_RANGE_MARGIN = 0.1
# Gaps and new text values are usual in new rows, so this share of them is forgiven.
_USUAL_GAPS = 0.25
# A row is odd if it passes nearly all the seen ones, by this share of their lead over the median.
_ODD_MARGIN = 0.25
_FEWEST_ODD_ROWS = 3


class BinShares(NamedTuple):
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
    of_rows: BinShares
    of_weight: BinShares | None  # none where rows weigh the same


@dataclass(frozen=True)
class FeatureHistograms:
    """How a run's sample was spread over each feature: all that drift is measured against."""

    histograms: dict[str, tuple[Histogram, ...]]

    @classmethod
    def of(cls, encoder: Encoder, sample: pa.Table, weights: np.ndarray) -> Self:
        histograms = {}
        for column in encoder.features:
            histograms[column.name] = tuple(
                _histogram(column, component, _edges(column, component), weights)
                for component in _values(column, sample)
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


@dataclass(frozen=True)
class Baseline:
    """The last run that a person made or accepted. Slow decay shows only against that."""

    run_id: str
    rows: int
    spread: FeatureHistograms


@dataclass(frozen=True)
class CheckHistory:
    """What a run passes on to the checks of the next."""

    baseline: Baseline | None = None  # none where the run is itself the baseline
    ids_found: float = 1.0  # of the earlier run's ids, as a share


def rows_for_drift(encoder: Encoder) -> int:
    """Return how many of today's rows to compare. More would not make drift any more precise."""
    return max(_FEWEST_DRIFT_ROWS, _DRIFT_VALUES // encoder.width)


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
    of_weight = BinShares.of(bins, weights, n_bins) if weights.min() < weights.max() else None
    return Histogram(edges, BinShares.of(bins, np.ones(len(bins)), n_bins), of_weight)


def _index(earlier: BinShares, later: BinShares) -> float:
    """Return the sum over bins of (now - before) * log(now / before), less what chance gives."""
    before, now = np.array(earlier.of_bin), np.array(later.of_bin)
    used, half_row = before + now > 0, 0.5 / min(earlier.size, later.size)
    index = ((now - before) * np.log((now + half_row) / (before + half_row)))[used].sum()
    # Two samples of one population can differ by this much, which would hold back small tables:
    # the index is a scaled chi-square, and this is its mean plus two deviations.
    freedom = used.sum() - 1
    chance = (freedom + 2 * np.sqrt(2 * freedom)) * (1 / earlier.size + 1 / later.size)
    return max(0.0, float(index - chance))


class _OddRows(NamedTuple):
    """One kind of row that a model can know little about, such as those with no age."""

    subject: str
    seen: np.ndarray  # by row of the kept sample, whether it is of this kind
    new: np.ndarray  # likewise, by row of the new rows' sample
    forgiven_share: float = 0.0


def check_inside(
    model: Model, kept: pa.Table, n_seen: int, sample: pa.Table, n_rows: int, limit: float
) -> Check:
    """Judge `n_rows` new rows by a uniform sample of them. The value is the worst excess share.

    Shares alone cannot tell, since any subset of the run's own table is fair input. So rows of a
    kind count only if they are both far more common and far more numerous than they were there.
    """
    kinds = [odd for c in model.encoder.features for odd in _by_column(c, kept, sample)]
    # A column's own finding names the cause, so it comes first.
    kinds += _by_oddness(model, kept, sample)
    worst, subject = 0.0, "the share of rows outside what the model saw"
    for odd in kinds:
        excess = _excess_share(odd, n_seen, n_rows)
        if excess > worst:
            worst, subject = excess, f"the unexpected share of rows {odd.subject}"
        if worst > limit:
            break
    return Check.of("outside", worst, limit, subject)


def _excess_share(odd: _OddRows, n_seen: int, n_new: int) -> float:
    """Return by how much such rows are more common among `n_new` rows than could be expected."""
    n_kept, seen_share, share = len(odd.seen), odd.seen.mean(), odd.new.mean()
    # Even two rows more could have gone unseen by the kept sample, or by a small table.
    usual_share = _TIMES_AS_MANY * (odd.seen.sum() + 2) / (n_kept + 2)
    rows_then = n_seen * (usual_share if n_kept < n_seen else seen_share)
    could_be_subset = share * n_new <= max(rows_then, _FEWEST_ODD_ROWS - 1)
    if could_be_subset:
        return 0.0
    # Three times a common kind's share would allow anything.
    allowed_share = min(usual_share, (1 + seen_share) / 2)
    return float(share - odd.forgiven_share - allowed_share)


def _by_column(column: Encoding, kept: pa.Table, sample: pa.Table) -> Iterator[_OddRows]:
    name = repr(column.name)
    if column.kind == "text":
        seen, new = column.codes(kept), column.codes(sample)
        other = len(column.categories)
        yield _OddRows(f"with a new value of {name}", seen == other, new == other, _USUAL_GAPS)
        yield _OddRows(f"with no {name}", seen < 0, new < 0, _USUAL_GAPS)
        return
    # A vector goes by its length.
    seen, new = column.profiled(kept), column.profiled(sample)
    yield _OddRows(f"with no {name}", np.isnan(seen), np.isnan(new), _USUAL_GAPS)
    scaling = column.profile or column.scalings[0]
    usual = seen[(seen >= scaling.low) & (seen <= scaling.high)]
    if len(usual) and column.kind == "number":
        margin = _RANGE_MARGIN * (usual.max() - usual.min())
        low, high = usual.min() - margin, usual.max() + margin
        beyond = [(values < low) | (values > high) for values in (seen, new)]
        yield _OddRows(f"whose {name} lies outside the model's range", *beyond)


def _by_oddness(model: Model, kept: pa.Table, sample: pa.Table) -> Iterator[_OddRows]:
    seen, new = (model.oddness.of(model.encoder.unscaled(rows).features) for rows in (kept, sample))
    median, *highs = np.quantile(seen, [0.5, 0.9, 0.99, 1])
    # A few rows of a large table could all be from its oddest hundredth, but not from beyond it.
    far, furthest = (high + _ODD_MARGIN * (high - median) for high in highs[1:])
    # Among texts, the oddest hundredth is off topic itself. So it counts too if most rows are odd.
    for bound, forgiven in ((far, 0.0), (furthest, 0.0), (highs[0], _USUAL_GAPS)):
        subject = f"with an oddness over {bound:.3g}, far from all segments"
        yield _OddRows(subject, seen > bound, new > bound, forgiven)
