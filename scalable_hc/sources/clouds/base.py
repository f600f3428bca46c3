"""What an object store must provide, and the write that succeeds for only one of two jobs."""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from functools import lru_cache
from typing import Any, ClassVar
from urllib.parse import quote

from pyarrow import fs

ATTEMPTS = 5
_RETRY_SECONDS = 60
# How the Rust library inside obstore and deltalake says "try again".
PASSING_IN_RUST = re.compile(r"error sending request|timed out|status code: (408|429|5(?!01)\d\d)")


class ObjectStore(ABC):
    """A remote file system, which has no folders, links, locks or renaming.

    A name in it is bucket/key. Its failures are `OSError`s.
    """

    scheme: ClassVar[str]
    failure: ClassVar[re.Pattern[str]]  # found in the text of each of Arrow's errors for this store
    passing_failure: ClassVar[re.Pattern[str]]  # and of those that mean "try again"

    @abstractmethod
    def locate(self, name: str) -> tuple[fs.FileSystem, str]:
        """Return Arrow's file system for a name, and the name there."""

    @abstractmethod
    def storage_options(self, bucket: str) -> dict[str, str]:
        """Return what makes obstore and deltalake reach the server that Arrow reaches."""

    def attempts(self) -> int:
        return ATTEMPTS

    def address(self, name: str) -> str:
        return f"{self.scheme}://{quote(name, safe='/@=')}"

    def unlisted_folders(self, name: str) -> list[fs.FileInfo]:
        """Return the folders directly in a folder that Arrow's listing leaves out."""
        return []

    def read(self, name: str) -> bytes:
        filesystem, name = self.locate(name)
        with filesystem.open_input_file(name) as file:
            return file.read()

    def upload(self, name: str, data: Any) -> None:
        """Write a whole object, or leave nothing behind."""
        filesystem, name = self.locate(name)
        with filesystem.open_output_stream(name, compression=None) as stream:
            stream.write(data)

    def swap(self, name: str, old: str | None, new: str) -> bool:
        """Replace the line `old` by `new`, if the server finds that it is still there."""
        from obstore.exceptions import AlreadyExistsError, PreconditionError

        with self._through_obstore(name) as (store, key):
            line, condition = _line_and_condition(store, key)
            if line != old:
                return False
            try:
                store.put(key, f"{new}\n".encode(), mode=condition)
            except AlreadyExistsError, PreconditionError:
                # If the answer to a write is lost, its repeat is refused though it has won.
                return _line_and_condition(store, key)[0] == new
        return True

    @contextmanager
    def _through_obstore(self, name: str) -> Iterator[tuple[Any, str]]:
        """Yield obstore's client for the name's bucket, and its key."""
        from obstore.exceptions import BaseError

        bucket, _, key = name.partition("/")
        options = self.storage_options(bucket)
        try:
            yield _obstore_client(self.address(bucket), self.attempts(), **options), key
        except BaseError as error:
            raise OSError(str(error).partition("\n\nDebug source")[0]) from None


@lru_cache(maxsize=8)
def _obstore_client(address: str, attempts: int, allow_http: str = "false", **options: str) -> Any:
    from obstore.store import from_url

    retries = {"max_retries": attempts - 1, "retry_timeout": timedelta(seconds=_RETRY_SECONDS)}
    settings: dict[str, Any] = {
        "config": options,
        "client_options": {"allow_http": allow_http},
        "retry_config": retries,
    }
    return from_url(address, **settings)


def _line_and_condition(store: Any, key: str) -> tuple[str | None, Any]:
    """Return an object's text, and the mode of a write that succeeds only while it is unchanged."""
    with suppress(FileNotFoundError):
        found = store.get(key)
        unchanged = {mark: found.meta[mark] for mark in ("e_tag", "version") if found.meta[mark]}
        return bytes(found.bytes()).decode(errors="replace").strip(), unchanged
    return None, "create"
