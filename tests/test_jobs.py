import datetime
import os
import runpy
import shlex
import shutil
import subprocess
import sys

import duckdb
import kubernetes_validate
import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest

import scalable_hc as shc
from scalable_hc.config import yaml_text
from tests.helpers import ROOT

JOBS = ROOT / "jobs"


@pytest.fixture
def weekly(work):
    """Return a function that runs a schedule's command, with its paths moved into the workspace."""
    rng, n = np.random.default_rng(0), 30_000
    today, customer = np.datetime64(datetime.date.today()), (rng.random(n) ** 3 * 3000).astype(int)
    orders = {
        "customer_id": customer,
        "order_id": np.arange(n),
        "ordered_at": (today - rng.integers(0, 500, n)).astype("datetime64[ms]"),
        "amount": rng.lognormal(3 + customer % 3, 0.5),
    }
    work.write(orders)
    moved = {
        "python": sys.executable,
        "/opt/segments/.venv/bin/python": sys.executable,
        "/opt/segments/jobs/weekly.py": JOBS / "weekly.py",
        "/data/transactions/*.parquet": work.table / "*.parquet",
        "/var/lib/segments": work.folder,
    }

    def run(command, weeks_ago=0):
        line = [moved.get(word, word) for word in command]
        if weeks_ago:
            line += ["--as-of", str(today - 7 * weeks_ago)]
        return subprocess.run(line, capture_output=True, text=True)

    return run


def program(name):
    if not (path := shutil.which(name)) and not os.environ.get("CI"):
        pytest.skip(f"checking this schedule needs {name}")
    return path


def cron_command():
    return shlex.split((JOBS / "crontab").read_text().splitlines()[-1])[5:-1]


def test_the_job_week_by_week(work, weekly):
    for weeks_ago in (3, 2, 1):
        assert "is published" in weekly(cron_command(), weeks_ago).stdout
    assert "is unchanged" in weekly(cron_command(), 1).stdout
    assert min(run["changes"]["kept"] for run in shc.runs(work.store)[1:]) > 0.85
    assert weekly(cron_command(), 70).returncode == 4
    shutil.rmtree(work.table)
    assert weekly(cron_command()).returncode == 3


def test_the_job_keeps_edits_and_delivers_labels_and_moves(work, weekly):
    weekly(cron_command(), 2)
    assert min(s["share"] for s in shc.load(work.store).summary["segments"]) >= 0.05
    edited = shc.edit(work.store, merge=[[1, 2], [3, 4]], names={0: "Champions"})
    for status in ("published", "unchanged"):
        assert f"is {status}" in weekly(cron_command(), 1).stdout
    run = shc.load(work.store)
    current = pd.read_parquet(work.folder / "current")
    assert current.equals(pd.read_parquet(run.labels_path))
    assert set(current.query("segment_name == 'Champions'").segment) == {0}

    both = pd.read_parquet(edited.labels_path).merge(current, "outer", "customer_id")
    moves = pd.read_parquet(work.folder / "moves" / run.summary["as_of"])
    assert sorted(moves.customer_id) == sorted(both.query("segment_x != segment_y").customer_id)
    with duckdb.connect(config={"autoinstall_known_extensions": False}) as database:
        database.read_parquet(str(work.folder / "customers.parquet")).create("customers")
        scored = database.sql((work.folder / "segments.sql").read_text()).order("customer_id").df()
    assert (scored.segment == current.segment).mean() > 0.999
    assert "checks.as_of" in weekly(cron_command(), 2).stderr


def test_the_query_spills_though_the_working_folder_is_unusable(work, monkeypatch):
    n, today = 4_500_000, datetime.date(2026, 1, 1)
    orders = {"customer_id": np.arange(n), "order_id": np.arange(n), "amount": np.ones(n)}
    work.write(orders | {"ordered_at": np.full(n, np.datetime64("2025-06-01", "ms"))})
    (work.folder / ".tmp").touch()  # Even root cannot make DuckDB's folder of this name now.
    monkeypatch.chdir(work.folder)
    connect = duckdb.connect
    small = {"memory_limit": "400MB", "threads": 1, "autoinstall_known_extensions": False}
    monkeypatch.setattr(duckdb, "connect", lambda config: connect(config=config | small))
    write_customers = runpy.run_path(str(JOBS / "weekly.py"))["write_customers"]
    write_customers(f"{work.table}/*.parquet", today, work.folder / "state/customers.parquet")
    assert pq.read_metadata(work.folder / "state/customers.parquet").num_rows == n
    assert os.listdir(work.folder / "state") == ["customers.parquet"]


def test_a_work_folder_that_cannot_be_made_is_named(work, weekly):
    done = weekly([*cron_command(), "--work", work.table / "part-0.parquet/state"])
    assert (done.returncode, "Traceback" in done.stderr) == (3, False)
    assert "part-0.parquet/state" in done.stderr


def test_every_schedule_ends_a_hung_job_well_before_the_next():
    manifest = yaml_text.parse((JOBS / "cronjob.yaml").read_bytes(), "").value
    assert manifest["spec"]["jobTemplate"]["spec"]["activeDeadlineSeconds"] == 6 * 3600
    assert "\nRuntimeMaxSec=6h\n" in (JOBS / "segments.service").read_text()
    assert cron_command()[0] == "timeout" and "6h" in cron_command()


def test_crontab_accepts_the_line():
    subprocess.run([program("crontab"), "-n", JOBS / "crontab"], check=True)


def test_systemd_accepts_the_timer_and_its_command_runs(work, weekly):
    service = (JOBS / "segments.service").read_text()
    assert weekly(shlex.split(service.partition("ExecStart=")[2].splitlines()[0])).returncode == 0
    installed = service.replace("/opt/segments/.venv/bin/python", sys.executable)
    (work.folder / "segments.service").write_text(installed)
    units = [work.folder / "segments.service", shutil.copy(JOBS / "segments.timer", work.folder)]
    done = subprocess.run([program("systemd-analyze"), "verify", *units], capture_output=True)
    assert (done.returncode, done.stderr) == (0, b"")


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_the_cronjob_fits_its_schema_and_its_command_runs(weekly):
    manifest = yaml_text.parse((JOBS / "cronjob.yaml").read_bytes(), "").value
    kubernetes_validate.validate(manifest, kubernetes_validate.utils.latest_version(), strict=True)
    pod = manifest["spec"]["jobTemplate"]["spec"]["template"]["spec"]
    assert weekly(pod["containers"][0]["command"]).returncode == 0
