"""All that the kernels use of Numba beyond its documented interface.

A new release of Numba may change any of this, so pyproject.toml has an upper bound on its version.
"""

import hashlib
import os
import pickle
import sys
from pathlib import Path
from typing import Any

import numba
from numba.core import caching, cgutils, serialize, types
from numba.core.ccallback import CFunc
from numba.core.codegen import get_host_cpu_features
from numba.core.compiler import CompileResult
from numba.core.compiler_lock import global_compiler_lock
from numba.core.imputils import lower_builtin, lower_cast
from numba.core.sigutils import normalize_signature
from numba.core.typeconv import Conversion
from numba.extending import register_jitable

from ...libraries.threads import hold_across_fork
from ..disk_cache import digest, read_checked, write_checked

__all__ = [
    "Conversion",
    "as_c_function",
    "cgutils",
    "compiled",
    "cpu_features",
    "inlined",
    "kernel",
    "lower_builtin",
    "lower_cast",
    "types",
]

_OPTIONS = {"error_model": "numpy", "no_rewrites": True, "_nrt": False}

# For a function that is compiled into those that call it.
compiled = register_jitable(no_cfunc_wrapper=True, **_OPTIONS)


hold_across_fork(global_compiler_lock)


def cpu_features() -> list[str]:
    """Those that Numba compiles for, such as "+avx2"."""
    chosen = numba.config.CPU_FEATURES
    return (get_host_cpu_features() if chosen is None else chosen).split(",")


def inlined(function: Any) -> Any:
    """A function of plain floats, for a kernel to call."""
    return numba.njit(function, inline="always", no_cfunc_wrapper=True, **_OPTIONS)


def kernel(function: Any) -> Any:
    """For a function that Python calls."""
    dispatcher = numba.njit(function, nogil=True, no_cfunc_wrapper=True, **_OPTIONS)
    dispatcher._cache = _DiskCache(function)
    return dispatcher


def as_c_function(function: Any, signature: Any) -> Any:
    result = CFunc(function, normalize_signature(signature), locals={}, options=dict(_OPTIONS))
    result._cache = _DiskCache(function)
    result.compile()
    return result


class _DiskCache(caching.NullCache):
    """In Numba's own folders. Its cache would raise for one that is read-only, full or damaged, and
    would watch only the function's own file."""

    def __init__(self, function: Any) -> None:
        source = function.__code__.co_filename
        self._name, self._digest = function.__name__, digest(Path(source))
        if made_from := getattr(function, "made_from", None):  # see emitter.py
            emit, fixed = made_from
            self._name = emit.__name__
            self._digest += digest(Path(emit.__code__.co_filename)) + repr(fixed)
        locators = [caching.InTreeCacheLocator, caching.UserWideCacheLocator]
        locators = [caching.UserProvidedCacheLocator] if numba.config.CACHE_DIR else locators
        self._folders = [Path(each(function, source).get_cache_path()) for each in locators]

    def load_overload(self, signature: Any, context: Any) -> Any:
        context.refresh()
        content = next(filter(None, map(read_checked, self._paths(signature, context))), None)
        return content and CompileResult._rebuild(context, *pickle.loads(content))

    def save_overload(self, signature: Any, result: Any) -> None:
        content = serialize.dumps(result._reduce())
        any(write_checked(path, content) for path in self._paths(signature, result.target_context))

    def _paths(self, signature: Any, context: Any) -> list[Path]:
        versions = numba.__version__, sys.implementation.cache_tag
        target = context.codegen().magic_tuple(), os.environ.get("GPULSQ_LANES")
        key = repr((self._digest, versions, signature, target))
        name = f"{self._name}-{hashlib.sha256(key.encode()).hexdigest()[:24]}.nbc"
        return [folder / name for folder in self._folders]
