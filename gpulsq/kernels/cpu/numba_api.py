"""All that the kernels use of Numba beyond its documented interface.

A new release of Numba may change any of this, so pyproject.toml has an upper bound on its version.
"""

from pathlib import Path
from typing import Any

import numba
from numba.core import cgutils, types
from numba.core.imputils import lower_builtin, lower_cast
from numba.core.typeconv import Conversion
from numba.extending import register_jitable

from ..cache_key import digest

__all__ = [
    "Conversion",
    "as_c_function",
    "cgutils",
    "compiled",
    "kernel",
    "lower_builtin",
    "lower_cast",
    "types",
]

_OPTIONS = {"error_model": "numpy", "no_rewrites": True, "_nrt": False}

# For a function that is compiled into those that call it.
compiled = register_jitable(no_cfunc_wrapper=True, **_OPTIONS)


def kernel(function: Any) -> Any:
    """For a function that Python calls."""
    return numba.njit(_keyed(function), nogil=True, no_cfunc_wrapper=True, cache=True, **_OPTIONS)


def as_c_function(function: Any, signature: Any) -> Any:
    return numba.cfunc(signature, cache=True, **_OPTIONS)(_keyed(function))


def _keyed(function: Any) -> Any:
    """Numba's cache watches only a function's own file, so its name carries the others."""
    function.__qualname__ = f"{function.__name__}_{digest(Path(function.__code__.co_filename))}"
    return function
