"""CUDA kernels written in Python, and what compiles, caches and loads them."""
