"""Numba kernels on all the CPU's cores."""
