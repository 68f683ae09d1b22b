"""Where the caller's arrays live, so that results can go back there."""

import sys
from typing import Any, NamedTuple

import numpy as np

from .backend import Backend
from .linalg import Array
from .numpy import NUMPY
from .registry import BACKEND_NAMES, any_traced, backend_of, imported, load, portable_backend
from .transfer import put


class Origin(NamedTuple):
    """An array library and one of its devices."""

    library: str = "numpy"
    device: Any = None
    narrow: bool = False  # JAX with x64 off, where arithmetic on a 64-bit array warns

    @property
    def backend(self) -> Backend:
        """The backend that computes on such arrays; for PyTorch, on views of them."""
        if self.library == "torch":
            return NUMPY if self.device is None else load("cupy")
        return (load if self.library in BACKEND_NAMES else portable_backend)(self.library)

    @property
    def is_sharded(self) -> bool:
        """Whether the arrays are spread over several devices (or traced, so that they may be)."""
        return self.library == "jax" and self.device is None

    def export(self, array: Array, dtype: str | None = None) -> Array:
        """`array` as the caller's kind of array, optionally as the dtype of that name."""
        if self.library == "numpy" and backend_of(array) is NUMPY:
            array = array if dtype is None else array.astype(dtype, copy=False)
            return array[()] if array.ndim == 0 else array
        if self.library == "cupy" == backend_of(array).name and dtype in (None, array.dtype):
            return array
        if any_traced(array):
            return array if dtype is None else array.astype(_narrowed(dtype))
        backend = self.backend
        dtype = "int32" if self.narrow and dtype == "int64" else dtype
        with backend.context(self.device):
            array = put(backend, array)
            if dtype is not None:
                dtype = _narrowed(dtype) if self.library == "jax" else getattr(backend.xp, dtype)
                array = backend.xp.astype(array, dtype, copy=False)
            if self.library == "torch":
                import torch

                # Tensors cannot be read-only, so they must not share a result's memory.
                return torch.from_dlpack(backend.xp.asarray(array, copy=True))
        return array[()] if self.library == "numpy" and array.ndim == 0 else array


def origin_of(*arrays: Any) -> Origin:
    """The origin of the first of `arrays` that is not plain host data."""
    for array in arrays:
        if array is None or type(array) is np.ndarray:
            continue
        if (backend := backend_of(array)) is not NUMPY:
            narrow = backend.real == backend.xp.float32
            return Origin(backend.name, backend.device_of(array), narrow)
        if is_tensor(array):
            return Origin("torch", array.device.index if array.is_cuda else None)
    return Origin()


def common_card(arrays: dict[str, Any], card: int | None = None, holder: str = "") -> int | None:
    """The GPU that holds the CuPy arrays among these. It must be `card`, if `holder` is on one."""
    for name, array in arrays.items():
        if backend_of(array).name != "cupy":
            continue
        if card is None:
            card, holder = array.device.id, name
        elif array.device.id != card:
            raise ValueError(
                f"{name} is on GPU {array.device.id}, but {holder} is on GPU {card}. "
                "One call runs on one card: copy them to the same one."
            )
    return card


def is_tensor(value: Any) -> bool:
    return isinstance(value, getattr(imported("torch"), "Tensor", ()))


def view_of_tensor(tensor: Any, argument: str) -> Array:
    """A NumPy or CuPy array on the memory of a PyTorch tensor."""
    if tensor.requires_grad:
        raise ValueError(
            f"{argument} requires a gradient, and gpulsq is not differentiable under PyTorch. "
            f"Pass {argument}.detach() if you need none, or use JAX arrays if you do."
        )
    if tensor.device.type not in ("cpu", "cuda") or "strided" not in str(tensor.layout):
        raise TypeError(
            f"{argument} is a {tensor.layout} tensor on {tensor.device}; "
            "gpulsq takes dense tensors on the CPU or on CUDA."
        )
    if "bfloat16" in str(tensor.dtype):
        raise TypeError(
            f"{argument} is bfloat16, which NumPy and CuPy lack. Pass {argument}.float()."
        )
    return origin_of(tensor).backend.xp.from_dlpack(tensor.resolve_neg())


def _narrowed(dtype: str) -> Any:
    """The widest dtype up to `dtype` that JAX offers under its current settings."""
    return sys.modules["jax"].dtypes.canonicalize_dtype(dtype)
