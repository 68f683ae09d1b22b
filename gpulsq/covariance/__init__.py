"""Robust covariances, from a second pass over the rows."""
