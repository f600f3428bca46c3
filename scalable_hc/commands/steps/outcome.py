"""What a command hands to `finish`."""

from collections.abc import Sequence
from dataclasses import dataclass

from scalable_hc.passes.sample import TableSample
from scalable_hc.store.saved import Saved


@dataclass(frozen=True)
class Outcome:
    """A run whose labels are written."""

    command: str
    saved: Saved
    sample: TableSample | None  # of today's table; none where the input was not read
    notes: Sequence[str] = ()
    source_run: str | None = None  # the run whose labels `cut` or `edit` started from
    arguments: Sequence[str] = ()  # the options by which they would do the same to another run
