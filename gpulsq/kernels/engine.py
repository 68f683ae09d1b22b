"""Where a call runs, and whether kernels or array operations do the work."""

from collections.abc import Callable
from functools import cache
from importlib.util import find_spec
from typing import Any, NamedTuple

from ..inputs.data import Data
from ..inputs.options import Options
from ..inputs.sorting import Sort
from ..libraries import NUMPY, Backend, BackendError, imported, load
from ..libraries.origin import Origin
from ..terms.levels import coded_model, has_many_levels
from ..terms.protocol import Terms
from .protocol import Kernels

# Below this many values NumPy takes a millisecond or two, which is not worth loading Numba for.
KERNEL_VALUES = 1 << 15


class Engine(NamedTuple):
    backend_name: str  # as the caller knows it
    backend: Backend  # what computes: JAX arrays reach the kernels as NumPy or CuPy views
    device: Any = None
    kernels: Kernels | None = None
    interprets: bool = False  # whether a few small problems may be solved in plain Python
    report_progress: Callable[[int], object] | None = None  # told how much of y has been read
    for_codes: "Engine | None" = None  # the host's kernels, for a model with many levels
    may_compile: bool = False  # whether the CPU kernels may take a step that these do not

    @property
    def name(self) -> str:
        return "array" if self.kernels is None else "kernel"

    @property
    def card(self) -> int | None:
        """The GPU that CuPy computes on, if it does."""
        if self.backend.name != "cupy":
            return None
        return imported("cupy").cuda.Device(self.device).id

    @property
    def sort(self) -> Sort | None:
        """A quicker sort of codes on the host, if it has one."""
        if self.kernels is None or self.backend is not NUMPY:
            return None
        from .cpu.sorting import counting_sort

        return counting_sort

    def holds(self, data: Data) -> bool:
        """Whether it can read all of `data` as it lies."""
        return self.kernels.holds(data) if self.kernels else data.is_on(self.backend)

    def compiled(self, loop: Callable[..., Any]) -> Callable[..., Any]:
        """A loop over NumPy arrays; compiled, if this engine compiles anything."""
        return loop if self.kernels is None else _compiled(loop)

    def load(self, data: Data) -> Data:
        return self.kernels.load(data) if self.kernels else data.moved(self.backend)


@cache
def _compiled(loop: Callable[..., Any]) -> Callable[..., Any]:
    from .cpu.numba_api import kernel

    return kernel(loop)


def choose_engine(
    options: Options, origin: Origin, card: int | None, terms: Terms, values: int
) -> Engine:
    """For so many `values` of data from `origin`, held on `card` if that is not None."""
    backend = origin.backend if options.backend is None else load(options.backend)
    device = card if backend.name == "cupy" else origin.device
    if backend.name not in ("cupy", origin.library):
        device = None
    array = Engine(backend.name, backend, device)
    if options.engine == "array":
        return array
    if options.engine == "auto" and backend is NUMPY and values < KERNEL_VALUES:
        return Engine(backend.name, backend, interprets=True)
    found = (
        "method='qr' does not use them" if options.method == "qr" else _with_kernels(array, terms)
    )
    if isinstance(found, str) and options.engine == "kernel":
        raise BackendError(f"engine='kernel' cannot run: {found}. Pass engine='auto' or 'array'.")
    engine = (array if isinstance(found, str) else found)._replace(may_compile=True)
    if not has_many_levels(terms):
        return engine
    for_codes = _with_kernels(Engine("numpy", NUMPY), coded_model(terms).terms)
    return engine if isinstance(for_codes, str) else engine._replace(for_codes=for_codes)


def _with_kernels(array: Engine, terms: Terms) -> Engine | str:
    """`array` with the kernels for its device, or why there are none."""
    backend, device = array.backend, array.device
    if terms.tables is None:
        return "they cannot build these terms"
    if backend.name == "jax":
        from ..libraries import jax

        target = jax.JAX.device(device)
        if (card := jax.card_of(target)) is not None and find_spec("cupy"):
            backend, device = load("cupy"), card
        elif target.platform == "cpu":
            backend, device = NUMPY, None
        else:
            return f"JAX arrays on a {target.platform.upper()} reach kernels only through CuPy"
    if (kernels := kernels_of(backend)) is None:
        return f"there are none for {backend.name} arrays"
    engine = Engine(array.backend_name, backend, device, kernels, interprets=backend is NUMPY)
    return kernels.refusal(terms, device) or engine


def kernels_of(backend: Backend) -> Kernels | None:
    kernels: Kernels | None = None
    if backend is NUMPY:
        from .cpu.launch import CPU_KERNELS as kernels
    elif backend.name == "cupy":
        from .cuda.launch import CUDA_KERNELS as kernels
    return kernels
