"""Gathers small things into lists that are worth a file or a task."""

from collections.abc import Callable, Iterable, Iterator


def gathered[Item](
    items: Iterable[Item], size_of: Callable[[Item], int], enough: int
) -> Iterator[list[Item]]:
    """Yield the items in order, in lists whose sizes add up to `enough`. The last may have less."""
    waiting: list[Item] = []
    size = 0
    for item in items:
        waiting.append(item)
        size += size_of(item)
        if size >= enough:
            yield waiting
            waiting, size = [], 0
    if waiting:
        yield waiting
