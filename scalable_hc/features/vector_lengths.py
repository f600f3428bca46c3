"""The length of a vector, which stands for it in profiles."""

import numpy as np

from scalable_hc.features.scaling import Scaling
from scalable_hc.native.compiling import kernel


def bounds_of(scalings: tuple[Scaling, ...]) -> np.ndarray:
    """Return (2, components): the lowest and the highest value of each that is not wild."""
    return np.array([[s.low for s in scalings], [s.high for s in scalings]])


def vector_lengths(block: np.ndarray, bounds: np.ndarray) -> np.ndarray:
    """Return each row's length, from a block (components, rows); NaN if one is missing or wild."""
    vectors = np.ascontiguousarray(block.T)
    lengths = np.sqrt(np.einsum("ij,ij->i", vectors, vectors), dtype=np.float64)
    # Squares that overflow or vanish in float32 are summed again.
    unsure = ~((lengths > 1e-15) & (lengths < np.inf))
    lengths[unsure] = np.linalg.norm(vectors[unsure].astype(np.float64).clip(-1e150, 1e150), axis=1)
    vectors.flags.writeable = False  # Or the kernel would be compiled for both sorts.
    _blank_wild_rows(vectors, bounds[0], bounds[1], lengths)
    return lengths


@kernel
def _blank_wild_rows(
    vectors: np.ndarray, low: np.ndarray, high: np.ndarray, lengths: np.ndarray
) -> None:
    for row in range(len(vectors)):
        values, n_tame = vectors[row], 0
        for at in range(len(values)):
            n_tame += (values[at] >= low[at]) & (values[at] <= high[at])
        if n_tame < len(values):
            lengths[row] = np.nan
