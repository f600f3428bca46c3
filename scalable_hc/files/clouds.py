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
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from functools import cache, lru_cache
from typing import Any, ClassVar, NamedTuple
from urllib.parse import quote, urlsplit

from pyarrow import fs

from scalable_hc.errors import ConfigError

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


class ObjectStore(ABC):
    """A remote file system, which has no folders, links, locks or renaming.

    A name in it is bucket/key. Its failures are `OSError`s.
    """

    scheme: ClassVar[str]

    @abstractmethod
    def locate(self, name: str) -> tuple[fs.FileSystem, str]:
        """Return Arrow's file system for a name, and the name there."""

    @abstractmethod
    def storage_options(self, bucket: str) -> dict[str, str]:
        """Return what makes obstore and deltalake reach the server that Arrow reaches."""

    def attempts(self) -> int:
        return _ATTEMPTS

    def options_for_delta(self, bucket: str) -> dict[str, str]:
        patience = {"max_retries": str(self.attempts() - 1), "timeout": _WHOLE_REQUEST_TIME}
        return self.storage_options(bucket) | patience

    def address(self, name: str) -> str:
        return f"{self.scheme}://{quote(name, safe='/@=')}"

    def unlisted_folders(self, name: str) -> list[fs.FileInfo]:
        """Return the folders directly in a folder that Arrow's listing leaves out."""
        return []

    def read(self, name: str) -> bytes:
        with self._through_obstore(name) as (store, key):
            return bytes(store.get(key).bytes())

    def upload(self, name: str, data: Any) -> None:
        """Write a whole object, or leave nothing behind."""
        with self._through_obstore(name) as (store, key):
            try:
                store.put(key, bytes(data), chunk_size=_PART_BYTES, max_concurrency=_PARTS_AT_ONCE)
            except FileNotFoundError:
                raise OSError("the bucket does not exist") from None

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
        except FileNotFoundError:
            raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT)) from None
        except (BaseError, ValueError) as error:
            raise OSError(str(error).partition("\n\nDebug source")[0]) from None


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


class S3(ObjectStore):
    """S3, or a server that speaks its protocol. Set up by the usual AWS variables and files."""

    scheme = "s3"

    def locate(self, name: str) -> tuple[fs.FileSystem, str]:
        return _arrow_s3(_s3_settings()), name

    def storage_options(self, bucket: str) -> dict[str, str]:
        settings = _s3_settings()
        options = {"aws_region": _arrow_s3(settings).region or "us-east-1", **_aws_credentials()}
        if settings.endpoint:
            options["aws_endpoint"] = settings.endpoint
            options["allow_http"] = str(settings.endpoint.startswith("http://")).lower()
        return options

    def attempts(self) -> int:
        return _s3_settings().attempts


class _S3Settings(NamedTuple):
    endpoint: str | None
    region: str | None
    attempts: int


def _s3_settings() -> _S3Settings:
    variable = os.environ.get
    endpoint = variable("AWS_ENDPOINT_URL_S3") or variable("AWS_ENDPOINT_URL") or None
    if endpoint and "://" not in endpoint:
        endpoint = f"https://{endpoint}"
    region = variable("AWS_REGION") or variable("AWS_DEFAULT_REGION") or None
    return _S3Settings(endpoint, region, int(variable("AWS_MAX_ATTEMPTS") or _ATTEMPTS))


@cache
def _arrow_s3(settings: _S3Settings) -> fs.FileSystem:
    return fs.S3FileSystem(
        endpoint_override=settings.endpoint,
        region=settings.region,
        connect_timeout=_CONNECT_SECONDS,
        request_timeout=_SILENT_SECONDS,
        retry_strategy=fs.AwsStandardS3RetryStrategy(settings.attempts),
        allow_delayed_open=True,  # A small file is then one request, not an upload in parts.
    )


def _aws_credentials() -> dict[str, str]:
    """Return the credentials that Arrow finds too. obstore by itself reads no profile."""
    from botocore.exceptions import BotoCoreError, ClientError

    variables = frozenset(item for item in os.environ.items() if item[0].startswith("AWS_"))
    try:
        found = _look_for_credentials(variables, time.monotonic() // _KEEP_CREDENTIALS_SECONDS)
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


class GoogleStorage(ObjectStore):
    """Google's service, or the emulator that STORAGE_EMULATOR_HOST names."""

    scheme = "gs"

    def locate(self, name: str) -> tuple[fs.FileSystem, str]:
        return _arrow_google(_google_emulator()), name

    def unlisted_folders(self, name: str) -> list[fs.FileInfo]:
        # Here Arrow lists a folder only if an empty object marks it.
        bucket = name.partition("/")[0]
        with self._through_obstore(name) as (store, key):
            prefixes = store.list_with_delimiter(key or None)["common_prefixes"]
        return [fs.FileInfo(f"{bucket}/{prefix}", fs.FileType.Directory) for prefix in prefixes]

    def storage_options(self, bucket: str) -> dict[str, str]:
        emulator = _google_emulator()
        if emulator is None:
            return {}
        nobody = dict.fromkeys(("client_email", "private_key", "private_key_id"), "")
        account = nobody | {"gcs_base_url": emulator, "disable_oauth": True}
        return {"service_account_key": json.dumps(account), "allow_http": "true"}


def _google_emulator() -> str | None:
    """Return the address at which Google's own libraries would look for an emulator."""
    host = os.environ.get("STORAGE_EMULATOR_HOST", "").rstrip("/")
    if not host:
        return None
    return host if "://" in host else f"http://{host}"


@cache
def _arrow_google(emulator: str | None) -> fs.FileSystem:
    patience = timedelta(seconds=_GOOGLE_RETRY_SECONDS)
    if emulator is None:
        return fs.GcsFileSystem(retry_time_limit=patience)
    scheme, _, host = emulator.partition("://")
    return fs.GcsFileSystem(
        anonymous=True, scheme=scheme, endpoint_override=host, retry_time_limit=patience
    )


class _AzureSettings(NamedTuple):
    account: str
    key: str | None
    sas_token: str | None
    endpoint: str | None


class AzureStorage(ObjectStore):
    """Blob Storage and Data Lake Storage. Set up by the AZURE_STORAGE variables.

    A bucket here is container@account.dfs.core.windows.net, or a container of the default account.
    """

    scheme = "abfs"

    def locate(self, name: str) -> tuple[fs.FileSystem, str]:
        bucket, slash, key = name.partition("/")
        container = bucket.partition("@")[0]
        return _arrow_azure(_azure_settings(bucket)), container + slash + key

    def storage_options(self, bucket: str) -> dict[str, str]:
        settings = _azure_settings(bucket)
        options = {
            "azure_storage_account_name": settings.account,
            "azure_storage_account_key": settings.key,
            "azure_storage_sas_key": settings.sas_token,
            "azure_storage_endpoint": settings.endpoint,
        }
        if settings.endpoint and settings.endpoint.startswith("http://"):
            options["allow_http"] = "true"
        return {name: value for name, value in options.items() if value}


def _azure_settings(bucket: str) -> _AzureSettings:
    variable = os.environ.get
    account = bucket.partition("@")[2].partition(".")[0] or variable("AZURE_STORAGE_ACCOUNT_NAME")
    if not account:
        raise ConfigError(
            f"abfs://{bucket} names no storage account. Set AZURE_STORAGE_ACCOUNT_NAME, or write "
            f"abfs://{bucket}@ACCOUNT.dfs.core.windows.net."
        )
    key = variable("AZURE_STORAGE_ACCOUNT_KEY") or None
    sas_token = None if key else variable("AZURE_STORAGE_SAS_TOKEN") or None
    return _AzureSettings(account, key, sas_token, variable("AZURE_STORAGE_ENDPOINT") or None)


@cache
def _arrow_azure(settings: _AzureSettings) -> fs.FileSystem:
    options = {}
    if settings.sas_token:
        options["sas_token"] = "?" + settings.sas_token.lstrip("?")
    if settings.endpoint:
        # Arrow puts the account before a host that begins with a dot, and after any other.
        address = urlsplit(settings.endpoint)
        host = address.netloc
        if not address.path.strip("/"):
            host = host.removeprefix(settings.account)
        options |= {
            "blob_storage_authority": host,
            "dfs_storage_authority": host.replace(".blob.", ".dfs."),
            "blob_storage_scheme": address.scheme,
            "dfs_storage_scheme": address.scheme,
        }
    return fs.AzureFileSystem(settings.account, account_key=settings.key, **options)


BY_SCHEME = {store.scheme: store for store in (S3(), GoogleStorage(), AzureStorage())}
