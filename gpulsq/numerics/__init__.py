"""Arithmetic that knows nothing of regression: double-double, accurate sums, trees of arrays."""
