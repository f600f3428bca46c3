"""Every use of numba's private interfaces: its cache, options, target and calling convention."""

import hashlib
import logging
import pickle
import sys
import uuid
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import numba
from numba.core.caching import FunctionCache
from numba.core.registry import cpu_target
from numba.core.runtime import rtsys
from numba.core.serialize import dumps
from numba.extending import register_jitable

_CHECKSUM_BYTES = 32
_OPTIONS = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}


def processor_features() -> list[str]:
    """Return the features that numba compiles for, such as "+avx2"."""
    _triple, _name, features = cpu_target.target_context.codegen().magic_tuple()
    return features.split(",")


def compile_later(function: Callable[..., Any], sources: str, *, allocating: bool = False) -> Any:
    """Return `function` as a kernel, cached for as long as the digest `sources` stays the same."""
    dispatcher = numba.njit(**_OPTIONS, _nrt=allocating)(function)
    with suppress(RuntimeError):  # No cache folder can be written, as in a read-only image.
        dispatcher._cache = _KernelCache(function, sources)
    return dispatcher


def compile_into_callers(function: Callable[..., Any], inline: bool) -> Any:
    """Return `function` for use in kernels, with which it is cached. Python calls it uncompiled."""
    return register_jitable(**_OPTIONS, _nrt=False, forceinline=inline)(function)


def pass_on_python_error(context: Any, builder: Any) -> None:
    """Emit a return from the kernel that raises the error which Python's C interface has set."""
    context.call_conv.return_exc(builder)


class _KernelCache(FunctionCache):
    """numba's cache in numba's folder, with our own files in place of its index."""

    def __init__(self, function: Callable[..., Any], sources: str) -> None:
        super().__init__(function)
        name = f"{function.__module__.rpartition('.')[2]}.{function.__name__}"
        self._cache_file = _KernelFiles(Path(self.cache_path), name, sources)

    def load_overload(self, signature: Any, context: Any) -> Any:
        """Load a kernel with numba's memory runtime alone.

        numba would first import all that it needs for compiling, SciPy's linear algebra included,
        which takes a third of a second. Where a kernel is missing, the compiler does so itself.
        """
        rtsys.initialize(context)
        return self._load_overload(signature, context)


class _KernelFiles:
    """The compiled forms of one kernel, a file for each.

    numba numbers its files through a shared index, so two processor types that compile at once
    can take the same number and then load each other's code. Here a file's name says what it holds.
    """

    def __init__(self, folder: Path, name: str, sources: str) -> None:
        self._folder = folder
        self._name = name
        self._ending = f".{sources}.nbc"

    def load(self, key: Any) -> Any:
        """Return what was saved under `key`, or None if that is missing or damaged."""
        with suppress(OSError):
            content = self._path(key).read_bytes()
            checksum, payload = content[:_CHECKSUM_BYTES], content[_CHECKSUM_BYTES:]
            if checksum == hashlib.sha256(payload).digest():
                return pickle.loads(payload)
        _announce_compiling()
        return None

    def save(self, key: Any, compiled: Any) -> None:
        payload = dumps(compiled)
        unfinished = self._folder / f"{uuid.uuid4().hex}{self._ending}"
        with suppress(OSError):  # A full disk only costs the next run its compiling.
            self._remove_outdated()
            try:
                unfinished.write_bytes(hashlib.sha256(payload).digest() + payload)
                unfinished.replace(self._path(key))
            finally:
                unfinished.unlink(missing_ok=True)

    def _path(self, key: Any) -> Path:
        """numba's key holds the argument types, the processor's type and the bytecode."""
        variant = repr((key, numba.__version__, sys.implementation.cache_tag))
        digest = hashlib.sha256(variant.encode()).hexdigest()[:16]
        return self._folder / f"{self._name}.{digest}{self._ending}"

    def _remove_outdated(self) -> None:
        """numba keeps a cache folder for each source folder, so all files here are ours."""
        for path in self._folder.glob("*.nb[ci]"):
            if not path.name.endswith(self._ending):
                path.unlink(missing_ok=True)


@cache
def _announce_compiling() -> None:
    logging.getLogger(__name__).info("Compiling kernels for this machine; later runs skip this.")
