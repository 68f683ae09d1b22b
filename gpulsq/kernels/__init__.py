"""Fused kernels. Nothing here is imported until a fit is large enough to need it."""
