"""Where a call runs, and on which engine."""

from contextlib import AbstractContextManager
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any, NamedTuple

from ..core.model import Model
from ..libraries import NUMPY, Backend, BackendError, load
from ..libraries.origin import Origin

if TYPE_CHECKING:
    from ..kernels.protocol import Kernels

# Below this many values NumPy takes a millisecond or two, which is not worth loading Numba for.
KERNEL_VALUES = 1 << 17


class Choice(NamedTuple):
    name: str  # the backend, as the caller knows it
    backend: Backend  # what computes: JAX arrays reach the kernels as NumPy or CuPy views
    device: Any
    kernels: "Kernels | None"
    interprets: bool = False  # whether a lone small problem may be solved on Python floats

    @property
    def engine(self) -> str:
        return "array" if self.kernels is None else "kernel"

    def context(self) -> AbstractContextManager[Any]:
        return self.backend.context(self.device)


def choose(
    name: str | None,
    engine: str,
    method: str,
    origin: Origin,
    card: int | None,
    model: Model,
    values: int,
) -> Choice:
    backend = origin.backend if name is None else load(name)
    if backend.name == "cupy":
        device = card
    else:
        device = origin.device if name is None or backend is origin.backend else None
    array = Choice(backend.name, backend, device, None)
    if engine == "array":
        return array
    if engine == "auto" and backend is NUMPY and values < KERNEL_VALUES:
        return Choice(backend.name, backend, device, None, method in ("auto", "cholesky"))
    found = "method='qr' does not use them" if method == "qr" else _with_kernels(array, model)
    if isinstance(found, Choice):
        return found
    if engine == "kernel":
        raise BackendError(f"engine='kernel' cannot run: {found}. Pass engine='auto' or 'array'.")
    return array


def _with_kernels(array: Choice, model: Model) -> Choice | str:
    """`array` with the kernels for its device, or why there are none."""
    backend, device = array.backend, array.device
    if array.name == "jax":
        from ..libraries import jax

        target = jax.JAX.device(device)
        if (card := jax.card_of(target)) is not None and find_spec("cupy"):
            backend, device = load("cupy"), card
        elif target.platform == "cpu":
            backend, device = NUMPY, None
        else:
            return f"JAX arrays on a {target.platform.upper()} reach kernels only through CuPy"
    kernels: Kernels
    if backend is NUMPY:
        from ..kernels.cpu.launch import CPU_KERNELS as kernels
    elif backend.name == "cupy":
        from ..kernels.cuda.launch import CUDA_KERNELS as kernels
    else:
        return f"there are none for {backend.name} arrays"
    with backend.context(device):
        return kernels.refusal(model) or Choice(array.name, backend, device, kernels)
