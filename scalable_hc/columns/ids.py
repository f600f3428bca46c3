"""Which column identifies the rows. The user docs list the same rules.

The user's `input.id` goes through `checked_ids`. Otherwise an `IdSearch` looks for the id in the
first rows. Failing that, it is a column of integers that, in the sample, `numbers_the_rows`.
"""

from functools import cached_property

import numpy as np

from scalable_hc.arrays import to_arrow
from scalable_hc.columns.roles import Role, by_type
from scalable_hc.errors import ConfigError, InputError, listing
from scalable_hc.tables import names
from scalable_hc.tables.ids import hash_ids
from scalable_hc.tables.schema import Column, Schema
from scalable_hc.tables.source import FILE, ROW
from scalable_hc.tables.table import Head
from scalable_hc.tables.text_format import matches
from scalable_hc.tables.text_rules import FEW_VALUES

# What the labels carry where no column is the id.
POSITION = (FILE, ROW)

_OUTPUT_COLUMNS = ("segment", "segment_name", "micro_cluster", "duplicate_of", "distance")
_COLUMNS_TO_COMPARE_ROWS = 8
_MOST_UNUSED_INTEGERS = 3
_TEXT_ID = r"^(\pL{0,8}[-_#]?\d+|[0-9a-fA-F-]{16,})$"  # C10001, or a UUID
_MOST_REPEATS_IN_NAMED_ID = 0.1
_DIGITS_OF_LONG_CODE = 8
_FEWEST_ROWS_TO_COUNT = 20
_FEWEST_ROWS_FOR_SPREAD = 100
_ROWS_OF_FULL_SHARD = 1000
# A measure lacks so many expected repeats once in 3,000 tables.
_TELLING_REPEATS = 8
_LARGEST_EXACT_INTEGER = 2.0**53
# The values around one of them, from whose spacing the density there is judged.
_WINDOW = 8
# A value on so many rows stands for an unknown id, and is not held against the column.
_STAND_IN_ROWS = 5
_MOST_COPIES = 4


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
    prints_back = column.format is not None and column.format.is_exact
    if column.spells in ("number", "amount", "time", "zoned time") and not prints_back:
        return False
    return not (column.kind in ("empty", "vector") or column.is_boolean or column.is_duration)


def _is_output_column(name: str) -> bool:
    return name in _OUTPUT_COLUMNS or name.startswith("segment_k")


class IdSearch:
    """Looks for the id in a table's first rows, among columns that `can_be_id`.

    Integers with no telling name are left to the sample, which sees all the shards.
    """

    def __init__(self, columns: list[Column], schema: Schema) -> None:
        self._candidates = _best_first(columns)
        numbers = [c.name for c in schema.values() if c.kind == "number" and not c.is_index]
        self._compared = columns_to_compare(numbers)
        self.columns_to_read = (
            [FILE, *self._compared, *self._candidates] if self._candidates else []
        )

    def first_id(self, head: Head, roles: dict[str, Role]) -> dict[str, Role]:
        """Return the role of the first candidate that is no feature and has the values of an id."""
        unused = [c for c in self._candidates.values() if roles[c.name].use != "feature"]
        if not unused:
            return {}
        copies = Copies({name: head.hashes(name) for name in self._compared})
        for column in unused:
            if role := _as_id(column, head, copies):
                return {column.name: role}
        return {}


def _best_first(columns: list[Column]) -> dict[str, Column]:
    """Return those of the columns that the first rows can show to be the id."""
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
    return {column.name: column for column in ranked}


def _may_be_text_id(column: Column) -> bool:
    return column.kind == "text" and not column.is_folder_key and not names.is_code(column.name)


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
        is_distinct = _count_repeats(hashes[judged]) <= _MOST_REPEATS_IN_NAMED_ID * judged.sum()
        is_id = name.lower() == "id" or (is_distinct and present.mean() >= 0.5)
        return Role("id", "named like an id, and distinct") if is_id else None
    if not present.all() or _count_distinct(hashes[judged]) < judged.sum():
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


def numbers_the_rows(
    column: Column, values: np.ndarray, leads: bool, rows: int, stored_rows: int
) -> bool:
    """Return whether sampled whole numbers, in the table's order, are ids and no measure.

    A column `leads` if it is the first, and no other is the id. `rows` pass the filter.
    """
    n_distinct = _count_distinct(values)
    if column.is_index:  # An index often starts again in each shard.
        return 0 < n_distinct == len(values)
    if n_distinct < max(_FEWEST_ROWS_TO_COUNT, len(values) / 2):
        return False
    repeats = _count_repeats(values)
    if np.median(np.abs(values)) > _LARGEST_EXACT_INTEGER:  # hashes
        return repeats <= _MOST_REPEATS_IN_NAMED_ID * len(values)
    exact = values[np.abs(values) <= _LARGEST_EXACT_INTEGER]
    if 10 * repeats <= _repeats_by_chance(exact) - _TELLING_REPEATS:
        return True

    # So thinly spread, a measure need not repeat either. One more sign must speak for an id.
    if n_distinct < len(values):
        return False
    if names.may_be_id(column.name):
        return True
    if len(values) < _FEWEST_ROWS_FOR_SPREAD or not _is_evenly_spread(values):
        return False
    span = np.ptp(values) + 1
    if (np.diff(values) > 0).all() and (leads or span <= stored_rows):
        return True
    is_one_per_row = 1 - 10 / len(values) <= span / rows <= 1
    return bool(is_one_per_row) or (leads and _are_long_codes(values))


def rank_of_counter(column: Column) -> int:
    """Order columns that number the rows: a named index, any other, and last a bare index."""
    if not column.is_index:
        return 1
    return 2 if names.is_row_number(column.name) else 0


def _are_long_codes(numbers: np.ndarray) -> bool:
    """Return whether whole numbers all have the same number of digits, and many."""
    shortest, longest = (len(f"{number:.0f}") for number in (numbers.min(), numbers.max()))
    return numbers.min() > 0 and _DIGITS_OF_LONG_CODE <= shortest == longest


def _count_distinct(values: np.ndarray) -> int:
    ordered = np.sort(values)
    return min(len(ordered), 1 + int(np.count_nonzero(ordered[1:] != ordered[:-1])))


def _count_repeats(values: np.ndarray) -> int:
    """Return how many values repeat an earlier one, aside from one stand-in for unknown ids."""
    counts = np.unique(values, return_counts=True)[1]
    most = int(counts.max(initial=0))
    is_stand_in = _STAND_IN_ROWS <= most <= len(values) / 2
    return len(values) - len(counts) - (most - 1 if is_stand_in else 0)


def _repeats_by_chance(whole_numbers: np.ndarray) -> float:
    """Return how many repeats a measure would have if its values lay as densely as these.

    Two customers can have one balance, so amounts that crowd their range do repeat. Ids never do.
    """
    distinct = np.unique(whole_numbers, return_counts=True)[0].astype(np.int64)
    if len(distinct) <= _WINDOW:
        return 0.0
    step = np.gcd.reduce(np.diff(distinct))
    taken_share = _WINDOW * step / (distinct[_WINDOW:] - distinct[:-_WINDOW])
    return float(taken_share.mean() * len(distinct) / 2)


def _is_evenly_spread(values: np.ndarray) -> bool:
    """Return whether no value is more than a tenth of the range from an even spacing."""
    ordered = np.sort(values)
    even = np.linspace(ordered[0], ordered[-1], len(ordered))
    return bool(np.abs(ordered - even).max() < (ordered[-1] - ordered[0]) / 10)


def columns_to_compare(columns: list[str]) -> list[str]:
    """Return a few of the columns, from all over the table, by which to tell rows apart."""
    step = 1 + (len(columns) - 1) // _COLUMNS_TO_COMPARE_ROWS
    return columns[:: max(1, step)]


class Copies:
    """Finds rows that were delivered more than once, which must not cost a table its id.

    `columns` holds a few of the table's columns, with eight bytes for each value.
    """

    def __init__(self, columns: dict[str, np.ndarray]) -> None:
        self._columns = columns

    def originals(self, name: str, values: np.ndarray) -> np.ndarray:
        """Return which rows are no copy of an earlier one, given one more column of them."""
        keep = np.ones(len(values), bool)
        others = [column for other, column in self._columns.items() if other != name]
        if len(others) < 2 or not self._has_equal_rows:
            return keep
        firsts = np.unique(_row_hashes([*others, values]), return_index=True)[1]
        # Rows of few values are equal by chance, so the other columns must tell them apart too.
        told_apart = _count_distinct(_row_hashes(others)) >= 0.9 * len(firsts)
        if told_apart and len(firsts) * _MOST_COPIES >= len(values):
            keep[:] = False
            keep[firsts] = True
        return keep

    @cached_property
    def _has_equal_rows(self) -> bool:
        hashes = _row_hashes(list(self._columns.values()))
        return _count_distinct(hashes) < len(hashes)


def _row_hashes(columns: list[np.ndarray]) -> np.ndarray:
    return hash_ids([to_arrow(column.view(np.int64)) for column in columns])
