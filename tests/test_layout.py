import ast
import sys
from graphlib import TopologicalSorter

from tests.helpers import ROOT

# Imports point down this list, never up.
LAYERS = """
    __main__ cli terminal estimator hierarchy commands passes result report store describe checks
    identity model columns tables files engine config arrays cluster native limits wording errors
    __version__
""".split()  # noqa: SIM905
MODULES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): ast.parse(
        path.read_text("utf-8")
    )
    for path in (ROOT / "scalable_hc").rglob("*.py")
}


def imports():
    for path in (ROOT / "scalable_hc").rglob("*.py"):
        layer = path.relative_to(ROOT).with_suffix("").parts[1]
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            if isinstance(node, ast.ImportFrom | ast.Import) and layer != "__init__":
                prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
                yield from ((layer, (prefix + name.name).split(".")) for name in node.names)


def test_imports_point_down():
    ours = {(layer, n[1]) for layer, n in imports() if n[0] == "scalable_hc" and n[1:]}
    assert [pair for pair in ours if LAYERS.index(pair[0]) > LAYERS.index(pair[1])] == []


def test_only_the_engine_imports_dask():
    assert {layer for layer, name in imports() if name[0] in ("dask", "distributed")} == {"engine"}


def test_the_clustering_code_knows_only_arrays():
    names = [name for layer, name in imports() if layer in ("cluster", "native")]
    ours = {name[1] for name in names if name[0] == "scalable_hc"}
    libraries = {name[0] for name in names} - {"scalable_hc", *sys.stdlib_module_names}
    assert ours <= {"cluster", "native", "limits", "errors"}
    assert libraries <= {"numpy", "numba", "llvmlite", "scipy", "threadpoolctl"}


def test_no_module_needs_itself_to_be_imported():
    needs = {name: set() for name in MODULES}
    for name, module in MODULES.items():
        for node in module.body:
            if isinstance(node, ast.ImportFrom) and node.module in MODULES:
                imported = (f"{node.module}.{alias.name}" for alias in node.names)
                needs[name] |= {one if one in MODULES else node.module for one in imported}
    assert set(TopologicalSorter(needs).static_order()) == set(MODULES)  # A circle raises.


def test_each_folder_and_file_states_its_idea():
    silent = [name for name, module in MODULES.items() if not ast.get_docstring(module)]
    assert silent == ["scalable_hc.__main__"]
