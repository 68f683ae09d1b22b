"""Move arrays between libraries, and between the host and a device."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from .backend import Backend
from .linalg import Array
from .numpy import NUMPY
from .registry import backend_of, module_for


def put(backend: Backend, array: Array) -> Array:
    """`array`, from any supported library, as an array of `backend`, shared where it can be."""
    if backend.name == "cupy":
        array = viewed(array)
    source = backend_of(array)
    adopted = backend.adopt(array, source.name)
    return backend.from_host(source.to_host(array)) if adopted is None else adopted


def to_host(array: Array) -> np.ndarray:
    return backend_of(array).to_host(array)


def download(arrays: Sequence[Any]) -> list[Any]:
    """`arrays` with those on a device brought to the host, after one wait for it."""
    remote = [at for at, array in enumerate(arrays) if backend_of(array).name == "cupy"]
    copies = module_for("cupy").CUPY.download([arrays[at] for at in remote]) if remote else []
    found = dict(zip(remote, copies, strict=True))
    return [found[at] if at in found else put(NUMPY, array) for at, array in enumerate(arrays)]


def viewed(array: Array) -> Array:
    """A concrete JAX array as a NumPy or CuPy array on the same memory, where that can be had."""
    return module_for("jax").view_of(array) if backend_of(array).name == "jax" else array
