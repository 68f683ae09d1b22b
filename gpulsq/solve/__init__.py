"""Solve each problem by the quickest method that is accurate enough for it."""
