"""Puts a model's query together, one named step after another, and writes its search.

The search finds the *region* that a row lies in: a set of centres that share their segment in every
level. A row's cell decides its region unless the cell holds several, so most settled models never
look at their micro-clusters. Outliers are in the region -1.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import sqlglot
from sqlglot import exp
from sqlglot.dialects.dialect import Dialects

from scalable_hc import limits
from scalable_hc.cluster.micro.centres import Centres
from scalable_hc.cluster.oddness import OUTLIER, Oddness
from scalable_hc.errors import ConfigError, counted, did_you_mean
from scalable_hc.model import InputShape, Model
from scalable_hc.model.sql.features import feature_steps
from scalable_hc.model.sql.reading import holds
from scalable_hc.model.sql.syntax import Sql, Step, case_of, least, number, stored, total

_NOT_SQL = ("", "dax", "prql", "tableau")
_DIALECTS = [dialect.value for dialect in Dialects if dialect.value not in _NOT_SQL]
_OTHER_NAMES = {"postgresql": "postgres", "mssql": "tsql"}
# ClickHouse and Athena take no longer query, and Spark runs out of memory on one.
_MOST_BYTES = dict.fromkeys(("athena", "clickhouse", "databricks", "spark", "spark2"), 262_144)
# What a database lacks, though sqlglot writes it without complaint.
_LACKS = {
    "sqlite": ("structs", "arrays", "regular expressions", "timestamps"),
    **dict.fromkeys(("fabric", "mysql", "tsql"), ("structs", "arrays")),
}
# A little under what one product of a row's feature and a point's takes to write.
_CHARACTERS_PER_TERM = 22
_REGION = "shc_region"
# Well beyond the float32 of the search that wrote the labels.
_DIGITS = 10


def to_sql(model: Model, table: str, dialect: str) -> str:
    """Return the query for `Model.to_sql`."""
    dialect, shape = _known(dialect), model.input_shape
    encoder, columns = model.encoder, model.segment_columns
    by_centre = np.column_stack(list(columns.values()))[model.leaves.leaf_of_centre]
    segments_of_region, region_of_centre = np.unique(by_centre, axis=0, return_inverse=True)
    regions = _Regions(model.leaves.centres, region_of_centre.ravel(), model.oddness)
    _check_size(model, regions, dialect, regions.n_points * encoder.width * _CHARACTERS_PER_TERM)

    steps = feature_steps(encoder, shape, dialect) | regions.steps()
    by_region = dict(enumerate(segments_of_region.tolist()))
    if model.oddness.limit is not None:
        by_region[OUTLIER] = [OUTLIER] * len(columns)
    results = _results(list(columns), by_region, model.levels[0].names)
    # With no id, only its features tell which row a segment belongs to.
    shown = shape.ids or tuple(column.name for column in encoder.features)
    if len(shown) + max(map(len, steps.values())) > limits.SQL_COLUMNS:
        raise ConfigError(
            f"The query for this model needs more than {limits.SQL_COLUMNS:,} columns in one "
            "step, which databases refuse. Use fewer features or segments, or label the rows "
            "with `scalable-hc predict`."
        )
    query = _chained(steps, results, shown, shape, _table(table, dialect), dialect)
    _check_abilities(query, dialect)
    # Databases differ on nulls in LEAST and GREATEST, and sqlglot would wrap each call to even that
    # out. It never matters here, so each call is marked as doing what its database does anyway.
    ignores_nulls = sqlglot.Dialect.get_or_raise(dialect).LEAST_GREATEST_IGNORES_NULLS
    for function in query.find_all(exp.Least, exp.Greatest):
        function.set("ignore_nulls", ignores_nulls and dialect != "sqlite")
    try:
        text = query.sql(dialect, pretty=True, unsupported_level=sqlglot.ErrorLevel.RAISE)
    except sqlglot.UnsupportedError as error:
        raise ConfigError(f"This model's query cannot be written for {dialect}: {error}") from None
    _check_size(model, regions, dialect, len(text.encode()))
    return text


def _known(dialect: str) -> str:
    name = _OTHER_NAMES.get(dialect.lower(), dialect.lower())
    if name not in _DIALECTS:
        raise ConfigError(f"There is no dialect {dialect!r}. {did_you_mean(name, _DIALECTS)}")
    return name


def _check_abilities(query: Sql, dialect: str) -> None:
    """Refuse a query that reads one of the user's columns in a way that its database cannot."""
    if dialect not in _LACKS:
        return
    for column in query.find_all(exp.Column):
        lacking = [need for need in _needs(column) if need in _LACKS[dialect]]
        if column.this.quoted and lacking:  # Only the user's names are quoted.
            raise ConfigError(
                f"This model's query cannot be written for {dialect}, which has no {lacking[0]}: "
                f"the column {column.name!r} needs them. Fit without it, or label the rows with "
                "`scalable-hc predict`."
            )


def _needs(column: Sql) -> Iterator[str]:
    """Yield what a database must have to work out the expression around a column."""
    if isinstance(column.parent, exp.Paren) and isinstance(column.parent.parent, exp.Dot):
        yield "structs"
    if column.find_ancestor(exp.Bracket):
        yield "arrays"
    if column.find_ancestor(exp.RegexpReplace, exp.RegexpLike, exp.RegexpExtract):
        yield "regular expressions"
    comparison = column.find_ancestor(exp.Predicate)
    casts = comparison.find_all(exp.Cast) if comparison else ()
    if any(cast.is_type("timestamp", "timestamptz") for cast in casts):
        yield "timestamps"


def _check_size(model: Model, regions: _Regions, dialect: str, n_bytes: int) -> None:
    most = _MOST_BYTES.get(dialect, limits.SQL_CHARACTERS)
    if n_bytes <= most:
        return
    way_out = "Use fewer features or a lower micro.clusters"
    if 2 * regions.n_anchors > regions.n_points:
        way_out = "Most of those only decide who is an outlier. Fit a model without cut.outliers"
    elif model.n_cells is None:
        way_out = (
            "A settled model (cut.refine: true) needs only one point for each segment. Fit one"
        )
    elif regions.n_points - regions.n_anchors > model.n_cells:
        way_out = "After the next `update`, each segment of this finer cut needs only one. Run that"
    raise ConfigError(
        f"The query for this model would be about {n_bytes:,} characters long, over the "
        f"limit of {most:,} for {dialect}: it compares each row with "
        f"{counted(regions.n_points, 'point')} in {counted(model.encoder.width, 'feature')}. "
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


def _results(
    columns: list[str], segments_of_region: dict[int, list[int]], names: Mapping[int, str]
) -> Step:
    """Return the columns that the labels have, from each row's region."""

    def by_region(values: Sequence[int | str | None]) -> Sql:
        known = [
            (n, value)
            for n, value in zip(segments_of_region, values, strict=True)
            if value is not None
        ]
        return case_of(exp.column(_REGION), [(exp.convert(n), exp.convert(v)) for n, v in known])

    segments = dict(zip(columns, zip(*segments_of_region.values(), strict=True), strict=True))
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


@dataclass(frozen=True, eq=False)
class _Regions:
    """The centres, and the region of each."""

    centres: Centres
    region_of_centre: np.ndarray
    oddness: Oddness

    @cached_property
    def _cells(self) -> list[np.ndarray]:
        """The numbers of each cell's centres. A plain tree has one cell."""
        cells = self.centres.cells
        if cells is None:
            return [np.arange(len(self.centres))]
        return [np.flatnonzero(cells.of_centre == cell) for cell in range(len(cells.points))]

    def _regions_of(self, members: np.ndarray) -> list[int]:
        """In the order of their first centres, since the first of equally near centres wins."""
        return list(dict.fromkeys(self.region_of_centre[members].tolist()))

    @property
    def n_anchors(self) -> int:
        return 0 if self.oddness.limit is None else len(self.oddness.points)

    @property
    def n_points(self) -> int:
        """The number of points that the query measures each row against."""
        divided = [members for members in self._cells if len(self._regions_of(members)) > 1]
        n_cells = len(self._cells)
        return sum(map(len, divided)) + (n_cells if n_cells > 1 else 0) + self.n_anchors

    def steps(self) -> dict[str, Step]:
        """Return the steps by name. The last makes the column `_REGION`."""
        # Far from the origin, the products would lose the digits that tell points apart.
        origin = np.median(self.centres.points, axis=0).astype(np.float64)
        centred = {
            f"z{n}": exp.var(f"z{n} - {number(value).name}" if value else f"z{n}")
            for n, value in enumerate(origin.tolist())
        }
        distances: Step = {}
        region_by_cell: dict[str, Sql] = {}
        for cell, members in enumerate(self._cells):
            name = f"cell{cell}"
            if self.centres.cells is not None and len(self._cells) > 1:
                distances[name] = _distance(self.centres.cells.points[cell] - origin)
            regions = self._regions_of(members)
            region_by_column = {f"{name}_{one}": exp.convert(one) for one in regions}
            region_by_cell[name] = _at_nearest(region_by_column)
            if len(regions) > 1:
                for column, region in zip(region_by_column, regions, strict=True):
                    points = self.centres.points[members[self.region_of_centre[members] == region]]
                    distances[column] = least([_distance(point - origin) for point in points])
        found, oddness = _at_nearest(region_by_cell), self.oddness
        if oddness.limit is not None:
            anchors = zip(oddness.points - origin, oddness.spreads, strict=True)
            sq_length = total([f"{name} * {name}" for name in centred])
            to_anchors = least([_distance(point, spread) for point, spread in anchors])
            distances["to_crowd"] = exp.Add(this=to_anchors, expression=sq_length)
            # Where most rows are equal the limit is near 0, and rounding alone would pass it.
            rounding = 10.0 ** (2 - _DIGITS) * ((oddness.points - origin) ** 2).sum(axis=1).max()
            is_odd = exp.column("to_crowd") > number(
                max(oddness.usual * oddness.limit**2, rounding)
            )
            found = exp.Case(ifs=[exp.If(this=is_odd, true=exp.convert(OUTLIER))], default=found)
        placed = {"placed": {_REGION: found}}
        if not distances:  # There is only one region.
            return placed
        return {"centred": centred, "distances": distances} | placed


def _distance(point: np.ndarray, spread: float = 0.0) -> Sql:
    """Return a row's squared distance to a point, less the part that is the same for all points."""
    terms = [f"{-2 * value:.{_DIGITS - 1}e} * z{n}" for n, value in enumerate(point.tolist())]
    return total([number(point @ point + spread).name, *terms])


def _at_nearest(result_by_column: dict[str, Sql]) -> Sql:
    """Return the result of the column that holds the least distance."""
    if len(result_by_column) == 1:
        return next(iter(result_by_column.values()))
    shortest = least([exp.column(name) for name in result_by_column])
    return case_of(shortest, [(exp.column(name), one) for name, one in result_by_column.items()])
