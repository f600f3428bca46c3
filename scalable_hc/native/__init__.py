"""What compiled code stands on: numba's set-up, SIMD vectors, threads, and columns as lanes."""
