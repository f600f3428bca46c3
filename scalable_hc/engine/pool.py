"""Workers on this machine: threads or processes."""

import multiprocessing
import os
import threading
from collections import deque
from collections.abc import Callable, Collection, Generator, Iterator, Sequence
from concurrent.futures import (
    BrokenExecutor,
    Executor,
    Future,
    ProcessPoolExecutor,
    ThreadPoolExecutor,
    wait,
)
from contextlib import contextmanager
from functools import partial
from typing import Any, Self

import dask.base
import dask.local

from scalable_hc.engine.reduction import Key, reduction
from scalable_hc.errors import TryAgain

# Enough to keep workers busy behind one slow task, and few enough to hold their results.
_TASKS_AHEAD_PER_WORKER = 8


class Pool:
    """An executor of `size` workers. It is ours, not Dask's, so that we can wait for it."""

    def __init__(self, executor: Executor, size: int) -> None:
        self._executor = executor
        self._size = size

    @classmethod
    def of_threads(cls, size: int) -> Self:
        return cls(ThreadPoolExecutor(size), size)

    @classmethod
    def of_processes(cls, size: int) -> Self:
        # Spawned, so that no worker inherits the store's lock or another thread's state.
        context = multiprocessing.get_context("spawn")
        return cls(ProcessPoolExecutor(size, context, initializer=_exit_with_parent), size)

    def map(self, name: str, task: Callable[[Any], Any], items: Sequence[Any]) -> Generator[Any]:
        ahead: deque[Future[Any]] = deque()

        def oldest_result() -> Any:
            wait([ahead[0]])  # It stays listed until it is done, in case a signal comes.
            return ahead.popleft().result()

        with _ending(ahead):
            for item in items:
                ahead.append(self._executor.submit(task, item))
                if len(ahead) == self._size * _TASKS_AHEAD_PER_WORKER:
                    yield oldest_result()
            while ahead:
                yield oldest_result()

    def reduce(
        self,
        name: str,
        task: Callable[[Any], Any],
        items: Sequence[Any],
        combine: Callable[[list[Any]], Any],
        item_done: Callable[[], None],
    ) -> Any:
        # A partial hides the item from Dask, which would search it for keys.
        tree = reduction(name, [(partial(task, item),) for item in items], combine)
        item_keys = set(tree.item_keys)
        running: set[Future[Any]] = set()

        def submit(*call: Any) -> Future[Any]:
            future = self._executor.submit(*call)
            running.add(future)
            future.add_done_callback(running.discard)  # A future would keep its result alive.
            return future

        def after_task(key: Key, *_: Any) -> None:
            if key in item_keys:
                item_done()

        hooks = (None, None, None, after_task, None)  # in the order of `dask.callbacks.Callback`
        with _ending(running):
            # With a task waiting for each worker, none idles until this thread has had the GIL.
            return dask.local.get_async(
                submit, 2 * self._size, tree.graph, tree.root, callbacks=[hooks], chunksize=1
            )

    def compute(self, name: str, task: Callable[[Any], Any], lazy_items: list[Any]) -> list[Any]:
        calls = [dask.delayed(task, pure=False)(item) for item in lazy_items]
        # The items may be held by the program's default client, so its choice of scheduler stands.
        with ThreadPoolExecutor(self._size) as threads:
            return list(dask.compute(*calls, scheduler=dask.base.get_scheduler() or threads))

    def close(self) -> None:
        self._executor.shutdown(cancel_futures=True)


@contextmanager
def _ending(futures: Collection[Future[Any]]) -> Iterator[None]:
    """Drop the tasks that are left, and wait for running ones: they may still write."""
    try:
        yield
    except BrokenExecutor:
        raise TryAgain("A worker process died, perhaps for lack of memory.") from None
    finally:
        wait([future for future in list(futures) if not future.cancel()])


def _exit_with_parent() -> None:
    """Keep a worker from living on, and writing, after its parent was killed."""

    def watch() -> None:
        parent = multiprocessing.parent_process()
        assert parent is not None
        parent.join()
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
