"""Puts a model's query together, one named step after another."""

from collections.abc import Mapping

import numpy as np
import sqlglot
from sqlglot import exp
from sqlglot.dialects.dialect import Dialects

from scalable_hc import limits
from scalable_hc.core.input_shape import InputShape
from scalable_hc.core.model import Model
from scalable_hc.core.sql.features import feature_steps
from scalable_hc.core.sql.reading import holds
from scalable_hc.core.sql.regions import REGION, Regions
from scalable_hc.core.sql.syntax import Sql, Step, case_of, stored
from scalable_hc.errors import ConfigError, counted, did_you_mean

_NOT_SQL = ("", "dax", "prql", "tableau")
_DIALECTS = [dialect.value for dialect in Dialects if dialect.value not in _NOT_SQL]
_OTHER_NAMES = {"postgresql": "postgres", "mssql": "tsql"}
# A little under what one product of a row's feature and a point's takes to write.
_CHARACTERS_PER_TERM = 22


def to_sql(model: Model, table: str, dialect: str) -> str:
    """Return the query for `Model.to_sql`."""
    dialect, shape = _known(dialect), model.input_shape
    encoder, columns = model.table_encoder, model.segment_columns
    by_centre = np.column_stack(list(columns.values()))[model.leaves.leaf_of_centre]
    segments_of_region, region_of_centre = np.unique(by_centre, axis=0, return_inverse=True)
    regions = Regions(model.leaves.centres, region_of_centre.ravel())
    _check_size(model, regions, regions.n_points * encoder.width * _CHARACTERS_PER_TERM)

    steps = feature_steps(encoder, shape, dialect) | regions.steps()
    results = _results(list(columns), segments_of_region, model.levels[0].names)
    # With no id, only its features tell which row a segment belongs to.
    shown = shape.ids or tuple(column.name for column in encoder.features)
    if len(shown) + max(map(len, steps.values())) > limits.SQL_COLUMNS:
        raise ConfigError(
            f"The query for this model needs more than {limits.SQL_COLUMNS:,} columns in one "
            "step, which databases refuse. Use fewer features or segments, or label the rows "
            "with `scalable-hc predict`."
        )
    query = _chained(steps, results, shown, shape, _table(table, dialect), dialect)
    # Databases differ on nulls in LEAST and GREATEST, and sqlglot would wrap each call to even that
    # out. It never matters here, so each call is marked as doing what its database does anyway.
    ignores_nulls = sqlglot.Dialect.get_or_raise(dialect).LEAST_GREATEST_IGNORES_NULLS
    for function in query.find_all(exp.Least, exp.Greatest):
        function.set("ignore_nulls", ignores_nulls and dialect != "sqlite")
    try:
        text = query.sql(dialect, pretty=True, unsupported_level=sqlglot.ErrorLevel.RAISE)
    except sqlglot.UnsupportedError as error:
        raise ConfigError(f"This model's query cannot be written for {dialect}: {error}") from None
    _check_size(model, regions, len(text))
    return text


def _known(dialect: str) -> str:
    name = _OTHER_NAMES.get(dialect.lower(), dialect.lower())
    if name not in _DIALECTS:
        raise ConfigError(f"There is no dialect {dialect!r}. {did_you_mean(name, _DIALECTS)}")
    return name


def _check_size(model: Model, regions: Regions, n_characters: int) -> None:
    if n_characters <= limits.SQL_CHARACTERS:
        return
    way_out = "Use fewer features or a lower micro.clusters"
    if model.n_cells is None:
        way_out = (
            "A settled model (cut.refine: true) needs only one point for each segment. Fit one"
        )
    elif regions.n_points > model.n_cells:
        way_out = "After the next `update`, each segment of this finer cut needs only one. Run that"
    raise ConfigError(
        f"The query for this model would be about {n_characters:,} characters long, over the "
        f"limit of {limits.SQL_CHARACTERS:,}: it compares each row with "
        f"{counted(regions.n_points, 'point')} in {counted(model.table_encoder.width, 'feature')}. "
        f"{way_out}, or label the rows with `scalable-hc predict`."
    )


def _table(name: str, dialect: str) -> Sql:
    """Read a name as the database would. One that is not valid as it stands is quoted."""
    if not name.strip():
        raise ConfigError("Name the table that the query is to read.")
    try:
        found = sqlglot.Dialect.get_or_raise(dialect).parse_into(exp.Table, name)
    except sqlglot.errors.SqlglotError:
        found = []
    if len(found) == 1 and isinstance(found[0], exp.Table) and not found[0].alias:
        return found[0]
    return exp.Table(this=exp.to_identifier(name, quoted=True))


def _results(columns: list[str], segments_of_region: np.ndarray, names: Mapping[int, str]) -> Step:
    """Return the columns that the labels have, from each row's region."""

    def by_region(values: list[int | str | None]) -> Sql:
        known = [(n, value) for n, value in enumerate(values) if value is not None]
        return case_of(exp.column(REGION), [(exp.convert(n), exp.convert(v)) for n, v in known])

    segments = dict(zip(columns, segments_of_region.T.tolist(), strict=True))
    results = {column: by_region(ids) for column, ids in segments.items()}
    if names:
        results["segment_name"] = by_region([names.get(id_) for id_ in segments["segment"]])
    return results


def _chained(
    steps: dict[str, Step],
    results: Step,
    shown: tuple[str, ...],
    shape: InputShape,
    table: Sql,
    dialect: str,
) -> Sql:
    """Return the steps as a WITH clause, each reading the one before and passing `shown` on.

    `shown` are the user's columns that the query returns. On the way they go under names of ours,
    so that none can clash with a column of a step.
    """
    own_names = [f"shc_id{n}" for n in range(len(shown))]
    passed_on = [
        exp.alias_(stored(shape.column(name)), own)
        for name, own in zip(shown, own_names, strict=True)
    ]
    conditions = [holds(one, shape.column(one.column), dialect) for one in shape.filter]
    query, source = exp.select(), table
    for name, step in steps.items():
        select = exp.Select(expressions=[*passed_on, *_named(step)]).from_(source, copy=False)
        if conditions:
            select = select.where(*conditions, copy=False)
        if dialect == "postgres":  # Or it would work each column out again wherever it is used.
            select = select.offset(0, copy=False)
        query = query.with_(f"shc_{name}", select, copy=False)
        source, conditions = exp.table_(f"shc_{name}"), []
        passed_on = [exp.column(own) for own in own_names]
    ids = [exp.alias_(own, name, quoted=True) for own, name in zip(passed_on, shown, strict=True)]
    return query.select(*ids, *_named(results), copy=False).from_(source, copy=False)


def _named(step: Step) -> list[Sql]:
    return [exp.Alias(this=value, alias=exp.to_identifier(name)) for name, value in step.items()]
