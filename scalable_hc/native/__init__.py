"""What compiled code stands on: numba's set-up, SIMD vectors and threads."""
