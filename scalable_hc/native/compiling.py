"""How every numba kernel is compiled: on its first call, serial, free of the GIL, and cached.

`kernel` is the usual decorator. It can make no array or list, and in return numba counts no
references, which would cost an atomic operation for each array in each inner call.
`allocating_kernel` can make arrays.

An `inner_kernel` is for other kernels to call, and compiles in about half the time. `inlined` is
an inner kernel that is always merged into its callers.
"""

import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

from scalable_hc.native.numba_internals import compile_into_callers, compile_later

__all__ = ["allocating_kernel", "inlined", "inner_kernel", "kernel"]


def _digest_of_kernel_sources() -> str:
    """Return a digest of every file that uses this package of compiled code.

    A kernel's machine code holds that of the kernels it calls, so an edit to any of these files
    outdates them all. A constant that a kernel reads must be defined in one of them too.
    """
    digest = hashlib.sha256()
    for path in sorted(Path(__file__).parents[1].rglob("*.py")):
        source = path.read_bytes()
        if path.parent.name == "native" or b"scalable_hc.native" in source:
            digest.update(source)
    return digest.hexdigest()[:16]


_SOURCES = _digest_of_kernel_sources()


def kernel[Function: Callable[..., Any]](function: Function) -> Function:
    return compile_later(function, _SOURCES)


def inner_kernel[Function: Callable[..., Any]](function: Function) -> Function:
    return compile_into_callers(function, inline=False)


def inlined[Function: Callable[..., Any]](function: Function) -> Function:
    return compile_into_callers(function, inline=True)


def allocating_kernel[Function: Callable[..., Any]](function: Function) -> Function:
    return compile_later(function, _SOURCES, allocating=True)
