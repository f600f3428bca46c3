"""Whatever dies and when, CURRENT names a whole run and the same command then succeeds."""

import errno
import itertools
import os
import resource
import shutil
import signal
import subprocess
import sys
import tempfile

import pyarrow.parquet as pq
import pytest

import scalable_hc as shc
from scalable_hc.files import owner
from tests.helpers import Workspace, customers, labels

# The command, sending itself a signal halfway through a pass or at one of its changes on disk.
DYING = """
import os, sys
from scalable_hc import cli, terminal
moment, number = sys.argv.pop(1), int(sys.argv.pop(1))
def die_at(now):
    if now == moment:
        os.kill(os.getpid(), number)
terminal._print_line = lambda name, done, total: done and die_at(name)
replace = os.replace
def replacing(source, target):
    die_at("before " + os.path.basename(target))
    replace(source, target)
    die_at("after " + os.path.basename(target))
os.replace = replacing
cli.main()
"""
JOB = ["update", "--input", "table", "--output", "store", "--set", "output.export=export"]


@pytest.fixture(scope="module")
def two_weeks(tmp_path_factory):
    """A published run and next week's table, and the labels that `update` will give."""
    work = Workspace(tmp_path_factory.mktemp("two_weeks"))
    work.shard(customers(100_000), 3)
    work.run(4, micro_clusters=16, cut_outliers=0.01, cut_stability=False)
    work.shard(customers(100_000, spread=1.1), 3)
    shutil.copytree(work.store, work.folder / "twin", symlinks=True)
    return work, labels(work.update(output_path=work.folder / "twin"))


@pytest.fixture
def undisturbed(work, two_weeks):
    """Give the test its own copy of that store and table; return those labels."""
    original, expected = two_weeks
    assert -1 in expected["segment"].to_numpy()
    shutil.copytree(original.store, work.store, symlinks=True)
    shutil.copytree(original.table, work.table)
    return expected


def assert_recovers(work, undisturbed):
    assert len(labels(shc.load(work.store))) == 100_000
    run = work.update(output_export=work.folder / "export")
    assert labels(run).equals(undisturbed)
    assert pq.read_table(work.folder / "export").equals(undisturbed)
    assert (work.folder / "export/_SUCCESS").exists()
    assert len(list((work.store / "runs").iterdir())) == len(shc.runs(work.store))
    assert (work.store / "latest").resolve().name == run.run_id


@pytest.mark.parametrize(
    ("moment", "number"),
    [
        *itertools.product(
            ["survey", "label", "after CURRENT", "export"],
            [signal.SIGKILL, signal.SIGTERM],
        ),
        *itertools.product(
            [
                "before _UNFINISHED",
                "after summary.json",
                "before CURRENT",
                "before _SCALABLE_HC",
                "before _SUCCESS",
            ],
            [signal.SIGKILL],
        ),
    ],
)
def test_a_killed_job(work, undisturbed, moment, number):
    line = [sys.executable, "-c", DYING, moment, str(number.value), *JOB]
    assert subprocess.run(line, cwd=work.folder, capture_output=True).returncode in (-9, 143)
    assert_recovers(work, undisturbed)
    assert len(shc.runs(work.store)) == 2


def test_a_write_that_the_system_refuses(work, undisturbed):
    before = work.snapshot()
    limited = work.command(
        *JOB, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (200_000,) * 2)
    )
    assert (limited.returncode, "Cannot write" in limited.stderr) == (75, True)
    assert work.snapshot() == before
    assert_recovers(work, undisturbed)


def test_a_disk_that_fills_at_any_write(work, undisturbed, monkeypatch):
    replace, writes = os.replace, []

    def filling(source, target):
        if len(writes) >= writes_left:
            raise OSError(errno.ENOSPC, "full")
        writes.append(os.path.basename(target))
        replace(source, target)

    before = shutil.copytree(work.store, work.folder / "before", symlinks=True)
    for writes_left in itertools.count():  # noqa: B007 - `filling` reads it
        writes.clear()
        with monkeypatch.context() as patch:
            patch.setattr(os, "replace", filling)
            try:
                work.update(output_export=work.folder / "export")
                break
            except shc.TryAgain as refusal:
                assert "No space left" in str(refusal)
        assert_recovers(work, undisturbed)
        shutil.rmtree(work.store)
        shutil.rmtree(work.folder / "export")
        shutil.copytree(before, work.store, symlinks=True)
    assert writes[-1] == "_SUCCESS"


def test_a_killed_predict(work, undisturbed):
    arguments = ["predict", "store", "--input", "table", "--output", "out"]
    line = [sys.executable, "-c", DYING, "predict", "9", *arguments]
    assert subprocess.run(line, cwd=work.folder, capture_output=True).returncode == -9
    assert work.command(*arguments).returncode == 0
    assert pq.read_table(work.folder / "out").num_rows == 100_000


@pytest.mark.parametrize("next_job", ["predict", "cut"])
def test_the_next_job_clears_a_killed_predict_s_copy_of_the_input(work, monkeypatch, next_job):
    temporary, table = work.folder / "temporary", work.folder / "table.csv"
    (temporary / "scalable-hc-mine").mkdir(parents=True)
    (temporary / "scalable-hc-alive").mkdir()
    owner.mark(str(temporary / "scalable-hc-alive"))
    before = work.snapshot(temporary)
    monkeypatch.setenv("TMPDIR", str(temporary))
    monkeypatch.setattr(tempfile, "tempdir", str(temporary))
    pq.read_table(work.write(customers(300))).to_pandas().to_csv(table, index=False)
    work.run(4, cut_stability=False)
    arguments = ["predict", "store", "--input", table, "--output", "out"]
    line = [sys.executable, "-c", DYING, "predict", "9", *arguments]
    assert subprocess.run(line, cwd=work.folder, capture_output=True).returncode == -9
    assert list(temporary.glob("*/*.parquet"))
    if next_job == "predict":
        shc.predict(work.store, work.table, work.folder / "elsewhere")
    else:
        shc.cut(work.store, 2)
    assert work.snapshot(temporary) == before
