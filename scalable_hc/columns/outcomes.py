"""Outcomes: columns that the segments are judged by. They can also steer the fit.

An outcome is never a feature, so a row gets its segment before its outcome is known.
"""

from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import ArrayLike

from scalable_hc.arrays import to_arrow, whole
from scalable_hc.columns.encoder import Encoder, Encoding
from scalable_hc.columns.missing import UsableValues, usable_values
from scalable_hc.columns.scaling import fit_scaling
from scalable_hc.errors import InputError, listing
from scalable_hc.tables.text_format import without_blanks
from scalable_hc.tables.values import ANSWERS

# Of the sample, in the order in which a run keeps it, every third row steers nothing.
HELD_OUT_ONE_IN = 3
_MOST_ROWS, _MOST_VALUES = 30_000, 1 << 20
_LEAVES, _FEWEST_ROWS_IN_LEAF = 32, 20
_STEERED_SHARE = 0.6  # of the variance; the rest lies where it did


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


def steering_outcome(encoder: Encoder, rows: pa.Table, held_out: ArrayLike = ()) -> np.ndarray:
    """Return the first outcome, with NaN where it is missing and in the rows that are `held_out`.

    A long tail is shortened as a feature's is, or a few rows would decide.
    """
    values = outcome_values(encoder.numbers[encoder.place_of_number[encoder.outcomes[0]]], rows)
    values[np.asarray(held_out, np.int64)] = np.nan
    if np.isnan(values).all():
        return values
    scaling = fit_scaling(usable_values(values, None), "auto")[0]
    values = (values - scaling.origin) / (scaling.knee or 1)
    return scaling.factor * (np.arcsinh(values) if scaling.knee else values)


def steered(
    encoder: Encoder, sample: pa.Table, weights: np.ndarray, seed: int
) -> tuple[Encoder, np.ndarray]:
    """Return the encoder with each feature weighted by what it says of the `steering_outcome`.

    A small regression tree measures that. The features' total variance stays as it was. The
    outcome is returned too, since it also steers the cells.
    """
    from sklearn.tree import DecisionTreeRegressor

    order = np.random.default_rng(seed).permutation(sample.num_rows)
    outcome = steering_outcome(encoder, sample, held_out=order[::HELD_OUT_ONE_IN])
    rows = order[~np.isnan(outcome[order])]
    rows = rows[: min(_MOST_ROWS, _MOST_VALUES // encoder.width + 2_000)]
    if len(rows) < 2 * _FEWEST_ROWS_IN_LEAF:
        raise InputError(
            f"features.importance: outcome needs {3 * _FEWEST_ROWS_IN_LEAF} rows with an outcome."
        )
    points = encoder.encode(sample.take(to_arrow(rows))).block.T
    variances = points.var(axis=0)
    tree = DecisionTreeRegressor(
        max_leaf_nodes=_LEAVES, min_samples_leaf=_FEWEST_ROWS_IN_LEAF, random_state=seed
    )
    # The tree takes values that differ by under 1e-7 to be equal.
    z_scores = (points - points.mean(axis=0)) / np.sqrt(variances).clip(1e-150)
    tree.fit(z_scores, outcome[rows], weights[rows])
    deserved = tree.feature_importances_ * variances.sum()

    # The axes of a place must keep one scale.
    on_map = np.array([c.is_coordinate for c in encoder.features for _ in c.scalings])
    deserved[on_map], variances[on_map] = deserved[on_map].sum(), variances[on_map].sum()
    squares = _STEERED_SHARE * deserved / variances.clip(1e-300) + 1 - _STEERED_SHARE
    factors = iter(np.sqrt(squares).tolist())
    columns = []
    for column in encoder.columns:
        scalings = [s._replace(importance=s.importance * next(factors)) for s in column.scalings]
        columns.append(replace(column, scalings=tuple(scalings)))
    return replace(encoder, columns=tuple(columns)), outcome
