"""The kernel cache, on a copy of the package with two small kernels of its own."""

import ast
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.helpers import ROOT

INNER = """
from scalable_hc.native.compiling import kernel

@kernel
def step():
    return {step}
"""
OUTER = """
from scalable_hc.inner import step
from scalable_hc.native.compiling import kernel

@kernel
def advanced(number):
    return number + step()
"""
CALL = """
from scalable_hc.outer import advanced
print(advanced(10), "cached" if advanced.stats.cache_hits else "compiled")
"""


@pytest.fixture
def package(tmp_path):
    package = tmp_path / "scalable_hc"
    no_caches = shutil.ignore_patterns("__pycache__")
    shutil.copytree(ROOT / "scalable_hc/native", package / "native", ignore=no_caches)
    (package / "__init__.py").touch()
    (package / "inner.py").write_text(INNER.format(step=1))
    (package / "outer.py").write_text(OUTER)
    return package


def run(package, script=CALL, **settings):
    settings |= {"NUMBA_CACHE_DIR": str(package.parent / "cache"), "PYTHONPATH": ""}
    command = [sys.executable, "-B", "-c", script]
    return subprocess.check_output(
        command, cwd=package.parent, env=os.environ | settings, text=True
    ).strip()


def cache_files(package):
    return set((package.parent / "cache").rglob("*.nb?"))


def test_an_edit_to_a_called_kernel_replaces_the_cache(package):
    assert run(package) == "11 compiled"
    (package / "plain.py").write_text("# No kernel here.")
    assert run(package) == "11 cached"
    before = cache_files(package)
    (package / "inner.py").write_text(INNER.format(step=2))
    assert run(package) == "12 compiled"
    assert len(cache_files(package)) == len(before)
    assert not cache_files(package) & before


def test_loading_a_kernel_does_not_import_the_compiler_s_libraries(package):
    run(package)
    script = CALL + "import sys; print('scipy.linalg' in sys.modules)"
    assert run(package, script).split() == ["11", "cached", "False"]


def test_a_cached_kernel_can_allocate(package):
    source = OUTER.replace("kernel", "allocating_kernel")
    (package / "outer.py").write_text(source.replace("number + step()", "len([step()] * number)"))
    assert [run(package), run(package)] == ["10 compiled", "10 cached"]


def test_damaged_files_are_compiled_again(package):
    run(package)
    emptied, halved = sorted(cache_files(package))
    emptied.write_bytes(b"")
    halved.write_bytes(halved.read_bytes()[:1000])
    assert run(package) == "11 compiled"
    assert run(package) == "11 cached"


def test_processor_types_share_no_file(package):
    run(package)
    contents = {path: path.read_bytes() for path in cache_files(package)}
    assert run(package, NUMBA_CPU_NAME="generic") == "11 compiled"
    assert len(cache_files(package)) == 2 * len(contents)
    assert {path: path.read_bytes() for path in contents} == contents


def test_other_compiled_code_is_left_alone(package):
    script = """
from numba import int64
from numba.experimental import jitclass

@jitclass([("count", int64)])
class Counter:
    def __init__(self, count):
        self.count = count

print(Counter(3).count)
"""
    assert run(package, CALL + script).split() == ["11", "compiled", "3"]


def test_kernels_read_no_constant_from_a_file_outside_the_digest():
    outside = []
    for path in (ROOT / "scalable_hc").rglob("*.py"):
        module = ast.parse(path.read_text("utf-8"))
        imported = names_from_plain_files(module)
        for function in filter(is_kernel, module.body):
            nodes = (node for statement in function.body for node in ast.walk(statement))
            names = {node.id for node in nodes if isinstance(node, ast.Name)}
            outside += [(path.name, name) for name in names & imported]
    assert outside == []


def is_kernel(node):
    decorators = {ast.unparse(name) for name in getattr(node, "decorator_list", [])}
    return bool(decorators & {"kernel", "inner_kernel", "inlined", "allocating_kernel"})


def names_from_plain_files(module):
    names = set()
    for node in module.body:
        if isinstance(node, ast.ImportFrom) and node.module.startswith("scalable_hc."):
            home = ROOT.joinpath(*node.module.split("."))
            for name in node.names:
                places = [home / name.name, home / "__init__", home]
                source = next(filter(Path.exists, (place.with_suffix(".py") for place in places)))
                if "scalable_hc.native" not in source.read_text("utf-8"):
                    names.add(name.asname or name.name)
    return names
