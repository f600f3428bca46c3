import ast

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
    *("core", "features", "sources"),
    *("engine", "config", "arrays", "native", "limits", "wording", "errors", "__version__"),
]


def imports():
    for path in (ROOT / "scalable_hc").rglob("*.py"):
        layer = path.relative_to(ROOT).with_suffix("").parts[1]
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            if isinstance(node, ast.ImportFrom | ast.Import) and layer != "__init__":
                prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
                yield from ((layer, (prefix + name.name).split(".")) for name in node.names)


def test_imports_point_down():
    ours = {(layer, name[1]) for layer, name in imports() if name[0] == "scalable_hc" and name[1:]}
    assert [pair for pair in ours if LAYERS.index(pair[0]) > LAYERS.index(pair[1])] == []


def test_only_the_engine_imports_dask():
    assert {layer for layer, name in imports() if name[0] in ("dask", "distributed")} == {"engine"}
