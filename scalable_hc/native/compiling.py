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


def kernels(
    *, calling: Callable[..., Any] | None = None, allocating: bool = False, inline: bool = False
) -> Callable[[Function], Function]:
    """Return a decorator that compiles a function on its first call.

    Unless `allocating`, a kernel can make no array or list, and in return numba counts no
    references, which would cost an atomic operation for each array in each inner call.

    numba's cache watches only a function's own file. Where kernels call into another module,
    name one of its functions as `calling`, and that file's digest joins their names.
    """
    options = {"nogil": True, "error_model": "numpy", "_nrt": allocating, "forceinline": inline}
    source = calling and Path(inspect.getfile(inspect.unwrap(calling))).read_bytes()

    def compile_later(function: Function) -> Function:
        if source:
            function.__qualname__ += f"_{zlib.crc32(source):08x}"
        try:
            return numba.njit(cache=True, **options)(function)
        except RuntimeError:  # No cache folder can be written, as in a read-only image.
            return numba.njit(**options)(function)

    return compile_later


kernel = kernels()
allocating_kernel = kernels(allocating=True)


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
