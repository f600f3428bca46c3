"""What runs on a cluster's workers, around each task.

Dask can forget a running task, but can neither stop it nor say when it has ended. So each worker
counts the running tasks of each pass itself, and refuses new ones once the pass is stopped.
"""

import pickle
import threading
from collections.abc import Callable
from concurrent.futures import CancelledError
from functools import lru_cache
from typing import Any

_lock = threading.Lock()
_running: list[str] = []  # a pass's id for each of its running tasks
_stopped: set[str] = set()


def run(pass_id: str, pickled_function: bytes, argument: Any) -> Any:
    with _lock:
        if pass_id in _stopped:
            raise CancelledError
        _running.append(pass_id)
    try:
        return _unpickled(pickled_function)(argument)
    finally:
        with _lock:
            _running.remove(pass_id)


def stop(pass_id: str) -> bool:
    """Let no more tasks of this pass start here. Return whether any is still running."""
    with _lock:
        _stopped.add(pass_id)
        return pass_id in _running


def on_pickled_item(task: Callable[[Any], Any], pickled_item: bytes) -> Any:
    return task(pickle.loads(pickled_item))


@lru_cache(maxsize=2)  # a pass's task, which holds the model, and its `combine`
def _unpickled(pickled_function: bytes) -> Callable[[Any], Any]:
    return pickle.loads(pickled_function)
