import os

import pytest
from hypothesis import HealthCheck, Phase, settings

from tests.helpers import Workspace

settings.register_profile(
    "quick",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=40,
    phases=set(Phase) - {Phase.explain},  # Explaining a failure takes minutes.
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("quick")

_CLOUD_VARIABLES = ("AWS_", "AZURE_", "GOOGLE_", "CLOUD_STORAGE_", "PYICEBERG_")
# No test may look for real credentials or reach beyond this machine.
for name in [name for name in os.environ if name.startswith(_CLOUD_VARIABLES)]:
    del os.environ[name]
os.environ |= {
    "AWS_ACCESS_KEY_ID": "dummy-key-id",
    "AWS_SECRET_ACCESS_KEY": "dummy-secret-key",
    "AWS_REGION": "us-east-1",
    "AWS_ENDPOINT_URL": "http://127.0.0.1:9",
    "AWS_EC2_METADATA_DISABLED": "true",
    "STORAGE_EMULATOR_HOST": "http://127.0.0.1:9",
    "GCE_METADATA_HOST": "127.0.0.1:9",
    "GCE_METADATA_IP": "127.0.0.1:9",
    "AZURE_STORAGE_ACCOUNT_NAME": "dummy",
    "AZURE_STORAGE_ACCOUNT_KEY": "ZHVtbXkta2V5",
    "AZURE_STORAGE_ENDPOINT": "http://127.0.0.1:9/dummy",
    "MPLBACKEND": "Agg",
}


@pytest.fixture
def work(tmp_path):
    return Workspace(tmp_path)


@pytest.fixture
def no_stability(work):
    """Spare a test's runs the refits that measure stability."""
    work.usual["cut.stability"] = False
