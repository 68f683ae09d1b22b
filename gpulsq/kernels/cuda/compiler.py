"""Compile a kernel once, keep its cubin on disk, and launch it through CuPy.

Importing numba-cuda-mlir takes seconds and its own launcher is ten times slower than CuPy's, so it
is used only to make cubins, and only imported when one is missing.
"""

import contextlib
import functools
import hashlib
import importlib.metadata
import importlib.util
import math
import os
import re
import tempfile
import threading
from collections.abc import Callable, Hashable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import platformdirs

from ...libraries.threads import hold_across_fork
from ..disk_cache import digest, read_checked, write_checked


class Toolkit(NamedTuple):
    """The modules that a kernel is written against: the compiler's, or a simulator's."""

    cuda: Any
    libdevice: Any
    experimental: Any
    math: Any


class KernelSource(NamedTuple):
    """What a factory returns. `parameters` are dtype names, with a "*" after those of pointers."""

    body: Callable[..., None]
    parameters: Sequence[str]
    max_threads: int | None = None  # per block; makes the compiler fit its registers to that many


class Compiled(NamedTuple):
    cubin: bytes
    ptx: str


# Called as factory(toolkit, *specialisation). The compiler arrives as an argument so that the
# factory's module can be imported without it.
Factory = Callable[..., KernelSource]
Specialisation = tuple[Hashable, ...]
Capability = tuple[int, int]

_ENTRY_PREFIX = "gpulsq_"
_ENTRY = re.compile(rb"\.text\.(_Z\d+%b\w+)" % _ENTRY_PREFIX.encode())
# The assembler's release decides which drivers can load a cubin, so it belongs in the key too.
_TOOLCHAIN = (
    "numba-cuda-mlir",
    "nvidia-nvvm",
    "nvidia-nvjitlink",
    "nvidia-cuda-nvcc-cu12",
    "nvidia-nvjitlink-cu12",
)

_lock = threading.RLock()
_loaded: dict[tuple[Factory, Specialisation, int], Any] = {}

hold_across_fork(_lock)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_loaded.clear)


@functools.cache
def is_installed() -> bool:
    """Whether the kernel compiler is present, without importing it."""
    return importlib.util.find_spec("numba_cuda_mlir") is not None


def load(factory: Factory, specialisation: Specialisation) -> Any:
    """The `cupy.RawKernel` for the current device, to be called as `kernel(grid, block, args)`.

    CuPy passes `args` unchecked, so they must have exactly the declared types.
    """
    import cupy

    key = (factory, specialisation, cupy.cuda.runtime.getDevice())
    if kernel := _loaded.get(key):
        return kernel
    with _lock:
        if key not in _loaded:
            digits = cupy.cuda.Device().compute_capability
            image = cubin(factory, specialisation, (int(digits[:-1]), int(digits[-1])))
            # RawModule takes a cubin only as a path, and the cache may be read-only.
            with tempfile.TemporaryDirectory() as directory:
                path = Path(directory, "kernel.cubin")
                path.write_bytes(image)
                module = cupy.RawModule(path=str(path))
                _loaded[key] = module.get_function(entry_name(image))
    return _loaded[key]


def entry_name(image: bytes) -> str:
    return _ENTRY.findall(image)[0].decode()


def cubin(factory: Factory, specialisation: Specialisation, capability: Capability) -> bytes:
    """The kernel's machine code, from the disk cache if it is there. Needs no GPU."""
    path = cache_directory() / f"{_cache_key(factory, specialisation, capability)}.cubin"
    with _lock:
        if (image := read_checked(path)) is None:
            image = build(factory, specialisation, capability).cubin
            write_checked(path, image)
        return image


def build(factory: Factory, specialisation: Specialisation, capability: Capability) -> Compiled:
    """Run the compiler, whatever the cache holds. Needs no GPU."""
    with _lock:
        from numba_cuda_mlir import compiler, cuda, types
        from numba_cuda_mlir.cuda import experimental, libdevice

        def parameter_type(name: str) -> Any:
            scalar = getattr(types, np.dtype(name.removesuffix("*")).name)
            return types.CPointer(scalar) if name.endswith("*") else scalar

        with _targeting(capability) as chip:
            source = factory(Toolkit(cuda, libdevice, experimental, math), *specialisation)
            # The prefix tells the entry point from the other functions in the cubin.
            source.body.__qualname__ = _ENTRY_PREFIX + source.body.__name__
            kernel = cuda.jit(source.body, chip=chip, launch_bounds=source.max_threads)
            signature = types.void(*map(parameter_type, source.parameters))
            result = compiler.compile_result(kernel, signature)
            return Compiled(bytes(result.cubin), result.ptx)


def cache_directory() -> Path:
    root = os.environ.get("GPULSQ_CACHE_DIR") or platformdirs.user_cache_dir("gpulsq")
    return Path(root, "cuda")


@contextlib.contextmanager
def _targeting(capability: Capability) -> Iterator[str]:
    """Answer the compiler's query for the host's GPU, which it makes even when given a chip."""
    from numba_cuda_mlir import tools

    chip = "sm_{}{}".format(*capability)
    ask_driver = tools.get_gpu_compute_capability
    compiling_thread: int | None = threading.get_ident()

    def answer(as_type: type = str) -> Any:
        # Other users of the compiler, and modules that keep this function, still get the truth.
        if threading.get_ident() != compiling_thread:
            return ask_driver(as_type)
        return capability if as_type is tuple else chip

    tools.get_gpu_compute_capability = answer
    try:
        yield chip
    finally:
        compiling_thread = None
        tools.get_gpu_compute_capability = ask_driver


def _cache_key(factory: Factory, specialisation: Specialisation, capability: Capability) -> str:
    arguments = repr(specialisation)
    if " at 0x" in arguments:
        raise TypeError(f"a specialisation must print the same in every process, not {arguments}")
    identity = (factory.__module__, factory.__qualname__, arguments, capability)
    return hashlib.sha256(repr((identity, _environment())).encode()).hexdigest()[:32]


@functools.cache
def _environment() -> tuple[str, ...]:
    """The toolchain's versions, and a hash of all the source that can end up in a kernel."""
    versions = []
    for name in _TOOLCHAIN:
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            versions.append(f"{name} {importlib.metadata.version(name)}")
    return (*versions, digest(*Path(__file__).parent.glob("*.py")))
