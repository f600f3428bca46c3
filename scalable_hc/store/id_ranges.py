"""Divides two runs' labels into ranges of ids, where each row group holds a narrow range.

That is so in a table sorted by its id, and the footers alone show it.
"""

from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from scalable_hc.store.label_join import MOST_ROWS_IN_MEMORY, LabelJoin, Portion
from scalable_hc.store.run_labels import RowGroup

_USUAL_ROWS = 400_000  # of both runs together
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

    def portion(self, join: LabelJoin) -> Portion:
        return Portion(
            rows=self.rows_read,
            read_before=partial(self._rows_within, join, self.before),
            read_after=partial(self._rows_within, join, self.after),
        )

    def _rows_within(self, join: LabelJoin, groups: list[RowGroup]) -> Iterator[pa.Table]:
        for group in groups:
            rows = join.read(group)
            kind = rows.schema.types[0]
            if self.low is not None and group.low < self.low:
                rows = rows.filter(pc.greater_equal(rows[0], pa.scalar(self.low, kind)))
            if self.high is not None and group.high >= self.high:
                rows = rows.filter(pc.less(rows[0], pa.scalar(self.high, kind)))
            yield rows


def id_ranges(
    join: LabelJoin, before: list[RowGroup], after: list[RowGroup]
) -> list[Portion] | None:
    """Return ranges that cover all ids and each fit in memory, or None if there are none."""
    whole = IdRange(None, None, before, after)
    has_bounds = all(group.low is not None for group in (*before, *after))
    ranges = _divided(whole) if has_bounds else None
    if ranges and max(one.rows_read for one in ranges) <= MOST_ROWS_IN_MEMORY:
        return [one.portion(join) for one in ranges]
    return [whole.portion(join)] if whole.rows_read <= MOST_ROWS_IN_MEMORY else None


def _divided(whole: IdRange) -> list[IdRange] | None:
    """Return narrow ranges, or None if the row groups overlap so much that it does not pay."""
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
