"""The check of `predict`: do the new rows lie where the model has seen rows?

Shares cannot tell, since any subset of the run's own table is fair input. So rows of a kind count
against the model only if they are both far more common and far more numerous than they were there.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from scalable_hc.core.model import Model
from scalable_hc.features.encoder import Encoding
from scalable_hc.segments.checks import Check
from scalable_hc.segments.row_stats import RowStats

_TIMES_AS_MANY = 3
# A value is outside if it passes the seen range by this share of it.
_RANGE_MARGIN = 0.1
# Gaps and new text values are usual in new rows, so this share of them is forgiven.
_USUAL_GAPS = 0.25
# A row is far from its centre at this many times the squared distance that 99% of rows kept to.
_TIMES_AS_FAR = 4
_FEWEST_ODD_ROWS = 3


class _OddRows(NamedTuple):
    """One kind of row that a model can know little about, such as those with no age."""

    subject: str
    seen: np.ndarray  # by row of the kept sample, whether it is of this kind
    new: np.ndarray  # likewise, by row of the new rows' sample
    forgiven_share: float = 0.0


def check_inside(
    model: Model, stats: RowStats, sample: pa.Table, n_rows: int, limit: float
) -> Check:
    """Judge `n_rows` new rows by a uniform sample of them. The value is the worst excess share."""
    kinds = [odd for c in stats.encoder.features for odd in _by_column(c, stats.sample, sample)]
    # A column's own finding names the cause, so it comes first.
    kinds.append(_far_from_centres(model, stats, sample))
    n_seen = int(model.leaves.rows.sum())
    worst, subject = 0.0, "the share of rows outside what the model saw"
    for odd in kinds:
        excess = _excess_share(odd, n_seen, n_rows)
        if excess > worst:
            worst, subject = excess, f"the unexpected share of rows {odd.subject}"
        if worst > limit:
            break
    return Check("outside", worst, limit, passed=worst <= limit, holds=True, subject=subject)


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
    seen, new = column.profiled(column.raw(kept)), column.profiled(column.raw(sample))
    yield _OddRows(f"with no {name}", np.isnan(seen), np.isnan(new), _USUAL_GAPS)
    scaling = column.profile or column.scalings[0]
    tame = seen[(seen >= scaling.low) & (seen <= scaling.high)]
    if len(tame) and column.kind == "number":
        margin = _RANGE_MARGIN * (tame.max() - tame.min())
        low, high = tame.min() - margin, tame.max() + margin
        beyond = [(values < low) | (values > high) for values in (seen, new)]
        yield _OddRows(f"whose {name} lies outside the model's range", *beyond)


def _far_from_centres(model: Model, stats: RowStats, sample: pa.Table) -> _OddRows:
    leaves, encoder = model.leaves, stats.encoder
    seen = leaves.centres.assign(encoder.unscaled(stats.sample).features).sq_distances
    new = leaves.centres.assign(encoder.unscaled(sample).features).sq_distances
    variance = leaves.sq_error(np.zeros(len(leaves), np.int64)) / leaves.weights.sum()
    # With few rows to a leaf, the seen ones lie nearer to their centres than new ones can.
    least = variance * np.clip(8 * len(leaves) / leaves.rows.sum(), 0.25, 2)
    far = max(_TIMES_AS_FAR * np.quantile(seen, 0.99), least)
    return _OddRows("far from every micro-cluster", seen > far, new > far)
