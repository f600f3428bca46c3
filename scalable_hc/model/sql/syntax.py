"""Small pieces of SQL. Users' names and values enter a query only as nodes, to be quoted."""

from collections.abc import Iterable
from functools import cache
from itertools import batched
from string.templatelib import Template
from typing import Any

import sqlglot
from sqlglot import exp

# Databases limit the arguments of a function and the depth of an expression.
_MOST_TOGETHER = 100

Sql = Any  # a node of sqlglot, a number, a text, or a t-string of such in DuckDB's dialect
Step = dict[str, Sql]  # the columns that one step of a query makes, by name


def node(value: Sql) -> Any:
    """Return a piece of SQL as a node. In a t-string, a list stands for its items."""
    if not isinstance(value, Template):
        return exp.var(number(value)) if isinstance(value, float) else exp.convert(value)
    parts = {f"part{n}": _bracketed(part) for n, part in enumerate(value.values)}
    return _parsed(value.strings).transform(
        lambda one: parts[one.name] if isinstance(one, exp.Placeholder) else one
    )


@cache
def _parsed(strings: tuple[str, ...]) -> Any:
    first, *others = strings
    text = first + "".join(f"$part{n} {after}" for n, after in enumerate(others))
    return sqlglot.parse_one(text, dialect="duckdb")


def _bracketed(part: Sql) -> Any:
    if isinstance(part, list):
        return [node(item) for item in part]
    part = node(part)
    return exp.paren(part) if isinstance(part, exp.Add | exp.Sub | exp.Mul | exp.Div) else part


def number(value: float) -> str:
    """Return a floating-point literal. With no exponent, many databases would read a decimal."""
    text = repr(float(value))
    return text if "e" in text else f"{text.removesuffix('.0')}e0"


def total(terms: list[str]) -> Sql:
    """Return the sum of terms in our own columns, which every dialect writes alike."""
    if len(terms) > _MOST_TOGETHER:
        terms = [f"({' + '.join(some)})" for some in batched(terms, _MOST_TOGETHER, strict=False)]
    return exp.var(" + ".join(terms).replace("+ -", "- "))


def least(values: list[Sql]) -> Sql:
    if len(values) > _MOST_TOGETHER:
        return least([least([*some]) for some in batched(values, _MOST_TOGETHER, strict=False)])
    first, *others = values
    return exp.Least(this=first, expressions=others) if others else first


def case_of(subject: Sql, results: Iterable[tuple[Sql, Sql]]) -> Sql:
    """Return the result beside the first value that equals `subject`, or else null."""
    ifs = [exp.If(this=node(when), true=node(then)) for when, then in results]
    return exp.Case(this=subject, ifs=ifs)
