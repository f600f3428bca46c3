"""Azure Blob Storage and Data Lake Storage.

A bucket here is container@account.dfs.core.windows.net, or a container of the default account.
"""

import os
import re
from functools import cache
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from pyarrow import fs

from scalable_hc.errors import ConfigError
from scalable_hc.sources.clouds.base import ObjectStore


class _Settings(NamedTuple):
    account: str
    key: str | None
    sas_token: str | None
    endpoint: str | None


class AzureStorage(ObjectStore):
    """Set up by the AZURE_STORAGE variables."""

    scheme = "abfs"
    failure = re.compile("Azure Error|Fail to get a new connection|Error while polling")
    passing_failure = re.compile(
        r"Azure Error: \[\w*\] (408|429|5\d\d)|Fail to get a new connection|Error while polling"
    )

    def locate(self, name: str) -> tuple[fs.FileSystem, str]:
        bucket, slash, key = name.partition("/")
        container = bucket.partition("@")[0]
        return _arrow_client(_settings(bucket)), container + slash + key

    def storage_options(self, bucket: str) -> dict[str, str]:
        settings = _settings(bucket)
        options = {
            "azure_storage_account_name": settings.account,
            "azure_storage_account_key": settings.key,
            "azure_storage_sas_key": settings.sas_token,
            "azure_storage_endpoint": settings.endpoint,
        }
        if settings.endpoint and settings.endpoint.startswith("http://"):
            options["allow_http"] = "true"
        return {name: value for name, value in options.items() if value}

    def upload(self, name: str, data: Any) -> None:
        # Arrow would first put an empty blob in its place.
        with self._through_obstore(name) as (store, key):
            store.put(key, bytes(data))


def _settings(bucket: str) -> _Settings:
    variable = os.environ.get
    account = bucket.partition("@")[2].partition(".")[0] or variable("AZURE_STORAGE_ACCOUNT_NAME")
    if not account:
        raise ConfigError(
            f"abfs://{bucket} names no storage account. Set AZURE_STORAGE_ACCOUNT_NAME, or write "
            f"abfs://{bucket}@ACCOUNT.dfs.core.windows.net."
        )
    key = variable("AZURE_STORAGE_ACCOUNT_KEY") or None
    sas_token = None if key else variable("AZURE_STORAGE_SAS_TOKEN") or None
    return _Settings(account, key, sas_token, variable("AZURE_STORAGE_ENDPOINT") or None)


@cache
def _arrow_client(settings: _Settings) -> fs.FileSystem:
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
