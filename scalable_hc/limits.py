"""The stated limits. Each is far above real use, and input past one is refused at once."""

import os
from pathlib import Path

CONFIG_BYTES = 1_000_000
CONFIG_DEPTH = 20
CONFIG_VALUES = 100_000
FEATURES = 5_000
CATEGORIES = 1_000
MICRO_CLUSTERS = 20_000
SEGMENTS = 5_000
LEVELS = 20
K_RANGE = 100
NEIGHBORS = 1_000
WORKERS = 1_024
# Larger values overflow float64 when squared, weighted and summed.
MAGNITUDE = 1e100

_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def memory_budget_bytes() -> int:
    """Return the most that one step may plan to use: 80% of the machine or the container."""
    sizes = [os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")]
    for path in map(Path, _CONTAINER_LIMITS):
        if path.exists() and (text := path.read_text().strip()).isdigit():
            sizes.append(int(text))
    return int(0.8 * min(sizes))
