"""What `edit` is asked to do, checked as far as that can be done without the store."""

import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any, Self

from scalable_hc.errors import ConfigError

_LONGEST_NAME = 200
_FORM_OF_MERGE = "merge is a list of lists of ids, as in [[1, 5]]"


@dataclass(frozen=True)
class Edits:
    """The segments to merge, split and name, by their ids."""

    merges: list[list[int]]  # no id is in two of them
    splits: list[int]  # an id can repeat
    names: dict[int, str | None]  # None takes a name away
    level: int | None = None  # the k of the level whose ids `names` has; None for the first
    adds: Sequence[int] = ()  # the numbers of candidates

    @classmethod
    def checked(
        cls, merge: Any, split: Any, names: Any, level: int | None = None, add: Any = None
    ) -> Self:
        numbers = _items(add, "add is a list, as in [0]")
        adds = sorted({_id(value, "A candidate's number", "summary") for value in numbers})
        groups = [_merge_group(group) for group in _items(merge, _FORM_OF_MERGE)]
        splits = [_id(value) for value in _items(split, "split is a list, as in [0]")]
        if not isinstance(names, Mapping | None):
            raise ConfigError(f"names is a mapping, as in {{4: 'Champions'}}, not {names!r}.")
        by_id = {_id(id_): _name(name) for id_, name in (names or {}).items()}
        if not (groups or splits or by_id or adds):
            raise ConfigError("Say what to change, with --add, --merge, --split or --name.")
        if level is not None and (groups or splits):
            raise ConfigError("--level is for names. Merges and splits are of the first level.")
        both = {id_ for group in groups for id_ in group}.intersection(splits)
        if both:
            raise ConfigError(
                f"Segment {min(both)} is to be both merged and split. Do one, then edit again."
            )
        return cls(_joined_where_they_overlap(groups), splits, by_id, level, adds)

    def as_options(self) -> list[str]:
        """Return the command line's options for these edits."""
        options = [] if self.level is None else ["--level", str(self.level)]
        for number in self.adds:
            options += ["--add", str(number)]
        for ids in self.merges:
            options += ["--merge", ",".join(map(str, ids))]
        for id_ in self.splits:
            options += ["--split", str(id_)]
        for id_, name in self.names.items():
            options += ["--name", f"{id_}={name or ''}"]
        return options


def parse_names(assignments: Sequence[str]) -> dict[int, str]:
    """Return the names of options such as `--name 4=Champions`."""
    names: dict[int, str] = {}
    for assignment in assignments:
        id_text, equals, name = assignment.partition("=")
        if not equals:
            raise ConfigError(
                f"--name takes an id and a name, as in 4=Champions, not {assignment!r}."
            )
        id_ = _id(id_text)
        if names.setdefault(id_, name) != name:
            raise ConfigError(f"Segment {id_} is given two names, {names[id_]!r} and {name!r}.")
    return names


def _items(value: Any, form: str) -> list[Any]:
    if isinstance(value, str) or not isinstance(value, Iterable | None):
        raise ConfigError(f"{form}, not {value!r}.")
    return [] if value is None else list(value)


def _merge_group(group: Any) -> list[int]:
    ids = sorted({_id(value) for value in _items(group, _FORM_OF_MERGE)})
    if len(ids) < 2:
        raise ConfigError(f"A merge takes two or more different ids, as in 1,5, not {ids}.")
    return ids


def _joined_where_they_overlap(groups: list[list[int]]) -> list[list[int]]:
    joined: list[set[int]] = []
    for group in groups:
        touched = [other for other in joined if other.intersection(group)]
        joined = [other for other in joined if other not in touched]
        joined.append(set(group).union(*touched))
    return [sorted(group) for group in joined]


def _id(value: Any, what: str = "A segment's id", where: str = "segment column") -> int:
    is_number = isinstance(value, Integral) and not isinstance(value, bool)
    if is_number or (isinstance(value, str) and value.strip().isdecimal()):
        return int(value)
    raise ConfigError(f"{what} is a whole number from 0 up, as in the {where}, not {value!r}.")


def _name(name: Any) -> str | None:
    if not isinstance(name, str | None):
        raise ConfigError(f"A segment's name is text, not {name!r}.")
    name = (name or "").strip()
    if len(name) > _LONGEST_NAME:
        raise ConfigError(f"A name has at most {_LONGEST_NAME} characters, not {len(name):,}.")
    # Control characters, and bytes of a command line that are not UTF-8.
    if any(unicodedata.category(character) in ("Cc", "Cs") for character in name):
        raise ConfigError(f"A name is one line of text, with no control character: {name!r}.")
    return name or None
