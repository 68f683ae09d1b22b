"""The logic of one problem, as scalar functions for all the kernels.

numerics/scalar.py has the rules that they keep. `sums` is packed as `packed_size` describes.
"""
