import json
import os
import pty
import subprocess
import sys

import pytest

import scalable_hc as shc
from tests.helpers import COMMAND, customers

JOB = ["--input", "table", "--output", "store"]


def test_the_demo_finds_its_five_kinds_of_customer(work):
    done = work.command("demo", check=True)
    header, *rows = done.stdout.splitlines()
    assert header.split()[:3] == ["segment", "rows", "share"] and "spend" in header
    assert [round(float(row.split()[2][:-1])) for row in rows] == [32, 24, 20, 15, 9]
    assert os.path.isfile(done.stderr.splitlines()[-1].removeprefix("Report: "))
    assert all(f"{name}: 4 of 4 pieces" in done.stderr for name in ("survey", "label"))


def test_the_demo_does_not_publish_over_real_runs(work):
    work.write(customers(100))
    run = work.run(2)
    assert work.command("demo", "--output", "store").returncode == 2
    assert shc.load(work.store).run_id == run.run_id


def test_a_store_through_its_life(work):
    def summary(*arguments):
        return json.loads(work.command(*arguments, "--json", check=True).stdout)

    work.write(customers())
    first = summary("update", *JOB, "-k", "4,12", "--set", "features.exclude=[x2]")
    assert (first["k"], first["features"], first["status"]) == (4, ["x0", "x1"], "published")
    assert summary("update", *JOB)["status"] == "unchanged"
    staged = summary("cut", "store", "--height", 5, "--no-publish")
    assert [(r["status"], r["current"]) for r in summary("runs", "store")] == [
        ("published", True),
        ("staged", False),
    ]
    work.command("publish", "store", staged["run_id"], check=True)
    assert work.command("runs", "store").stdout.splitlines()[-1].endswith("current")
    assert summary("predict", "store", "--input", "table", "--output", "out")["k"] == staged["k"]
    work.write(customers(1000))
    held = work.command("update", *JOB)
    assert held.returncode == 4
    assert all(
        text in held.stderr
        for text in ("row_change", "0.6667", "0.2", "scalable-hc publish", "Report: ")
    )


@pytest.mark.parametrize(
    ("arguments", "code", "message"),
    [
        (["--input", "nowhere"], 3, "nowhere does not exist"),
        (["--input", "empty"], 3, "empty holds no Parquet or CSV file"),
        (["--input", "table", "--input", "cut.parquet"], 3, "cut.parquet is truncated"),
        (["--input", "table", "--set", "features.columns=[x9]"], 2, "no such column"),
        (["bad.yaml", "--input", "table"], 2, "bad.yaml, line 2: Unknown key 'cut.kk'"),
        (["absent.yaml"], 2, "Cannot read the config absent.yaml"),
        (["--input", "table", "-k", "many"], 2, "cut.k"),
        (["--input", "table", "--set", "seed"], 2, "key=value"),
        (["--input", "table", "--set", "input.require=_SUCCESS"], 75, "not ready"),
        ([], 2, "--input"),
    ],
)
def test_an_expected_error_is_plain_and_leaves_the_store_as_it_was(work, arguments, code, message):
    (work.folder / "cut.parquet").write_bytes(work.write(customers(200)).read_bytes()[:-50])
    (work.folder / "empty").mkdir()
    (work.folder / "bad.yaml").write_text("cut:\n  kk: 3\n")
    work.run(2)
    before = work.snapshot()
    done = work.command("run", *arguments, "--output", "store")
    assert (done.returncode, done.stdout) == (code, "")
    assert message in done.stderr and "Traceback" not in done.stderr
    assert work.snapshot() == before


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="only Linux has /dev/full")
def test_a_full_disk_under_the_output_says_try_again(work, no_stability):
    work.write(customers(200))
    work.run(2)
    buffered = os.environ | {"PYTHONUNBUFFERED": ""}
    with open("/dev/full", "w") as full:
        options = {"cwd": work.folder, "stdout": full, "text": True, "env": buffered}
        for line in (["sql", "store", "--table", "t"], ["runs", "store"], ["--version"], ["-h"]):
            done = subprocess.run([*COMMAND, *line], stderr=subprocess.PIPE, **options)
            said = "Try again later: Cannot write the output: No space left on device\n"
            assert (done.returncode, done.stderr) == (75, said)
        assert subprocess.run([*COMMAND, "run", *JOB], stderr=full, **options).returncode == 75
    assert shc.load(work.store).summary["rows"] == 200


def test_a_terminal_gets_bars_and_no_control_characters_from_the_table(work):
    work.write({"a\x1b]0;x\x07[bold]": [1.0, 2, 9]})
    ours, theirs = pty.openpty()
    line, settings = [*COMMAND, "run", *JOB], os.environ | {"TERM": "xterm", "PYTHONUTF8": "1"}
    with subprocess.Popen(line, cwd=work.folder, stdout=theirs, stderr=theirs, env=settings):
        shown = b""
        while b"Report" not in shown and b"Error" not in shown:
            shown += os.read(ours, 4096)
    assert "━" in shown.decode() and "a\\x1b]0;x\\x07[bold]" in shown.decode()
    assert b"\x1b]0;x" not in shown


def imported_by(work, *arguments):
    script = (
        "import atexit, sys; atexit.register(lambda: print(*sys.modules))\n"
        "from scalable_hc.cli import main; main()"
    )
    done = subprocess.run(
        [sys.executable, "-c", script, *arguments], cwd=work.folder, capture_output=True, text=True
    )
    return set(done.stdout.splitlines()[-1].split())


def test_commands_import_only_what_they_use(work):
    work.write(customers() | {"plan": ["a", None] * 1500})
    for arguments in (["--help"], ["run", *JOB, "-k", "0"]):
        assert not imported_by(work, *arguments) & {"numpy", "pyarrow", "dask"}
    modules = imported_by(work, "run", *JOB, "--set", "input.filter=[x0, <, 99]")
    assert shc.load(work.store).summary["rows"] == 3000
    assert not modules & {"pandas", "sklearn", "matplotlib", "dask.dataframe", "distributed"}
    assert not modules & {"duckdb", "deltalake", "pyiceberg", "obstore", "botocore", "polars"}


def test_the_first_run_says_that_it_compiles(work):
    work.write({"x": [n**0.5 for n in range(1000)]})
    settings = os.environ | {"NUMBA_CACHE_DIR": str(work.folder / "cache")}
    said = ["Compiling" in work.command("run", *JOB, env=settings, check=True).stderr for _ in "12"]
    assert said == [True, False]
    compiled = {path.name.split(".")[0] for path in (work.folder / "cache").rglob("*.nbc")}
    assert {"means", "search"} <= compiled
    assert not compiled & {"kdtree", "contraction", "divisive", "pairwise", "single", "contest"}


def test_garbage_is_collected_while_a_command_reads_rows():
    script = """
import contextlib, gc, sys
import scalable_hc as shc
from scalable_hc.cli import main
shc.cut = shc.moves = shc.history = shc.publish = lambda *_, **__: sys.exit(print(gc.isenabled()))
for line in ("cut s", "moves s --output o", "history s --id 1", "publish s run"):
    sys.argv[1:] = line.split()
    with contextlib.suppress(SystemExit):
        main()
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "True\n" * 4
