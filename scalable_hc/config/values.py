"""Reads the values of settings as people type them, as forgivingly as can be without guessing.

Pydantic checks the types and bounds that `settings` declares. The functions here only reshape a
value before it does so, or check what it has no type for.
"""

import datetime
import math
import os
import re
from collections.abc import Mapping
from typing import Any

from scalable_hc.cluster.options import KRange, choice

OPERATORS = ("==", "!=", "<", "<=", ">", ">=", "in", "not in")
# What input.path says when a program has passed the table itself.
FRAME = "frame://data"
CATALOG = "iceberg://"
_SCHEMES = {
    **dict.fromkeys(("s3", "s3a"), "s3"),
    **dict.fromkeys(("gs", "gcs"), "gs"),
    **dict.fromkeys(("abfs", "abfss", "az"), "abfs"),
}
_CSV_WORDS = {"comma": ",", "point": ".", "semicolon": ";", "tab": "\t", "\\t": "\t", "space": " "}
_AZURE_CONTAINER = re.compile(r"[a-z0-9-]+@[a-z0-9]+\.(dfs|blob)\.core\.windows\.net")


def lower_case(value: Any) -> Any:
    return value.strip().lower() if isinstance(value, str) else value


def not_a_flag(value: Any) -> Any:
    if isinstance(value, bool):  # Pydantic would read true as 1.
        raise ValueError(f"expected a number, not {str(value).lower()}.")
    return value


def listed(value: Any) -> Any:
    if value is None:
        return ()
    return value if isinstance(value, list | tuple) else [value]


def without_repeats[T](items: tuple[T, ...]) -> tuple[T, ...]:
    return tuple(dict.fromkeys(items))


def or_no_keys(value: Any) -> Any:
    return {} if value is None else value


def text(value: Any) -> str:
    if isinstance(value, list | tuple | Mapping):
        raise ValueError(f"expected one name, not a {type(value).__name__}.")
    if hasattr(value, "columns"):  # Printing a frame would put its rows in the message.
        raise ValueError(f"expected text, not a {type(value).__name__}. A frame goes in data=.")
    if not isinstance(value, str):
        raise ValueError(f"expected text, but YAML reads this as {value}. Put it in quotes.")
    if not value or "\0" in value:
        raise ValueError(f"{value!r} is not a name.")
    return value


def auto_or_names(value: Any) -> Any:
    return "auto" if isinstance(value, str) and lower_case(value) == "auto" else listed(value)


def type_or_order(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else choice(value, ("category", "number"))


def day(value: Any) -> datetime.date:
    if isinstance(value, datetime.datetime):
        return value.date()
    try:
        return datetime.date.fromisoformat(str(value))
    except ValueError:
        raise ValueError(f"expected a date such as 2025-03-31, not {value!r}.") from None


def csv_options(given: dict[str, Any]) -> dict[str, Any]:
    options = {key: _CSV_WORDS.get(str(value).lower(), value) for key, value in given.items()}
    if 0 in options.get("skip", ()):
        raise ValueError("skip counts lines from 1, and from -1 at the end.")
    if options.get("decimal", ".") not in (".", ","):
        raise ValueError(f"decimal is point or comma, not {given['decimal']!r}.")
    if len(options.get("delimiter", ",")) != 1:
        raise ValueError(f"delimiter is one character or tab, not {given['delimiter']!r}.")
    try:
        "a".encode(options.get("encoding", "utf-8"))
    except LookupError:
        raise ValueError(f"{given['encoding']!r} is no encoding, such as cp1252.") from None
    return options


def path(value: Any, start: str = "") -> str:
    """Return an object store's address, or an absolute path. A relative one begins at `start`."""
    name = text(os.fspath(value) if isinstance(value, os.PathLike) else value)
    scheme, separator, rest = name.partition("://")
    if not separator or "/" in scheme:
        return os.path.abspath(os.path.join(start, os.path.expanduser(name)))
    # Neither message repeats the address, which may hold a secret.
    if scheme.lower() not in _SCHEMES:
        raise ValueError(
            f"{scheme}:// is not supported. Use a local path, s3://, gs:// or abfs://."
        )
    scheme = _SCHEMES[scheme.lower()]
    bucket, _, key = rest.partition("/")
    names_account = scheme == "abfs" and _AZURE_CONTAINER.fullmatch(bucket)
    has_extras = any(mark in bucket for mark in "@:?") and not names_account
    if not bucket or has_extras or _has_query(key):
        form = "container@account.dfs.core.windows.net" if scheme == "abfs" else "bucket"
        raise ValueError(
            f"write the address as {scheme}://{form}/prefix. Credentials and the endpoint belong "
            "in environment variables."
        )
    return f"{scheme}://{rest.rstrip('/')}"


def _has_query(key: str) -> bool:
    # A question mark alone is a glob's wildcard, as in part-?.parquet.
    return "=" in key.partition("?")[2].partition("/")[0]


def input_path(value: Any, start: str = "") -> str:
    """Return a `path`, or one of the addresses that only an input can have."""
    if isinstance(value, str) and value.startswith(CATALOG):
        if not re.fullmatch(rf"{CATALOG}[\w-]+/[^/@:?]+\.[^/@:?]+", value):
            raise ValueError(f"write the address as {CATALOG}catalog/namespace.table.")
        return value
    return FRAME if isinstance(value, str) and value == FRAME else path(value, start)


def k_as_typed(value: Any) -> Any:
    """Turn each way to write k into "auto", a range or a list."""
    value = "auto" if value is None else lower_case(value)
    if not isinstance(value, str):
        return value if isinstance(value, KRange) else listed(value)
    if ".." in value:
        return KRange.parse(value)
    if re.fullmatch(r"\d+ *[-:] *\d+", value):
        raise ValueError(f"a range is written with two dots, as in 5..8, not {value!r}.")
    return value if value == "auto" else value.strip("[] ").split(",")


def scheduler(value: Any) -> str:
    if isinstance(value, str) and value.startswith(("tcp://", "tls://")):
        if "@" in value:
            raise ValueError("write the address as tcp://host:port, with no user or password.")
        return value
    if lower_case(value) in ("threads", "processes"):
        return lower_case(value)
    raise ValueError("expected threads, processes or an address such as tcp://host:8786.")


def conditions(value: Any) -> tuple[tuple[str, str, Any], ...]:
    if not value:
        return ()
    is_list_of_conditions = isinstance(value, list | tuple) and isinstance(value[0], list | tuple)
    return tuple(map(_condition, value if is_list_of_conditions else [value]))


def _condition(value: Any) -> tuple[str, str, Any]:
    if not isinstance(value, list | tuple) or len(value) != 3:
        raise ValueError(f'a condition looks like [country, "==", DE], not {value!r}.')
    column, operator, operand = value
    operator = "==" if operator == "=" else choice(operator, OPERATORS)
    if operator in ("in", "not in"):
        return column, operator, without_repeats(tuple(map(_operand, listed(operand))))
    if operand is None and operator not in ("==", "!="):
        raise ValueError(f'null goes with "==" or "!=", not with "{operator}".')
    return column, operator, _operand(operand)


def _operand(value: Any) -> Any:
    if isinstance(value, datetime.date):
        return str(value)
    is_finite = isinstance(value, float) and math.isfinite(value)
    if not (is_finite or isinstance(value, str | int | None)):
        raise ValueError(f'cannot compare a column with {value!r}. For a list, use "in".')
    return value
