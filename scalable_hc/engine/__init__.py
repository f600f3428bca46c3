"""Runs a task on many items, on threads, processes or a cluster. Nothing else imports Dask.

There are two ways to do so: `map` yields each result, and `reduce` combines them in a tree. The
order of both is fixed by the items, so sums of floats do not depend on the scheduler, on the
number of workers or on which task finishes first.
"""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from itertools import count
from typing import TYPE_CHECKING, Any, Self

import dask
from dask.system import CPU_COUNT

from scalable_hc.engine.pool import Pool
from scalable_hc.errors import ConfigError

if TYPE_CHECKING:
    from scalable_hc.engine.dask_cluster import DaskCluster

# Told the name of a pass, the tasks done and the tasks in all.
type Progress = Callable[[str, int, int], None]

DASK_VERSION = dask.__version__


class Engine:
    """Workers, and the seconds that each pass has taken on them.

    `scheduler` is "threads", "processes" or a cluster's address. A `distributed.Client` takes its
    place, and is left open. `threads` is how many threads this process may use.

    A task may run more than once, and must not change its arguments. When a pass ends, even by an
    error, none of its tasks is still running; leaving the `with` block ends an abandoned one.
    """

    def __init__(
        self,
        scheduler: str = "threads",
        workers: int | str = "auto",
        progress: Progress | None = None,
        client: Any = None,
    ) -> None:
        self.threads = CPU_COUNT if workers == "auto" else int(workers)
        self.timings: dict[str, float] = {}
        self._progress = progress or (lambda name, done, total: None)
        if client is None:
            self._workers = _own_workers(scheduler, self.threads)
        else:
            self._workers = _workers_of_client(client)
        self.is_cluster = not isinstance(self._workers, Pool)
        self.shares_memory = scheduler == "threads" and not self.is_cluster
        self._afterwards = ExitStack()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with self._afterwards:
            self._workers.close()

    def on_close(self, clean_up: Callable[[], None]) -> None:
        """Call `clean_up` at the end of the `with` block, when no task runs any more."""
        self._afterwards.callback(clean_up)

    @contextmanager
    def timing(self, name: str) -> Iterator[None]:
        """Add the seconds spent inside to `timings[name]`, less those of passes within."""
        start = time.perf_counter()
        counted_before = sum(self.timings.values())
        try:
            yield
        finally:
            counted_within = sum(self.timings.values()) - counted_before
            seconds = time.perf_counter() - start - counted_within
            self.timings[name] = self.timings.get(name, 0) + seconds

    def map[Item, Result](
        self,
        name: str,
        task: Callable[[Item], Result],
        items: Sequence[Item],
    ) -> Iterator[Result]:
        """Yield `task(item)` for each item, in order. Workers run only a little way ahead."""
        self._progress(name, 0, len(items))
        with closing(self._workers.map(name, task, items)) as results:
            for done in range(1, len(items) + 1):
                with self.timing(name):
                    result = next(results)
                self._progress(name, done, len(items))
                yield result

    def map_partitions[Result](
        self, name: str, task: Callable[[tuple[int, Any]], Result], frame: Any
    ) -> list[Result]:
        """Return `task((number, partition))` for each partition of a Dask frame."""
        with self.timing(name):
            return self._workers.compute(name, task, list(enumerate(frame.to_delayed())))

    def reduce[Item, Result](
        self,
        name: str,
        task: Callable[[Item], Result],
        items: Sequence[Item],
        combine: Callable[[list[Result]], Result],
    ) -> Result:
        """Return the results of `task` on all items, combined into one by the workers.

        `combine` gets the results of neighbouring items, or its own earlier results, in the order
        of the items. It must leave them unchanged. With no items it gets an empty list.
        """
        self._progress(name, 0, len(items))
        if len(items) == 0:
            return combine([])
        done = count(1)

        def item_done() -> None:
            self._progress(name, next(done), len(items))

        with self.timing(name):
            return self._workers.reduce(name, task, items, combine, item_done)


def _workers_of_client(client: Any) -> DaskCluster:
    if not hasattr(client, "scheduler_info") or getattr(client, "asynchronous", False):
        raise ConfigError(
            f"client must be a synchronous distributed.Client, not {type(client).__name__}. "
            "An address goes in engine.scheduler."
        )
    from scalable_hc.engine.dask_cluster import DaskCluster

    return DaskCluster(client, is_lent=True)


def _own_workers(scheduler: str, threads: int) -> Pool | DaskCluster:
    if scheduler == "threads":
        return Pool.of_threads(threads)
    if scheduler == "processes":
        return Pool.of_processes(threads)
    try:
        from scalable_hc.engine.dask_cluster import DaskCluster
    except ImportError:
        raise ConfigError(
            "engine.scheduler is an address, which needs dask.distributed. "
            "Install it with: pip install distributed"
        ) from None
    return DaskCluster.at(scheduler)
