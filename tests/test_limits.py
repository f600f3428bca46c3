import resource
import subprocess
import sys

import pytest

from scalable_hc import limits
from tests.helpers import customers

GIB = 2**30
NO_LIMIT_V1 = 2**63 - 4096


@pytest.mark.parametrize(
    ("own", "sizes", "binding"),
    [
        ("0::/a/b", {"a/memory.max": GIB, "a/b/memory.max": "max"}, "/a"),
        ("0::/a/b", {"memory.max": 2 * GIB, "a/b/memory.max": GIB, "c/memory.max": 1}, "/a/b"),
        ("0::/hidden/by/the/container", {"memory.max": GIB}, "/"),
        (
            "5:cpu:/c\n4:blkio,memory:/a:1\n0::/",
            {"memory/memory.limit_in_bytes": NO_LIMIT_V1, "memory/a:1/memory.limit_in_bytes": GIB},
            "/a:1",
        ),
    ],
)
def test_the_lowest_limit_of_nested_cgroups_binds(tmp_path, monkeypatch, own, sizes, binding):
    for name, content in (sizes | {"own": own}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{content}\n")
    monkeypatch.setattr(limits, "_OWN_CGROUPS", tmp_path / "own")
    monkeypatch.setattr(limits, "_CGROUP_ROOT", tmp_path)
    assert str(limits.memory_limit()) == f"the memory limit of cgroup {binding} is 1.0 GiB"
    assert limits.memory_budget_bytes() == int(0.8 * GIB)


def under_cap(work, megabytes, *settings):
    def cap():
        resource.setrlimit(resource.RLIMIT_AS, (megabytes << 20,) * 2)

    job = ["--input", "table", "--output", "store", *(f"--set={setting}" for setting in settings)]
    return work.command("run", *job, preexec_fn=cap, timeout=120)


@pytest.mark.parametrize("megabytes", [150, 300, 600])
def test_a_cap_too_low_to_start_is_named(work, megabytes):
    work.write(customers(100))
    done = under_cap(work, megabytes)
    assert (done.returncode, "Traceback" in done.stderr) == (2, False)
    assert "Out of memory: the cap on address space (ulimit -v)" in done.stderr


def test_a_tree_too_large_for_the_cap_is_refused_by_its_name(work):
    work.write(customers(40_000))
    done = under_cap(work, 4096, "micro.clusters=rows", "tree.linkage=average", "engine.workers=1")
    assert done.returncode == 2
    assert "3.2 GiB can be used (the cap on address space (ulimit -v) is 4.0 GiB)" in done.stderr


def test_under_a_cap_arrow_takes_the_allocator_that_reserves_little(work):
    script = """
import atexit, resource, sys
from scalable_hc.cli import main
resource.setrlimit(resource.RLIMIT_AS, (4 << 30, 4 << 30))
atexit.register(lambda: print(sys.modules["pyarrow"].default_memory_pool().backend_name))
main()
"""
    line = [sys.executable, "-c", script, "cut", "nowhere", "-k", "2"]
    assert subprocess.run(line, cwd=work.folder, capture_output=True).stdout == b"system\n"
