"""A stand-in for a GPU: a `cupy` backed by NumPy, whose kernel launches go to a warp simulator."""

import collections
import contextlib
import functools
import sys
import tempfile
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType
from typing import NamedTuple
from unittest import mock

import array_api_compat
import numpy as np

from gpulsq.kernels.cuda import compiler

from . import arrays, ptx, runtime, simulator
from .simulator import KernelError

__all__ = ["KernelError", "Launch", "cost", "installed"]


class Launch(NamedTuple):
    factory: compiler.Factory
    specialisation: tuple
    grid: tuple
    block: tuple
    compiled: compiler.Compiled | None
    stream: runtime.Stream


class _Kernel:
    """Plays `cupy.RawKernel`, and checks what a real launch would silently misread."""

    def __init__(self, factory, specialisation, compiled):
        self.factory, self.specialisation, self.compiled = factory, specialisation, compiled
        self.source = factory(simulator.TOOLKIT, *specialisation)
        if compiled:
            self.source = self.source._replace(body=ptx.Kernel(compiled.ptx))

    def __call__(self, grid, block, args, *, stream=None):
        if not (isinstance(grid, tuple) and isinstance(block, tuple)):
            raise TypeError("grid and block must be tuples")
        if np.prod(block) > (self.source.max_threads or 1024):
            raise KernelError(f"a block of {block} threads is more than the kernel allows")
        values = [_argument(*pair) for pair in zip(args, self.source.parameters, strict=True)]
        stream = stream or runtime.get_current_stream()
        launch = Launch(self.factory, self.specialisation, grid, block, self.compiled, stream)
        _MODULES["cupy"].launches.append(launch)
        runtime.count("launches")
        if not runtime.IDLE:
            simulator.launch(self.source.body, grid, block, values)


def _argument(value, parameter):
    if isinstance(value, arrays.ndarray):
        if value.device != runtime.Device():
            raise KernelError(f"a kernel on {runtime.Device()} was given memory of {value.device}")
        given, value = f"{value.dtype}*", value._values
    elif isinstance(value, np.generic) or type(value) in (bool, int, float):
        value = np.asarray(value)[()]
        given, value = value.dtype.name, value if value.dtype.kind == "f" else value.item()
    else:
        raise TypeError(f"a kernel takes device arrays and scalars, not {type(value)}")
    if given != parameter:
        raise KernelError(f"the kernel takes {parameter} where it was given {given}")
    return value


_kernels, _real_build = {}, compiler.build


@functools.cache
def _build(build, factory, specialisation, capability):
    kernel = _Kernel(factory, specialisation, build and build(factory, specialisation, capability))
    name = f"_Z0gpulsq_{id(kernel)}"
    _kernels[name] = kernel
    return compiler.Compiled(f".text.{name}".encode(), ptx="")


class _RawModule:
    def __init__(self, *, path):
        self.image = Path(path).read_bytes()

    def get_function(self, name):
        assert name.encode() in self.image
        return _kernels[name]


def _make_modules():
    contents = {
        "cupy": arrays.CUPY
        | {"RawModule": _RawModule, "get_default_memory_pool": lambda: runtime.POOL},
        "cupy.cuda": runtime.CUDA,
        "cupy.cuda.device": {"Device": runtime.Device},
        "cupy.cuda.memory": {"OutOfMemoryError": runtime.OutOfMemoryError},
        "cupy.cuda.runtime": runtime.RUNTIME,
        "cupy.fft": {},
        "cupy.linalg": arrays.LINALG,
        "cupyx": {"empty_pinned": runtime.empty_pinned},
        "cupyx.scipy": {},
        "cupyx.scipy.linalg": arrays.SCIPY_LINALG,
        "cupyx.scipy.special": arrays.SCIPY_SPECIAL,
    }
    modules = {}
    for name, members in contents.items():
        module = modules[name] = ModuleType(name)
        vars(module).update(members, __path__=[], __spec__=ModuleSpec(name, None, is_package=True))
        parent, _, child = name.rpartition(".")
        if parent:
            setattr(modules[parent], child, module)
    modules["cupy"].__version__ = "14.0.0"
    return modules


# Made once, so that a reference kept from one test is still good in the next.
_MODULES = _make_modules()


# CuPy, and the modules that keep a reference to it or to its arrays.
_BOUND_TO_CUPY = (
    *("cupy.", "cupyx.", "array_api_compat.cupy."),
    *("gpulsq.libraries.cupy.", "gpulsq.libraries.pinned."),
    *(f"gpulsq.kernels.cuda.{name}." for name in ("launch", "loading", "plan")),
)


def _exchange_cupy(modules):
    """Put `modules` in the place of whichever CuPy is imported, and return that one."""
    names = [name for name in list(sys.modules) if f"{name}.".startswith(_BOUND_TO_CUPY)]
    removed = {name: sys.modules.pop(name) for name in names}
    sys.modules.update(modules)
    for name in removed.keys() | modules.keys():
        parent, _, child = name.rpartition(".")
        if parent in sys.modules and not f"{parent}.".startswith(_BOUND_TO_CUPY):
            vars(sys.modules[parent]).pop(child, None)
            if name in modules:
                setattr(sys.modules[parent], child, modules[name])
    for helper in vars(array_api_compat.common._helpers).values():
        if hasattr(helper, "cache_clear"):
            helper.cache_clear()
    if plan := modules.get("gpulsq.kernels.cuda.plan"):
        plan._card.cache_clear()
    return removed


@contextlib.contextmanager
def installed(compute_capability="90", double_cost=2, compiled=False, idle=False):
    """Make `import cupy` give the stand-in, and yield it. Its `launches` lists the kernels run.

    It runs their Python bodies or, if `compiled`, the PTX that the real compiler makes of them.
    If `idle`, it has the processors of an H100 but runs no kernel, and all downloads read as 0.
    """
    build = functools.partial(_build, _real_build if compiled else None)
    previous = _exchange_cupy(_MODULES)
    _MODULES["cupy"].launches = []
    try:
        with (
            tempfile.TemporaryDirectory() as cache,
            # Simulated kernels must never be mistaken for compiled ones.
            mock.patch.object(compiler, "cache_directory", lambda: Path(cache)),
            mock.patch.object(compiler, "build", build),
            mock.patch.object(compiler, "is_installed", lambda: True),
            mock.patch.dict(compiler._loaded, clear=True),
            mock.patch.object(runtime.Device, "compute_capability", compute_capability),
            mock.patch.dict(runtime.ATTRIBUTES, SingleToDoublePrecisionPerfRatio=double_cost),
            mock.patch.dict(runtime.ATTRIBUTES, {"MultiProcessorCount": 132} if idle else {}),
            mock.patch.object(runtime, "IDLE", idle),
        ):
            yield _MODULES["cupy"]
    finally:
        _MODULES.update(_exchange_cupy(previous))
        runtime.Stream.null.uploads.clear()


def cost(call):
    """The launches, waits and bytes moved of a second `call`, and its peak of device memory."""
    call()
    runtime.counts.clear()
    before = runtime.POOL.peak = runtime.POOL.used
    call()
    return runtime.counts + collections.Counter({"peak bytes": runtime.POOL.peak - before})
