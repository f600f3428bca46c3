"""The Dask graph of a tree reduction.

    item  0  1  2  3   4  5  6  7   8  9
          └──┴┬─┴──┘   └──┴┬─┴──┘   └┬─┘
           combine      combine   combine
              └────────────┼─────────┘
                        combine

The shape depends on the number of items alone. Dask finishes one branch before it starts on the
next, so only a few results of each level are alive at once.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

_BRANCHES = 4

Key = tuple[str, int]
DaskTask = tuple[Any, ...]  # a function, then its arguments


class Reduction(NamedTuple):
    """A graph, the keys of its items' tasks, and the key of its one result."""

    graph: dict[Any, DaskTask]
    item_keys: list[Key]
    root: Key


def reduction(name: str, tasks: list[DaskTask], combine: Callable[[list[Any]], Any]) -> Reduction:
    """Return the tree over one or more tasks. `name` sets its keys apart from all others."""
    item_keys = [(name, number) for number in range(len(tasks))]
    graph: dict[Any, DaskTask] = dict(zip(item_keys, tasks, strict=True))
    below = item_keys
    while True:
        level = []
        for start in range(0, len(below), _BRANCHES):
            key = (f"combine-{name}", len(graph))
            graph[key] = (combine, below[start : start + _BRANCHES])
            level.append(key)
        if len(level) == 1:
            return Reduction(graph, item_keys, root=level[0])
        below = level
