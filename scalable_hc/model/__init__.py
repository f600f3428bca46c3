"""The model that the commands store, and that gives new rows their segments.

Beside its clustering it records its past (`Lineage`, which `identity/` reads and writes, and where
*keys* are explained) and the table that it was made for (`InputShape`, which `sql/` needs).
"""

from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass, field, fields
from functools import cached_property
from typing import Any, NamedTuple, Self, overload

import numpy as np

from scalable_hc.cluster.clustering import Clustering, Reshaping
from scalable_hc.cluster.groups import looked_up
from scalable_hc.cluster.micro.centres import Assignment, BatchAssigner
from scalable_hc.cluster.oddness import OUTLIER, Oddness
from scalable_hc.cluster.scores import Scorer, Scores
from scalable_hc.columns.encoder import Encoder
from scalable_hc.errors import listing
from scalable_hc.model import explaining
from scalable_hc.model.one_row import read_row
from scalable_hc.native.scaler import RawRows, zero_rows_error
from scalable_hc.tables.any_table import columns_of
from scalable_hc.tables.filters import Condition

_PREDICT_VALUES = 1 << 20

type IdOfKey = dict[str, int]


@dataclass(frozen=True)
class UsedIds:
    """The segment ids that are taken: all below `next_id`.

    `births` holds the key of the segment that an id was first given to. A store's first ids have
    none.
    """

    next_id: int = 0
    births: dict[int, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Lineage(Reshaping):
    """The segments that a model has had since it was fitted.

    Each level numbers its own segments, so one id can mean two things in two columns of the labels.
    `ids` and `levels` are therefore only of the column `segment`.
    """

    origin: int | None = None  # the seed of the leaves' numbers; none until there is a key
    used: UsedIds = field(default_factory=UsedIds)
    ids: IdOfKey = field(default_factory=dict)  # the id that each segment had last
    names: dict[str, str] = field(default_factory=dict)  # by key, likewise
    levels: tuple[IdOfKey, ...] = ()  # the last few, the newest first
    # Likewise for the columns `segment_k4` and so on. Version 0.2.0 kept those in `levels` too,
    # and has None here.
    nested_levels: tuple[IdOfKey, ...] | None = None
    cuts_before_edits: tuple[str, ...] = ()  # settings that a scheduled job may still give


class StoredColumn(NamedTuple):
    """How a column lies in the table."""

    path: tuple[str, ...]  # its name, or that of a struct and then of each field down to it
    type: str | None = None  # as Arrow writes it; a run of format 1 did not record it


@dataclass(frozen=True)
class InputShape:
    """The ids, the filter and the columns of a run's input."""

    ids: tuple[str, ...] = ()  # none where the labels carry only each row's position
    filter: tuple[Condition, ...] = ()
    columns: Mapping[str, StoredColumn] = field(default_factory=dict)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Model(Clustering):
    """A clustering, with the `encoder` that scales a table's rows for it."""

    encoder: Encoder
    oddness: Oddness
    lineage: Lineage = field(default_factory=Lineage)
    input_shape: InputShape = field(default_factory=InputShape)  # known to a `Run`'s model

    @classmethod
    def of(cls, clustering: Clustering, encoder: Encoder) -> Self:
        parts = {part.name: getattr(clustering, part.name) for part in fields(Clustering)}
        parts["lineage"] = Lineage(**asdict(clustering.lineage))
        return cls(**parts, encoder=encoder)

    def __repr__(self) -> str:
        ks = ",".join(map(str, self.segments))
        return f"<Model: {self.method.linkage}, k={ks}, on {listing(self.encoder.spans)}>"

    @property
    def segment_columns(self) -> dict[str, np.ndarray]:
        """By the name of its column in the labels, each leaf's segment id."""
        columns = {"segment": self.levels[0].id_of_leaf}
        if len(self.levels) > 1:
            columns |= {f"segment_k{level.k}": level.id_of_leaf for level in self.levels}
        return columns

    @overload
    def predict(self, frame: Mapping[str, Any], k: int | None = None) -> int: ...  # type: ignore[overload-overlap]

    @overload
    def predict(self, frame: object, k: int | None = None) -> np.ndarray: ...

    def predict(self, frame: Any, k: int | None = None) -> int | np.ndarray:
        """Return the segment id of each row of a pandas, Polars, Arrow, DuckDB or Dask table.

        A mapping from column to value is one row, and gets one id. `k` picks one of several levels.
        An outlier gets -1.
        """
        segment_of_leaf = self.segments_at(k)
        leaves = [self.leaves_of(*batch) for batch in self.assigned(frame)]
        segments = looked_up(segment_of_leaf, np.concatenate(leaves))
        return int(segments[0]) if isinstance(frame, Mapping) else segments

    def scores(self, frame: Any) -> Scores:
        """Return `segment`, `oddness`, `runner_up` and `margin`: arrays, or numbers for one row."""
        parts = [self.scorer.scores(*batch) for batch in self.assigned(frame)]
        if isinstance(frame, Mapping):
            return Scores(*(values.item() for values in parts[0]))
        return Scores(*map(np.concatenate, zip(*parts, strict=True)))

    def explain(self, row: Any) -> explaining.Explanation:
        """Say why a row is in its segment. It is a mapping, a Series or a table of one row."""
        return explaining.explain(self, row)

    def to_sql(self, table: str, dialect: str = "duckdb") -> str:
        """Return a SELECT that gives the rows of `table` their segments, under the run's filter.

        Its columns are those of the labels, less `micro_cluster` and `distance`. `dialect` is one
        of sqlglot's, such as postgres, snowflake, bigquery or spark.
        """
        from scalable_hc.model.sql.query import to_sql

        return to_sql(self, table, dialect)

    @cached_property
    def scorer(self) -> Scorer:
        segment_of_centre = self.segments_at()[self.leaves.leaf_of_centre]
        return Scorer(self.leaves.centres, segment_of_centre, self.oddness)

    def leaves_of(self, rows: RawRows, assignment: Assignment | None = None) -> np.ndarray:
        """Return each row's leaf, or -1 for an outlier."""
        assignment = assignment or self.leaves.centres.assign(rows)
        leaves = self.leaves.leaf_of_centre[assignment.centres]
        if self.oddness.limit is not None:
            leaves[self.oddness.is_over(self.oddness.of(rows))] = OUTLIER
        return leaves

    def assigned(self, frame: Any) -> Iterator[tuple[RawRows, Assignment]]:
        """Yield a table's rows in batches, or a mapping's one row, with their centres."""
        encoder, centres = self.encoder, self.leaves.centres
        if isinstance(frame, Mapping):
            rows = read_row(encoder, frame)
            assignment = centres.assign(rows)
            encoder.check_missing(assignment.tally, "the row")
            if assignment.tally.zero_rows:
                raise zero_rows_error(1, "row 0")
            yield rows, assignment
            return
        table = columns_of(frame, [column.name for column in encoder.features])
        encoder.check_present(table.column_names, "the frame")
        assigner = BatchAssigner(
            centres, table.num_rows, lambda met: encoder.check_missing(met, "the frame")
        )
        step = max(1024, _PREDICT_VALUES // encoder.width)
        for start in range(0, max(1, table.num_rows), step):
            rows = encoder.unscaled(table.slice(start, step)).features
            yield rows, assigner.assign(start, rows)
        assigner.centre_of_row()  # It refuses the rows with no direction.
