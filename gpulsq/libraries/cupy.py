"""CuPy."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from importlib import import_module
from types import ModuleType
from typing import Any

import cupy
import cupyx
import numpy as np
from array_api_compat import cupy as compatible

from .backend import exponent_limit
from .linalg import Array, LinearAlgebra
from .numpy import MutableBackend
from .pinned import SMALLEST_BYTES, upload

SUM_RUN = 64  # the values that one reduction may add in a row


class _OnDevice:
    """A class, because a small fit enters it several times and a generator costs twice as much."""

    def __init__(self, device: int | None) -> None:
        self.device, self.silence = cupy.cuda.Device(device), np.errstate(all="ignore")

    def __enter__(self) -> None:
        self.device.__enter__()
        self.silence.__enter__()

    def __exit__(self, *exception: Any) -> None:
        self.silence.__exit__(*exception)
        self.device.__exit__(*exception)


class CuPyBackend(MutableBackend):
    block_values = 1 << 22  # 32 MiB: eight such temporaries reach the limit on memory
    is_launch_bound = True

    def context(self, device: Any = None) -> AbstractContextManager[Any]:
        return _OnDevice(device)

    def device_of(self, array: Array) -> Any:
        return array.device.id

    def to_host(self, array: Array) -> np.ndarray:
        return array.get()

    def from_host(self, array: np.ndarray) -> Array:
        return upload(array)

    def download(self, arrays: Sequence[Array]) -> list[np.ndarray]:
        # Only a copy into pinned memory can be queued. For a large array the wait does not matter.
        with arrays[0].device:
            copies = [
                array.get(out=cupyx.empty_pinned(array.shape, array.dtype), blocking=False)
                if 0 < array.nbytes < SMALLEST_BYTES
                else None
                for array in arrays
            ]
            cupy.cuda.get_current_stream().synchronize()
        return [
            array.get() if copy is None else copy.copy()
            for array, copy in zip(arrays, copies, strict=True)
        ]

    def adopt(self, array: Array, library: str) -> Array | None:
        return cupy.asarray(array) if library == "cupy" else None  # copies it from another card

    def describe_device(self) -> str:
        runtime = cupy.cuda.runtime
        return runtime.getDeviceProperties(runtime.getDevice())["name"].decode()

    @property
    def special(self) -> Any:
        return import_module("cupyx.scipy.special")

    def reshape(self, array: Array, shape: tuple[int, ...]) -> Array:
        with array.device:
            return array.reshape(shape)

    def power_of_two(self, exponent: Array) -> Array:
        limit = exponent_limit(single_precision=False)
        return cupy.ldexp(np.float64(1), cupy.clip(exponent, -limit, limit))

    def ldexp(self, array: Array, exponent: Array) -> Array:
        return cupy.ldexp(array, exponent)

    def tree_sum(self, array: Array, axis: int) -> Array:
        array = cupy.moveaxis(array, axis, 0)
        whole = array.shape[0] // SUM_RUN * SUM_RUN
        if array.shape[0] <= SUM_RUN:
            return array.sum(axis=0)
        runs = array[:whole].reshape(SUM_RUN, -1, *array.shape[1:])
        total = self.tree_sum(runs.sum(axis=0), 0)
        return total if whole == array.shape[0] else total + array[whole:].sum(axis=0)


class CuPyAlgebra(LinearAlgebra):
    def cholesky(self, matrices: Array) -> Array:
        # A failed factorisation is not flagged, but its rows no longer have unit length.
        # A single matrix goes to the routine for large ones, not to the one for batches.
        lower = cupy.linalg.cholesky(matrices[0] if matrices.shape[:-2] == (1,) else matrices)
        lower = lower.reshape(matrices.shape)
        lengths = cupy.sum(lower * lower, axis=-1)
        right = (cupy.abs(lengths - 1) < 1e-10) & (cupy.diagonal(lower, 0, -2, -1) > 0)
        return cupy.where(cupy.all(right, axis=-1)[..., None, None], lower, cupy.nan)

    def triangle(self, matrices: Array) -> Array:
        return cupy.linalg.qr(matrices, mode="r")  # array-api-compat's expects two factors

    def worth_factoring(self, problems: int, rows: int) -> bool:
        return problems <= 8 or rows > 4096  # CuPy's QR loops over a batch


def _clip(values: Array, /, min: Any = None, max: Any = None) -> Array:
    """array-api-compat's goes through boolean masks, each of which waits for the device."""
    values = values if min is None else cupy.maximum(values, min)
    return values if max is None else cupy.minimum(values, max)


_namespace = ModuleType(compatible.__name__)
vars(_namespace).update(vars(compatible), clip=_clip)

CUPY = CuPyBackend("cupy", _namespace, CuPyAlgebra(_namespace))
