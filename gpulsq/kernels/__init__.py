"""Fused kernels. No compiler is imported until a fit is large enough to need it."""
