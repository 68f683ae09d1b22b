"""One way to run a case on every backend and engine, and to read the answer as NumPy arrays."""

import contextlib
import importlib
import sys
from dataclasses import dataclass

import numpy as np
import pytest

import gpulsq
from gpulsq.kernels.cuda import (
    bounds,
    outliers,
    panels,
    pieces,
    pvalues,
    registers,
    shift,
    solve,
    tiles,
)
from gpulsq.kernels.cuda.kernel import Kernel
from gpulsq.libraries import to_host
from gpulsq.solve.escalate import Stage

LIBRARIES = {"numpy": "numpy", "jax": "jax.numpy", "strict": "array_api_strict", "cupy": "cupy"}


@dataclass(frozen=True)
class Route:
    library: str
    engine: str
    jitted: bool = False

    def __str__(self):
        return f"{self.library}-{'jit' if self.jitted else self.engine}"

    def context(self):
        if self.library == "jax":
            return importlib.import_module("jax").enable_x64(True)
        return contextlib.nullcontext()

    def array(self, values):
        return importlib.import_module(LIBRARIES[self.library]).asarray(np.asarray(values))

    def fit(self, X, y, **options):
        """`gpulsq.fit` on this route's own arrays."""
        given = {name: options.pop(name) for name in {"weights", "sigma"} & options.keys()}
        arrays = {name: self.array(value) for name, value in given.items() if value is not None}

        def call(X, y, arrays):
            return gpulsq.fit(X, y, engine=self.engine, **arrays, **options)

        if self.jitted:
            call = importlib.import_module("jax").jit(call)
        return call(self.array(X), self.array(y), arrays)


ROUTES = [
    Route("numpy", "auto"),
    Route("numpy", "array"),
    Route("numpy", "kernel"),
    Route("jax", "array"),
    Route("jax", "kernel"),
    Route("jax", "array", jitted=True),
    Route("strict", "array"),
    Route("cupy", "array"),
    Route("cupy", "kernel"),
]


# The test extra installs the compiler on Linux, so there its absence is a failure.
needs_compiler = pytest.mark.skipif(sys.platform != "linux", reason="numba-cuda-mlir needs Linux")

ENGINES = ["auto", "array", "kernel"]
on_eager_routes = pytest.mark.parametrize(
    "route", [route for route in ROUTES if not route.jitted], indirect=True, ids=str
)


def on_quick_routes(jitted=True):
    """Without JAX's array engine, which compiles each step anew: for tests of numerics that it
    shares with the other array engines. The tests of "every route" cover what is its own."""
    routes = [route for route in ROUTES if route != Route("jax", "array")]
    routes = [route for route in routes if jitted or not route.jitted]
    return pytest.mark.parametrize("route", routes, indirect=True, ids=str)


def cuda_kernels():
    """The factory of every CUDA kernel in the package."""
    modules = (bounds, outliers, panels, pieces, pvalues, registers, shift, solve, tiles)
    members = [member for module in modules for member in vars(module).values()]
    return {member.factory for member in members if isinstance(member, Kernel)}


def stages_run(call):
    """The result of `call()`, and (stage, method, designs, targets) for each stage that it ran."""
    log = []

    def logged(solve):
        def logging_solve(self, task, engine, source):
            log.append((type(self).__name__, self.method, source.count, source.width))
            return solve(self, task, engine, source)

        return logging_solve

    with pytest.MonkeyPatch.context() as patch:
        for stage in Stage.__subclasses__():
            patch.setattr(stage, "solve", logged(stage.solve))
        return call(), log


def host(array):
    return np.asarray(to_host(array))
