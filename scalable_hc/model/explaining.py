"""Why one row is in its segment, and not in the runner-up.

Two points decide it, as `cluster.scores` says. The row's squared distances to them are sums over
the columns, and so is their difference. Divided by the sum of the two distances, its terms add up
to the difference of the distances themselves.

Outliers have no point of their own. Their row stands for it, against the nearest crowd of rows.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from scalable_hc.cluster.oddness import OUTLIER
from scalable_hc.columns.encoder import Encoder, Encoding
from scalable_hc.errors import InputError, listing
from scalable_hc.model.one_row import with_fields
from scalable_hc.native.scaler import MISSING, WILD, RawRows, Scaling
from scalable_hc.tables.any_table import columns_of

if TYPE_CHECKING:
    from scalable_hc.model import Model

type Value = float | str | None


class Contribution(NamedTuple):
    """One column's say. Above 0 it speaks for the segment, and below 0 for the runner-up.

    A vector has no values here, and a missing or wild value is None. For a category, or a gap that
    the model flags, the shares say how many of each segment's rows are like this one.
    """

    column: str
    contribution: float
    value: Value
    usual: Value  # at the segment's centre
    usual_in_runner_up: Value
    nearest: Value  # at the point that decides, which in a settled model is the centre
    nearest_in_runner_up: Value
    share: float | None
    share_in_runner_up: float | None


@dataclass(frozen=True, repr=False)
class Explanation:
    """The `contributions`, largest first, add up to `runner_up_distance` less `distance`."""

    segment: int
    segment_name: str | None
    runner_up: int  # -1 where there is no other segment
    runner_up_name: str | None
    margin: float
    oddness: float
    distance: float
    runner_up_distance: float
    contributions: list[Contribution]

    def __repr__(self) -> str:
        reasons = listing((f"{c.column} {c.contribution:+.2f}" for c in self.contributions), 3)
        sides = f"segment {self.segment}, not {self.runner_up}"
        return f"<Explanation: {sides}, by a margin of {self.margin:.2f}: {reasons}>"


def explain(model: Model, row: Any) -> Explanation:
    encoder = model.encoder
    row, cells = _one_row(row, encoder)
    ((rows, assignment),) = model.assigned(row)
    segment, oddness, runner_up, margin = (a.item() for a in model.scorer.scores(rows, assignment))
    point = rows.encoded().block[:, 0]
    if segment == OUTLIER:
        own, (rival,) = point, model.oddness.nearest_anchors(point[None])
    else:
        (own,), (rival,) = model.scorer.deciding_points(rows)
    to_own, to_rival = (point - own) ** 2, (point - rival) ** 2
    distance, rival_distance = float(to_own.sum() ** 0.5), float(to_rival.sum() ** 0.5)
    leads = (to_rival - to_own) / (distance + rival_distance or 1)

    # Under cosine the points are only directions, so they are shown at this row's length.
    length = np.linalg.norm(replace(rows, unit_rows=False).encoded().block) if rows.unit_rows else 1
    nearest = [None if segment == OUTLIER else own, None if runner_up == OUTLIER else rival]
    level = model.levels[0]
    usual = [_mean(model, segment), _mean(model, runner_up)]
    if model.n_cells == level.k and segment != OUTLIER and not model.lineage.has_steered_cells:
        usual = nearest
    nowhere = np.full(encoder.width, np.nan)
    places = [nowhere if p is None else _unscaled(p * length, encoder) for p in (*usual, *nearest)]
    raw, contributions = _raw_values(rows), []
    for column in encoder.features:
        value = _value(column, raw, encoder)
        if column.kind == "text" and value is not None:
            value = str(cells[column.name])  # It may be a category that the model never saw.
        lead = float(leads[encoder.spans[column.name]].sum())
        values = [_value(column, place, encoder) for place in places]
        shares = [_share(column, value, place, encoder) for place in places[:2]]
        contributions.append(Contribution._make([column.name, lead, value, *values, *shares]))

    return Explanation(
        segment=segment,
        segment_name=level.names.get(segment),
        runner_up=runner_up,
        runner_up_name=level.names.get(runner_up),
        margin=margin,
        oddness=oddness,
        distance=distance,
        runner_up_distance=rival_distance,
        contributions=sorted(contributions, key=lambda one: -abs(one.contribution)),
    )


def _one_row(row: Any, encoder: Encoder) -> tuple[Any, Mapping[str, Any]]:
    """Return the row as the model takes it, and at least its texts by column."""
    if isinstance(row, Mapping) or (hasattr(row, "iloc") and row.ndim == 1):  # a pandas Series
        return (with_fields(dict(row)),) * 2
    table = columns_of(row, list(encoder.spans))
    encoder.check_present(table.column_names, "the frame")
    if table.num_rows != 1:
        raise InputError(f"explain takes one row, and this table has {table.num_rows:,}.")
    return table, {c.name: table[c.name][0].as_py() for c in encoder.features if c.kind == "text"}


def _mean(model: Model, segment: int) -> np.ndarray | None:
    if segment == OUTLIER:
        return None
    inside = model.segments_at() == segment
    weights = model.leaves.weights[inside]  # An update may have left the segment empty.
    return np.average(model.leaves.centroids[inside], 0, weights if weights.any() else None)


def _raw_values(rows: RawRows) -> np.ndarray:
    """Return one row's features before scaling, with NaN for those that count as missing."""
    is_absent = rows.encoded().tally.counts[:, [MISSING, WILD]].any(axis=1)
    return np.where(is_absent, np.nan, RawRows.as_they_are(rows.columns).encoded().block[:, 0])


def _unscaled(point: np.ndarray, encoder: Encoder) -> np.ndarray:
    """Undo `Scaling`. A feature that has no weight has left no trace, and becomes NaN."""
    scaling = Scaling(*encoder.scalings.T[: len(Scaling._fields)])
    with np.errstate(all="ignore"):
        bent = (point / scaling.importance + scaling.shift) / scaling.factor
        return scaling.origin + np.where(scaling.knee, scaling.knee * np.sinh(bent), bent)


def _value(column: Encoding, raw: np.ndarray, encoder: Encoder) -> Value:
    """Return what raw features say of a column. Of several categories, the likeliest wins."""
    own = raw[encoder.spans[column.name]]
    is_mostly_missing = column.missing_flag and own[-1] > 0.5
    if column.kind == "vector" or not np.isfinite(own[0]) or is_mostly_missing:
        return None
    if column.ordered:
        return column.categories[np.clip(round(own[0]), 0, len(column.categories) - 1)]
    if column.kind == "text":
        return column.categories[own[: len(column.categories)].argmax()]
    if column.place:
        north, up = raw[encoder.spans[column.place.latitude.name]][:2]
        east = raw[encoder.spans[column.place.longitude.name]][0]
        return column.place.degrees_at(east, north, up)[column.name]
    return float(own[0])


def _share(column: Encoding, value: Value, raw: np.ndarray, encoder: Encoder) -> float | None:
    """Return the mean of the flag that the row's value has set, if it has set one."""
    own = raw[encoder.spans[column.name]]
    if value is None and column.missing_flag:
        share = own[-1]
    elif value in column.categories[: len(own)] and not column.ordered:
        share = own[column.categories.index(value)]
    else:
        return None
    return float(share.clip(0, 1)) if np.isfinite(share) else None
