"""How much each feature counts. Columns that say nearly the same can share one column's weight."""

from dataclasses import replace

import numpy as np
import pyarrow as pa

from scalable_hc.arrays import to_arrow
from scalable_hc.columns.encoder import Encoder, Encoding

# The share of a column that the other explains: for two numbers, a correlation of 0.9.
_ALIKE = 0.81
_MOST_BY_CHANCE = 0.5
_MOST_ROWS = 4_096
_FEWEST_ROWS = 10


def weighted(encoder: Encoder, given: dict[str, float], groups: list[tuple[str, ...]]) -> Encoder:
    """Return the encoder with the `given` importance, and with each group counting as one."""
    importance = {column.name: 1.0 for column in encoder.columns} | given
    for group in groups:
        for name in group:  # Weight goes by the square of a column's size.
            importance[name] /= len(group) ** 0.5
    columns = []
    for column in encoder.columns:
        scalings = [one._replace(importance=importance[column.name]) for one in column.scalings]
        columns.append(replace(column, scalings=tuple(scalings)))
    return replace(encoder, columns=tuple(columns))


def alike_columns(encoder: Encoder, sample: pa.Table, weights: np.ndarray) -> list[tuple[str, ...]]:
    """Return the groups of features in which every two are alike, in the table's order.

    `sample` is standardised. Numbers are compared as they are scaled. Vectors are not compared,
    nor are coordinates, which must keep their shared scale.
    """
    columns = [c for c in encoder.features if c.kind != "vector" and not c.is_coordinate]
    if len(columns) < 2 or sample.num_rows < _FEWEST_ROWS:
        return []
    sample = sample.select([column.name for column in columns])
    likeness = _likeness(columns, *spread_rows(sample, weights, _MOST_ROWS))
    groups = [group for group in _groups(likeness) if len(group) > 1]
    return [tuple(columns[number].name for number in group) for group in groups]


def spread_rows(sample: pa.Table, weights: np.ndarray, most: int) -> tuple[pa.Table, np.ndarray]:
    """Return rows from all over a sample, and each one's share of their weight."""
    rows = np.linspace(0, sample.num_rows - 1, min(sample.num_rows, most)).astype(np.int64)
    return sample.take(to_arrow(rows)), weights[rows] / weights[rows].sum()


def alike_gaps(gaps: list[np.ndarray], shares: np.ndarray) -> list[list[int]]:
    """Group the columns that are missing in nearly the same rows. Any other is a group of one."""
    z_scores = np.concatenate([_z_scores(values, shares) for values in gaps])
    return _groups(np.square(z_scores * shares @ z_scores.T))


def _likeness(columns: list[Encoding], sample: pa.Table, shares: np.ndarray) -> np.ndarray:
    """Return for each pair how much of the simpler column the other explains, beyond chance.

    That is the squared correlation for two numbers, the squared correlation ratio for a number
    and a text, and the square of Cramér's V for two texts.
    """
    numbers = Encoder(tuple(column for column in columns if column.kind == "number"))
    scaled = numbers.encode(sample).block if numbers.columns else np.empty(0)
    parts = [
        _z_scores(scaled[numbers.spans[column.name].start], shares)
        if column.kind == "number"
        else _flags(column.codes(sample), shares)
        for column in columns
    ]
    starts = np.cumsum([0, *map(len, parts[:-1])])
    stacked = np.concatenate(parts, dtype=np.float32)
    stacked *= np.sqrt(shares)
    squares = np.square(stacked @ stacked.T)
    shared = np.add.reduceat(np.add.reduceat(squares, starts, axis=0), starts, axis=1)

    # What a column shares with itself is the number of ways in which it varies.
    freedom = np.maximum(1, shared.diagonal())
    explained = shared / np.minimum.outer(freedom, freedom)
    # A text with a value of its own for most rows would otherwise explain everything.
    effective_rows = 1 / np.sum(shares**2)
    by_chance = np.minimum(_MOST_BY_CHANCE, np.maximum.outer(freedom, freedom) / effective_rows)
    beyond_chance = (explained - by_chance) / (1 - by_chance)
    return np.where(by_chance < _MOST_BY_CHANCE, beyond_chance, 0)


def _z_scores(values: np.ndarray, shares: np.ndarray) -> np.ndarray:
    if values.min() == values.max():
        return np.zeros((1, len(values)))
    centred = values - shares @ values
    return centred[None] / np.sqrt(shares @ centred**2)


def _flags(codes: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """Return a row for each value, scaled so that products of rows sum up to chi-squared."""
    is_value = np.unique(codes)[:, None] == codes
    value_shares = (is_value @ shares)[:, None]
    return (is_value - value_shares) / np.sqrt(value_shares)


def _groups(likeness: np.ndarray) -> list[list[int]]:
    """Join the most alike columns first, and two groups only if all their pairs are alike."""
    firsts, seconds = np.nonzero(np.triu(likeness >= _ALIKE, 1))
    order = np.argsort(-likeness[firsts, seconds], kind="stable")
    members = {number: [number] for number in range(len(likeness))}
    group_of = np.arange(len(likeness))
    least = likeness.copy()  # between the members of two groups
    for first, second in zip(firsts[order], seconds[order], strict=True):
        kept, joining = group_of[first], group_of[second]
        if kept != joining and least[kept, joining] >= _ALIKE:
            group_of[members[joining]] = kept
            members[kept] += members.pop(joining)
            least[kept] = least[:, kept] = np.minimum(least[kept], least[joining])
    return sorted(map(sorted, members.values()))
