"""Which column identifies the rows. docs/features.md lists the same rules.

The user's `input.id` goes through `checked_ids`. Otherwise the id is the `first_id` among the
`id_candidates`, or else a column of integers that, in the sample, `numbers_the_rows`.
"""

from typing import NamedTuple

import numpy as np

from scalable_hc.errors import ConfigError, InputError, listing
from scalable_hc.features.distinctness import (
    Copies,
    count_distinct,
    count_repeats,
    is_evenly_spread,
    repeats_by_chance,
)
from scalable_hc.features.rules import Role, by_type, same_length
from scalable_hc.tables import names
from scalable_hc.tables.number_text import matches
from scalable_hc.tables.schema import Column, Schema
from scalable_hc.tables.source import FILE, ROW
from scalable_hc.tables.table import Head
from scalable_hc.tables.text_rules import FEW_VALUES

# What the labels carry where no column is the id.
POSITION = (FILE, ROW)

_OUTPUT_COLUMNS = ("segment", "segment_name", "micro_cluster", "distance")
_COLUMNS_TO_COMPARE_ROWS = 8
_MOST_UNUSED_INTEGERS = 3
_TEXT_ID = r"^(\pL{0,8}[-_#]?\d+|[0-9a-fA-F-]{16,})$"  # C10001, or a UUID
_MOST_REPEATS_IN_NAMED_ID = 0.1
_FEWEST_ROWS_TO_COUNT = 20
_FEWEST_ROWS_FOR_SPREAD = 100
_ROWS_OF_FULL_SHARD = 1000
# A measure lacks so many expected repeats once in 3,000 tables.
_TELLING_REPEATS = 8
_LARGEST_EXACT_INTEGER = 2.0**53


def checked_ids(schema: Schema, wanted: str | tuple[str, ...]) -> tuple[str, ...]:
    """Return the id columns by their true names, if they can be copied unchanged."""
    ids = []
    for name in wanted:
        if name in POSITION and name not in schema:
            ids.append(name)
            continue
        column = schema.named(name, "input.id")
        ids.append(column.name)
        if _is_output_column(name):
            raise ConfigError(f"input.id: the labels have their own column {name!r}. Rename it.")
        if column.absent_from:
            raise InputError(f"The id {name!r} is missing from {listing(column.absent_from, 3)}.")
        if column.lossless_type is None:
            raise InputError(
                f"The id {name!r} is {column.types_in_words()}. No type holds them all "
                "unchanged, so write the shards with one type."
            )
    return tuple(ids)


def can_be_id(column: Column) -> bool:
    """Return whether `auto` may choose the column: labels must be able to carry it unchanged."""
    if column.absent_from or column.lossless_type is None or _is_output_column(column.name):
        return False
    if column.spells in ("number", "amount", "time", "zoned time"):  # They print in another way.
        return False
    return not (column.kind in ("empty", "vector") or column.is_boolean or column.is_duration)


def _is_output_column(name: str) -> bool:
    return name in _OUTPUT_COLUMNS or name.startswith("segment_k")


def id_candidates(columns: list[Column]) -> list[Column]:
    """Return those of the unused columns that the first rows can show to be the id, best first.

    Integers with no telling name are left to the sample, which sees all the shards.
    """
    has_index = any(column.is_index for column in columns)
    other_index = [column for column in columns if column.is_index and not column.is_integer]
    ranked = [
        *(column for column in columns if column.name.lower() == "id"),
        *(column for column in columns if names.ends_like_id(column.name)),
        *(column for column in columns if names.is_id(column.name)),
        *(column for column in other_index if not names.is_row_number(column.name)),
        *(column for column in columns if names.is_numbering(column.name)),
        *other_index,
        *(column for column in columns if _may_be_text_id(column) and not has_index),
    ]
    return list({column.name: column for column in ranked}.values())


def _may_be_text_id(column: Column) -> bool:
    return column.kind == "text" and not column.is_folder_key and not names.is_code(column.name)


def columns_to_judge(candidates: list[Column], schema: Schema) -> list[str]:
    """Return the columns whose first rows `first_id` reads."""
    if not candidates:
        return []
    return [FILE, *_compared(schema), *(column.name for column in candidates)]


def first_id(candidates: list[Column], schema: Schema, head: Head) -> dict[str, Role]:
    """Return the role of the first candidate that has the values of an id, if there is one."""
    if not candidates:
        return {}
    copies = Copies({name: head.hashes(name) for name in _compared(schema)})
    for column in candidates:
        role = _as_id(column, head, copies)
        if role:
            return {column.name: role}
    return {}


def _compared(schema: Schema) -> list[str]:
    """Return the columns that show whether a repeated id is a whole row delivered twice."""
    return spread_over([c.name for c in schema.values() if c.kind == "number" and not c.is_index])


def spread_over(columns: list[str]) -> list[str]:
    """Return a few of the columns, from all over the table, by which to tell rows apart."""
    step = 1 + (len(columns) - 1) // _COLUMNS_TO_COMPARE_ROWS
    return columns[:: max(1, step)]


def _as_id(column: Column, head: Head, copies: Copies) -> Role | None:
    """Return the role of the id, if a candidate has the values for it."""
    name, hashes = column.name, head.hashes(column.name)
    present = head.present(name)
    judged = present & copies.originals(name, hashes)
    is_named = names.is_id(name) or names.is_numbering(name)
    if is_named:
        # Ids that come again in a later shard are for the check of duplicates to report.
        shards = head.hashes(FILE)
        if np.count_nonzero(shards == shards[0]) >= _ROWS_OF_FULL_SHARD:
            judged &= shards == shards[0]
        is_distinct = count_repeats(hashes[judged]) <= _MOST_REPEATS_IN_NAMED_ID * judged.sum()
        is_id = name.lower() == "id" or (is_distinct and present.mean() >= 0.5)
        return Role("id", "named like an id, and distinct") if is_id else None
    if not present.all() or count_distinct(hashes[judged]) < judged.sum():
        return None
    if column.is_index:
        return Role("id", "a distinct index")
    if judged.sum() > FEW_VALUES and matches(head.values(name, "text"), _TEXT_ID).all():
        return Role("id", "distinct codes")
    return None


def unused_integers(columns: list[Column], roles: dict[str, Role]) -> tuple[str, ...]:
    """Return the indexes, and the first few integers that only the settings leave out."""
    unused = [c for c in columns if c.is_integer and roles[c.name].use == "left out"]
    indexes = [column.name for column in unused if column.is_index]
    others = [c.name for c in unused if by_type(c).use == "feature"]
    unnamed = [name for name in others if not names.is_id(name) and not names.is_code(name)]
    return (*indexes, *unnamed[:_MOST_UNUSED_INTEGERS])


class IdContext(NamedTuple):
    """What the rest of the table says about a column of whole numbers."""

    leads: bool  # it is the first column, and no other is the id
    rows: int  # that pass the filter
    stored_rows: int


def numbers_the_rows(column: Column, values: np.ndarray, context: IdContext) -> bool:
    """Return whether sampled whole numbers, in the table's order, are ids and no measure."""
    n_distinct = count_distinct(values)
    if column.is_index:  # An index often starts again in each shard.
        return 0 < n_distinct == len(values)
    if n_distinct < max(_FEWEST_ROWS_TO_COUNT, len(values) / 2):
        return False
    repeats = count_repeats(values)
    if np.median(np.abs(values)) > _LARGEST_EXACT_INTEGER:  # hashes
        return repeats <= _MOST_REPEATS_IN_NAMED_ID * len(values)
    exact = values[np.abs(values) <= _LARGEST_EXACT_INTEGER]
    if 10 * repeats <= repeats_by_chance(exact) - _TELLING_REPEATS:
        return True

    # So thinly spread, a measure need not repeat either. One more sign must speak for an id.
    if n_distinct < len(values):
        return False
    if names.may_be_id(column.name):
        return True
    if len(values) < _FEWEST_ROWS_FOR_SPREAD or not is_evenly_spread(values):
        return False
    span = np.ptp(values) + 1
    if (np.diff(values) > 0).all() and (context.leads or span <= context.stored_rows):
        return True
    is_one_per_row = 1 - 10 / len(values) <= span / context.rows <= 1
    return bool(is_one_per_row) or (context.leads and same_length(values, 8))


def rank_of_counter(column: Column) -> int:
    """Order columns that number the rows: a named index, any other, and last a bare index."""
    if not column.is_index:
        return 1
    return 2 if names.is_row_number(column.name) else 0
