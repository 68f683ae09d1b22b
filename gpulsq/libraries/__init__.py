"""The array libraries. None but NumPy is imported until the caller uses it."""

from .backend import Backend
from .linalg import Array
from .numpy import NUMPY
from .registry import (
    BACKEND_NAMES,
    BackendError,
    BackendInfo,
    any_traced,
    backend_of,
    backends,
    imported,
    load,
)
from .transfer import download, put, to_host, viewed

__all__ = [
    "BACKEND_NAMES",
    "NUMPY",
    "Array",
    "Backend",
    "BackendError",
    "BackendInfo",
    "any_traced",
    "backend_of",
    "backends",
    "download",
    "imported",
    "load",
    "put",
    "to_host",
    "viewed",
]
