"""The rules that give a column its role. The values decide, and the name is a hint.

They apply in three steps, each to what the one before left in use:

1. `by_type`, on the schema;
2. `by_first_rows`, which spares the sample the columns that are plainly of no use;
3. `by_sample` and `text_by_sample`.

Between the last two, `around_lone_vector` and `free_text` recognise a table of embedded texts.
`ids` finds the id. The user docs list the same rules.
"""

from typing import Literal, NamedTuple

import numpy as np
import pyarrow.compute as pc

from scalable_hc.arrays import to_numpy
from scalable_hc.engine import Engine
from scalable_hc.errors import counted
from scalable_hc.limits import MAGNITUDE
from scalable_hc.tables import names
from scalable_hc.tables.schema import Column, Schema
from scalable_hc.tables.table import Head, Table
from scalable_hc.tables.text_rules import FEW_VALUES
from scalable_hc.tables.values import vector_block, vector_size


class Role(NamedTuple):
    """What a column is used for, and why, in words for the summary and `init`."""

    use: Literal["feature", "profile", "text", "id", "weight", "left out"]
    reason: str
    listed: bool = False  # by the user, so the sample cannot overrule it


AMBIGUOUS_NUMBERS = Role("left out", "text in which 1.234 or 1,234 can be read in two ways")
NUMBERS_THE_ROWS = Role("left out", "distinct integers that count the rows")
CONSTANT = Role("left out", "constant")
EMBEDDING = Role("feature", "an embedding")
OUTCOME = Role("profile", "in features.outcome", listed=True)
DESCRIBED = Role("profile", "in features.describe", listed=True)
_MANY_VALUES = Role("left out", "text with many values")

# Eight-digit dates, then seconds to nanoseconds since 1970 that fall after 1990.
_TIME_RANGES = ((19000101, 21001231), *((6e8 * 1000**n, 5e9 * 1000**n) for n in range(4)))
_SPREADSHEET_DAYS = (32_874, 54_789)  # 1990 to 2050

_TEXT_WORDS = {
    *("text", "texts", "body", "content", "document", "passage", "chunk", "sentence", "title"),
    *("query", "question", "message", "comment", "review", "description", "abstract", "prompt"),
}
# The chosen texts are shown on the page, so `auto` stays away from these.
_PERSONAL_WORDS = {"name", "address", "street", "email", "mail", "author", "url", "path"}
_FEWEST_WORDS = 3
_FEWEST_EMBEDDING_NUMBERS = 64
_MOST_NUMBERS_BESIDE_EMBEDDING = 2
_VECTORS_TO_JUDGE = 200
_MOST_UNEVEN_SPREADS = 5
_MOST_CORRELATION_OF_NEIGHBOURS = 0.3


def used_as(roles: dict[str, Role], *uses: str) -> list[str]:
    return [name for name, role in roles.items() if role.use in uses]


def by_type(column: Column) -> Role:
    if column.absent_from:
        lacking = counted(len(column.absent_from), "shard")
        return Role("left out", f"missing from {lacking}, such as {column.absent_from[0]}")
    if column.is_index or names.is_row_number(column.name):
        return Role("left out", "an index or row number")
    if column.is_folder_key:
        return Role("profile" if column.kind == "text" else "left out", "a folder key")
    match column.kind:
        case "number" if column.is_category:
            return Role("profile", "a category")
        case "number" if column.is_duration:
            return Role("feature", "a duration, in days")
        case "number" if column.is_stored_as_text and not column.is_boolean:
            return Role("feature", "numbers stored as text")
        case "number":
            return Role("feature", "a boolean" if column.is_boolean else "a number")
        case "text" if column.spells == "unclear number":
            return AMBIGUOUS_NUMBERS
        case "text":
            return Role("profile", "text with few values")
        case "time":
            return Role("left out", "a date or time")
        case "vector":
            return Role("left out", "a vector; list it in features.include to use it")
        case "empty":
            return Role("left out", "all missing")
        case "mixed":
            return Role("left out", f"of mixed types: {column.types_in_words()}")
    if column.is_struct:
        return Role("left out", "a struct, whose fields are columns of their own")
    return Role("left out", f"of a type that is not used: {next(iter(column.types))}")


def needs_first_rows(column: Column, role: Role) -> bool:
    return role.use == "profile" or (role.use == "feature" and _as_code(column) is not None)


def by_first_rows(column: Column, role: Role, head: Head) -> Role:
    name, as_code = column.name, _as_code(column)
    if role.use == "feature":
        numbers = to_numpy(head.values(name, "number"), np.float64, np.nan)
        return as_code if as_code and not _is_measure(name, numbers) else role
    if as_code:
        return as_code
    n_values = len(np.unique(head.hashes(name)[head.present(name)]))
    return _MANY_VALUES if n_values > FEW_VALUES else role


def by_sample(column: Column, ascending: np.ndarray, numbers_the_rows: bool) -> Role | None:
    """Return a role for a column of numbers if its usable values show that it is no feature."""
    if not len(ascending) or ascending[0] == ascending[-1]:
        return CONSTANT if len(ascending) else Role("left out", "all missing")
    low, high = ascending[[len(ascending) // 20, -1 - len(ascending) // 20]]
    ranges = (*_TIME_RANGES, _SPREADSHEET_DAYS) if names.is_date(column.name) else _TIME_RANGES
    if names.is_time(column.name) and any(a <= low and high <= b for a, b in ranges):
        return Role("left out", "a date or time written as a number")
    if numbers_the_rows:
        return NUMBERS_THE_ROWS
    as_code = _as_code(column)
    return as_code if as_code and not _is_measure(column.name, ascending) else None


def text_by_sample(n_values: int, n_present: int) -> Role | None:
    """Return a role for a column of text if it is not worth profiling."""
    if not n_values:
        return Role("left out", "all missing")
    # In a small table, a column of names has few values too.
    return _MANY_VALUES if n_values > min(FEW_VALUES, max(2, n_present // 2)) else None


def _as_code(column: Column) -> Role | None:
    """Return the role that the name alone would give, if it is that of an id or a code."""
    if column.is_boolean or column.is_duration:
        return None
    if names.is_id(column.name):
        return Role("left out", "named like an id")
    return Role("left out", "named like a code") if names.is_code(column.name) else None


def _is_measure(name: str, numbers: np.ndarray) -> bool:
    """Return whether the values belie a name like an id's: fractions, flags or small counts."""
    numbers = numbers[np.isfinite(numbers)]
    if not len(numbers) or name.lower() in ("id", "key"):
        return False
    if (numbers != np.floor(numbers)).any():
        return True
    # `id_checks` can be a count, and `shop_id` cannot.
    largest = 1 if names.ends_like_code(name) else FEW_VALUES
    return bool(numbers.min() == 0 and numbers.max() <= largest)


def around_lone_vector(
    table: Table, roles: dict[str, Role], has_id: bool, engine: Engine
) -> dict[str, Role]:
    """Return the roles that change if the table has one vector, and hardly any other feature.

    An embedding outranks a rating or a year.
    """
    schema, numbers = table.schema, used_as(roles, "feature")
    named = [roles[name] for name in numbers if not names.is_unnamed_first(name)]
    if len(named) > _MOST_NUMBERS_BESIDE_EMBEDDING or any(role.listed for role in named):
        return {}
    vectors = [c for c in schema.values() if c.kind == "vector" and roles[c.name] == by_type(c)]
    if len(vectors) != 1 or vectors[0].absent_from:
        return {}
    vector = vectors[0].name
    if not _is_embedding(vector, Head(table, [vector], engine)):
        lone = Role("feature", "the only vector, in a table with no other feature")
        return {} if numbers else {vector: lone}
    changed = {vector: EMBEDDING}
    for name in numbers:
        may_be_id = schema[name].is_integer and not has_id
        changed[name] = Role("left out" if may_be_id else "profile", "a number beside an embedding")
    return changed


def _is_embedding(name: str, head: Head) -> bool:
    """Return whether a vector is long and not constant, and of length 1 or else like a model's."""
    vectors = head.values(name, "vector").drop_null()[:_VECTORS_TO_JUDGE]
    size = vector_size(vectors)
    if size < _FEWEST_EMBEDDING_NUMBERS:
        return False
    block = vector_block(vectors, name, size).astype(np.float64)
    block = block[:, (np.abs(block) <= MAGNITUDE).all(axis=0)]
    if not block.size or not np.ptp(block, axis=1).any():
        return False
    if np.mean(np.abs(np.linalg.norm(block, axis=0) - 1) < 0.01) > 0.9:
        return True

    are_counts = block.min() >= 0 and (block == np.floor(block)).all()
    # Measures that were packed into a vector differ in their units.
    narrow, wide = np.quantile(block.std(axis=1), [0.1, 0.9])
    if are_counts or wide >= _MOST_UNEVEN_SPREADS * narrow:
        return False
    # In a series or a picture, a number is like the next. A model's come in no order.
    centred = block - block.mean(axis=1, keepdims=True)
    correlation = np.sum(centred[1:] * centred[:-1]) / np.sum(centred**2)
    return bool(correlation < _MOST_CORRELATION_OF_NEIGHBOURS)


def text_candidates(schema: Schema, roles: dict[str, Role]) -> list[str]:
    """Return the columns that `auto` may take as the text: none unless the feature is a vector."""
    if [schema[name].kind for name in used_as(roles, "feature")] != ["vector"]:
        return []
    return [name for name in roles if not roles[name].listed and _may_be_free_text(schema[name])]


def _may_be_free_text(column: Column) -> bool:
    if column.kind != "text" or column.is_folder_key or names.is_id(column.name):
        return False
    return names.words(column.name)[-1] not in _PERSONAL_WORDS


def free_text(candidates: list[str], head: Head) -> dict[str, Role]:
    """Return the role of the wordiest candidate that is named like a text or reads like one."""
    n_words = {}
    for name in candidates:
        values = head.values(name, "text").drop_null()
        if not len(values):
            continue
        words = to_numpy(pc.count_substring_regex(values, r"\S+"), np.float64).mean()
        is_varied = text_by_sample(len(pc.unique(values)), len(values)) == _MANY_VALUES
        if names.words(name)[-1] in _TEXT_WORDS or (is_varied and words >= _FEWEST_WORDS):
            n_words[name] = words
    role = Role("text", "free text beside a vector")
    return {max(n_words, key=n_words.__getitem__): role} if n_words else {}
