"""k-means on a GPU. Numba compiles the kernels, and CuPy holds the arrays and launches them."""
