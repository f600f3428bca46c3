"""What the engine needs of its workers. `Pool` and `Cluster` provide it."""

from collections.abc import Callable, Generator, Sequence
from typing import Any, Protocol


class Workers(Protocol):
    """Where tasks run. When a call ends, even by an error, none of its tasks is still running."""

    def map(self, name: str, task: Callable[[Any], Any], items: Sequence[Any]) -> Generator[Any]:
        """Yield `task(item)` for each item, in order. `name` is the pass's, for Dask's keys."""

    def reduce(
        self,
        name: str,
        task: Callable[[Any], Any],
        items: Sequence[Any],
        combine: Callable[[list[Any]], Any],
        item_done: Callable[[], None],
    ) -> Any:
        """Return the root of the tree that `reduction` describes. Call `item_done` for each."""

    def compute(self, name: str, task: Callable[[Any], Any], lazy_items: list[Any]) -> list[Any]:
        """Return `task` of each item, where the items hold Dask's delayed values."""

    def close(self) -> None:
        """Wait for the tasks that still run, and let the workers go."""
