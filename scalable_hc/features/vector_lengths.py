"""The length of a vector, which stands for it in profiles."""

import numpy as np

from scalable_hc.native.scaler import Scaling


def bounds_of(scalings: tuple[Scaling, ...]) -> np.ndarray:
    """Return (2, components): the lowest and the highest value of each that is not wild."""
    return np.array([[s.low for s in scalings], [s.high for s in scalings]])


def vector_lengths(block: np.ndarray, bounds: np.ndarray) -> np.ndarray:
    """Return each row's length, from a block (components, rows); NaN if one is missing or wild."""
    vectors = np.ascontiguousarray(block.T)
    with np.errstate(over="ignore", invalid="ignore"):
        lengths = np.sqrt(np.vecdot(vectors, vectors), dtype=np.float64)
    # Squares that overflow or vanish in float32 are summed again.
    unsure = ~((lengths > 1e-15) & (lengths < np.inf))
    lengths[unsure] = np.linalg.norm(vectors[unsure].astype(np.float64).clip(-1e150, 1e150), axis=1)
    # No component is longer than its vector, so short vectors need no look.
    low, high = bounds
    suspects = np.flatnonzero(~(lengths * 1.001 < min(-low.max(), high.min())))
    is_tame = (vectors[suspects] >= low) & (vectors[suspects] <= high)
    lengths[suspects[~is_tame.all(axis=1)]] = np.nan
    return lengths
