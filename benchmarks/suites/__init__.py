"""The case tables, one suite per file."""
