"""Outcomes: columns that the segments are judged by. They can steer the features' weights.

An outcome is never a feature, so a row gets its segment before its outcome is known.
"""

from dataclasses import replace
from itertools import product

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from scalable_hc.arrays import to_arrow, whole
from scalable_hc.columns.encoder import Encoder, Encoding
from scalable_hc.columns.missing import UsableValues, usable_values
from scalable_hc.columns.scaling import CAP, fit_scaling
from scalable_hc.errors import InputError, listing
from scalable_hc.tables.text_format import without_blanks
from scalable_hc.tables.values import ANSWERS

# Of the sample, in the order in which a run keeps it, every third row steers nothing.
HELD_OUT_ONE_IN = 3
_MOST_ROWS, _MOST_VALUES = 30_000, 1 << 20
_LEAVES, _FEWEST_ROWS_IN_LEAF = 32, 20
_STEERED_SHARE = 0.7  # of the variance; the rest lies where it did
_LEAST_IMPORTANCE_TO_BEND = 0.05
# A bend is tried at these quantiles, with these knees in mean deviations. The last is nearly none.
_ORIGINS, _KNEES = (0.02, 0.1, 0.25, 0.5, 0.75, 0.9, 0.98), np.array([0.1, 0.3, 1, 10])


def no_and_yes(name: str, text: pa.ChunkedArray, missing: tuple[str, ...]) -> tuple[str, ...]:
    """Return a text outcome's two values. Yes is the word for it, or else the rarer value."""
    found = pc.value_counts(without_blanks(whole(text))).to_pylist()
    spellings: dict[str, str] = {}
    for value in (one["values"] for one in sorted(found, key=lambda one: -one["counts"])):
        if value not in missing:
            spellings.setdefault(value.strip().lower(), value.strip())
    if spellings.keys() <= ANSWERS.keys():
        return "no", "yes"
    if len(spellings) != 2:
        raise InputError(
            f"The outcome {name!r} is text with {len(spellings):,} different values in the sample, "
            f"such as {listing(repr(value[:30]) for value in list(spellings.values())[:3])}. "
            "It must be a number or have two values. features.describe takes more of them."
        )
    return tuple(sorted(spellings.values(), key=lambda value: ANSWERS.get(value.lower(), 0.5)))


def check_varies(name: str, values: UsableValues) -> None:
    if values.n_distinct < 2:
        found = "the same value throughout" if values.n_distinct else "no value"
        raise InputError(
            f"The outcome {name!r} has {found} in the sample, so segments cannot differ in it. "
            "Take it out of features.outcome until it varies."
        )


def outcome_values(column: Encoding, rows: pa.Table) -> np.ndarray:
    """Return the values, with NaN for the missing and the wild ones."""
    assert column.profile is not None
    values = column.raw(rows)[0].astype(np.float64)
    return np.where(
        (values >= column.profile.low) & (values <= column.profile.high), values, np.nan
    )


def steered(encoder: Encoder, sample: pa.Table, weights: np.ndarray, seed: int) -> Encoder:
    """Return the encoder with each feature weighted by what it says of the first outcome.

    A small regression tree measures that. The features' total variance stays as it was.
    """
    from sklearn.tree import DecisionTreeRegressor

    order = np.random.default_rng(seed).permutation(sample.num_rows)
    rows = order[np.arange(len(order)) % HELD_OUT_ONE_IN != 0]
    outcome = outcome_values(encoder.numbers[encoder.place_of_number[encoder.outcomes[0]]], sample)
    rows = rows[~np.isnan(outcome[rows])][: min(_MOST_ROWS, _MOST_VALUES // encoder.width + 2_000)]
    if len(rows) < 2 * _FEWEST_ROWS_IN_LEAF:
        raise InputError(
            f"features.importance: outcome needs {3 * _FEWEST_ROWS_IN_LEAF} rows with an outcome."
        )
    # A long tail is shortened as a feature's is, or a few rows would decide.
    scaling = fit_scaling(usable_values(outcome[rows], None), "auto")[0]
    target = (outcome[rows] - scaling.origin) / (scaling.knee or 1)
    target = scaling.factor * (np.arcsinh(target) if scaling.knee else target)

    steering_rows = sample.take(to_arrow(rows))
    points = encoder.encode(steering_rows).block.T
    variances = points.var(axis=0)
    tree = DecisionTreeRegressor(
        max_leaf_nodes=_LEAVES, min_samples_leaf=_FEWEST_ROWS_IN_LEAF, random_state=seed
    )
    # The tree takes values that differ by under 1e-7 to be equal.
    tree.fit(
        (points - points.mean(axis=0)) / np.sqrt(variances).clip(1e-150), target, weights[rows]
    )
    deserved = tree.feature_importances_ * variances.sum()

    # The axes of a place must keep one scale.
    on_map = np.array([c.is_coordinate for c in encoder.features for _ in c.scalings])
    deserved[on_map], variances[on_map] = deserved[on_map].sum(), variances[on_map].sum()
    squares = _STEERED_SHARE * deserved / variances.clip(1e-300) + 1 - _STEERED_SHARE
    factors = iter(np.sqrt(squares).tolist())
    columns = []
    for column in encoder.columns:
        span = encoder.spans.get(column.name)
        if span and tree.feature_importances_[span.start] >= _LEAST_IMPORTANCE_TO_BEND:
            column = _bent(column, steering_rows, target)
        scalings = [s._replace(importance=s.importance * next(factors)) for s in column.scalings]
        columns.append(replace(column, scalings=tuple(scalings)))
    return replace(encoder, columns=tuple(columns))


def _bent(column: Encoding, rows: pa.Table, target: np.ndarray) -> Encoding:
    """Return a number stretched where the outcome changes, so that borders fall there.

    Its order and its variance stay, and so does a scale that the user chose.
    """
    own, *others = column.scalings
    if column.kind != "number" or "z-score" not in column.transform or own.cap != CAP:
        return column
    raw, before = column.raw(rows)[0], Encoder((column,)).encode(rows).block[0] / own.importance
    values = np.where(column.is_usable(raw), raw, own.median).astype(np.float64)
    if not np.ptp(before):
        return column
    bends = product(np.quantile(values, _ORIGINS), _KNEES * np.abs(values - own.median).mean())
    curves = {(origin, knee): np.arcsinh((values - origin) / knee) for origin, knee in bends}
    correlations = np.abs(np.corrcoef([target, before, *curves.values()])[0, 1:])
    if not (best := correlations.argmax()):
        return column
    (origin, knee), curve = list(curves.items())[best - 1]
    factor = before.std() / curve.std()
    bent = own._replace(origin=origin, knee=knee, factor=factor, shift=factor * curve.mean())
    transform = column.transform if own.knee else f"asinh, then {column.transform}"
    return replace(column, scalings=(bent, *others), transform=transform)
