"""S3, Google Cloud Storage and Azure, each reached through two libraries.

Arrow lists files and reads parts of them, many at once, which it cannot do through a Python file.
obstore reads and writes whole objects: it has conditional writes, aborts a failed upload, and
reports a refused read truly. Each process finds its own credentials, so none travels with a task.
"""

import errno
import json
import os
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import timedelta
from functools import cache, lru_cache
from typing import Any
from urllib.parse import quote, urlsplit

from pyarrow import fs

from scalable_hc.errors import ConfigError

PREFIXES = ("s3://", "gs://", "abfs://")
_ATTEMPTS = 5
_CONNECT_SECONDS = 10
_SILENT_SECONDS = 60  # Arrow would give up on S3 after 3.
_WHOLE_REQUEST_TIME = "120s"  # for obstore and deltalake, which count the transfer too
_GOOGLE_RETRY_SECONDS = 30  # Arrow's own limit is 15 minutes.
_KEEP_CREDENTIALS_SECONDS = 300
_PART_BYTES, _PARTS_AT_ONCE = 10 << 20, 2

# The libraries' errors differ only in their text. One of these is in each of Arrow's.
FROM_A_SERVER = re.compile(
    "AWS Error|google::cloud::Status|Azure Error|Fail to get a new connection|Error while polling"
)
CAN_PASS = re.compile(
    # Arrow, for S3
    "AWS Error (NETWORK_CONNECTION|SLOW_DOWN|SERVICE_UNAVAILABLE|INTERNAL_FAILURE"
    r"|REQUEST_TIMEOUT|THROTTLING|\w+ \(HTTP status (408|429|5\d\d)\))"
    # for Google
    r"|google::cloud::Status\((UNAVAILABLE|DEADLINE_EXCEEDED|RESOURCE_EXHAUSTED|INTERNAL)"
    # for Azure
    r"|Azure Error: \[\w*\] (408|429|5\d\d)|Fail to get a new connection|Error while polling"
    # obstore and deltalake
    r"|error sending request|response body error|timed out|status code: (408|429|5(?!01)\d\d)"
)


@dataclass(frozen=True)
class Bucket:
    """A remote file system, which has no folders, links, locks or renaming.

    Its methods take whole paths, and its failures are `OSError`s.
    """

    address: str  # scheme://bucket
    arrow: fs.FileSystem
    name_in_arrow: str
    options: dict[str, str]  # what makes obstore and deltalake reach the server that Arrow reaches
    attempts: int = _ATTEMPTS

    def locate(self, path: str) -> tuple[fs.FileSystem, str]:
        return self.arrow, self.name_in_arrow + path.removeprefix(self.address)

    def options_for_delta(self) -> dict[str, str]:
        patience = {"max_retries": str(self.attempts - 1), "timeout": _WHOLE_REQUEST_TIME}
        return self._signed_options() | patience

    def unlisted_folders(self, folder: str) -> list[fs.FileInfo]:
        """In Google's buckets, Arrow lists a folder only if an empty object marks it."""
        if not self.address.startswith("gs://"):
            return []
        with self._through_obstore(folder) as (store, key):
            found = store.list_with_delimiter(key or None)["common_prefixes"]
        return [fs.FileInfo(f"{self.name_in_arrow}/{key}", fs.FileType.Directory) for key in found]

    def read(self, path: str) -> bytes:
        with self._through_obstore(path) as (store, key):
            return bytes(store.get(key).bytes())

    def upload(self, path: str, data: Any) -> None:
        """Write a whole object, or leave nothing behind."""
        with self._through_obstore(path) as (store, key):
            try:
                store.put(key, bytes(data), chunk_size=_PART_BYTES, max_concurrency=_PARTS_AT_ONCE)
            except FileNotFoundError:
                raise OSError("the bucket does not exist") from None

    def swap(self, path: str, old: str | None, new: str) -> bool:
        """Replace the line `old` by `new`, if the server finds that it is still there."""
        from obstore.exceptions import AlreadyExistsError, PreconditionError

        with self._through_obstore(path) as (store, key):
            line, condition = _line_and_condition(store, key)
            if line != old:
                return False
            try:
                store.put(key, f"{new}\n".encode(), mode=condition)
            except AlreadyExistsError, PreconditionError:
                # If the answer to a write is lost, its repeat is refused though it has won.
                return _line_and_condition(store, key)[0] == new
        return True

    def _signed_options(self) -> dict[str, str]:
        return self.options | (_aws_credentials() if self.address.startswith("s3://") else {})

    @contextmanager
    def _through_obstore(self, path: str) -> Iterator[tuple[Any, str]]:
        """Yield obstore's client, and the path's key."""
        from obstore.exceptions import BaseError

        key = path.removeprefix(self.address).removeprefix("/")
        try:
            yield (
                _obstore_client(as_url(self.address), self.attempts, **self._signed_options()),
                key,
            )
        except FileNotFoundError:
            raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT)) from None
        except (BaseError, ValueError) as error:
            raise OSError(str(error).partition("\n\nDebug source")[0]) from None


def as_url(path: str) -> str:
    scheme, _, name = path.partition("://")
    return f"{scheme}://{quote(name, safe='/@=')}"


@lru_cache(maxsize=8)
def _obstore_client(address: str, attempts: int, allow_http: str = "false", **options: str) -> Any:
    from obstore.store import from_url

    settings: dict[str, Any] = {
        "config": options,
        "client_options": {"allow_http": allow_http, "timeout": _WHOLE_REQUEST_TIME},
        "retry_config": {"max_retries": attempts - 1},
    }
    return from_url(address, **settings)


def _line_and_condition(store: Any, key: str) -> tuple[str | None, Any]:
    """Return an object's text, and the mode of a write that succeeds only while it is unchanged."""
    with suppress(FileNotFoundError):
        found = store.get(key)
        unchanged = {mark: found.meta[mark] for mark in ("e_tag", "version") if found.meta[mark]}
        return bytes(found.bytes()).decode(errors="replace").strip(), unchanged
    return None, "create"


def bucket_of(path: str) -> Bucket:
    scheme, _, name = path.partition("://")
    return _bucket(scheme, name.partition("/")[0], _variables())


def _variables() -> frozenset[tuple[str, str]]:
    """Return the environment variables that say how to reach the clouds."""
    names = [name for name in os.environ if name.startswith(("AWS_", "AZURE_", "STORAGE_"))]
    return frozenset((name, os.environ[name]) for name in names if os.environ[name])


@cache
def _bucket(scheme: str, name: str, variables: frozenset[tuple[str, str]]) -> Bucket:
    set_up = {"s3": _s3, "gs": _google, "abfs": _azure}[scheme]
    return set_up(name, dict(variables))


def _s3(name: str, variables: dict[str, str]) -> Bucket:
    """S3, or a server that speaks its protocol. Set up by the usual AWS variables and files."""
    endpoint = variables.get("AWS_ENDPOINT_URL_S3") or variables.get("AWS_ENDPOINT_URL")
    if endpoint and "://" not in endpoint:
        endpoint = f"https://{endpoint}"
    attempts = int(variables.get("AWS_MAX_ATTEMPTS", _ATTEMPTS))
    arrow = fs.S3FileSystem(
        endpoint_override=endpoint,
        region=variables.get("AWS_REGION") or variables.get("AWS_DEFAULT_REGION"),
        connect_timeout=_CONNECT_SECONDS,
        request_timeout=_SILENT_SECONDS,
        retry_strategy=fs.AwsStandardS3RetryStrategy(attempts),
        allow_delayed_open=True,  # A small file is then one request, not an upload in parts.
    )
    options = {"aws_region": arrow.region or "us-east-1"}
    if endpoint:
        options["aws_endpoint"] = endpoint
        options["allow_http"] = str(endpoint.startswith("http://")).lower()
    return Bucket(f"s3://{name}", arrow, name, options, attempts)


def _aws_credentials() -> dict[str, str]:
    """Return the credentials that Arrow finds too. obstore by itself reads no profile."""
    from botocore.exceptions import BotoCoreError, ClientError

    try:
        found = _look_for_credentials(_variables(), time.monotonic() // _KEEP_CREDENTIALS_SECONDS)
        keys = found and found.get_frozen_credentials()
    except (BotoCoreError, ClientError) as error:
        raise OSError(f"no AWS credentials: {error}") from None
    if not keys:
        return {"aws_skip_signature": "true"}
    options = {"aws_access_key_id": keys.access_key, "aws_secret_access_key": keys.secret_key}
    return options | {"aws_session_token": keys.token} if keys.token else options


@lru_cache(maxsize=1)
def _look_for_credentials(*until_these_change: object) -> Any:
    """Looking can take a request, which is too much for each file. They renew themselves."""
    from botocore.session import Session

    return Session().get_credentials()


def _google(name: str, variables: dict[str, str]) -> Bucket:
    """Google's service, or the emulator that its own libraries would look for."""
    for_arrow: dict[str, Any] = {"retry_time_limit": timedelta(seconds=_GOOGLE_RETRY_SECONDS)}
    options = {}
    if emulator := variables.get("STORAGE_EMULATOR_HOST", "").rstrip("/"):
        emulator = emulator if "://" in emulator else f"http://{emulator}"
        scheme, _, host = emulator.partition("://")
        for_arrow |= {"anonymous": True, "scheme": scheme, "endpoint_override": host}
        nobody = dict.fromkeys(("client_email", "private_key", "private_key_id"), "")
        account = nobody | {"gcs_base_url": emulator, "disable_oauth": True}
        options = {"service_account_key": json.dumps(account), "allow_http": "true"}
    return Bucket(f"gs://{name}", fs.GcsFileSystem(**for_arrow), name, options)


def _azure(name: str, variables: dict[str, str]) -> Bucket:
    """Blob Storage and Data Lake Storage. Set up by the AZURE_STORAGE variables.

    `name` is container@account.dfs.core.windows.net, or a container of the default account.
    """
    container, _, host = name.partition("@")
    account = host.partition(".")[0] or variables.get("AZURE_STORAGE_ACCOUNT_NAME")
    if not account:
        raise ConfigError(
            f"abfs://{name} names no storage account. Set AZURE_STORAGE_ACCOUNT_NAME, or write "
            f"abfs://{name}@ACCOUNT.dfs.core.windows.net."
        )
    for_arrow, options = {}, {"azure_storage_account_name": account}
    if key := variables.get("AZURE_STORAGE_ACCOUNT_KEY"):
        for_arrow["account_key"] = options["azure_storage_account_key"] = key
    elif token := variables.get("AZURE_STORAGE_SAS_TOKEN"):
        for_arrow["sas_token"] = "?" + token.lstrip("?")
        options["azure_storage_sas_key"] = token
    if endpoint := variables.get("AZURE_STORAGE_ENDPOINT"):
        # Arrow puts the account before a host that begins with a dot, and after any other.
        url = urlsplit(endpoint)
        host = url.netloc if url.path.strip("/") else url.netloc.removeprefix(account)
        for_arrow |= {
            "blob_storage_authority": host,
            "dfs_storage_authority": host.replace(".blob.", ".dfs."),
            "blob_storage_scheme": url.scheme,
            "dfs_storage_scheme": url.scheme,
        }
        options["azure_storage_endpoint"] = endpoint
        options["allow_http"] = str(url.scheme == "http").lower()
    return Bucket(f"abfs://{name}", fs.AzureFileSystem(account, **for_arrow), container, options)
