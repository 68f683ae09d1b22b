"""What the machine is, and the floor that its measured rates put under a workload."""

import os
import platform
from functools import cache
from importlib import metadata
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from benchmarks.meters import best_time

PACKAGES = {"gpulsq", "numpy", "scipy", "numba", "jax", "polars-ds", "statsmodels", "xarray"}
PACKAGES |= {"nrt", "spams-bin", "polars-ols"}
PACKAGES |= {"scikit-learn", "dask", "cupy-cuda12x", "cupy-cuda13x", "numba-cuda-mlir", "torch"}


@cache
def gpu_name() -> str | None:
    try:
        import cupy

        return cupy.cuda.runtime.getDeviceProperties(cupy.cuda.Device().id)["name"].decode()
    except (ImportError, RuntimeError):
        return None


def namespace(gpu: bool) -> ModuleType:
    return __import__("cupy") if gpu else np


def load_jax() -> ModuleType:
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # leave room for CuPy
    import jax

    jax.config.update("jax_enable_x64", True)
    return jax


@cache
def rates(gpu: bool) -> tuple[float, float]:
    """Bytes read and float64 matrix flops, each per millisecond."""
    xp = namespace(gpu)
    vector = xp.ones(2**28 if gpu else 2**26)
    matrix = xp.ones((8192, 8192) if gpu else (1500, 1500))
    read_ms, _ = best_time(lambda: vector @ vector)
    product_ms, _ = best_time(lambda: matrix @ matrix)
    return vector.nbytes / read_ms, 2 * len(matrix) ** 3 / product_ms


def floor_ms(input_bytes: int, gram_flops: float, gpu: bool) -> float:
    bandwidth, matrix_rate = rates(gpu)
    return max(input_bytes / bandwidth, gram_flops / matrix_rate)


def link_ms(input_bytes: int) -> float:
    """Time to send that much pinned host memory to the GPU."""
    import cupy
    import cupyx

    host, device = cupyx.zeros_pinned(2**25), cupy.empty(2**25)
    return best_time(lambda: device.set(host) or device)[0] * input_bytes / host.nbytes


def describe() -> dict[str, Any]:
    cpuinfo = Path("/proc/cpuinfo")
    lines = cpuinfo.read_text().splitlines() if cpuinfo.exists() else []
    models = [line.split(":")[1].strip() for line in lines if line.startswith("model name")]
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    devices = {False: f"{models[0] if models else platform.machine()}, {cores} cores"}
    devices[False] += " with AVX-512" * any("avx512f" in line for line in lines)
    if name := gpu_name():
        devices[True] = name
    installed = {d.name.lower().replace("_", "-"): d.version for d in metadata.distributions()}
    versions = [f"{name} {installed[name]}" for name in sorted(PACKAGES & installed.keys())]
    return {
        "hardware": [
            f"{name} ({rates(gpu)[0] / 1e6:.0f} GB/s, {rates(gpu)[1] / 1e6:.0f} GFLOP/s)"
            for gpu, name in devices.items()
        ],
        "versions": [f"Python {platform.python_version()}", *versions],
    }
