"""Tables of texts and their vectors: which column is the vector, and which holds the texts."""

import numpy as np
import pyarrow.compute as pc

from scalable_hc.arrays import to_numpy
from scalable_hc.config.settings import Config
from scalable_hc.errors import ConfigError
from scalable_hc.features import rules
from scalable_hc.features.rules import Role
from scalable_hc.tables import names
from scalable_hc.tables.schema import Column, Schema
from scalable_hc.tables.table import Head
from scalable_hc.tables.values import vector_block, vector_size

_LONE_VECTOR = Role("feature", "the only vector, in a table with no other feature")
_EMBEDDING = Role("feature", "an embedding")
_FREE_TEXT = Role("text", "free text beside a vector")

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


def lone_vector(schema: Schema, roles: dict[str, Role]) -> str | None:
    """Return the table's only vector, if hardly anything else can be a feature."""
    vectors = [name for name in roles if schema[name].kind == "vector"]
    unclaimed = [name for name in vectors if roles[name] == rules.by_type(schema[name])]
    named = [role for name, role in roles.items() if not names.is_unnamed_first(name)]
    features = [role for role in named if role.use == "feature"]
    if len(features) > _MOST_NUMBERS_BESIDE_EMBEDDING or any(role.listed for role in features):
        return None
    return unclaimed[0] if len(unclaimed) == 1 and not schema[unclaimed[0]].absent_from else None


def roles_around(
    vector: str, schema: Schema, roles: dict[str, Role], head: Head, has_id: bool
) -> dict[str, Role]:
    """Return the roles that change with a lone vector. An embedding outranks a rating or a year."""
    numbers = [name for name, role in roles.items() if role.use == "feature"]
    if not _is_embedding(vector, head):
        return {} if numbers else {vector: _LONE_VECTOR}
    changed = {vector: _EMBEDDING}
    for name in numbers:
        may_be_id = schema[name].is_integer and not has_id
        changed[name] = Role("left out" if may_be_id else "profile", "a number beside an embedding")
    return changed


def _is_embedding(name: str, head: Head) -> bool:
    """Return whether a vector is long, of length 1, and not constant."""
    vectors = head.values(name, "vector").drop_null()[:_VECTORS_TO_JUDGE]
    size = vector_size(vectors)
    if size < _FEWEST_EMBEDDING_NUMBERS:
        return False
    block = vector_block(vectors, name, size).astype(np.float64)
    of_length_1 = np.abs(np.linalg.norm(block, axis=0) - 1) < 0.01
    return bool(of_length_1.mean() > 0.9 and np.ptp(block[:, of_length_1], axis=1).any())


def with_embedding_defaults(config: Config, roles: dict[str, Role]) -> Config:
    """Compare embeddings by their direction from the table's mean, unless the user chose a way.

    The texts of one table have much in common, and so their vectors share a large part. How much
    of it a text has says how usual the text is, and not what it is about.
    """
    has_method = bool(config.tree.model_fields_set) or config.micro.clusters == "rows"
    has_units = "scale" in config.features.model_fields_set or config.cut.height is not None
    if has_method or has_units or _EMBEDDING not in roles.values():
        return config
    features = config.features.model_copy(update={"scale": "centred"})
    tree = config.tree.model_copy(update={"metric": "cosine"})
    return config.model_copy(update={"features": features, "tree": tree})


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
