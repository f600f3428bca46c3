"""Workers of a `dask.distributed` cluster, who may come and go at any time."""

from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import contextmanager
from typing import Any, Self

import cloudpickle
from dask import delayed
from distributed import Client, Future, KilledWorker, Security
from distributed.comm.core import FatalCommClosedError

from scalable_hc.engine.dask_pass import DaskPass
from scalable_hc.engine.reduction import reduction
from scalable_hc.errors import ConfigError, TryAgain

_CONNECT_SECONDS = 20
# How far `map` runs ahead. An adaptive cluster grows only if it sees more work than it can do.
_TASKS_AHEAD = 128
_TASKS_AHEAD_PER_THREAD = 8

_CERTIFICATE_HELP = (
    "Set ca-file, client.cert and client.key under distributed.comm.tls in Dask's config."
)


class DaskCluster:
    """A connection to a cluster. Nothing waits for workers until there are tasks for them.

    A client that `is_lent` belongs to the caller, and is left open.
    """

    def __init__(self, client: Client, is_lent: bool = False) -> None:
        self._client = client
        self._is_lent = is_lent
        self._unfinished: list[DaskPass] = []  # A caller can abandon a `map` midway.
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

    def map(self, name: str, task: Callable[[Any], Any], items: Sequence[Any]) -> Generator[Any]:
        with self._new_pass(name) as this_pass:
            sent_task = this_pass.send(task, len(items))
            ahead: deque[Future] = deque()  # sent and not yet yielded, in the items' order
            finished: set[Future] = set()  # those of them that are done
            n_sent, most_ahead = 0, 0
            while ahead or n_sent < len(items):
                runs_low = len(ahead) <= most_ahead // 2
                if runs_low and n_sent < len(items):
                    n_threads = this_pass.cluster_threads()
                    most_ahead = _TASKS_AHEAD + _TASKS_AHEAD_PER_THREAD * n_threads
                    end = min(len(items), n_sent + max(1, most_ahead - len(ahead)))
                    ahead += this_pass.submit(sent_task, items, range(n_sent, end))
                    n_sent = end
                finished.update(this_pass.newly_finished())
                next_in_order = []
                while ahead and ahead[0] in finished:
                    next_in_order.append(ahead.popleft())
                finished.difference_update(next_in_order)
                yield from this_pass.fetch(next_in_order)

    def reduce(
        self,
        name: str,
        task: Callable[[Any], Any],
        items: Sequence[Any],
        combine: Callable[[list[Any]], Any],
        item_done: Callable[[], None],
    ) -> Any:
        with self._new_pass(name) as this_pass:
            sent_task = this_pass.send(task, len(items))
            tasks = [(this_pass.run, sent_task, cloudpickle.dumps(item)) for item in items]
            tree = reduction(this_pass.id, tasks, this_pass.calling(combine))
            futures = self._client.get(tree.graph, [*tree.item_keys, tree.root], sync=False)
            root = this_pass.watch(futures)[-1]
            n_items_left = len(items)
            while n_items_left:
                for future in this_pass.newly_finished():
                    if future is not root:
                        this_pass.release(future)  # It was wanted only to show progress.
                        n_items_left -= 1
                        item_done()
            return this_pass.fetch([root])[0]

    def compute(self, name: str, task: Callable[[Any], Any], lazy_items: list[Any]) -> list[Any]:
        with self._new_pass(name) as this_pass:
            call = delayed(this_pass.calling(task), name=this_pass.id, pure=False)
            futures = this_pass.watch(self._client.compute([call(item) for item in lazy_items]))
            n_left = len(futures)
            while n_left:
                n_left -= len(this_pass.newly_finished())
            return this_pass.fetch(futures)

    def close(self) -> None:
        try:
            for abandoned in self._unfinished:
                abandoned.stop()
        finally:
            if not self._is_lent:
                self._client.close()

    @contextmanager
    def _new_pass(self, name: str) -> Iterator[DaskPass]:
        this_pass = DaskPass(self._client, name)
        self._unfinished.append(this_pass)
        try:
            if not self._is_checked:
                this_pass.check_workers()
                self._is_checked = True
            yield this_pass
        except ImportError as error:
            raise ConfigError(
                f"A Dask worker cannot run this job: {error}. Install the same versions on the "
                "workers as here."
            ) from None
        except (KilledWorker, CancelledError) as error:
            raise TryAgain(f"The Dask cluster lost a task: {error}") from None
        finally:
            this_pass.stop()
            self._unfinished.remove(this_pass)


def _check_certificate() -> None:
    try:
        context = Security().get_connection_args("client")["ssl_context"]
    except OSError as error:
        raise ConfigError(
            f"engine.scheduler: the TLS certificate cannot be loaded: {error}. {_CERTIFICATE_HELP}"
        ) from None
    if context is None:
        raise ConfigError(f"engine.scheduler: tls:// needs a certificate. {_CERTIFICATE_HELP}")
