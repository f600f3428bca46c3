"""The tasks of one pass on a cluster: sending them, waiting for them, and stopping them."""

import asyncio
import pickle
import threading
import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import contextmanager, suppress
from functools import lru_cache, partial
from queue import Empty, SimpleQueue
from typing import Any

import cloudpickle
import pyarrow
from distributed import Client, Future
from distributed.comm.core import CommClosedError

from scalable_hc import __version__
from scalable_hc.errors import TryAgain

_WORKER_WAIT_SECONDS = 300  # An adaptive cluster may have to start a machine.
_LOOK_SECONDS = 0.5
_VERSIONS = {"scalable_hc": __version__, "pyarrow": pyarrow.__version__}


class InlineTask:
    """A pickled task inside a graph, which reaches the cluster as plain bytes.

    Dask names a graph by hashing the `repr` of all bytes in it, once for each task that holds
    them. With a model of 90 MB, that takes four seconds a task.
    """

    def __init__(self, pickled: bytes, name: str) -> None:
        self._pickled, self._name = pickled, name

    def __dask_tokenize__(self) -> str:
        return self._name

    def __reduce__(self) -> tuple[type, tuple[bytes]]:
        return bytes, (self._pickled,)


class DaskPass:
    """The futures of one `map` or `reduce`, from when they are made until they are released.

    Each Dask task of the pass is a call `run(pickled_function, argument)`, which on its worker
    goes through `run_task`.
    """

    def __init__(self, client: Client, name: str) -> None:
        self.id = f"{name}-{uuid.uuid4().hex}"  # Dask learns how long tasks take by their name.
        self._client = client
        self._wanted: set[Future] = set()
        self._finished: SimpleQueue[Future] = SimpleQueue()
        self._on_worker = _worker_entry(_VERSIONS)
        self.run = partial(self._on_worker, "run_task", self.id)

    def check_workers(self) -> None:
        """Refuse unsuitable workers before any work. Those who join later refuse their tasks."""
        with _asking_scheduler():
            answers = self._client.run(self._on_worker, None, on_error="return")
        for answer in answers.values():
            if isinstance(answer, ImportError):
                raise answer

    def cluster_threads(self) -> int:
        with _asking_scheduler():
            return sum(self._client.nthreads().values())

    def calling(self, function: Callable[[Any], Any]) -> Callable[[Any], Any]:
        """Return `function` as a part of this pass, for a graph that Dask is to run."""
        return partial(self.run, cloudpickle.dumps(function))

    def send(self, task: Callable[[Any], Any], n_items: int) -> Future | InlineTask:
        """Return the task as the first argument of `run`: its bytes, or a future of them."""
        pickled = cloudpickle.dumps(partial(_on_pickled_item, task))
        # Dask would pile so few tasks onto the one worker that holds a result they share.
        if n_items <= 2 * self.cluster_threads():
            return InlineTask(pickled, self.id)
        # As a result of its own, the task and the model in it travel once to each worker.
        return self._client.submit(partial(bytes, pickled), key=f"task-{self.id}")

    def submit(
        self, sent_task: Future | InlineTask, items: Sequence[Any], numbers: range
    ) -> list[Future]:
        """Start the task on the items with these numbers."""
        keys = [(self.id, number) for number in numbers]
        pickled = [cloudpickle.dumps(items[number]) for number in numbers]
        return self.watch(self._client.map(self.run, [sent_task] * len(keys), pickled, key=keys))

    def watch(self, futures: list[Future]) -> list[Future]:
        """Have `newly_finished` report these futures, and `stop` drop them."""
        self._wanted.update(futures)
        for future in futures:
            future.add_done_callback(self._finished.put)
        return futures

    def release(self, future: Future) -> None:
        self._wanted.remove(future)
        future.release()

    def newly_finished(self) -> list[Future]:
        """Wait for at least one more task to finish. Raise the error of any that has failed."""
        finished = [self._while_there_are_workers(self._finished.get)]
        while not self._finished.empty():
            finished.append(self._finished.get())
        for future in finished:
            if future.status in ("error", "cancelled"):
                future.result()
        return finished

    def fetch(self, futures: list[Future]) -> list[Any]:
        """Return results, and free them on the workers."""
        # A result that was lost with its worker is computed again, so this too may have to wait.
        gathering = self._client.gather(futures, asynchronous=True)
        fetching = asyncio.run_coroutine_threadsafe(gathering, self._client.loop.asyncio_loop)
        self._while_there_are_workers(fetching.exception)
        with _asking_scheduler(failing_with=CommClosedError):  # Any other OSError is a task's.
            results = fetching.result()
        for future in futures:
            self.release(future)
        return results

    def _while_there_are_workers(self, wait: Callable[..., Any]) -> Any:
        """Call `wait(timeout=...)` until it returns. Dask itself would wait for ever."""
        last_seen = time.monotonic()
        while time.monotonic() - last_seen < _WORKER_WAIT_SECONDS:
            with suppress(Empty, TimeoutError):
                return wait(timeout=_LOOK_SECONDS)
            if self.cluster_threads():
                last_seen = time.monotonic()
        raise TryAgain(f"The Dask cluster has had no workers for {_WORKER_WAIT_SECONDS} seconds.")

    def stop(self) -> None:
        """Drop the tasks that are left, and wait for running ones: they may still write."""
        left, self._wanted = list(self._wanted), set()
        if not left:
            return
        # `Client.cancel` would go on to the tasks that depend on these. Where no future stands
        # for one, the scheduler fails an assertion and drops the client with all else it holds.
        for future in left:
            future.release()
        with suppress(TryAgain), _asking_scheduler():  # Only it knows where the workers are.
            while self._any_running():
                time.sleep(_LOOK_SECONDS / 5)

    def _any_running(self) -> bool:
        answers = self._client.run(self._on_worker, "stop_pass", self.id, on_error="return")
        return any(answer is True for answer in answers.values())


@contextmanager
def _asking_scheduler(failing_with: type[OSError] = OSError) -> Iterator[None]:
    try:
        yield
    except failing_with:
        raise TryAgain("The Dask scheduler has gone away.") from None


def _worker_entry(versions: dict[str, str]) -> Callable[..., Any]:
    """Return a function that checks a worker's versions, then calls one of this module's by name.

    A nested function is sent as code, and all that it is given is sent as bytes. So nothing of
    ours is unpickled before the check, and the scheduler need not have this package at all.
    """

    def checked_call(name: str | None, *arguments: Any) -> Any:
        from importlib import import_module

        for package, wanted in versions.items():
            found = import_module(package).__version__
            if found != wanted:
                raise ImportError(f"it has {package} {found}, and this process has {wanted}")
        module = import_module("scalable_hc.engine.dask_pass")
        return getattr(module, name)(*arguments) if name else None

    return checked_call


# The rest runs on the workers. Dask can forget a running task, but can neither stop it nor say when
# it has ended. So each worker counts the running tasks of each pass, and refuses new ones once the
# pass is stopped.
_lock = threading.Lock()
_running: list[str] = []  # a pass's id for each of its running tasks
_stopped: set[str] = set()


def run_task(pass_id: str, pickled_function: bytes, argument: Any) -> Any:
    with _lock:
        if pass_id in _stopped:
            raise CancelledError
        _running.append(pass_id)
    try:
        return _unpickled(pickled_function)(argument)
    finally:
        with _lock:
            _running.remove(pass_id)


def stop_pass(pass_id: str) -> bool:
    """Let no more tasks of this pass start here. Return whether any is still running."""
    with _lock:
        _stopped.add(pass_id)
        return pass_id in _running


def _on_pickled_item(task: Callable[[Any], Any], pickled_item: bytes) -> Any:
    return task(pickle.loads(pickled_item))


@lru_cache(maxsize=2)  # a pass's task, which holds the model, and its `combine`
def _unpickled(pickled_function: bytes) -> Callable[[Any], Any]:
    return pickle.loads(pickled_function)
