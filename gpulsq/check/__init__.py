"""Proof, on the user's own machine, that every backend gives the same answers."""
