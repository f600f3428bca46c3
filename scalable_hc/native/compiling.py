"""How every numba kernel is compiled: on its first call, serial, free of the GIL, and cached.

`kernel` is the usual decorator. It can make no array or list, and in return numba counts no
references, which would cost an atomic operation for each array in each inner call.
`allocating_kernel` can make arrays.

An `inner_kernel` is for other kernels to call, and compiles in about half the time. `inlined` is
an inner kernel that is always merged into its callers.

Every use of numba's private interfaces is here: its cache, compiler and calling convention.
"""

import hashlib
import logging
import pickle
import sys
import uuid
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from typing import Any

import llvmlite.binding as llvm
import numba
from numba.core.caching import FunctionCache
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler
from numba.core.registry import cpu_target
from numba.core.runtime import rtsys
from numba.core.serialize import dumps
from numba.extending import register_jitable

_CHECKSUM_BYTES = 32
_OPTIONS = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}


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
    return _compile_later(function, allocating=False)


def inner_kernel[Function: Callable[..., Any]](function: Function) -> Function:
    return _compile_into_callers(function, inline=False)


def inlined[Function: Callable[..., Any]](function: Function) -> Function:
    return _compile_into_callers(function, inline=True)


def allocating_kernel[Function: Callable[..., Any]](function: Function) -> Function:
    return _compile_later(function, allocating=True)


def _compile_later(function: Callable[..., Any], allocating: bool) -> Any:
    """Return `function` as a kernel, cached for as long as `_SOURCES` stays the same."""
    dispatcher = numba.njit(**_OPTIONS, _nrt=allocating)(function)
    with suppress(RuntimeError):  # No cache folder can be written, as in a read-only image.
        dispatcher._cache = _KernelCache(function)
    return dispatcher


def _compile_into_callers(function: Callable[..., Any], inline: bool) -> Any:
    """Return `function` for use in kernels, with which it is cached. Python calls it uncompiled."""
    options = {"_nrt": False, "forceinline": inline, "pipeline_class": _InnerCompiler}
    return register_jitable(**_OPTIONS, **options)(function)


class _InnerCompiler(Compiler):
    def compile_extra(self, function: Callable[..., Any]) -> Any:
        self.state.library = _InnerCode(self.state.targetctx.codegen(), function.__qualname__)
        return super().compile_extra(function)


class _InnerCode(JITCodeLibrary):
    """Each caller optimises a copy of an inner kernel, and makes machine code of that.

    numba would do both for the original too, which nothing runs: a fifth of all the compiling.
    """

    _final_module: Any

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True
        self._get_module_for_linking()  # It keeps this for the callers.
        # Of the original, numba needs only the variables in which it notes its environments.
        names = [one.name for one in self._final_module.global_variables if "NumbaEnv" in one.name]
        variables = "".join(f'@"{name}" = common global ptr null\n' for name in names)
        self._final_module = llvm.parse_assembly(variables)
        super()._finalize_final_module()


class _KernelCache(FunctionCache):
    """numba's cache in numba's folder, with our own files in place of its index."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        name = f"{function.__module__.rpartition('.')[2]}.{function.__name__}"
        self._cache_file = _KernelFiles(Path(self.cache_path), name)

    def load_overload(self, signature: Any, context: Any) -> Any:
        """Load a kernel and nothing else.

        numba would first import all that it needs for compiling, SciPy's linear algebra included,
        which takes a third of a second. Where a kernel is missing, the compiler does so itself.
        """
        saved = self._cache_file.load(self._index_key(signature, context.codegen()))
        if saved is None:
            return None
        # Parsing the bitcode is half of the loading, and only a kernel's compiled callers need it.
        (name, kind, (machine_code, bitcode)), description, *rest = saved
        context.codegen()._engine._defined_symbols.add(description.llvm_cpython_wrapper_name)
        library = name, kind, (machine_code, llvm.parse_assembly("").as_bitcode())
        loaded = self._impl.rebuild(context, (library, description, *rest))
        loaded.library._get_module_for_linking = cache(partial(llvm.parse_bitcode, bitcode))
        return loaded


class _KernelFiles:
    """The compiled forms of one kernel, a file for each.

    numba numbers its files through a shared index, so two processor types that compile at once
    can take the same number and then load each other's code. Here a file's name says what it holds.
    """

    def __init__(self, folder: Path, name: str) -> None:
        self._folder = folder
        self._name = name
        self._ending = f".{_SOURCES}.nbc"

    def load(self, key: Any) -> Any:
        """Return what was saved under `key`, or None if that is missing or damaged."""
        with suppress(OSError):
            content = self._path(key).read_bytes()
            checksum, payload = content[:_CHECKSUM_BYTES], content[_CHECKSUM_BYTES:]
            if checksum == hashlib.sha256(payload).digest():
                if b"NRT_" in payload:  # It calls numba's memory runtime, which is slow to set up.
                    rtsys.initialize(cpu_target.target_context)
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


def processor_features() -> list[str]:
    """Return the features that numba compiles for, such as "+avx2"."""
    _triple, _name, features = cpu_target.target_context.codegen().magic_tuple()
    return features.split(",")


def pass_on_python_error(context: Any, builder: Any) -> None:
    """Emit a return from the kernel that raises the error which Python's C interface has set."""
    context.call_conv.return_exc(builder)
