"""Divides two runs' labels into ranges of ids that can each be joined by themselves.

Many small joins stay in the processor's cache and spill nothing, which is several times faster
than one large join. It works where each row group holds a narrow range of ids.
"""

from bisect import bisect_right
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from scalable_hc.store.run_labels import RowGroup

# Of both runs together.
_USUAL_ROWS = 400_000
_MOST_ROWS = 4_000_000
# A row group is read once for each range that it reaches into.
_MOST_READS_PER_ROW = 4


@dataclass
class IdRange:
    """The ids from `low` up to but without `high`, and the row groups that can hold them.

    The bounds apply to the first id column, and None leaves that end open.
    """

    low: Any
    high: Any
    before: list[RowGroup] = field(default_factory=list)
    after: list[RowGroup] = field(default_factory=list)

    @property
    def rows_read(self) -> int:
        return sum(group.rows for group in (*self.before, *self.after))

    def rows_within(self, rows: pa.Table, group: RowGroup) -> pa.Table:
        """Return those of a group's rows that lie in the range."""
        kind = rows.schema.types[0]
        if self.low is not None and group.low < self.low:
            rows = rows.filter(pc.greater_equal(rows[0], pa.scalar(self.low, kind)))
        if self.high is not None and group.high >= self.high:
            rows = rows.filter(pc.less(rows[0], pa.scalar(self.high, kind)))
        return rows


def id_ranges(before: list[RowGroup], after: list[RowGroup]) -> list[IdRange] | None:
    """Return ranges that cover all ids and each fit in memory, or None if there are none."""
    whole, groups = IdRange(None, None, before, after), [*before, *after]
    ranges = None
    if all(group.low is not None for group in groups):
        ranges = _divided(whole)
    if ranges and max(one.rows_read for one in ranges) <= _MOST_ROWS:
        return ranges
    return [whole] if whole.rows_read <= _MOST_ROWS else None


def _divided(whole: IdRange) -> list[IdRange] | None:
    groups = [*whole.before, *whole.after]
    borders = _borders(groups)

    def reach(group: RowGroup) -> range:
        return range(bisect_right(borders, group.low), bisect_right(borders, group.high) + 1)

    rows_read = sum(group.rows * len(reach(group)) for group in groups)
    if rows_read > _MOST_READS_PER_ROW * whole.rows_read:
        return None
    ranges = [IdRange(*ends) for ends in zip([None, *borders], [*borders, None], strict=True)]
    for group in whole.before:
        for number in reach(group):
            ranges[number].before.append(group)
    for group in whole.after:
        for number in reach(group):
            ranges[number].after.append(group)
    return ranges


def _borders(groups: list[RowGroup]) -> list[Any]:
    """Return some of the groups' lowest ids, with about the usual number of rows between two."""
    borders, rows, last_low = [], 0, None
    for group in sorted(groups, key=lambda group: group.low):
        if rows >= _USUAL_ROWS and group.low != last_low:
            borders.append(group.low)
            rows = 0
        rows += group.rows
        last_low = group.low
    return borders
