"""Equations recorded as a tape, and the numba kernels that run any tape with its Jacobians."""
