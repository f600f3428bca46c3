"""SIMD vectors for numba kernels, on LLVM's vector types.

numba's own vectoriser cannot keep a running minimum in registers, and gives up on short loops.
A `Lanes` value takes + - * / < <= >= & with another, or with a scalar on its right. LLVM splits one
that is wider than the processor's registers, so the same code runs with no vector extensions.
"""

from scalable_hc.native.simd.arithmetic import (
    highest,
    larger,
    magnitude,
    multiply_add,
    narrowed,
    root,
    split_exponent,
    total,
    where,
    widened,
)
from scalable_hc.native.simd.arranging import filled, packed, transposed, unpacked
from scalable_hc.native.simd.lanes import REGISTER_BYTES, TILE
from scalable_hc.native.simd.masks import all_within, bits, count_bits, trailing_zeros
from scalable_hc.native.simd.memory import (
    aligned_empty,
    aligned_zeros,
    load,
    load_fours,
    prefetch,
    store,
    store_fours,
)

__all__ = [
    "REGISTER_BYTES",
    "TILE",
    "aligned_empty",
    "aligned_zeros",
    "all_within",
    "bits",
    "count_bits",
    "filled",
    "highest",
    "larger",
    "load",
    "load_fours",
    "magnitude",
    "multiply_add",
    "narrowed",
    "packed",
    "prefetch",
    "root",
    "split_exponent",
    "store",
    "store_fours",
    "total",
    "trailing_zeros",
    "transposed",
    "unpacked",
    "where",
    "widened",
]
