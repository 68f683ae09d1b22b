"""CuPy."""

from collections.abc import Iterator
from contextlib import contextmanager
from types import ModuleType
from typing import Any

import cupy
import numpy as np
from array_api_compat import cupy as compatible
from array_api_compat import is_jax_array

from .base import Array
from .host import MutableBackend
from .pinned import upload


class CuPyBackend(MutableBackend):
    block_values = 1 << 22  # large enough to hide the cost of a launch

    @contextmanager
    def context(self, device: Any = None) -> Iterator[None]:
        with cupy.cuda.Device(device), np.errstate(all="ignore"):
            yield

    def device_of(self, array: Array) -> Any:
        return array.device.id

    def to_host(self, array: Array) -> np.ndarray:
        return array.get()

    def from_host(self, array: np.ndarray) -> Array:
        return upload(array)

    def put(self, array: Array) -> Array:
        if is_jax_array(array) and [device.platform for device in array.devices()] == ["gpu"]:
            return cupy.from_dlpack(array)
        return super().put(array)

    def cholesky(self, matrices: Array) -> Array:
        # A failed factorisation is not flagged, but its rows no longer have unit length.
        # A single matrix goes to the routine for large ones, not to the one for batches.
        lower = cupy.linalg.cholesky(matrices[0] if matrices.shape[:-2] == (1,) else matrices)
        lower = lower.reshape(matrices.shape)
        lengths = cupy.sum(lower * lower, axis=-1)
        right = (cupy.abs(lengths - 1) < 1e-10) & (cupy.diagonal(lower, 0, -2, -1) > 0)
        return cupy.where(cupy.all(right, axis=-1)[..., None, None], lower, cupy.nan)

    def triangle(self, matrices: Array) -> Array:
        return cupy.linalg.qr(matrices, mode="r")

    def worth_factoring(self, problems: int, rows: int) -> bool:
        return problems <= 8 or rows > 4096  # CuPy's QR loops over a batch

    def t_tails(self, statistic: Array, dof: Array) -> Array:
        return self.f_tail(statistic * statistic, 1, dof)

    def f_tail(self, statistic: Array, constraints: int, dof: Array) -> Array:
        from cupyx.scipy import special

        from .tails import f_tail

        return f_tail(self.xp, special, statistic, constraints, dof)


def _clip(values: Array, /, min: Any = None, max: Any = None) -> Array:
    """array-api-compat's goes through boolean masks, each of which waits for the device."""
    values = values if min is None else cupy.maximum(values, min)
    return values if max is None else cupy.minimum(values, max)


_namespace = ModuleType(compatible.__name__)
vars(_namespace).update(vars(compatible), clip=_clip)

CUPY = CuPyBackend("cupy", _namespace)
