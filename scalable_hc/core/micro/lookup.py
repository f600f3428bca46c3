"""Maps centres to leaves and leaves to segments, once for every row of the table."""

import numpy as np

from scalable_hc.native.compiling import kernel


def looked_up(table: np.ndarray, keys: np.ndarray) -> np.ndarray:
    """Return `table[keys]` for an int32 table, in a third of NumPy's time."""
    found, keys = np.empty(len(keys), np.int32), np.ascontiguousarray(keys).view()
    keys.flags.writeable = False  # One type of array to compile for.
    if not _look_up(table, keys, found):
        raise IndexError(f"a micro-cluster is not among the model's {len(table):,}")
    return found


@kernel
def _look_up(table: np.ndarray, keys: np.ndarray, found: np.ndarray) -> bool:
    for at in range(len(keys)):
        if np.uint32(keys[at]) >= len(table):
            return False
        found[at] = table[np.uint32(keys[at])]
    return True
