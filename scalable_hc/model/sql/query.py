"""Puts a model's query together, one named step after another, and writes its search.

The search finds the *region* that a row lies in: a set of centres that share their segment in every
level. A row's cell decides its region unless the cell holds several, so most settled models never
look at their micro-clusters. Outliers are in the region -1.
"""

import numpy as np
import sqlglot
from sqlglot import exp
from sqlglot.dialects.dialect import Dialects

from scalable_hc import limits
from scalable_hc.cluster.oddness import OUTLIER
from scalable_hc.errors import ConfigError, counted, did_you_mean
from scalable_hc.model import Model
from scalable_hc.model.sql.features import feature_steps
from scalable_hc.model.sql.reading import UserColumn
from scalable_hc.model.sql.syntax import Sql, Step, case_of, least, node, number, total

_NOT_SQL = ("", "dax", "prql", "tableau")
_DIALECTS = [dialect.value for dialect in Dialects if dialect.value not in _NOT_SQL]
_OTHER_NAMES = {"postgresql": "postgres", "mssql": "tsql"}
# ClickHouse and Athena take no longer query, and Spark runs out of memory on one.
_MOST_BYTES = dict.fromkeys(("athena", "clickhouse", "databricks", "spark", "spark2"), 262_144)
# A little under what one product of a row's feature and a point's takes to write.
_CHARACTERS_PER_TERM = 22
_REGION = "shc_region"
# Well beyond the float32 of the search that wrote the labels.
_DIGITS = 10


def to_sql(model: Model, table: str, dialect: str) -> str:
    """Return the query for `Model.to_sql`."""
    dialect, shape, regions = _known(dialect), model.input_shape, _Regions(model)
    regions.check_size(dialect, regions.n_points * model.encoder.width * _CHARACTERS_PER_TERM)

    steps = feature_steps(model.encoder, shape, dialect) | regions.steps()
    # With no id, only its features tell which row a segment belongs to.
    shown = {n: UserColumn(n, shape, dialect).value for n in shape.ids or model.encoder.spans}
    if len(shown) + max(map(len, steps.values())) > limits.SQL_COLUMNS:
        raise ConfigError(
            f"The query for this model needs more than {limits.SQL_COLUMNS:,} columns in one "
            "step, which databases refuse. Use fewer features or segments, or label the rows "
            "with `scalable-hc predict`."
        )
    conditions = [node(UserColumn(one.column, shape, dialect).meets(one)) for one in shape.filter]
    rows = exp.select().from_(_table(table, dialect)).where(*conditions)
    query = _chained(rows, steps, regions.labels(), shown, dialect)
    # Databases differ on nulls in LEAST and GREATEST, and sqlglot would wrap each call to even that
    # out. It never matters here, so each call is marked as doing what its database does anyway.
    ignores_nulls = sqlglot.Dialect.get_or_raise(dialect).LEAST_GREATEST_IGNORES_NULLS
    for function in query.find_all(exp.Least, exp.Greatest):
        function.set("ignore_nulls", ignores_nulls and dialect != "sqlite")
    try:
        text = query.sql(dialect, pretty=True, unsupported_level=sqlglot.ErrorLevel.RAISE)
    except sqlglot.UnsupportedError as error:
        raise ConfigError(f"This model's query cannot be written for {dialect}: {error}") from None
    regions.check_size(dialect, len(text.encode()))
    return text


def _known(dialect: str) -> str:
    name = _OTHER_NAMES.get(dialect.lower(), dialect.lower())
    if name not in _DIALECTS:
        raise ConfigError(f"There is no dialect {dialect!r}. {did_you_mean(name, _DIALECTS)}")
    return name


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


def _chained(rows: Sql, steps: dict[str, Step], labels: Step, shown: Step, dialect: str) -> Sql:
    """Return the steps as a WITH clause. The first reads `rows`, and each other the one before.

    `shown` are the user's columns that the query returns. On the way they go under names of ours,
    so that none can clash with a column of a step.
    """
    passed_on = _named({f"shc_id{n}": value for n, value in enumerate(shown.values())})
    query = exp.select()
    for name, step in steps.items():
        select = rows.select(*passed_on, *_named(step), copy=False)
        if dialect == "postgres":  # Or it would work each column out again wherever it is used.
            select = select.offset(0, copy=False)
        last = f"shc_{name}"
        query = query.with_(last, select, copy=False)
        rows = exp.select().from_(last)
        passed_on = [exp.column(own.output_name) for own in passed_on]
    ids = [exp.alias_(own, name, quoted=True) for own, name in zip(passed_on, shown, strict=True)]
    return query.select(*ids, *_named(labels), copy=False).from_(last, copy=False)


def _named(step: Step) -> list[Sql]:
    return [exp.alias_(node(value), name, copy=False) for name, value in step.items()]


class _Regions:
    """A model's regions: how a query finds a row's, and which labels each stands for."""

    def __init__(self, model: Model) -> None:
        self._model, self._centres, oddness = model, model.leaves.centres, model.oddness
        by_leaf = np.column_stack(list(model.segment_columns.values()))
        by_centre = by_leaf[model.leaves.leaf_of_centre]
        self._segments, self._region_of_centre = np.unique(by_centre, axis=0, return_inverse=True)
        # The numbers of each cell's centres. A plain tree has one cell.
        self._cells = [np.arange(len(self._centres))]
        if (cells := self._centres.cells) is not None:
            self._cells = [np.flatnonzero(cells.of_centre == n) for n in range(len(cells.points))]

        # The numbers of points that the query measures each row against.
        n_cells = len(self._cells) if len(self._cells) > 1 else 0
        divided = [members for members in self._cells if np.ptp(self._region_of_centre[members])]
        self._n_anchors = 0 if oddness.limit is None else len(oddness.points)
        self.n_points = n_cells + sum(map(len, divided)) + self._n_anchors

    def check_size(self, dialect: str, n_bytes: int) -> None:
        most = _MOST_BYTES.get(dialect, limits.SQL_CHARACTERS)
        if n_bytes <= most:
            return
        n_cells, width = self._model.n_cells, self._model.encoder.width
        way_out = "Use fewer features or a lower micro.clusters"
        if 2 * self._n_anchors > self.n_points:
            way_out = (
                "Most of those only decide who is an outlier. Fit a model without cut.outliers"
            )
        elif n_cells is None:
            way_out = (
                "A settled model (cut.refine: true) needs only one point for each segment. Fit one"
            )
        elif self.n_points - self._n_anchors > n_cells:
            way_out = (
                "After the next `update`, each segment of this finer cut needs only one. Run that"
            )
        raise ConfigError(
            f"The query for this model would be about {n_bytes:,} characters long, over the "
            f"limit of {most:,} for {dialect}: it compares each row with "
            f"{counted(self.n_points, 'point')} in {counted(width, 'feature')}. "
            f"{way_out}, or label the rows with `scalable-hc predict`."
        )

    def labels(self) -> Step:
        """Return the columns that the labels have, from each row's region."""
        outliers = {OUTLIER: OUTLIER} if self._n_anchors else {}
        by_region = {}
        for at, column in enumerate(self._model.segment_columns):
            by_region[column] = dict(enumerate(self._segments[:, at].tolist())) | outliers
        if names := self._model.levels[0].names:
            segments = by_region["segment"].items()
            by_region["segment_name"] = {n: names[id_] for n, id_ in segments if id_ in names}
        return {name: case_of(exp.column(_REGION), by_region[name].items()) for name in by_region}

    def steps(self) -> dict[str, Step]:
        """Return the steps by name. The last makes the column `_REGION`."""
        # Far from the origin, the products would lose the digits that tell points apart.
        origin = np.median(self._centres.points, axis=0).astype(np.float64)
        centred = {
            f"z{n}": exp.var(f"z{n} - {number(value)}" if value else f"z{n}")
            for n, value in enumerate(origin.tolist())
        }
        distances: Step = {}
        region_by_cell: dict[str, Sql] = {}
        for cell, members in enumerate(self._cells):
            name = f"cell{cell}"
            if self._centres.cells is not None and len(self._cells) > 1:
                distances[name] = _distance(self._centres.cells.points[cell] - origin)
            points, regions = self._centres.points[members], self._region_of_centre[members]
            # In the order of their first centres, since the first of equally near centres wins.
            region_by_column = {f"{name}_{one}": one for one in regions.tolist()}
            region_by_cell[name] = _at_nearest(region_by_column)
            if len(region_by_column) > 1:
                for column, region in region_by_column.items():
                    own_points = points[regions == region] - origin
                    distances[column] = least([_distance(point) for point in own_points])
        found, oddness = _at_nearest(region_by_cell), self._model.oddness
        if oddness.limit is not None:
            anchors = zip(oddness.points - origin, oddness.spreads, strict=True)
            sq_length = total([f"{name} * {name}" for name in centred])
            to_anchors = least([_distance(point, spread) for point, spread in anchors])
            distances["to_crowd"] = t"{to_anchors} + {sq_length}"
            # Where most rows are equal the limit is near 0, and rounding alone would pass it.
            rounding = 10.0 ** (2 - _DIGITS) * ((oddness.points - origin) ** 2).sum(axis=1).max()
            sq_limit = float(max(oddness.usual * oddness.limit**2, rounding))
            found = t"CASE WHEN to_crowd > {sq_limit} THEN {OUTLIER} ELSE {found} END"
        placed = {"placed": {_REGION: found}}
        if not distances:  # There is only one region.
            return placed
        return {"centred": centred, "distances": distances} | placed


def _distance(point: np.ndarray, spread: float = 0.0) -> Sql:
    """Return a row's squared distance to a point, less the part that is the same for all points."""
    terms = [f"{-2 * value:.{_DIGITS - 1}e} * z{n}" for n, value in enumerate(point.tolist())]
    return total([number(point @ point + spread), *terms])


def _at_nearest(result_by_column: dict[str, Sql]) -> Sql:
    """Return the result of the column that holds the least distance."""
    if len(result_by_column) == 1:
        return next(iter(result_by_column.values()))
    shortest = least([exp.column(name) for name in result_by_column])
    return case_of(shortest, [(exp.column(name), one) for name, one in result_by_column.items()])
