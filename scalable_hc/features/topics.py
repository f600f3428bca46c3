"""Tables of texts and their vectors: which column is the vector, and which holds the texts."""

import numpy as np
import pyarrow.compute as pc

from scalable_hc.arrays import to_numpy
from scalable_hc.errors import ConfigError
from scalable_hc.features import names, rules
from scalable_hc.features.rules import Role
from scalable_hc.sources.head import Head
from scalable_hc.sources.schema import Column, Schema

_LONE_VECTOR = Role("feature", "the only vector, in a table with no other feature")
_FREE_TEXT = Role("text", "free text beside a vector")

_TEXT_WORDS = {
    *("text", "texts", "body", "content", "document", "passage", "chunk", "sentence", "title"),
    *("query", "question", "message", "comment", "review", "description", "abstract", "prompt"),
}
# The chosen texts are shown on the page, so `auto` stays away from these.
_PERSONAL_WORDS = {"name", "address", "street", "email", "mail", "author", "url", "path"}
_FEWEST_WORDS = 3


def lone_vector(schema: Schema, roles: dict[str, Role]) -> dict[str, Role]:
    """Return the role of the table's only vector, if nothing else can be a feature."""
    vectors = [name for name in roles if schema[name].kind == "vector"]
    unclaimed = [name for name in vectors if roles[name] == rules.by_type(schema[name])]
    has_feature = any(role.use == "feature" for role in roles.values())
    if has_feature or len(unclaimed) != 1 or schema[unclaimed[0]].absent_from:
        return {}
    return {unclaimed[0]: _LONE_VECTOR}


def listed_text(column: Column, role: Role) -> Role:
    """Return the role of a column in features.text, which would otherwise have `role`."""
    if role.listed or role.use in ("id", "weight"):
        raise ConfigError(
            f"features.text lists {column.name!r}, which has another use ({role.reason}). "
            "Keep one of the two."
        )
    if column.kind not in ("text", "empty"):
        raise ConfigError(
            f"features.text lists {column.name!r}, which is {column.types_in_words()}, not text."
        )
    return Role("text", "in features.text", listed=True)


def text_candidates(schema: Schema, roles: dict[str, Role], excluded: set[str]) -> list[str]:
    """Return the columns that `auto` may take as the text: none unless the feature is a vector."""
    features = [schema[name] for name, role in roles.items() if role.use == "feature"]
    if [column.kind for column in features] != ["vector"]:
        return []
    unused = [name for name, role in roles.items() if not role.listed]
    return [name for name in unused if name not in excluded and _may_be_free_text(schema[name])]


def free_text(candidates: list[str], head: Head) -> dict[str, Role]:
    """Return the role of the wordiest candidate that is named like a text or reads like one."""
    n_words = {}
    for name in candidates:
        values = head.values(name, "text").drop_null()
        if not len(values):
            continue
        words = to_numpy(pc.count_substring_regex(values, r"\S+"), np.float64).mean()
        is_varied = rules.text_by_sample(len(pc.unique(values)), len(values)) == rules.MANY_VALUES
        if names.words(name)[-1] in _TEXT_WORDS or (is_varied and words >= _FEWEST_WORDS):
            n_words[name] = words
    return {max(n_words, key=n_words.__getitem__): _FREE_TEXT} if n_words else {}


def _may_be_free_text(column: Column) -> bool:
    if column.kind != "text" or column.is_folder_key or names.is_id(column.name):
        return False
    return names.words(column.name)[-1] not in _PERSONAL_WORDS
