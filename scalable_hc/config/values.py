"""The kinds of value that settings take, as forgiving as they can be without guessing."""

import datetime
import math
import os
from collections.abc import Callable
from typing import Annotated, Any

from pydantic import BeforeValidator

from scalable_hc import limits
from scalable_hc.config.methods import choice

SCALES = ("auto", "standard", "none")
OPERATORS = ("==", "!=", "<", "<=", ">", ">=", "in", "not in")


def parsed_by(parse: Callable[[Any], Any]) -> Any:
    return BeforeValidator(parse)


def is_word(value: Any, word: str) -> bool:
    return isinstance(value, str) and value.strip().lower() == word


def or_word(word: str, parse: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """Accept `word`, or else whatever `parse` accepts."""

    def either(value: Any) -> Any:
        try:
            return word if is_word(value, word) else parse(value)
        except ValueError as error:
            raise ValueError(f"{error} It can also be {word!r}.") from None

    return either


def optional(parse: Callable[[Any], Any]) -> Callable[[Any], Any]:
    return lambda value: None if value is None else parse(value)


def number(low: float, high: float = math.inf) -> Callable[[Any], float]:
    def parse(value: Any) -> float:
        try:
            found = math.nan if isinstance(value, bool) else float(value)
        except (TypeError, ValueError, OverflowError):
            found = math.nan
        if not (math.isfinite(found) and low <= found <= high):
            span = f"of at least {low:,}" if high == math.inf else f"from {low:,} to {high:,}"
            raise ValueError(f"expected a number {span}, not {value!r}.")
        return found

    return parse


def integer(low: int, high: float = math.inf) -> Callable[[Any], int]:
    def parse(value: Any) -> int:
        found = number(low, high)(value)
        if not found.is_integer():
            raise ValueError(f"expected a whole number, not {value!r}.")
        return int(found)

    return parse


def one_of(*options: str) -> Callable[[Any], str]:
    return lambda value: choice(value, options)


def text(value: Any) -> str:
    if isinstance(value, list | tuple | dict):
        raise ValueError(f"expected one name, not a {type(value).__name__}.")
    if not isinstance(value, str):
        raise ValueError(f"expected text, but YAML reads this as {value}. Put it in quotes.")
    if not value or "\0" in value:
        raise ValueError(f"{value!r} is not a name.")
    return value


def several(parse: Callable[[Any], Any]) -> Callable[[Any], tuple[Any, ...]]:
    """Accept a list, or one item where a list is expected. Repeats count once."""

    def each(value: Any) -> tuple[Any, ...]:
        items = () if value is None else value if isinstance(value, list | tuple) else [value]
        return tuple(dict.fromkeys(map(parse, items)))

    return each


def by_column(parse: Callable[[Any], Any]) -> Callable[[Any], dict[str, Any]]:
    def each(value: Any) -> dict[str, Any]:
        if not isinstance(value, dict | None):
            raise ValueError(f"expected a map from column to value, not {value!r}.")
        return {text(name): parse(item) for name, item in (value or {}).items()}

    return each


def path(value: Any, start: str = "") -> str:
    """Return an s3:// address, or an absolute local path. A relative one begins at `start`."""
    name = text(os.fspath(value) if isinstance(value, os.PathLike) else value)
    scheme, separator, rest = name.partition("://")
    if not separator or "/" in scheme:
        return os.path.abspath(os.path.join(start, os.path.expanduser(name)))
    # Neither message repeats the address, which may hold a secret.
    if scheme.lower() not in ("s3", "s3a"):
        raise ValueError(f"{scheme}:// is not supported. Use a local path or s3://.")
    bucket, _, key = rest.partition("/")
    if not bucket or any(mark in bucket for mark in "@:?") or ("?" in key and _has_query(key)):
        raise ValueError(
            "write the address as s3://bucket/prefix. Credentials and the endpoint belong in "
            "the AWS_* environment variables."
        )
    return "s3://" + rest.rstrip("/")


def _has_query(key: str) -> bool:
    # A question mark alone is a glob's wildcard, as in part-?.parquet.
    return "=" in key.partition("?")[2].partition("/")[0]


def paths(value: Any) -> tuple[str, ...]:
    if not (found := several(path)(value)):
        raise ValueError("expected at least one path.")
    return found


def levels(value: Any) -> tuple[int, ...]:
    items = value.strip("[] ").split(",") if isinstance(value, str) else value
    found = several(integer(1, limits.SEGMENTS))(items)
    if not 1 <= len(found) <= limits.LEVELS:
        raise ValueError(f"expected 1 to {limits.LEVELS} numbers, not {len(found)}.")
    return found


def scales(value: Any) -> str | dict[str, str]:
    def scale(name: Any) -> str:
        if name is None:  # It would spell "none", which an empty key hardly means.
            raise ValueError(f"it is empty. Write one of: {', '.join(SCALES)}.")
        return choice(name, SCALES)

    return by_column(scale)(value) if isinstance(value, dict) else scale(value)


def scheduler(value: Any) -> str:
    if isinstance(value, str) and value.startswith(("tcp://", "tls://")):
        if "@" in value:
            raise ValueError("write the address as tcp://host:port, with no user or password.")
        return value
    if is_word(value, "threads") or is_word(value, "processes"):
        return str(value).strip().lower()
    raise ValueError("expected threads, processes or an address such as tcp://host:8786.")


def conditions(value: Any) -> tuple[tuple[str, str, Any], ...]:
    if not value:
        return ()
    lone = not isinstance(value, list | tuple) or not isinstance(value[0], list | tuple)
    return tuple(map(_condition, [value] if lone else value))


def _condition(value: Any) -> tuple[str, str, Any]:
    if not isinstance(value, list | tuple) or len(value) != 3:
        raise ValueError(f'a condition looks like [country, "==", DE], not {value!r}.')
    column, operator, operand = value
    operator = "==" if operator == "=" else choice(operator, OPERATORS)
    if operator in ("in", "not in"):
        return text(column), operator, several(_operand)(operand)
    if operand is None and operator not in ("==", "!="):
        raise ValueError(f'null goes with "==" or "!=", not with "{operator}".')
    return text(column), operator, _operand(operand)


def _operand(value: Any) -> Any:
    if isinstance(value, datetime.date):
        return str(value)
    if (
        not isinstance(value, str | int | float | None)
        or value in (math.inf, -math.inf)
        or value != value
    ):
        raise ValueError(f'cannot compare a column with {value!r}. For a list, use "in".')
    return value


Names = Annotated[tuple[str, ...], parsed_by(several(text))]
AutoNames = Annotated[str | tuple[str, ...], parsed_by(or_word("auto", several(text)))]
Name = Annotated[str | None, parsed_by(optional(text))]
Limit = Annotated[float | None, parsed_by(optional(number(0)))]
Share = Annotated[float | None, parsed_by(optional(number(0, 1)))]
