"""Workers of a `dask.distributed` cluster, who may come and go at any time."""

import asyncio
import time
import uuid
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import contextmanager, suppress
from functools import partial
from queue import Empty, SimpleQueue
from typing import Any, Self

import cloudpickle
import pyarrow
from dask import delayed
from distributed import Client, Future, KilledWorker, Security
from distributed.comm.core import FatalCommClosedError

from scalable_hc import __version__
from scalable_hc.engine import on_worker
from scalable_hc.engine.reduction import reduction
from scalable_hc.errors import ConfigError, TryAgain

_CONNECT_SECONDS = 20
_WORKER_WAIT_SECONDS = 300  # An adaptive cluster may have to start a machine.
_LOOK_SECONDS = 0.5
# How far `map` runs ahead. An adaptive cluster grows only if it sees more work than it can do.
_TASKS_AHEAD = 128
_TASKS_AHEAD_PER_THREAD = 8

_VERSIONS = {"scalable_hc": __version__, "pyarrow": pyarrow.__version__}
_CERTIFICATE_HELP = (
    "Set ca-file, client.cert and client.key under distributed.comm.tls in Dask's config."
)


class Cluster:
    """A connection to a cluster. Nothing waits for workers until there are tasks for them."""

    def __init__(self, client: Client, is_lent: bool = False) -> None:
        self._client = client
        self._is_lent = is_lent
        self._unfinished: list[_Pass] = []
        self._is_checked = False

    @classmethod
    def at(cls, address: str) -> Self:
        if address.startswith("tls://"):
            _check_certificate()
        try:
            return cls(Client(address, timeout=_CONNECT_SECONDS, set_as_default=False))
        except ValueError as error:
            raise ConfigError(f"engine.scheduler: {error}. Write tcp://host:port.") from None
        except FatalCommClosedError as error:
            raise ConfigError(f"engine.scheduler: {error}. {_CERTIFICATE_HELP}") from None
        except OSError:
            raise TryAgain(f"No Dask scheduler answers at {address}.") from None

    def map(
        self, name: str, task: Callable[[Any], Any], items: Sequence[Any]
    ) -> Generator[Any, None, None]:
        with self._new_pass(name) as this:
            sent_task = this.send(task, len(items))
            ahead: deque[Future] = deque()
            finished: set[Future] = set()
            n_sent, most_ahead = 0, 0
            while ahead or n_sent < len(items):
                if n_sent < len(items) and len(ahead) <= most_ahead // 2:
                    most_ahead = _TASKS_AHEAD + _TASKS_AHEAD_PER_THREAD * this.cluster_threads()
                    end = min(len(items), n_sent + max(1, most_ahead - len(ahead)))
                    ahead += this.submit(sent_task, items, range(n_sent, end))
                    n_sent = end
                finished.update(this.newly_finished())
                next_in_order = []
                while ahead and ahead[0] in finished:
                    next_in_order.append(ahead.popleft())
                finished.difference_update(next_in_order)
                yield from this.fetch(next_in_order)

    def reduce(
        self,
        name: str,
        task: Callable[[Any], Any],
        items: Sequence[Any],
        combine: Callable[[list[Any]], Any],
        item_done: Callable[[], None],
    ) -> Any:
        with self._new_pass(name) as this:
            sent_task = this.send(task, len(items))
            tasks = [(this.run, sent_task, cloudpickle.dumps(item)) for item in items]
            tree = reduction(this.id, tasks, partial(this.run, cloudpickle.dumps(combine)))
            futures = self._client.get(tree.graph, [*tree.item_keys, tree.root], sync=False)
            root = this.watch(futures)[-1]
            n_items_left = len(items)
            while n_items_left:
                for future in this.newly_finished():
                    if future is not root:
                        this.release(future)  # It was wanted only to show progress.
                        n_items_left -= 1
                        item_done()
            return this.fetch([root])[0]

    def compute(self, name: str, task: Callable[[Any], Any], lazy_items: list[Any]) -> list[Any]:
        with self._new_pass(name) as this:
            call = delayed(partial(this.run, cloudpickle.dumps(task)), name=this.id, pure=False)
            futures = this.watch(self._client.compute([call(item) for item in lazy_items]))
            n_left = len(futures)
            while n_left:
                n_left -= len(this.newly_finished())
            return this.fetch(futures)

    def close(self) -> None:
        try:
            for abandoned in self._unfinished:
                abandoned.stop()
        finally:
            if not self._is_lent:
                self._client.close()

    @contextmanager
    def _new_pass(self, name: str) -> Iterator["_Pass"]:
        this = _Pass(self._client, name)
        self._unfinished.append(this)
        try:
            if not self._is_checked:
                this.check_workers()
                self._is_checked = True
            yield this
        except ImportError as error:
            raise ConfigError(
                f"A Dask worker cannot run this job: {error}. Install the same versions on the "
                "workers as here."
            ) from None
        except (KilledWorker, CancelledError) as error:
            raise TryAgain(f"The Dask cluster lost a task: {error}") from None
        finally:
            this.stop()
            self._unfinished.remove(this)


class _Pass:
    """The tasks of one `map` or `reduce`. `run` is what each of them calls on its worker."""

    def __init__(self, client: Client, name: str) -> None:
        self.id = f"{name}-{uuid.uuid4().hex}"  # Dask learns how long tasks take by their name.
        self._client = client
        self._wanted: set[Future] = set()
        self._finished: SimpleQueue[Future] = SimpleQueue()
        self._on_worker = _worker_entry(_VERSIONS)
        self.run = partial(self._on_worker, "run", self.id)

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

    def send(self, task: Callable[[Any], Any], n_items: int) -> Future | bytes:
        """Return what stands for the task in a call of `run`."""
        pickled = cloudpickle.dumps(partial(on_worker.on_pickled_item, task))
        # Dask would pile so few tasks onto the one worker that holds a result they share.
        if n_items <= 2 * self.cluster_threads():
            return pickled
        # As a result of its own, the task and the model in it travel once to each worker.
        return self._client.submit(partial(bytes, pickled), key=f"task-{self.id}")

    def submit(
        self, sent_task: Future | bytes, items: Sequence[Any], numbers: range
    ) -> list[Future]:
        keys = [(self.id, number) for number in numbers]
        pickled = [cloudpickle.dumps(items[number]) for number in numbers]
        return self.watch(self._client.map(self.run, [sent_task] * len(keys), pickled, key=keys))

    def watch(self, futures: list[Future]) -> list[Future]:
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
        results = fetching.result()
        for future in futures:
            self.release(future)
        return results

    def _while_there_are_workers(self, wait: Callable[..., Any]) -> Any:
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
        answers = self._client.run(self._on_worker, "stop", self.id, on_error="return")
        return any(answer is True for answer in answers.values())


@contextmanager
def _asking_scheduler() -> Iterator[None]:
    try:
        yield
    except OSError:
        raise TryAgain("The Dask scheduler has gone away.") from None


def _worker_entry(versions: dict[str, str]) -> Callable[..., Any]:
    """Return a function that checks a worker's versions, then calls one of `on_worker` by name.

    A nested function is sent as code, and all that it is given is sent as bytes. So nothing of
    ours is unpickled before the check, and the scheduler need not have this package at all.
    """

    def checked_call(name: str | None, *arguments: Any) -> Any:
        from importlib import import_module

        for package, wanted in versions.items():
            found = import_module(package).__version__
            if found != wanted:
                raise ImportError(f"it has {package} {found}, and this process has {wanted}")
        module = import_module("scalable_hc.engine.on_worker")
        return getattr(module, name)(*arguments) if name else None

    return checked_call


def _check_certificate() -> None:
    try:
        context = Security().get_connection_args("client")["ssl_context"]
    except OSError as error:
        raise ConfigError(
            f"engine.scheduler: the TLS certificate cannot be loaded: {error}. {_CERTIFICATE_HELP}"
        ) from None
    if context is None:
        raise ConfigError(f"engine.scheduler: tls:// needs a certificate. {_CERTIFICATE_HELP}")
