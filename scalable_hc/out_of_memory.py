"""Names the cause when the command runs out of memory."""

import ctypes
import os
import resource
import sys

from scalable_hc import limits
from scalable_hc.errors import ConfigError

# How a cap shows when it stops a library from loading, or a thread from starting.
_SIGNS_OF_A_CAP = ("shared object", "new thread", "launch worker thread", "allocate memory")
_M_ARENA_MAX = -8  # as in malloc.h


def check_address_space() -> None:
    """Refuse a cap that is too low. Under any other, have the allocators reserve little."""
    cap = limits.process_caps().get(resource.RLIMIT_AS)
    if cap is None:
        return
    if cap.size_bytes < limits.LEAST_ADDRESS_SPACE_BYTES:
        raise _out_of_memory()
    # Arrow's own allocator reserves 1 GiB at once, and the C library 64 MiB for each thread.
    os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")
    if sys.platform == "linux" and hasattr(c_library := ctypes.CDLL(None), "mallopt"):
        c_library.mallopt(_M_ARENA_MAX, 2)


def as_lack_of_memory(error: Exception) -> ConfigError | None:
    """Return the plain error to show instead, if lack of memory caused this one."""
    is_capped = bool(limits.process_caps())
    has_sign = any(sign in str(error) for sign in _SIGNS_OF_A_CAP)
    return _out_of_memory() if isinstance(error, MemoryError) or (is_capped and has_sign) else None


def _out_of_memory() -> ConfigError:
    limit = limits.memory_limit()
    if limit in limits.process_caps().values():
        wanted = max(2, round(2 * limit.size_bytes / 2**30))
        way_out = f"It counts memory that is only reserved, so allow {wanted} GiB, or lift it."
    else:
        way_out = "Give the job more, or lower engine.workers, micro.sample or micro.clusters."
    return ConfigError(f"Out of memory: {limit}. {way_out}")
