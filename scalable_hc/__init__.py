"""Hierarchical clustering for tables far too big for it.

The public names are imported on first use, so that the command starts quickly.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__version__ = "0.4.0"

_HOMES = {
    "ConfigError": "errors",
    "Explanation": "model.explaining",
    "HeldBack": "errors",
    "HierarchicalClustering": "estimator",
    "InputError": "errors",
    "Model": "model",
    "Run": "result",
    "ScalableHCError": "errors",
    "StoreError": "errors",
    "TryAgain": "errors",
    "cut": "commands.reshape",
    "history": "commands.history",
    "edit": "commands.reshape",
    "explain": "commands.explain",
    "linkage": "hierarchy",
    "load": "result",
    "moves": "commands.moves",
    "predict": "commands.predict",
    "profile": "commands.profile",
    "publish": "commands.publish",
    "run": "commands.run",
    "runs": "result",
    "update": "commands.update",
}

if TYPE_CHECKING:
    from scalable_hc.commands.explain import explain as explain
    from scalable_hc.commands.history import history as history
    from scalable_hc.commands.moves import moves as moves
    from scalable_hc.commands.predict import predict as predict
    from scalable_hc.commands.profile import profile as profile
    from scalable_hc.commands.publish import publish as publish
    from scalable_hc.commands.reshape import cut as cut
    from scalable_hc.commands.reshape import edit as edit
    from scalable_hc.commands.run import run as run
    from scalable_hc.commands.update import update as update
    from scalable_hc.errors import ConfigError as ConfigError
    from scalable_hc.errors import HeldBack as HeldBack
    from scalable_hc.errors import InputError as InputError
    from scalable_hc.errors import ScalableHCError as ScalableHCError
    from scalable_hc.errors import StoreError as StoreError
    from scalable_hc.errors import TryAgain as TryAgain
    from scalable_hc.estimator import HierarchicalClustering as HierarchicalClustering
    from scalable_hc.hierarchy import linkage as linkage
    from scalable_hc.model import Model as Model
    from scalable_hc.model.explaining import Explanation as Explanation
    from scalable_hc.result import Run as Run
    from scalable_hc.result import load as load
    from scalable_hc.result import runs as runs
else:
    # Hidden from type checkers, which would otherwise accept any name.
    __all__ = list(_HOMES)

    def __getattr__(name: str) -> Any:
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*_HOMES, "__version__"]
