"""Two hosts on a network disk whose locks do nothing, or are refused."""

import errno
import fcntl
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import scalable_hc as shc
from scalable_hc.files import owner
from scalable_hc.store.export import ResultFolder
from tests.helpers import customers, labels


@pytest.fixture(autouse=True, params=["does nothing", "ENOLCK"])
def no_locks(request, monkeypatch, work):
    def flock(*_):
        if request.param == "ENOLCK":
            raise OSError(errno.ENOLCK, "No locks available")

    monkeypatch.setattr(fcntl, "flock", flock)
    work.write(customers(300))


def once_labelled(action):
    return lambda name, done, total: (name, done) == ("label", total) and action()


@pytest.mark.parametrize("host", ["the same", "another"])
def test_a_second_job_leaves_a_live_run_alone(work, monkeypatch, host):
    def second_job():
        with monkeypatch.context() as patch:
            if host == "another":
                patch.setattr(owner, "_this_host", lambda: "elsewhere")
            work.run(2, publish=False)

    run = work.run(3, progress=once_labelled(second_job))
    assert (run.status, len(labels(run)), len(shc.runs(work.store))) == ("published", 300, 2)


def test_of_two_jobs_that_publish_the_later_is_refused(work):
    with pytest.raises(shc.TryAgain, match="Another job published"):
        work.run(3, progress=once_labelled(lambda: work.run(2)))
    assert len(labels(shc.load(work.store))) == 300
    assert [run["k"] for run in shc.runs(work.store)] == [2]


def test_a_run_that_was_cleared_meanwhile_is_not_published(work):
    def clear():
        [folder] = (work.store / "runs").iterdir()
        shutil.rmtree(folder)
        for name in ("labels", "model"):  # An object store would take later writes all the same.
            (folder / name).mkdir(parents=True)

    with pytest.raises(shc.TryAgain, match="deleted while it was being written"):
        work.run(3, progress=once_labelled(clear))
    assert not (work.store / "CURRENT").exists()


def test_a_leftover_goes_once_its_process_is_known_dead_or_long_silent(work, monkeypatch):
    script = "from scalable_hc.files import owner; print(owner._this_process(), end='')"
    dead = subprocess.check_output([sys.executable, "-c", script], text=True)
    owners = {"0000": dead, "0001": f"{dead.split()[0]} elsewhere", "0002": ""}
    owners["0003"] = owner._this_process()
    for suffix, process in owners.items():
        folder = work.store / f"runs/20200101T000000.000Z-{suffix}"
        folder.mkdir(parents=True)
        (folder / "_UNFINISHED").write_text(process)
    work.run(2)
    assert {path.name[-4:] for path in work.store.glob("runs/2020*")} == owners.keys() - {"0000"}
    monkeypatch.setattr(owner, "_DEAD_AFTER_SECONDS", -5)
    work.run(2)
    assert [path.name[-4:] for path in work.store.glob("runs/2020*")] == ["0003"]


def test_an_export_that_another_job_took_over_is_not_called_whole(work):
    export = ResultFolder(str(work.folder / "export"), "export")
    first, second = map(export.writing, "ab")
    with pytest.raises(shc.TryAgain, match="Another job is writing"), first:
        second.__enter__()
    assert "_SUCCESS" not in os.listdir(export.path)
    second.__exit__(None, None, None)
    assert export.holds("b")


def test_a_replacement_that_another_job_cleared_does_not_take_the_place_of_the_old(work):
    export = ResultFolder(str(work.folder / "export"), "export", replace=True)
    with export.writing("a") as parts:
        Path(parts, "part-000000.parquet").write_text("a")
    with (
        pytest.raises(shc.TryAgain, match="Another job is writing"),
        export.writing("b") as parts,
    ):
        with pytest.raises(KeyboardInterrupt), export.writing("c"):
            raise KeyboardInterrupt
        os.mkdir(parts)  # An object store would take later writes all the same.
        Path(parts, "part-000001.parquet").write_text("b")
    assert export.holds("a")
    assert [path.read_text() for path in Path(export.path).glob("**/part-*")] == ["a"]
