"""Small pieces of SQL. Users' names and values enter a query only here, as nodes to be quoted."""

from functools import cache
from typing import Any

import sqlglot
from sqlglot import exp

from scalable_hc.model import StoredColumn

# Databases limit the arguments of a function and the depth of an expression.
_MOST_TOGETHER = 100

Sql = Any  # a node of sqlglot
Step = dict[str, Sql]  # the columns that one step of a query makes, by name


def filled(template: str, **parts: Sql | float | str) -> Sql:
    """Return an expression in DuckDB's dialect, with `parts` in the places of its `$names`.

    A part that needs brackets gets them.
    """
    return exp.replace_placeholders(_parsed(template), **{k: _node(v) for k, v in parts.items()})


@cache
def _parsed(template: str) -> Sql:
    return sqlglot.parse_one(template, dialect="duckdb")


def _node(part: Sql | float | str) -> Sql:
    if isinstance(part, str):
        return exp.Literal.string(part)
    if isinstance(part, float | int):
        return number(part)
    is_arithmetic = isinstance(part, exp.Add | exp.Sub | exp.Mul | exp.Div)
    return exp.paren(part) if is_arithmetic else part


def number(value: float) -> Sql:
    """Return a floating-point literal. With no exponent, many databases would read a decimal."""
    text = repr(float(value))
    return exp.var(text if "e" in text else f"{text.removesuffix('.0')}e0")


def stored(column: StoredColumn) -> Sql:
    """Return a column of the user's table."""
    name, *fields = column.path
    node: Sql = exp.column(name, quoted=True)
    for field in fields:  # Without the brackets, PostgreSQL would take the struct for a table.
        node = exp.Dot(this=exp.paren(node), expression=exp.to_identifier(field, quoted=True))
    return node


def total(terms: list[str]) -> Sql:
    """Return the sum of terms in our own columns, which every dialect writes alike."""
    if len(terms) > _MOST_TOGETHER:
        terms = [f"({' + '.join(some)})" for some in _in_groups(terms)]
    return exp.var(" + ".join(terms).replace("+ -", "- "))


def least(values: list[Sql]) -> Sql:
    if len(values) > _MOST_TOGETHER:
        return least([least(some) for some in _in_groups(values)])
    first, *others = values
    return exp.Least(this=first, expressions=others) if others else first


def case_of(subject: Sql, results: list[tuple[Sql, Sql]]) -> Sql:
    """Return the result beside the first value that equals `subject`, or else null."""
    return exp.Case(this=subject, ifs=[exp.If(this=when, true=then) for when, then in results])


def _in_groups(items: list[Any]) -> list[list[Any]]:
    return [items[at : at + _MOST_TOGETHER] for at in range(0, len(items), _MOST_TOGETHER)]
