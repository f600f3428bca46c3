"""All that a run leaves for later commands."""

from dataclasses import dataclass, field
from typing import Any
from unicodedata import normalize

from scalable_hc.checks import Check
from scalable_hc.checks.changes import CheckHistory
from scalable_hc.checks.panel import Panel
from scalable_hc.config.settings import Config
from scalable_hc.describe.kept_sample import RowStats
from scalable_hc.model import InputShape, Model, StoredColumn
from scalable_hc.store.manifest import TableFacts
from scalable_hc.tables.filters import Condition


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

    @property
    def ids(self) -> tuple[str, ...]:
        return self.table.input.id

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
        settings["features"]["describe"] = [c.name for c in columns if not c.scalings]
        settings["features"]["text"] = self.row_stats.text_names
        if settings["cut"]["height"] is None:
            ks = [level.k for level in self.model.levels]
            settings["cut"]["k"] = ks if len(ks) > 1 else ks[0]
        return settings
