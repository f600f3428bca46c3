"""Settles the roles on the sample's values, and fits the encoder."""

from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from scalable_hc import limits
from scalable_hc.arrays import to_numpy, whole
from scalable_hc.config.settings import Config
from scalable_hc.errors import ConfigError, InputError
from scalable_hc.features import names
from scalable_hc.features.encoder import Encoder, Encoding, vector_lengths
from scalable_hc.features.roles import (
    FEW_VALUES,
    POSITION,
    Role,
    Roles,
    check_width,
    no_features_error,
)
from scalable_hc.features.scaling import Scaling, Tame, fit_scaling, tame
from scalable_hc.native.threads import on_threads
from scalable_hc.sources.table import Table
from scalable_hc.sources.values import vector_block, vector_size

_FEWEST_ROWS_TO_COUNT = 20
# Eight-digit dates, then seconds to nanoseconds since 1970 that fall after 1990.
_TIME_RANGES = ((19000101, 21001231), *((6e8 * 1000**n, 5e9 * 1000**n) for n in range(4)))
_COUNTS_THE_ROWS = "distinct integers that count the rows"


def fit_encoder(
    table: Table, sample: pa.Table, roles: Roles, config: Config, threads: int
) -> tuple[Encoder, Roles]:
    """Return the encoder and the final roles."""
    settings, schema = config.features, table.schema
    weights = None if table.reader.weight is None else table.reader.weights(sample)
    scales, importance = roles.scales, roles.importance
    usual_scale = settings.scale if isinstance(settings.scale, str) else "auto"

    def fit(name: str) -> Encoding | str:
        role, kind, values = roles.by_column[name], roles.kinds[name], whole(sample[name])
        if kind == "text":
            return _fit_text(name, values, role)
        if kind == "vector":
            scale = scales.get(name, "standard" if usual_scale == "standard" else "none")
            return _fit_vector(name, values, weights, scale)
        column = tame(to_numpy(values, np.float64, np.nan), weights)
        if role.use == "profile":
            return Encoding(name, "number", profile=fit_scaling(column, "none")[0])
        if not role.listed and (reason := _unfit(name, column, schema[name].is_integer, table)):
            return reason
        scaling, transform = fit_scaling(column, scales.get(name, usual_scale))
        return Encoding(name, "number", transform, (scaling,))

    by_column, ids, columns = dict(roles.by_column), roles.ids, []
    for name, fitted in zip(roles.kinds, on_threads(fit, list(roles.kinds), threads), strict=True):
        if isinstance(fitted, Encoding):
            factor = importance.get(name, 1.0)
            scalings = tuple(scaling._replace(importance=factor) for scaling in fitted.scalings)
            columns.append(replace(fitted, scalings=scalings))
        elif fitted == _COUNTS_THE_ROWS and ids == POSITION and config.input.id == "auto":
            by_column[name], ids = Role("id", fitted), (name,)
        else:
            by_column[name] = Role("left out", fitted)
    encoder = Encoder(tuple(columns), config.tree.metric == "cosine", settings.missing)
    check_width(encoder.width)
    settled = replace(roles, by_column=by_column, ids=ids)
    if not encoder.width:
        raise no_features_error(by_column)
    return encoder, settled


def _unfit(name: str, column: Tame, is_integer: bool, table: Table) -> str | None:
    """Return why `auto` leaves out a numeric column, if it does."""
    values = column.values
    if column.n_distinct < 2:
        return "constant" if len(values) else "all missing"
    low, high = values[[len(values) // 20, -1 - len(values) // 20]]
    if names.is_time(name) and any(a <= low and high <= b for a, b in _TIME_RANGES):
        return "a date or time written as a number"
    if is_integer and len(values) >= _FEWEST_ROWS_TO_COUNT:
        span, distinct = values[-1] - values[0] + 1, column.n_distinct / len(values)
        # Repeats are allowed for, but only where the range could number the whole table.
        fills_table = distinct > 0.98 and span >= table.weighted_rows.sum() / 2
        if span <= 1.5 * table.stored_rows and (distinct == 1 or fills_table):
            return _COUNTS_THE_ROWS
    return None


def _fit_text(name: str, values: pa.Array, role: Role) -> Encoding | str:
    found, counts = pc.value_counts(values.drop_null().view(pa.large_binary())).flatten()
    if role.use == "feature" and len(found) > limits.CATEGORIES:
        raise ConfigError(
            f"features.columns lists the text column {name!r}, which has {len(found):,} or more "
            f"values; the limit is {limits.CATEGORIES:,}. Group them, or if they are numbers, "
            "store them as numbers."
        )
    if not role.listed and not len(found):
        return "all missing"
    # In a small table, a column of names has few values too.
    if not role.listed and len(found) > min(FEW_VALUES, max(2, counts.sum().as_py() // 2)):
        return "text with many values"
    ranked = sorted(zip(-to_numpy(counts, np.int64), found.to_pylist(), strict=True))
    categories = tuple(value.decode(errors="replace") for _, value in ranked)
    if role.use == "profile":
        return Encoding(name, "text", categories=categories[:FEW_VALUES])
    if not categories:
        raise InputError(f"features.columns lists {name!r}, which has no value in the sample.")
    return Encoding(
        name, "text", "0/1 per value", (Scaling(0, 1, 0),) * len(categories), categories
    )


def _fit_vector(name: str, vectors: pa.Array, weights: np.ndarray | None, scale: str) -> Encoding:
    if not (size := vector_size(vectors)):
        raise InputError(f"features.columns lists {name!r}, which has no value in the sample.")
    check_width(size)
    block = vector_block(vectors, name, size)
    scalings = tuple(fit_scaling(tame(values, weights), scale)[0] for values in block)
    lengths = tame(vector_lengths(block, scalings), weights)
    transform = f"vector of {size:,}, scale {scale}"
    return Encoding(name, "vector", transform, scalings, profile=fit_scaling(lengths, "none")[0])
