"""Building blocks of the numba kernels: compilation, SIMD, CSR matrices and hash tables."""
