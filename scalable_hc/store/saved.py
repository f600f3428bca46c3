"""All that a run leaves for later commands, and the form that it takes in `model/model.json`."""

from dataclasses import dataclass, field, fields, is_dataclass
from datetime import date
from typing import Any
from unicodedata import normalize

from pydantic import BaseModel

from scalable_hc.checks import Check
from scalable_hc.checks.drift import CheckHistory
from scalable_hc.checks.panel import Panel
from scalable_hc.cluster.clustering import Suggestion
from scalable_hc.cluster.options import Method
from scalable_hc.columns.encoder import Encoder
from scalable_hc.config.settings import Config
from scalable_hc.describe.candidates import Candidate
from scalable_hc.describe.kept_sample import RowStats
from scalable_hc.describe.tree_top import Outliers
from scalable_hc.model import InputShape, Lineage, Model, StoredColumn
from scalable_hc.tables.filters import Condition
from scalable_hc.tables.text_format import TEXT, TextFormat
from scalable_hc.tables.text_rules import Known

FORMAT_VERSION = 3


@dataclass(frozen=True)
class ColumnFacts:
    """A column's role in a run. The counts are over all rows, and None where they do not apply."""

    name: str
    role: str
    reason: str
    transform: str | None = None
    importance: float | None = None
    missing: int | None = None
    wild: int | None = None
    capped: int | None = None
    placeholders: tuple[float | str, ...] | None = None
    absent_from: tuple[str, ...] | None = None
    type: str | None = None  # as Arrow writes it
    path: tuple[str, ...] | None = None  # of a struct's field: the names down to it


@dataclass(frozen=True)
class InputFacts:
    """What a run read."""

    path: tuple[str, ...]
    shards: int
    pieces: int
    fingerprint: str
    ignored_files: tuple[str, ...]
    id: tuple[str, ...]
    null_ids: int
    rows_filtered_out: int
    rows_without_weight: int
    rows_all_missing: int
    sample_rows: int
    centres_from: str
    format: str = "parquet"
    version: str | None = None  # as text, since many readers of JSON would round a snapshot id
    latest: str | None = None  # the value that input.latest chose
    skipped_lines: tuple[str, ...] = ()  # of CSV files, in words


@dataclass(frozen=True)
class TableFacts:
    """The table behind a run's labels. A later `cut` passes it on unchanged."""

    input: InputFacts
    rows: int
    columns: tuple[ColumnFacts, ...]
    label_files: tuple[str, ...]
    as_of: date  # the day that the rows describe
    text_formats: dict[str, TextFormat] = field(default_factory=dict)  # by column
    outlier_weight: float = 0.0  # of the rows in segment -1, which no leaf holds

    @property
    def known(self) -> Known:
        """What `update` and `predict` need to read their input as this table was read."""
        types = {column.name: column.type for column in self.columns if column.type}
        used = tuple(c.name for c in self.columns if c.role in ("feature", "profile", "weight"))
        return Known(self.text_formats, types, self.input.id, used)

    @property
    def text_ids(self) -> Known:
        """All that a fresh run takes over: an id that was text stays text, to be found again."""
        ids = [name for name in self.input.id if self.known.format_of(name) == TEXT]
        return Known(dict.fromkeys(ids, TEXT))


@dataclass(frozen=True, eq=False)
class Saved:
    """A model with all that `update`, `predict` and `cut` need beside it."""

    model: Model
    row_stats: RowStats
    panel: Panel | None  # none where rows have no id of their own
    settings: Config  # as given, with `auto` unresolved
    table: TableFacts
    check_history: CheckHistory = field(default_factory=CheckHistory)
    descriptions: dict[int, str] = field(default_factory=dict)  # by id, for the first level
    held_by: tuple[Check, ...] = ()  # the checks that held the run back when it was made
    candidates: tuple[Candidate, ...] = ()  # of the last update, less those that were accepted

    @property
    def ids(self) -> tuple[str, ...]:
        return self.table.input.id

    @property
    def outliers(self) -> Outliers:
        leaves, weight = self.model.leaves, self.table.outlier_weight
        rows = self.table.rows - int(leaves.rows.sum())
        return Outliers(rows, weight, weight / (weight + float(leaves.weights.sum())))

    @property
    def input_shape(self) -> InputShape:
        columns = {c.name: StoredColumn(c.path or (c.name,), c.type) for c in self.table.columns}
        # The filter may spell an accent in another way than the table does.
        spelt = {normalize("NFC", name): name for name in columns}
        conditions = [
            Condition(spelt.get(normalize("NFC", name), name), operator, operand)
            for name, operator, operand in self.settings.input.filter
        ]
        ids = tuple(name for name in self.ids if name in columns)
        return InputShape(ids, tuple(conditions), columns)

    def resolved_settings(self) -> dict[str, Any]:
        """Return the settings with what `auto` chose, as a config that repeats the run."""
        settings, columns = self.settings.model_dump(mode="json"), self.row_stats.encoder.columns
        settings["input"]["id"] = list(self.ids)
        settings["features"]["columns"] = [c.name for c in columns if c.scalings]
        others = {*settings["features"]["columns"], *self.row_stats.encoder.outcomes}
        settings["features"]["describe"] = [c.name for c in columns if c.name not in others]
        settings["features"]["text"] = self.row_stats.text_names
        if settings["cut"]["height"] is None:
            ks = [level.k for level in self.model.levels]
            settings["cut"]["k"] = ks if len(ks) > 1 else ks[0]
        return settings


@dataclass(frozen=True)
class Manifest:
    """The whole of `model.json`."""

    format_version: int
    written_by: str
    settings: Config  # as given, with `auto` unresolved
    table: TableFacts
    encoder: Encoder
    summed_columns: tuple[str, ...]  # the order of the values in the leaves' sums
    method: Method
    exact: bool
    graph_parts: int
    levels: tuple[int, ...]  # each k; the leaves have a column of segment ids for it
    names: dict[int, dict[int, str]]  # by k, then by segment id
    descriptions: dict[int, str]  # by id, for the first level
    suggestion: Suggestion
    panel_threshold: str | None  # as text, since many readers of JSON would round it
    memory: CheckHistory  # what the next run's checks compare with
    lineage: Lineage = field(default_factory=Lineage)  # to know a segment that comes back
    held_by: tuple[Check, ...] = ()  # the checks that held this run back
    recall: float | None = None  # of the search for neighbours, if it was approximate
    why_linkage: str | None = None  # where `linkage: auto` chose the method
    candidates: tuple[Candidate, ...] = ()
    usual_oddness: float | None = None  # none before format 3
    oddness_limit: float | None = None


def as_json(value: Any) -> Any:
    """Return records as mappings, so that no field is ever read by its position."""
    if isinstance(value, BaseModel):
        return value.model_dump(mode="json")
    if isinstance(value, date):
        return value.isoformat()
    if is_dataclass(value):
        return {field.name: as_json(getattr(value, field.name)) for field in fields(value)}
    if hasattr(value, "_asdict"):
        return as_json(value._asdict())
    if isinstance(value, dict):
        return {key: as_json(item) for key, item in value.items()}
    return [as_json(item) for item in value] if isinstance(value, tuple | list) else value
