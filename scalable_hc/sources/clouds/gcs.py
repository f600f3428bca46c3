"""Google Cloud Storage, with Google's default credentials."""

import json
import os
import re
from datetime import timedelta
from functools import cache

from pyarrow import fs

from scalable_hc.sources.clouds.base import ObjectStore

_RETRY_SECONDS = 30  # Arrow's own limit is 15 minutes.


class GoogleStorage(ObjectStore):
    """Google's service, or the emulator that STORAGE_EMULATOR_HOST names."""

    scheme = "gs"
    failure = re.compile("google::cloud::Status")
    passing_failure = re.compile(
        r"google::cloud::Status\((UNAVAILABLE|DEADLINE_EXCEEDED|RESOURCE_EXHAUSTED|INTERNAL)"
    )

    def locate(self, name: str) -> tuple[fs.FileSystem, str]:
        return _arrow_client(_emulator()), name

    def unlisted_folders(self, name: str) -> list[fs.FileInfo]:
        # Here Arrow lists a folder only if an empty object marks it.
        bucket = name.partition("/")[0]
        with self._through_obstore(name) as (store, key):
            prefixes = store.list_with_delimiter(key or None)["common_prefixes"]
        return [fs.FileInfo(f"{bucket}/{prefix}", fs.FileType.Directory) for prefix in prefixes]

    def storage_options(self, bucket: str) -> dict[str, str]:
        emulator = _emulator()
        if emulator is None:
            return {}
        nobody = dict.fromkeys(("client_email", "private_key", "private_key_id"), "")
        account = nobody | {"gcs_base_url": emulator, "disable_oauth": True}
        return {"service_account_key": json.dumps(account), "allow_http": "true"}


def _emulator() -> str | None:
    """Return the address at which Google's own libraries would look for an emulator."""
    host = os.environ.get("STORAGE_EMULATOR_HOST", "").rstrip("/")
    if not host:
        return None
    return host if "://" in host else f"http://{host}"


@cache
def _arrow_client(emulator: str | None) -> fs.FileSystem:
    patience = timedelta(seconds=_RETRY_SECONDS)
    if emulator is None:
        return fs.GcsFileSystem(retry_time_limit=patience)
    scheme, _, host = emulator.partition("://")
    return fs.GcsFileSystem(
        anonymous=True, scheme=scheme, endpoint_override=host, retry_time_limit=patience
    )
