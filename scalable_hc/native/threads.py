"""Spreads work on arrays over threads of this process. Kernels release the GIL."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor


def on_threads[Item, Result](
    task: Callable[[Item], Result], items: Sequence[Item], threads: int
) -> list[Result]:
    """Return `task(item)` for each item, in order."""
    if len(items) <= 1 or threads == 1:
        return [task(item) for item in items]
    with ThreadPoolExecutor(threads) as pool:
        return list(pool.map(task, items))
