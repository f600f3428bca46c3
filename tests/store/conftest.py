"""A bucket on each cloud's emulator, on loopback, with dummy or no credentials.

What the emulators leave untested:

- moto, for S3: credentials from roles and single sign-on. Its conditional write is not atomic, so
  the race tests pass it one write at a time, after both jobs have read CURRENT.
- Azurite: accounts with a hierarchical namespace, and every credential but an account key.
- gcp-storage-emulator: all credentials, and uploads in parts. It lacks preconditions and XML
  listings, which a proxy supplies, so no server of Google's has judged the conditional write.
"""

import base64
import json
import os
import shutil
import tempfile
import urllib.request
import uuid

import boto3
import pytest
from pyarrow import fs

from tests.helpers import ROOT, free_port, serving
from tests.store.faulty_s3 import faulty_s3

_AZURE_KEY = base64.b64encode(b"a dummy key for the emulator").decode()


@pytest.fixture(autouse=True)
def own_temporary_folder(tmp_path_factory, monkeypatch):
    """Some tests take every job for dead, and would clear the scratch of other processes."""
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path_factory.mktemp("tmp")))


@pytest.fixture(scope="module")
def azurite():
    program = shutil.which("azurite-blob", path=f"{ROOT}/tests/azurite/node_modules/.bin")
    program = program or shutil.which("azurite-blob")
    if program is None and not os.environ.get("CI"):
        pytest.skip("Azurite is not installed; `make azurite` installs it")
    port = free_port()
    options = ["--disableTelemetry", "--inMemoryPersistence", "--skipApiVersionCheck", "--silent"]
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("AZURITE_ACCOUNTS", f"dummy:{_AZURE_KEY}")
        place = ["--blobHost", "127.0.0.1", "--blobPort", port]
        with serving(*place, *options, port=port, program=program):
            yield f"127.0.0.1:{port}"


@pytest.fixture
def azure(azurite, monkeypatch):
    monkeypatch.setenv("AZURE_STORAGE_ENDPOINT", f"http://{azurite}/dummy")
    monkeypatch.setenv("AZURE_STORAGE_ACCOUNT_KEY", _AZURE_KEY)
    hosts = {"blob_storage_authority": azurite, "dfs_storage_authority": azurite}
    schemes = {"blob_storage_scheme": "http", "dfs_storage_scheme": "http"}
    name = uuid.uuid4().hex
    fs.AzureFileSystem("dummy", account_key=_AZURE_KEY, **hosts, **schemes).create_dir(name)
    return f"abfs://{name}@dummy.dfs.core.windows.net"


@pytest.fixture(scope="module")
def google_emulator():
    port = free_port()
    with serving(ROOT / "tests/store/gcs_server.py", port, free_port(), port=port):
        yield f"http://127.0.0.1:{port}"


@pytest.fixture
def google(google_emulator, monkeypatch):
    monkeypatch.setenv("STORAGE_EMULATOR_HOST", google_emulator)
    name = uuid.uuid4().hex
    request = urllib.request.Request(
        f"{google_emulator}/storage/v1/b?project=test",
        json.dumps({"name": name}).encode(),
        {"Content-Type": "application/json"},
    )
    urllib.request.urlopen(request).close()
    return f"gs://{name}"


@pytest.fixture(scope="module")
def endpoint():
    port = free_port()
    with serving("-m", "moto.server", "-H", "127.0.0.1", "-p", port, port=port):
        yield f"http://127.0.0.1:{port}"


@pytest.fixture
def bucket(endpoint, monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL", endpoint)
    name = uuid.uuid4().hex
    boto3.client("s3", "us-east-1", endpoint_url=endpoint).create_bucket(Bucket=name)
    return f"s3://{name}"


@pytest.fixture
def faults(endpoint, bucket, monkeypatch):
    with faulty_s3(int(endpoint.rpartition(":")[2])) as (address, faults):
        monkeypatch.setenv("AWS_ENDPOINT_URL", address)
        monkeypatch.setenv("AWS_MAX_ATTEMPTS", "1")
        yield faults
