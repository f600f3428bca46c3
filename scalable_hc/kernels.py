"""How every numba kernel is compiled: serial, free of the GIL, and cached on disk."""

import inspect
import logging
import zlib
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

import numba
from numba.core import event

Function = TypeVar("Function", bound=Callable[..., Any])


def kernel(function: Function) -> Function:
    """Compile `function` on its first call. Division by zero follows NumPy."""
    options = {"nogil": True, "error_model": "numpy"}
    try:
        return numba.njit(cache=True, **options)(function)
    except RuntimeError:  # No cache folder can be written, as in a read-only image.
        return numba.njit(**options)(function)


def kernel_calling(callee: Callable[..., Any]) -> Callable[[Function], Function]:
    """Like `kernel`, for a function that calls kernels from the module of `callee`.

    numba's cache watches only a function's own file, so the other file's digest joins its name.
    """
    digest = zlib.crc32(Path(inspect.getfile(inspect.unwrap(callee))).read_bytes())

    def compile_(function: Function) -> Function:
        function.__qualname__ += f"_{digest:08x}"
        return kernel(function)

    return compile_


@cache
def _announce_compiling() -> None:
    logging.getLogger(__name__).info("Compiling kernels for this machine; later runs skip this.")


class _CompileListener(event.Listener):
    def on_start(self, compiling: Any) -> None:
        if compiling.data["dispatcher"].py_func.__module__.startswith(__package__):
            _announce_compiling()

    def on_end(self, compiling: Any) -> None:
        pass


event.register("numba:compile", _CompileListener())
