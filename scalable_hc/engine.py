"""Runs tasks over pieces. The only module that imports Dask.

Results come back in the order of the pieces whatever order the tasks ran in, so that sums of
floats do not depend on the scheduler or the number of workers.
"""

import multiprocessing
import os
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import (
    BrokenExecutor,
    Executor,
    ProcessPoolExecutor,
    ThreadPoolExecutor,
    wait,
)
from contextlib import contextmanager
from functools import partial
from typing import Any, Self, TypeVar

import dask.local
from dask.system import CPU_COUNT

from scalable_hc.errors import ConfigError, TryAgain

Item = TypeVar("Item")
Result = TypeVar("Result")
# Told the name of a pass, the tasks done and the tasks in all.
Progress = Callable[[str, int, int], None]

DASK_VERSION = dask.__version__

_WAVE_BYTES = 32 << 20
_WAVE_TASKS = 4096
_CONNECT_SECONDS = 20
_WORKER_WAIT_SECONDS = 300


class Engine:
    """A pool of workers. Leaving its `with` block waits for local tasks that still run."""

    def __init__(
        self,
        scheduler: str = "threads",
        workers: int | str = "auto",
        progress: Progress | None = None,
    ) -> None:
        self.threads = CPU_COUNT if workers == "auto" else int(workers)
        self.timings: dict[str, float] = {}
        self._progress = progress or (lambda name, done, total: None)
        self._runner: _Pool | _Cluster
        if scheduler == "threads":
            self._runner = _Pool(ThreadPoolExecutor(self.threads), self.threads)
        elif scheduler == "processes":
            # Spawned, so that no worker inherits the store's lock or another thread's state.
            context = multiprocessing.get_context("spawn")
            pool = ProcessPoolExecutor(self.threads, context, _exit_with_parent)
            self._runner = _Pool(pool, self.threads)
        else:
            self._runner = _Cluster(scheduler)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._runner.close()

    @contextmanager
    def timing(self, name: str) -> Iterator[None]:
        """Add the seconds spent inside to `timings[name]`, less those of passes within."""
        start, before = time.perf_counter(), sum(self.timings.values())
        try:
            yield
        finally:
            inner = sum(self.timings.values()) - before
            self.timings[name] = self.timings.get(name, 0) + time.perf_counter() - start - inner

    def map(
        self,
        name: str,
        task: Callable[[Item], Result],
        items: Sequence[Item],
        result_bytes: int = 0,
    ) -> Iterator[Result]:
        """Yield `task(item)` for each item, in order. A task may run more than once.

        Tasks go out in waves, so that the results in hand, each of about `result_bytes`, stay
        within a fixed size however many items there are.
        """
        done = 0

        def advance() -> None:
            nonlocal done
            done += 1
            self._progress(name, done, len(items))

        self._progress(name, 0, len(items))
        fitting = min(_WAVE_TASKS, _WAVE_BYTES // (result_bytes + 1))
        wave = self._runner.slots * max(2, fitting // self._runner.slots)
        for start in range(0, len(items), wave):
            with self.timing(name):
                results = self._runner.run(task, items[start : start + wave], advance)
            results.reverse()
            while results:
                yield results.pop()

    def reduce(
        self,
        name: str,
        task: Callable[[Item], Result],
        items: Sequence[Item],
        combine: Callable[[list[Result]], Result],
    ) -> Result:
        """Return `task(item)` over all items, combined in their order."""
        return combine(list(self.map(name, task, items)))


class _Pool:
    def __init__(self, executor: Executor, slots: int) -> None:
        self._executor, self.slots = executor, slots

    def run(self, task: Callable[[Any], Any], items: Sequence[Any], advance: Any) -> list[Any]:
        # A partial hides the arguments from Dask, which would search them for keys.
        graph = {("piece", n): (partial(task, item),) for n, item in enumerate(items)}
        hooks = (None, None, None, lambda *_: advance(), None)
        submitted = []

        def submit(*call: Any) -> Any:
            submitted.append(self._executor.submit(*call))
            return submitted[-1]

        try:
            keys = list(graph)
            return list(dask.local.get_async(submit, self.slots, graph, keys, callbacks=[hooks]))
        except BrokenExecutor:
            raise TryAgain("A worker process died, perhaps for lack of memory.") from None
        finally:
            # Dask raises while other tasks still run, and they would write after any clean-up.
            wait(submitted)

    def close(self) -> None:
        self._executor.shutdown(cancel_futures=True)


def _exit_with_parent() -> None:
    """Keep a worker from living on, and writing, after its parent was killed."""

    def watch() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


class _Cluster:
    def __init__(self, address: str) -> None:
        try:
            from distributed import Client
        except ImportError:
            raise ConfigError(
                "engine.scheduler is an address, which needs dask.distributed. "
                "Install it with: pip install distributed"
            ) from None
        try:
            self._client = Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
        except ValueError as error:
            raise ConfigError(f"engine.scheduler: {error}. Write tcp://host:port.") from None
        except OSError:
            raise TryAgain(f"No Dask scheduler answers at {address}.") from None
        try:
            self._client.wait_for_workers(1, timeout=_WORKER_WAIT_SECONDS)
        except TimeoutError:
            self.close()
            raise TryAgain(f"The Dask scheduler at {address} has no workers.") from None
        self.slots = max(1, sum(self._client.nthreads().values()))

    def run(self, task: Callable[[Any], Any], items: Sequence[Any], advance: Any) -> list[Any]:
        from concurrent.futures import CancelledError

        from distributed import KilledWorker, as_completed
        from distributed.comm import CommClosedError

        # The task holds the model. As a result of its own it travels once per worker.
        shared = self._client.submit(partial(_same, task), pure=False)
        futures = self._client.map(
            _apply, [partial(_same, i) for i in items], task=shared, pure=False
        )
        try:
            for future in as_completed(futures, loop=self._client.loop):
                if future.status != "finished":
                    future.result()
                advance()
            return self._client.gather(futures)
        except (KilledWorker, CancelledError, CommClosedError) as error:
            raise TryAgain(f"The Dask cluster lost a task: {error}") from None
        finally:
            for future in futures:
                future.release()

    def close(self) -> None:
        self._client.close()


def _same(value: Any) -> Any:
    return value


def _apply(item: Callable[[], Any], task: Callable[[Any], Any]) -> Any:
    return task(item())
