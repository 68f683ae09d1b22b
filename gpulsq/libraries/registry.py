"""Which array libraries there are, and which one an array belongs to."""

import importlib
import sys
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from .backend import Backend
from .linalg import Array
from .numpy import NUMPY

_INSTALL = {
    "cupy": 'run `pip install ".[cuda13]"` in the gpulsq checkout (cuda12 for a CUDA 12 driver)',
    "jax": 'run `pip install ".[jax]"` in the gpulsq checkout, or `pip install jax`',
}
BACKEND_NAMES = ("numpy", *_INSTALL)
_BY_ARRAY_TYPE: dict[type, Backend] = {np.ndarray: NUMPY}


class BackendError(ImportError, RuntimeError):
    """A backend or engine that was asked for cannot run here."""


class BackendInfo(NamedTuple):
    """Whether a backend can run here: on which `device`, or the `reason` why not."""

    usable: bool
    device: str | None
    reason: str | None = None

    def __bool__(self) -> bool:
        return self.usable


def backends() -> dict[str, BackendInfo]:
    """What is installed and usable here, on which device, and if not, why."""
    found = {}
    for name in BACKEND_NAMES:
        try:
            found[name] = BackendInfo(True, load(name).describe_device())
        except BackendError as error:
            found[name] = BackendInfo(False, None, str(error))
    return found


def load(name: str) -> Backend:
    """The backend called `name`, ready to compute."""
    if name == "numpy":
        return NUMPY
    try:
        library = __import__(name)
    except ImportError as error:
        raise BackendError(
            f"backend={name!r} cannot be imported ({error}). To install it, {_INSTALL[name]}."
        ) from error
    try:
        library.cuda.runtime.getDevice() if name == "cupy" else library.devices()
    except RuntimeError as error:
        raise BackendError(
            f"backend={name!r} is installed but has no usable device ({error}). "
            'Check the driver, or pass backend="numpy".'
        ) from error
    return getattr(module_for(name), name.upper())


def imported(name: str) -> Any:
    """The module if the caller uses it, once any other thread has finished importing it."""
    return sys.modules.get(name) and __import__(name)


def backend_of(array: Array) -> Backend:
    if backend := _BY_ARRAY_TYPE.get(type(array)):
        return backend
    if isinstance(array, np.ndarray | np.generic):
        return NUMPY
    if (jax := imported("jax")) and isinstance(array, jax.Array):
        return _BY_ARRAY_TYPE.setdefault(type(array), module_for("jax").JAX)
    if (cupy := imported("cupy")) and isinstance(array, cupy.ndarray):
        return _BY_ARRAY_TYPE.setdefault(type(array), module_for("cupy").CUPY)
    if hasattr(array, "__array_namespace__"):
        return portable_backend(array.__array_namespace__().__name__)
    return NUMPY


@cache
def portable_backend(name: str) -> Backend:
    """A backend for any other library that implements the array API."""
    return Backend(name, importlib.import_module(name))


def any_traced(tree: Any) -> bool:
    """Whether JAX is tracing any of the arrays in `tree`."""
    return imported("jax") is not None and module_for("jax").any_traced(tree)


def module_for(name: str) -> Any:
    """The module of this package that adapts a library; importing it imports the library."""
    return __import__(f"{__package__}.{name}", fromlist=[name.upper()])
