"""The ways to solve, one to a file. solve/policy.py lists them."""
