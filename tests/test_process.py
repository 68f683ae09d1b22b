"""Threads, forks, pickles, imports and repeatability."""

import ast
import graphlib
import multiprocessing
import os
import pickle
import subprocess
import sys
import tracemalloc
import weakref
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import gpulsq

LAYERS = [
    "libraries",
    "numerics",
    "inputs",
    "terms",
    "summary",
    "solution",
    "kernels",
    "sources",
    "solve",
    "covariance",
    "results",
    "api",
]

BITS = """
import numpy as np, gpulsq
X = np.random.default_rng(0).normal(size=(400_000, 5))
print(gpulsq.fit(X[:, 1:], X[:, 0]).params.tobytes().hex())
print(gpulsq.fit_groups(X[:, 1:], X[:, 0], np.arange(400_000) ** 0.5 // 3).params.sum().hex())
"""


def python(code, **environment):
    command = [sys.executable, "-c", code]
    return subprocess.run(
        command, env=os.environ | environment, capture_output=True, text=True, check=True
    ).stdout


def large_fit(seed):
    X = np.random.default_rng(seed).normal(size=(300_000, 6))
    return gpulsq.fit(X[:, 1:], X[:, 0], engine="kernel").params


def test_calls_from_several_threads():
    with ThreadPoolExecutor(4) as pool:
        assert_array_equal(list(pool.map(large_fit, range(6))), [large_fit(s) for s in range(6)])


def test_calls_after_fork():
    assert "fork" in multiprocessing.get_all_start_methods()
    code = f"""
import multiprocessing, sys
sys.path.insert(0, {str(Path(__file__).parent)!r})
from test_process import large_fit
before = large_fit(0)
with multiprocessing.get_context("fork").Pool(1) as pool:
    print((pool.apply_async(large_fit, [0]).get(60) == before).all())
"""
    assert python(code).strip() == "True"


def test_the_bits_do_not_depend_on_the_number_of_threads():
    assert python(BITS, GPULSQ_NUM_THREADS="1") == python(BITS, GPULSQ_NUM_THREADS="3")


def test_a_small_fit_imports_nothing_heavy():
    code = """
import sys, gpulsq
gpulsq.fit([1, 2, 3, 5], [2, 4, 5, 9]).stderr
print(*{name.partition(".")[0] for name in sys.modules})
"""
    heavy = {"numba", "jax", "cupy", "numba_cuda_mlir", "scipy", "pandas", "narwhals", "matplotlib"}
    assert not heavy & set(python(code).split())


def test_importing_and_a_small_fit_leave_the_allocator_alone():
    code = """
import tracemalloc, numpy
tracemalloc.start()
import gpulsq
gpulsq.fit([1, 2, 3, 5], [2, 4, 5, 9]).stderr
held, peak = tracemalloc.get_traced_memory()
print(peak - held)
"""
    assert int(python(code)) < 8 << 20  # glibc changes its thresholds when a large block is freed


@pytest.mark.parametrize("engine", ["array", "kernel"])
def test_a_fit_is_immutable_pickles_and_keeps_no_data(engine):
    X = np.random.default_rng(0).normal(size=(500, 3))
    result, data = gpulsq.fit(X[:, 1:], X[:, 0], engine=engine), weakref.ref(X)
    del X
    assert data() is None
    with pytest.raises(AttributeError, match="immutable"):
        result.coef = 0
    with pytest.raises(ValueError, match="read-only"):
        result.coef[0] = 0
    assert_array_equal(pickle.loads(pickle.dumps(result)).stderr, result.stderr)


@pytest.mark.parametrize(
    "options", [{}, {"engine": "array"}, {"method": "qr"}, {"cov": "HC3"}], ids=str
)
def test_memory_does_not_grow_with_the_rows(options):
    X = np.random.default_rng(0).standard_normal((3_000_000, 4), dtype="f4")
    large_fit(0)
    tracemalloc.start()
    gpulsq.fit(X[:, 1:], X[:, 0], degree=2, **options)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < X.nbytes


def test_the_public_names():
    assert set(gpulsq.__all__) == {
        *("fit", "fit_groups", "fit_rolling", "select_degree", "Accumulator", "backends"),
        *("Fit", "Status", "HAC", "Cluster", "RankWarning", "BackendError"),
        *("Huber", "Bisquare", "Clip", "load"),
    }


def imports_of(path, package):
    """The package's modules that a file imports, relatively or not, at any depth in it."""
    here = path.relative_to(package.parent).parts[:-1]
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            names = [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            base = [*here[: len(here) + 1 - node.level]] if node.level else []
            module = ".".join([*base, *filter(None, [node.module])])
            names = [f"{module}.{alias.name}" for alias in node.names]
        else:
            continue
        for parts in (name.split(".") for name in names if name.split(".")[0] == "gpulsq"):
            while not (found := module_file(package.parent.joinpath(*parts))):
                parts.pop()
            yield found


def module_file(stem):
    return next(filter(Path.exists, [stem.with_suffix(".py"), stem / "__init__.py"]), None)


def test_imports_point_one_way_and_make_no_cycle():
    package = Path(gpulsq.__file__).parent
    imports = {path: set(imports_of(path, package)) for path in package.rglob("*.py")}
    graphlib.TopologicalSorter(imports).prepare()

    def layer(path):
        name = path.relative_to(package).parts[0]
        return LAYERS.index(name) if name in LAYERS else len(LAYERS)  # the adapters, and `check`

    for path, imported in imports.items():
        assert all(layer(other) <= layer(path) for other in imported), path
