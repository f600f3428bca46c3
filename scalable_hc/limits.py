"""The limits past which input is refused at once: the stated ones, and this process's memory.

Each stated limit is far above real use. docs/commands.md lists them.
"""

import ctypes
import os
import resource
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from scalable_hc.errors import ConfigError

CONFIG_BYTES = 1_000_000
CONFIG_DEPTH = 20
CONFIG_VALUES = 100_000
FEATURES = 5_000
CATEGORIES = 1_000
MICRO_CLUSTERS = 20_000
SEGMENTS = 5_000
LEVELS = 20
K_RANGE = 250
NEIGHBORS = 1_000
SMOOTHING = 100
# Warehouses take queries of about a megabyte, and PostgreSQL a few more columns than this.
SQL_CHARACTERS = 1_000_000
SQL_COLUMNS = 1_600
WORKERS = 1_024
# Larger values overflow float64 when squared, weighted and summed.
MAGNITUDE = 1e100
# The libraries and their threads reserve about this much, and abort the process if they cannot.
LEAST_ADDRESS_SPACE_BYTES = 900 << 20

_BUDGET_SHARE = 0.8
_OWN_CGROUPS = Path("/proc/self/cgroup")
_CGROUP_ROOT = Path("/sys/fs/cgroup")
_PROCESS_CAPS = {
    resource.RLIMIT_AS: "the cap on address space (ulimit -v)",
    resource.RLIMIT_DATA: "the cap on data (ulimit -d)",
}
# How a cap shows when it stops a library from loading, or a thread from starting.
_SIGNS_OF_A_CAP = ("shared object", "new thread", "launch worker thread", "allocate memory")
_M_ARENA_MAX = -8  # as in malloc.h


class MemoryLimit(NamedTuple):
    """The most memory that this process can have, and what says so."""

    size_bytes: int
    source: str

    def __str__(self) -> str:
        return f"{self.source} is {self.size_bytes / 2**30:,.1f} GiB"


def check_memory(needed_bytes: int, purpose: str, way_out: str) -> None:
    """Refuse a step that cannot fit. `purpose` leads up to the size, as in "The tree takes"."""
    budget = memory_budget_bytes()
    if needed_bytes > budget:
        raise ConfigError(
            f"{purpose} {needed_bytes / 2**30:,.1f} GiB, and {budget / 2**30:,.1f} GiB can be used "
            f"({memory_limit()}). {way_out}"
        )


def memory_budget_bytes() -> int:
    """Return the most that one step may plan to use."""
    return int(_BUDGET_SHARE * memory_limit().size_bytes)


def memory_limit() -> MemoryLimit:
    """Return the lowest of the limits on this process's memory."""
    machine_bytes = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    machine = MemoryLimit(machine_bytes, "the machine's memory")
    return min([machine, *_cgroup_limits(), *_process_caps().values()])


def _process_caps() -> dict[int, MemoryLimit]:
    """Return the caps that `ulimit` or a batch system has set, by their `resource` number."""
    caps = {}
    for kind, source in _PROCESS_CAPS.items():
        size_bytes, _ = resource.getrlimit(kind)
        if size_bytes != resource.RLIM_INFINITY:
            caps[kind] = MemoryLimit(size_bytes, source)
    return caps


def _cgroup_limits() -> Iterator[MemoryLimit]:
    """Yield the limits of this process's cgroup and of all above it, since each of them binds."""
    lines = _OWN_CGROUPS.read_text().splitlines() if _OWN_CGROUPS.exists() else []
    for line in lines:
        _, controllers, own_group = line.split(":", 2)
        if controllers == "":  # version 2
            root, name = _CGROUP_ROOT, "memory.max"
        elif "memory" in controllers.split(","):  # version 1
            root, name = _CGROUP_ROOT / "memory", "memory.limit_in_bytes"
        else:
            continue
        for group in (Path(own_group), *Path(own_group).parents):
            with suppress(OSError, ValueError):  # A container hides groups, and "max" is no limit.
                size_bytes = int((root / group.relative_to("/") / name).read_text())
                yield MemoryLimit(size_bytes, f"the memory limit of cgroup {group}")


def check_address_space() -> None:
    """Refuse a cap that is too low. Under any other, have the allocators reserve little."""
    cap = _process_caps().get(resource.RLIMIT_AS)
    if cap is None:
        return
    if cap.size_bytes < LEAST_ADDRESS_SPACE_BYTES:
        raise _out_of_memory()
    # Arrow's own allocator reserves 1 GiB at once, and the C library 64 MiB for each thread.
    os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")
    if sys.platform == "linux" and hasattr(c_library := ctypes.CDLL(None), "mallopt"):
        c_library.mallopt(_M_ARENA_MAX, 2)


def as_lack_of_memory(error: Exception) -> ConfigError | None:
    """Return the plain error to show instead, if lack of memory caused this one."""
    is_capped = bool(_process_caps())
    has_sign = any(sign in str(error) for sign in _SIGNS_OF_A_CAP)
    return _out_of_memory() if isinstance(error, MemoryError) or (is_capped and has_sign) else None


def _out_of_memory() -> ConfigError:
    limit = memory_limit()
    if limit in _process_caps().values():
        wanted = max(2, round(2 * limit.size_bytes / 2**30))
        way_out = f"It counts memory that is only reserved, so allow {wanted} GiB, or lift it."
    else:
        way_out = "Give the job more, or lower engine.workers, micro.sample or micro.clusters."
    return ConfigError(f"Out of memory: {limit}. {way_out}")
