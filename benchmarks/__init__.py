"""Time gpulsq beside its peers: `python -m benchmarks --help`."""
