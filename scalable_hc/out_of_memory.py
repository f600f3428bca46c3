"""Names the cause when the command runs out of memory."""

import resource

from scalable_hc import limits
from scalable_hc.errors import ConfigError

# How a cap shows when it stops a library from loading, or a thread from starting.
_SIGNS_OF_A_CAP = ("shared object", "new thread", "launch worker thread", "allocate memory")


def check_address_space() -> None:
    cap = limits.process_caps().get(resource.RLIMIT_AS)
    if cap and cap.size_bytes < limits.LEAST_ADDRESS_SPACE_BYTES:
        raise _out_of_memory()


def as_lack_of_memory(error: Exception) -> ConfigError | None:
    """Return the plain error to show instead, if lack of memory caused this one."""
    is_capped = bool(limits.process_caps())
    has_sign = any(sign in str(error) for sign in _SIGNS_OF_A_CAP)
    return _out_of_memory() if isinstance(error, MemoryError) or (is_capped and has_sign) else None


def _out_of_memory() -> ConfigError:
    limit = limits.memory_limit()
    if limit in limits.process_caps().values():
        way_out = "It counts memory that is only reserved, so allow 2 GiB or more, or lift it."
    else:
        way_out = "Give the job more, or lower engine.workers, micro.sample or micro.clusters."
    return ConfigError(f"Out of memory: {limit}. {way_out}")
