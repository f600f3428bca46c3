import ast
import sys

from tests.helpers import ROOT

# Imports point down this list, never up.
LAYERS = [
    *(
        "__main__",
        "cli",
        "terminal",
        "estimator",
        "hierarchy",
        "commands",
    ),
    *("passes", "result", "report", "store", "describe", "checks", "identity"),
    *("model", "columns", "tables", "files"),
    *(
        "engine",
        "config",
        "arrays",
        "cluster",
        "native",
        "limits",
        "wording",
        "errors",
        "__version__",
    ),
]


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
