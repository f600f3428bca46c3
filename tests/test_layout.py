import ast
import sys

from tests.helpers import ROOT

# Imports point down this list, never up.
LAYERS = [
    *(
        "__main__",
        "cli",
        "out_of_memory",
        "terminal",
        "estimator",
        "hierarchy",
        "commands",
    ),
    *("passes", "result", "report", "store", "describe", "checks", "identity"),
    *("model", "features", "sources"),
    *("engine", "config", "arrays", "core", "native", "limits", "wording", "errors", "__version__"),
]
# These parts of core/ know tables, and so stand higher than the rest of it.
MODEL = ("model", "lineage", "input_shape", "sql")


def layer_of(name):
    """Return the layer of a dotted name inside the package, given as its parts."""
    return "model" if name[1] == "core" and set(name[2:3]) & set(MODEL) else name[1]


def imports():
    for path in (ROOT / "scalable_hc").rglob("*.py"):
        layer = layer_of(path.relative_to(ROOT).with_suffix("").parts)
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            if isinstance(node, ast.ImportFrom | ast.Import) and layer != "__init__":
                prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
                yield from ((layer, (prefix + name.name).split(".")) for name in node.names)


def test_imports_point_down():
    ours = {(layer, layer_of(n)) for layer, n in imports() if n[0] == "scalable_hc" and n[1:]}
    assert [pair for pair in ours if LAYERS.index(pair[0]) > LAYERS.index(pair[1])] == []


def test_only_the_engine_imports_dask():
    assert {layer for layer, name in imports() if name[0] in ("dask", "distributed")} == {"engine"}


def test_the_clustering_code_knows_only_arrays():
    names = [name for layer, name in imports() if layer in ("core", "native")]
    ours = {layer_of(name) for name in names if name[0] == "scalable_hc"}
    libraries = {name[0] for name in names} - {"scalable_hc", *sys.stdlib_module_names}
    assert ours <= {"core", "native", "limits", "errors"}
    assert libraries <= {"numpy", "numba", "llvmlite", "scipy", "threadpoolctl"}
