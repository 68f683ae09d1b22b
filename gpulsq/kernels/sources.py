"""A fingerprint of all the code that is compiled into kernels, for the caches on disk."""

import hashlib
from functools import cache
from pathlib import Path

PACKAGE = Path(__file__).parent.parent
SHARED = ("core/doubled.py", "core/estimate.py", "core/solution.py", "kernels/scalar.py")


@cache
def digest(*patterns: str) -> str:
    """Of the shared scalar code and the package's files that match `patterns`."""
    paths = sorted(path for pattern in (*SHARED, *patterns) for path in PACKAGE.glob(pattern))
    return hashlib.sha256(b"".join(path.read_bytes() for path in paths)).hexdigest()[:16]
