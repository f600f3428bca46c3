"""What a query must know of the table that a model was made for."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from scalable_hc.sources.filters import Condition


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

    def column(self, name: str) -> StoredColumn:
        return self.columns.get(name, StoredColumn((name,)))
